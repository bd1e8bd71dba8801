package MasterHA::Cluster::Demote;
use MasterHA::Class;

use List::Util            qw(any);
use MasterHA::Error       qw(attempt fail);
use MasterHA::Node::Clock qw(wait_until);

# Closes a former master to writes, and tells no client that a commit has succeeded which no replica has acknowledged.
#
# read_only waits behind running writes, and so behind commits that wait for semi-sync. Whatever releases those gives them
# success: on MySQL only turning semi-sync off does, and on MariaDB so does the end of the one session that waits for a
# whole group. So the request for read_only goes first and bars new writes while it waits. Then every session loses its
# client, those that wait last of all. Only then may semi-sync go.
#
# It takes no snapshot: behind two such commits, MariaDB does not answer SHOW MASTER STATUS.

use constant { QUEUE_SECONDS => 5, KILL_SECONDS => 0.1 };

has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );

sub has_waiting_commits ($self) {
    $self->server->connect;
    return any { _waits_for_replica($_) } $self->server->sessions->all;
}

sub run ($self) {
    my $server   = $self->server->connect;
    my $variable = $server->dialect->has_super_read_only ? 'super_read_only' : 'read_only';
    return $self->_end_clients if $server->is_on($variable);

    my $request = $self->_second_session;
    $request->start( $server->set_statement( $variable => 'ON' ) );
    wait_until( QUEUE_SECONDS, sub () { $request->is_readable || $self->_waits_for_lock($request) } )
        or fail( $server->label . ": it does not take up the request for $variable", kind => 'timeout' );
    $self->_end_clients( $request->id );
    $server->semi_sync->turn_off_if_present if !$request->is_readable(KILL_SECONDS);
    $request->finish;
    $request->close;

    # An XA transaction that was begun meanwhile could still commit.
    return $self->_end_clients;
}

# Its clients may have used up the connections.
sub _second_session ($self) {
    my ( $twin, $sessions ) = ( $self->server->twin, $self->server->sessions );
    attempt { $twin->connect } or return $twin->connection;
    $sessions->end( map { $_->{Id} } grep { !_waits_for_replica($_) } $sessions->clients );
    wait_until(
        QUEUE_SECONDS,
        sub () {
            !attempt { $twin->connect }
        }
    );
    return $twin->connect->connection;
}

sub _waits_for_replica ($session) {
    return ( $session->{State} // q{} ) =~ /semi-sync ACK/i ? 1 : 0;
}

sub _waits_for_lock ( $self, $request ) {
    return any { $_->{Id} == $request->id && ( $_->{State} // q{} ) =~ /\AWaiting for / } $self->server->sessions->all;
}

sub _end_clients ( $self, $spared_id = 0 ) {
    my $sessions = $self->server->sessions;
    my @in_order = sort { _waits_for_replica($a) <=> _waits_for_replica($b) } $sessions->clients;
    return $sessions->end( grep { $_ != $spared_id } map { $_->{Id} } @in_order );
}

1;
