package MasterHA::Operation::Switchover::Follower;
use MasterHA::Class;
extends 'MasterHA::Operation::Switchover::Part';

use MasterHA::Cluster::Repoint;
use MasterHA::Decision::Coverage qw(is_before);
use MasterHA::Error              qw(fail);
use MasterHA::Node::Clock        qw(wait_until);
use MasterHA::Node::Position     qw(position_text);
use MasterHA::Server::Survey     qw(glance_at);

# Takes one of the other replicas from the end of the old master's binlog to the new master, or back.

use constant RECEIVE_SECONDS => 10;

has member => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Switchover::Member',
    required => 1,
    handles  => [qw(label settings replication)]
);

# $has_left is called as soon as it can get nothing more from the old master.
sub move ( $self, $has_left = sub () { } ) {
    my ( $replication, $server ) = ( $self->replication, $self->member->server );
    my $channel = $replication->channel;
    if ( !$channel->points_at( $self->_address ) ) {
        $self->_finish_with_old_master($channel) if !$self->_can_fetch_its_backlog;
        $self->_require_untouched;
        $server->prepare_for_applier( $self->member->snapshot );
        my $stopped = $replication->run_and_look( STOP => q{} );
        $self->_require_exact_position( $stopped->executed ) if !$self->_gtid;
        my %changes = $self->changes( $self->members->commit->{start_position} );
        $self->guard->before_deleting_relay_logs( $server, $stopped,
            sub (@check) { $replication->change_in_batch( [], \%changes, before => \@check ) } );
    }
    $has_left->();
    return $self->attach->start($replication);
}

sub changes ( $self, $position ) {
    return $self->attach->login, %{ $self->_address },
        $self->_gtid ? ( gtid => $self->_gtid ) : ( position => $position );
}

# One that is left behind must get no more from the old master than its tail, or nobody could repoint it later.
sub park ($self) {
    return if $self->_gtid || !$self->replication->channel->points_at( $self->settings );
    my $has_all = sub () { $self->member->has_received( $self->replication->channel, $self->members->tail ) };
    return wait_until( $self->replication->channel->is_receiving ? RECEIVE_SECONDS : 0, $has_all )
        ? $self->replication->stop_receiver
        : ();
}

# Before the old master reopens: by position, what reaches it through the new master could not be told apart later.
sub stop_if_moved ($self) {
    return if $self->_gtid || $self->replication->channel->points_at( $self->settings );
    return $self->replication->stop_receiver;
}

# The new master has taken no write of its own.
sub move_back ($self) {
    my ( $replication, $commit ) = ( $self->replication, $self->journal->get('given_up') );
    if ( !$replication->channel->points_at( $self->settings ) ) {
        $replication->stop;
        $self->_require_nothing_after( $commit->{start_position} ) if !$self->_gtid;

        $replication->change( %{ $self->settings }{qw(host port)},
            $self->_gtid ? ( gtid => $self->_gtid ) : ( position => $commit->{tail_end} ) );
    }
    my $old = $self->old_master->config;
    return MasterHA::Cluster::Repoint->new( cluster => $self->cluster, source => $old, old_source => $old )
        ->start($replication);
}

sub _require_untouched ($self) {
    my ($change) = $self->members->contradictions( glance_at( $self->member->server ) ) or return;
    fail("someone else has changed it meanwhile: $change");
}

sub _require_nothing_after ( $self, $start ) {
    my $read = $self->replication->channel->read;
    return if !$read || !is_before( $start, $read ) || !( $self->new_master->binlog->has_writes_since($start) // 1 );
    $self->replication->start;
    fail('it has received more through the new master, so it stays there. Its data is correct');
}

sub _finish_with_old_master ( $self, $channel ) {
    my ( $replication, $tail, $delay ) = ( $self->replication, $self->members->tail, $self->settings->{delay} );
    return if $self->member->has_applied( $channel, $tail );
    fail( sprintf '%s: it is delayed by %d s. Run masterha_rejoin for it once it has applied %s',
        $self->label, $delay, position_text( $tail->{position} ) )
        if $delay > $self->options->{seconds_behind_master};

    # A killed run may have stopped it.
    $replication->start if $self->journal->is_resumed && !$channel->applier_error && !$channel->applier_runs;
    return $self->member->reach( 'catching up with the old master', $tail );
}

# For a delayed replica, which we would rather not wait for.
sub _can_fetch_its_backlog ($self) {
    return !!0 if !$self->settings->{delay} || !$self->_gtid || !$self->new_master->snapshot->logs_replicated_events;
    my $purged = $self->new_master->server->twin->connect->purged_gtids;
    return $self->replication->channel->executed_gtids->contains($purged);
}

sub _require_exact_position ( $self, $executed ) {
    my $end = $self->members->commit->{tail_end};
    return if !is_before( $end, $executed );
    my $binlog = $self->old_master->server->twin->connect->binlog;
    return if !( $binlog->has_writes_since($end) // 1 );
    $self->replication->start;
    fail( sprintf '%s: it has applied transactions that the old master logged after the switch (past %s)',
        $self->label, position_text($end) );
}

sub _gtid ($self) {
    return $self->settings->{gtid} || $self->journal->get('uses_gtid');
}

sub _address ($self) {
    return $self->members->address_for( $self->member );
}

1;
