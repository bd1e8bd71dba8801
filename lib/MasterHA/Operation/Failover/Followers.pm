package MasterHA::Operation::Failover::Followers;
use MasterHA::Class;
extends 'MasterHA::Operation::Failover::Part';

use List::Util                   qw(all any);
use MasterHA::Decision::Coverage qw(is_before);
use MasterHA::Error              qw(attempt best_effort fail);
use MasterHA::Node::Gtid         qw(gtid_set);
use MasterHA::Operation::Failover::Follower;
use MasterHA::Process::Parallel;
use Types::Standard qw(ArrayRef HashRef);

# The other survivors, each in a process of its own, so that a bad or far-behind one holds up nobody.

# Up to here, cutting for a replica is quicker through our warm sessions than through a login of its own.
use constant NEAR_BYTES => 8_000_000;

has new_master => ( is => 'ro', isa => 'MasterHA::Recovery::Replica', required => 1 );
has attach     => ( is => 'ro', isa => 'MasterHA::Cluster::Repoint',  required => 1 );

# should_repoint and should_wait_for_gtids.
has options => ( is => 'ro', isa => HashRef, required => 1 );

has _children => ( is => 'lazy', isa => 'MasterHA::Process::Parallel', predicate => 'have_started' );
has _unsupplied => ( is => 'lazy', isa => ArrayRef );

# By id: why we did not wait for it.
has _given_up => ( is => 'rw', isa => HashRef, default => sub { {} } );

sub members ($self) {
    return grep { $_->id ne $self->new_master->id } $self->survivors->remaining;
}

# Is all that the others need safe, without the new master's relay logs?
sub are_provided_for ($self) {
    return all { $self->_is_provided_for($_) } @{ $self->_unsupplied };
}

sub start ($self) {
    return if $self->have_started;
    my $survivors = $self->survivors;
    my @needy     = @{ $self->_unsupplied };
    $_->relay_logs->finish_pinning for $survivors->everyone;
    my $spool = sub () {
        $survivors->spool_for( grep { $self->_is_near($_) } @needy );
    };
    best_effort { $spool->() } $self->log, 'warning';
    $survivors->is_spooled( $self->are_provided_for );

    my %is_needy = map { $_->id => 1 } @needy;
    my $children = $self->_children;
    my $awaited  = $self->_awaited_gtids;
    for my $survivor ( $self->members ) {
        $children->start(
            $survivor->id,
            sub () {
                $self->_follow( $survivor, is_supplied => !$is_needy{ $survivor->id }, awaited_gtids => $awaited );
            }
        );
    }
    return;
}

sub are_running ($self) {
    return $self->_children->are_running;
}

# Those that fail are dropped, with the reason.
sub finish ($self) {
    $self->start;
    my $results = $self->_children->wait;
    for my $survivor ( $self->members ) {
        $survivor->host->resync;
        my $error = $results->{ $survivor->id }{error};
        if ( my $why = $self->_given_up->{ $survivor->id } ) {
            $error &&= $self->_is_attached($survivor) ? undef : $why;
        }
        $self->survivors->drop( $survivor, $error ) if defined $error;
        $self->survivors->mark_fed($survivor)       if $results->{ $survivor->id }{was_fed};
    }
    return;
}

# Not by TERM, which a daemon's children sit out, as the daemon does.
sub stop ($self) {
    return $self->have_started ? $self->_children->stop('INT') : ();
}

# Before finish: those that do not follow the new master by now are left behind.
sub give_up ( $self, $why ) {
    $self->are_running;
    $self->_given_up( { map { $_->id => $why } $self->_unfinished } );
    return $self->stop;
}

# Those that may not have been repointed.
sub ids_outside ($self) {
    my $results = $self->_children->results;
    my %absent  = $self->survivors->absent;
    my @failed  = grep { defined $results->{$_}{error} } keys %$results;
    return keys %absent, keys %{ $self->survivors->dropped }, @failed, map { $_->id } $self->_unfinished;
}

# Could one that follows the new master take its place?
sub has_successor ($self) {
    return
        any { !$_->config->no_master && !$_->settings->{delay} && $_->snapshot->has_binlog && $self->_is_attached($_) }
        $self->members;
}

sub _unfinished ($self) {
    return grep { !exists $self->_children->results->{ $_->id } } $self->members;
}

sub _is_attached ( $self, $survivor ) {
    my ( $address, $channel ) = ( $self->journal->get('commit')->{addresses}{ $survivor->id } );
    attempt { $channel = $survivor->replication->find };
    return $channel && $channel->points_at($address) && $channel->receiver_runs;
}

# A MariaDB server can remember a domain that no binlog has any more. That would never arrive; nor would anything from
# a new master that has died already.
sub _awaited_gtids ($self) {
    my ( $survivors, $logged ) = ( $self->survivors );
    return undef                  if !$survivors->uses_gtid || !$self->options->{should_wait_for_gtids};
    return $survivors->goal_gtids if $survivors->flavor eq 'mysql';
    return undef
        if attempt { $logged = $self->new_master->server->binlog->end->{gtids} };
    return $survivors->goal_gtids->only( gtid_set( mariadb => $logged )->origins );
}

sub _is_supplied ( $self, $survivor ) {
    my $is_supplied;
    attempt { $is_supplied = $self->survivors->can_supply( $self->new_master, $survivor ) };
    return $is_supplied;
}

sub _follow ( $self, $survivor, %needs ) {
    my $survivors = $self->survivors;
    local $SIG{INT} = sub (@) { $survivors->guard->signal('INT'); fail( 'Got signal INT', kind => 'signal' ) };
    $survivor->use_own_session;

    # The other hosts' sessions are our siblings'.
    $_->host( $_->host->fresh ) for grep { $_ != $survivor->relay_logs } @{ $self->tail->sources };
    MasterHA::Operation::Failover::Follower->new(
        %needs,
        should_repoint => $self->options->{should_repoint},
        survivors      => $survivors,
        survivor       => $survivor,
        attach         => $self->attach,
    )->run;
    $self->log->info( $survivor->label . ': replicating from ' . $self->new_master->label . '.' )
        if $self->options->{should_repoint};
    return { was_fed => $survivors->may_have_fed($survivor) ? 1 : 0 };
}

sub _build__children ($self) {
    return MasterHA::Process::Parallel->new( directory => $self->cluster->state->directory('children') );
}

sub _build__unsupplied ($self) {
    my $survivors = $self->survivors;
    my $addresses = $survivors->journal->get('commit')->{addresses};
    return [
        grep { !$self->options->{should_repoint} || !$self->_is_supplied($_) }
        grep { !$_->channel->points_at( $addresses->{ $_->id } ) } $self->members
    ];
}

sub _is_provided_for ( $self, $survivor ) {
    my $survivors = $self->survivors;
    return !!1 if $survivors->uses_gtid && $survivor->channel->held_gtids->reaches( $survivors->goal_gtids );
    return !!0 if !$self->tail->end;
    my $position = $self->_is_near($survivor) && $survivor->received || $survivor->channel->executed;
    return $position && !$self->tail->known_route($position)->{hole};
}

sub _is_near ( $self, $survivor ) {
    my ( $executed, $top ) = ( $survivor->channel->executed, $self->tail->top );
    return !!0 if !$executed || !$top;
    return !!1 if !is_before( $executed, $top );
    return
           $survivor->relay_logs->is_at_hand
        && $executed->{file} eq $top->{file}
        && $top->{pos} - $executed->{pos} < NEAR_BYTES;
}

1;
