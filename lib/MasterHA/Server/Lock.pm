package MasterHA::Server::Lock;
use MasterHA::Class;

use Digest::MD5             qw(md5_hex);
use MasterHA::Server::Quote qw(quote_text);
use Types::Standard         qw(Int Maybe Str);

# A named lock on one server. The names are MHA's, so that old and new installations exclude each other.

use constant {
    ANSWER_SECONDS => 3,
    NOT_OURS       => 1242,                                      # the error of `assertion`
    MONITOR        => 'MHA_Master_High_Availability_Monitor',
    FAILOVER       => 'MHA_Master_High_Availability_Failover',
};

has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );
has name => ( is => 'ro', isa => Str, required => 1 );

# The session that took it.
has session_id => ( is => 'rwp', isa => Maybe [Int] );

# A process that may be replaced says so to its successor, by a second lock beside each that it takes. That one is
# named after what the successor knows it by.
my $replaceable_as;

sub agree_to_takeover ( $class, $alias ) {
    $replaceable_as = $alias;
    return;
}

sub take ( $self, $wait_seconds = 0 ) {
    return $self->note_answer(
        [ $self->server->rows( $self->request($wait_seconds), $wait_seconds + ANSWER_SECONDS ) ] );
}

# The two halves of take, for a request that goes with other statements.
sub request ( $self, $wait_seconds = 0 ) {
    my $take = sprintf 'GET_LOCK(%s, %d)', $self->_name, $wait_seconds;
    $take = sprintf 'IF(%s, 1 + GET_LOCK(%s, 0), 0)', $take, $self->_mark($replaceable_as)
        if defined $replaceable_as;
    return "SELECT $take AS answer";
}

sub note_answer ( $self, $rows ) {
    return !!0 if !$rows->[0]{answer};
    $self->_set_session_id( $self->server->connection->id );
    return !!1;
}

sub release ($self) {
    my $release = join ', ', map { "RELEASE_LOCK($_)" } defined $replaceable_as ? $self->_mark($replaceable_as) : (),
        $self->_name;
    $self->server->value( $release, ANSWER_SECONDS ) if $self->server->is_connected;
    $self->_set_session_id(undef);
    return;
}

# A forked child asks through its own session, given as $server.
sub holder ( $self, $server = $self->server ) {
    my ($row) = $server->rows( $self->_holder_question, ANSWER_SECONDS );
    return $row->{holder};
}

sub holder_and_read_only_question ($self) {
    return $self->_holder_question . ', @@GLOBAL.read_only AS read_only';
}

sub _holder_question ($self) {
    return sprintf 'SELECT IS_USED_LOCK(%s) AS holder', $self->_name;
}

# For a batch: a statement that fails unless the lock is still ours, so that the server runs nothing after it.
sub assertion ($self) {
    return sprintf 'SELECT IF(IS_USED_LOCK(%s) = %d, 1, (SELECT 1 UNION ALL SELECT 1)) AS is_ours', $self->_name,
        $self->session_id // -1;
}

sub holder_known_as ( $self, $alias ) {
    my $holder = $self->holder // return undef;
    my $marked = $self->server->value( sprintf( 'IS_USED_LOCK(%s)', $self->_mark($alias) ), ANSWER_SECONDS );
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

# A lock's name has at most 64 characters.
sub _mark ( $self, $alias ) {
    return quote_text( 'MasterHA_Replaceable_' . md5_hex( $self->name . " $alias" ) );
}

sub _name ($self) {
    return quote_text( $self->name );
}

1;
