package MasterHA::Decision::ReplicaHistory;
use MasterHA::Class;

use List::Util                   qw(all max uniq);
use MasterHA::Decision::Coverage qw(is_before);
use MasterHA::Decision::Quorum   qw(is_connected);
use Types::Standard              qw(ArrayRef HashRef Int Maybe);

# What a replica that cannot be asked may hold, from what the master and the replicas said while all was well.
# The attributes are part of the master's record.

use constant STRANGER => 'a semi-sync replica that the manager does not know';

# The server ids that the master listed last.
has connected => ( is => 'rw', isa => Maybe [ArrayRef] );

# By id, for a server that the master does not list: a position that it cannot have received past.
has left_at => ( is => 'ro', isa => HashRef, default => sub { {} } );

# Those that have acknowledged commits, one entry for each run of a mysqld: { id, label, start_mark }. One that has
# stopped doing so has_left, and gets the position up_to which it can have acknowledged.
has holders => ( is => 'ro', isa => HashRef, default => sub { {} } );

# How many more semi-sync replicas the master counts than we know.
has strangers => ( is => 'rw', isa => Int, default => 0 );

# By id, as last seen replicating: { executed, gtids, binlog }.
has replicas => ( is => 'ro', isa => HashRef, default => sub { {} } );

sub facts ($self) {
    return { map { $_ => $self->$_ } qw(connected left_at holders strangers replicas) };
}

sub note_check ( $self, $topology ) {
    my ( $holders, @replicas ) = ( $self->holders, $topology->replicas );
    my %active = map { _key( $_->snapshot ) => $_->snapshot }
        grep { $_->channel->is_receiving && $_->snapshot->acknowledges } @replicas;
    for my $key ( grep { !$active{$_} } $self->_current ) {
        my $snapshot = $topology->snapshot( $holders->{$key}{id} );
        $holders->{$key}{has_left} = 1 if !$snapshot || $snapshot->is_alive;
    }
    $holders->{ _key($_) } = { id => $_->id, label => $_->label, start_mark => $_->variable('start_mark') }
        for values %active;

    my $is_everywhere = sub ($position) {
        $position && @replicas && all { _has_read( $_, $position ) } @replicas;
    };
    delete @$holders{ grep { $is_everywhere->( $holders->{$_}{up_to} ) } keys %$holders };
    $self->replicas->{ $_->id } = {
        executed => $_->channel->executed,
        gtids    => $_->channel->executed_gtids->text,
        binlog   => $_->snapshot->binlog_position
        }
        for grep { !$_->looks_promoted } @replicas;
    return;
}

# What the master has just said, in this order: whom it serves, how many acknowledge, and where its binlog ends.
sub note_look ( $self, $topology, $connected, $acknowledging, $position ) {
    my ( $holders, $left_at ) = ( $self->holders, $self->left_at );
    $self->connected($connected);
    for my $snapshot ( grep { $_->id ne $topology->master->id } @{ $topology->snapshots } ) {
        if ( !$connected || is_connected( $topology, $snapshot, $connected ) ) { delete $left_at->{ $snapshot->id } }
        else { $left_at->{ $snapshot->id } //= $position }
    }
    $_->{has_left} = 1 for grep { $left_at->{ $_->{id} } } values %$holders;

    my $strangers = max( 0, $acknowledging - $self->_current );
    $holders->{ +STRANGER } = { id => STRANGER, label => STRANGER, has_left => 1 } if $strangers < $self->strangers;
    $self->strangers($strangers);
    $_->{up_to} //= $position for grep { $_->{has_left} } values %$holders;
    return;
}

# Positions from before mean nothing in a binlog that has begun again.
sub forget_positions ($self) {
    %{ $self->left_at } = ();
    delete $_->{up_to} for values %{ $self->holders };
    return;
}

# The names of those that may have been alone in holding an acknowledged commit past $position. A restart may discard
# what was received and not applied, so only a mysqld that is among @snapshots and has run ever since is above doubt.
sub sole_holders ( $self, $position, @snapshots ) {
    my %is_here = map { _key($_) => 1 } @snapshots;
    my $holders = $self->holders;
    my @doubted = grep { !$_->{up_to} || !$position || is_before( $position, $_->{up_to} ) }
        @$holders{ grep { !$is_here{$_} } sort keys %$holders };
    return uniq( map { $_->{label} } @doubted ), (STRANGER) x $self->strangers;
}

# Was it disconnected at a position that one of these replicas has passed?
sub is_passed ( $self, $id, @replicas ) {
    my $position = $self->left_at->{$id};
    return !!( $position && grep { _has_read( $_, $position ) } @replicas );
}

sub _current ($self) {
    return grep { !$self->holders->{$_}{has_left} } keys %{ $self->holders };
}

sub _key ($snapshot) {
    return join ' ', $snapshot->id, $snapshot->variable('start_mark') // ();
}

sub _has_read ( $replica, $position ) {
    my $read = $replica->channel->read;
    return $read && !is_before( $read, $position );
}

1;
