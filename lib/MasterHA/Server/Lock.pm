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

# A process that may be replaced says so to its successor, by a second lock beside each that it takes.
my $has_agreed_to_takeover = 0;

sub agree_to_takeover ($class) {
    $has_agreed_to_takeover = 1;
    return;
}

sub take ( $self, $wait_seconds = 0 ) {
    my $server  = $self->server;
    my $timeout = $wait_seconds + ANSWER_SECONDS;
    my $take    = sprintf 'GET_LOCK(%s, %d)', $self->_name, $wait_seconds;
    $take = sprintf 'IF(%s, 1 + GET_LOCK(%s, 0), 0)', $take, $self->_mark if $has_agreed_to_takeover;
    return !!0 if !$server->value( $take, $timeout );
    $self->_set_session_id( $server->connection->id );
    return !!1;
}

sub release ($self) {
    my $release = join ', ', map { "RELEASE_LOCK($_)" } $has_agreed_to_takeover ? $self->_mark : (), $self->_name;
    $self->server->value( $release, ANSWER_SECONDS ) if $self->server->is_connected;
    $self->_set_session_id(undef);
    return;
}

# A forked child asks through its own session, given as $server.
sub holder ( $self, $server = $self->server ) {
    return $server->value( sprintf( 'IS_USED_LOCK(%s)', $self->_name ), ANSWER_SECONDS );
}

sub holder_that_agreed ($self) {
    my $holder = $self->holder // return undef;
    my $marked = $self->server->value( sprintf( 'IS_USED_LOCK(%s)', $self->_mark ), ANSWER_SECONDS );
    return ( $marked // -1 ) == $holder ? $holder : undef;
}

sub is_ours ( $self, $server = $self->server ) {
    return defined $self->session_id && ( $self->holder($server) // -1 ) == $self->session_id;
}

sub holder_text ($self) {
    my $id = $self->holder // return 'a session that has just ended';
    my ($session) = grep { $_->{Id} == $id } $self->server->rows('SHOW PROCESSLIST');
    return "connection $id" . ( $session ? " ($session->{User} from $session->{Host})" : q{} );
}

sub _mark ($self) {
    return quote_text( $self->name . '_Replaceable' );
}

sub _name ($self) {
    return quote_text( $self->name );
}

1;
