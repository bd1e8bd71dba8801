package MasterHA::Decision::ReplicaHistory;
use MasterHA::Class;

use List::Util                   qw(all max uniq);
use MasterHA::Decision::Coverage qw(is_before);
use MasterHA::Decision::Quorum   qw(is_connected unplaced);
use MasterHA::Node::Position     qw(compare_positions);
use Types::Standard              qw(ArrayRef HashRef Int Maybe);

# What a replica that cannot be asked may hold, from what the master and the replicas said while all was well.
# The public attributes are part of the master's record.

use constant STRANGER => 'a semi-sync replica that the manager does not know';

# The master lists a replica before it counts it for semi-sync; on MySQL 5.7, seconds before.
use constant NEWCOMER_SECONDS => 10;

# The server ids that the master listed last.
has connected => ( is => 'rw', isa => Maybe [ArrayRef] );

# By id, for a server that the master does not list: a position that it cannot have received past.
has left_at => ( is => 'ro', isa => HashRef, default => sub { {} } );

# Those that have acknowledged commits, one entry for each run of a mysqld and of its relay log: { id, label,
# start_mark, relay_log }. One that has stopped doing so has_left, and gets the position up_to which it can have
# acknowledged.
has holders => ( is => 'ro', isa => HashRef, default => sub { {} } );

# How many more semi-sync replicas the master counts than we know.
has strangers => ( is => 'rw', isa => Int, default => 0 );

# By id, as last seen replicating: { executed, gtids, binlog }.
has replicas => ( is => 'ro', isa => HashRef, default => sub { {} } );

# By server id, for replicas that are new in the master's list and not ours: the time of the first look since.
has _came_at => ( is => 'ro', isa => HashRef, default => sub { {} } );

sub facts ($self) {
    return { map { $_ => $self->$_ } qw(connected left_at holders strangers replicas) };
}

# $connected is whom the master has listed to that check.
sub note_check ( $self, $topology, $connected = undef ) {
    my ( $holders, @replicas ) = ( $self->holders, $topology->replicas );
    $self->_set_aside( _key($_) ) for grep { $self->_has_dropped_relay_log($_) } $topology->alive;
    my %active = map { _key( $_->snapshot ) => $_ }
        grep { $_->channel->is_receiving && $_->snapshot->acknowledges } @replicas;
    for my $key ( grep { !$active{$_} } $self->_current ) {
        my $snapshot = $topology->snapshot( $holders->{$key}{id} );
        $holders->{$key}{has_left} = 1 if !$snapshot || $snapshot->is_alive;
    }
    $holders->{$_} = _holder( $active{$_} ) for keys %active;
    $self->strangers( $self->strangers + $self->_note_newcomers( $topology, $connected ) );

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
sub note_look ( $self, $topology, $connected, $acknowledging, $position, $at ) {
    my ( $holders, $left_at ) = ( $self->holders, $self->left_at );
    $self->_note_newcomers( $topology, $connected );
    $self->connected($connected);
    for my $snapshot ( grep { $_->id ne $topology->master->id } @{ $topology->snapshots } ) {
        if ( !$connected || is_connected( $topology, $snapshot, $connected ) ) { delete $left_at->{ $snapshot->id } }
        else { $left_at->{ $snapshot->id } //= $position }
    }
    $_->{has_left} = 1 for grep { $left_at->{ $_->{id} } } values %$holders;

    my $strangers = max( $self->_count_newcomers( $topology, $at ), $acknowledging - $self->_current );
    $holders->{ +STRANGER } = { id => STRANGER, label => STRANGER, has_left => 1 } if $strangers < $self->strangers;
    $self->strangers($strangers);
    $_->{up_to} //= $position for grep { $_->{has_left} } values %$holders;
    return;
}

# While nobody looked, whoever was disconnected may have come and gone.
sub note_gap ($self) {
    %{ $self->left_at } = ();
    return;
}

# Positions from before mean nothing in a binlog that has begun again.
sub forget_positions ($self) {
    %{ $self->left_at } = ();
    delete $_->{up_to} for values %{ $self->holders };
    return;
}

# The names of those that may have been alone in holding an acknowledged commit past $position. A restart may discard
# what was received and not applied, so only a mysqld among @snapshots that has run and kept its relay log is sure.
sub sole_holders ( $self, $position, @snapshots ) {
    my %is_here = map { _key($_) => 1 } grep { !$self->_has_dropped_relay_log($_) } @snapshots;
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

# Returns how many there are.
sub _note_newcomers ( $self, $topology, $connected ) {
    return 0 if !$connected || !$self->connected || !%{ $self->holders };
    my %was_there = map { $_ => 1 } @{ $self->connected };
    my @new       = unplaced( $topology, grep { !$was_there{$_} } @$connected );
    $self->_came_at->{$_} = undef for @new;
    return scalar @new;
}

# Those that may yet turn out to acknowledge.
sub _count_newcomers ( $self, $topology, $at ) {
    my $came_at = $self->_came_at;
    $_ //= $at for values %$came_at;
    delete @$came_at{ grep { $at - $came_at->{$_} > NEWCOMER_SECONDS } keys %$came_at };
    return scalar unplaced( $topology, keys %$came_at );
}

sub _current ($self) {
    return grep { !$self->holders->{$_}{has_left} } keys %{ $self->holders };
}

# CHANGE MASTER and RESET SLAVE begin it again, and so does a mere START SLAVE on MariaDB with GTIDs.
sub _has_dropped_relay_log ( $self, $snapshot ) {
    my $then    = ( $self->holders->{ _key($snapshot) } // {} )->{relay_log} or return !!0;
    my $channel = $snapshot->channel_named( $then->{channel} )               or return !!1;
    my $now     = $channel->executed_relay                                   or return !!1;
    return ( compare_positions( $now, $then->{executed} ) || $channel->relay_log_space <=> $then->{bytes} ) < 0;
}

# From now on that server is another holder.
sub _set_aside ( $self, $key ) {
    my $holders = $self->holders;
    $holders->{"$key, earlier"} = { %{ delete $holders->{$key} }{qw(id label)}, has_left => 1 };
    return;
}

sub _holder ($replica) {
    my $channel  = $replica->channel;
    my $executed = $channel->executed_relay;
    return {
        id         => $replica->id,
        label      => $replica->label,
        start_mark => $replica->snapshot->variable('start_mark'),
        relay_log  => $executed
            && { channel => $channel->name, executed => $executed, bytes => $channel->relay_log_space },
    };
}

sub _key ($snapshot) {
    return join ' ', $snapshot->id, $snapshot->variable('start_mark') // ();
}

sub _has_read ( $replica, $position ) {
    my $read = $replica->channel->read;
    return $read && !is_before( $read, $position );
}

1;
