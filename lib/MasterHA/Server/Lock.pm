package MasterHA::Server::Lock;
use MasterHA::Class;

use MasterHA::Server::Quote qw(quote_text);
use Types::Standard         qw(Int Maybe Object Str);

# A named lock on one server. The names are MHA's, so that old and new installations exclude each other.

use constant {
    ANSWER_SECONDS => 3,
    MONITOR        => 'MHA_Master_High_Availability_Monitor',
    FAILOVER       => 'MHA_Master_High_Availability_Failover',
};

has server => ( is => 'ro', isa => Object, required => 1 );
has name   => ( is => 'ro', isa => Str,    required => 1 );

# The session that took it.
has session_id => ( is => 'rwp', isa => Maybe [Int] );

sub take ( $self, $wait_seconds = 0 ) {
    my $server  = $self->server;
    my $timeout = $wait_seconds + ANSWER_SECONDS;
    return !!0 if !$server->value( sprintf( 'GET_LOCK(%s, %d)', $self->_name, $wait_seconds ), $timeout );
    $self->_set_session_id( $server->connection->id );
    return !!1;
}

sub release ($self) {
    $self->server->value( sprintf( 'RELEASE_LOCK(%s)', $self->_name ), ANSWER_SECONDS ) if $self->server->is_connected;
    $self->_set_session_id(undef);
    return;
}

# A forked child asks through its own session, given as $server.
sub holder ( $self, $server = $self->server ) {
    return $server->value( sprintf( 'IS_USED_LOCK(%s)', $self->_name ), ANSWER_SECONDS );
}

sub is_ours ( $self, $server = $self->server ) {
    return defined $self->session_id && ( $self->holder($server) // -1 ) == $self->session_id;
}

sub holder_text ($self) {
    my $id = $self->holder // return 'a session that has just ended';
    my ($session) = grep { $_->{Id} == $id } $self->server->rows('SHOW PROCESSLIST');
    return "connection $id" . ( $session ? " ($session->{User} from $session->{Host})" : q{} );
}

sub _name ($self) {
    return quote_text( $self->name );
}

1;
