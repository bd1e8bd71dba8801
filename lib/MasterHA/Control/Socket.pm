package MasterHA::Control::Socket;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use Fcntl           qw(F_GETFL F_SETFL O_NONBLOCK);
use JSON::PP        ();
use MasterHA::Error qw(fail);
use MasterHA::Json  qw(decode_bytes);
use Socket          qw(AF_UNIX MSG_NOSIGNAL SOCK_STREAM pack_sockaddr_un);

our @EXPORT_OK = qw(SOCKET_FILE listen_in connect_in unblock send_message receive take_message);

# APP.state/control: a Unix socket that carries one line of JSON each way. The private directory is its protection.

use constant { SOCKET_FILE => 'control', LONGEST_MESSAGE => 8192, BACKLOG => 32 };

my $JSON = JSON::PP->new->latin1->canonical;

sub listen_in ($state) {
    my $socket = _new_socket();
    my $path   = $state->directory . '/' . SOCKET_FILE;
    unlink $path;
    _at( $state, sub ($address) { bind $socket, $address } ) and listen $socket, BACKLOG
        or fail( "Cannot listen on $path: $!", kind => 'io' );
    return $socket;
}

# Undef if nobody listens. A full queue belongs to a manager that is there, but stuck.
sub connect_in ($state) {
    return undef if !lstat $state->path;
    my $socket = _new_socket();
    return $socket if _at( $state, sub ($address) { connect $socket, $address } );
    return undef   if $!{ENOENT} || $!{ECONNREFUSED};
    fail( 'The manager of ' . $state->app . ' takes no requests. See its log', kind => 'busy' ) if $!{EAGAIN};
    fail( 'Cannot connect to ' . $state->path(SOCKET_FILE) . ": $!", kind => 'io' );
}

sub unblock ($socket) {
    binmode $socket;
    fcntl $socket, F_SETFL, fcntl( $socket, F_GETFL, 0 ) | O_NONBLOCK;
    return $socket;
}

sub send_message ( $socket, $message ) {
    return send $socket, $JSON->encode($message) . "\n", MSG_NOSIGNAL;
}

# Adds what has arrived to $$buffer. False once the other side has hung up, or has sent too much.
sub receive ( $socket, $buffer ) {
    while ( length $$buffer <= LONGEST_MESSAGE ) {
        my $read = sysread $socket, $$buffer, LONGEST_MESSAGE, length $$buffer;
        return !!( $!{EAGAIN} || $!{EINTR} ) if !defined $read;
        last                                 if !$read;
    }
    return !!0;
}

# Undef until a whole line is there. Nonsense gives an empty message.
sub take_message ($buffer) {
    my $end     = index $$buffer, "\n";
    my $line    = $end < 0 ? return undef : substr $$buffer, 0, $end + 1, q{};
    my $message = eval { decode_bytes($line) };
    return ref $message eq 'HASH' ? $message : {};
}

sub _new_socket () {
    socket my $socket, AF_UNIX, SOCK_STREAM, 0 or fail( "Cannot make a socket: $!", kind => 'io' );
    return unblock($socket);
}

# A socket's name may have 107 bytes, and a work dir more; so the directory goes by its descriptor.
sub _at ( $state, $action ) {
    my $path = $state->directory;
    open my $directory, '<', $path or fail( "Cannot open $path: $!", kind => 'io' );
    return $action->( pack_sockaddr_un( sprintf '/proc/self/fd/%d/%s', fileno $directory, SOCKET_FILE ) );
}

1;
