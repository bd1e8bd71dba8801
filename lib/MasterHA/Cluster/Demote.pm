package MasterHA::Cluster::Demote;
use MasterHA::Class;

use List::Util            qw(any);
use MasterHA::Error       qw(fail);
use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Server::SemiSync;
use MasterHA::Server::Sessions;
use Types::Standard qw(InstanceOf);

# Closes a former master to writes, and tells no client that a commit has succeeded which no replica has acknowledged.
#
# read_only waits behind running writes. On MySQL a commit that waits for semi-sync outlasts even the end of its session,
# and only turning semi-sync off releases it, with success. So the request for read_only goes first and bars new writes
# while it waits, then every session loses its client, and only then may semi-sync go.

use constant { QUEUE_SECONDS => 5, KILL_SECONDS => 0.1 };

has server    => ( is => 'ro',   isa => InstanceOf ['MasterHA::Server'], required => 1 );
has _sessions => ( is => 'lazy', isa => InstanceOf ['MasterHA::Server::Sessions'] );

sub run ($self) {
    my ( $server, $snapshot ) = ( $self->server, $self->server->snapshot );
    my $variable = $server->dialect->has_super_read_only ? 'super_read_only' : 'read_only';
    $self->_end_clients;
    return if $server->is_on($variable);

    my $request = $server->twin->connect->connection;
    $request->start( $server->set_statement( $variable => 'ON' ) );
    wait_until( QUEUE_SECONDS, sub () { $request->is_readable || $self->_waits_for_lock($request) } )
        or fail( $server->label . ": it does not take up the request for $variable", kind => 'timeout' );
    $self->_end_clients( $request->id );
    MasterHA::Server::SemiSync->new( server => $server )->turn_off
        if $snapshot->is_on('rpl_semi_sync_master_enabled') && !$request->is_readable(KILL_SECONDS);
    $request->finish;
    $request->close;

    # An XA transaction that was begun meanwhile could still commit.
    return $self->_end_clients;
}

sub _waits_for_lock ( $self, $request ) {
    return any { $_->{Id} == $request->id && ( $_->{State} // q{} ) =~ /\AWaiting for .*lock/ } $self->_sessions->all;
}

sub _end_clients ( $self, $spared_id = 0 ) {
    my $sessions = $self->_sessions;
    return $sessions->end( grep { $_ != $spared_id } map { $_->{Id} } $sessions->clients );
}

sub _build__sessions ($self) {
    return MasterHA::Server::Sessions->new( server => $self->server );
}

1;
