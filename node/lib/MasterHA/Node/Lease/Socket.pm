package MasterHA::Node::Lease::Socket;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# How a session talks to the holder of a lease. The name is abstract, so it needs no directory and ends with the holder;
# and since anyone can use such a name, each side checks the other's user.

use Exporter 'import';
use MasterHA::Node::Frame qw(decode encode);
use Socket                qw(AF_UNIX MSG_DONTWAIT MSG_NOSIGNAL SOCK_SEQPACKET SOL_SOCKET SO_PEERCRED pack_sockaddr_un);

our @EXPORT_OK = qw(listen_as connect_to accept_client send_message receive_message);

use constant MAX_BYTES => 1 << 17;

sub listen_as ($name) {
    my $socket = _socket();
    bind $socket, _address($name) and listen $socket, 16 or die "cannot listen for the lease: $!\n";
    return $socket;
}

# Undef if there is no holder.
sub connect_to ($name) {
    my $socket = _socket();
    connect $socket, _address($name) or return undef;
    return _is_ours($socket) ? $socket : die "a process of another user holds the lease's socket\n";
}

sub accept_client ($listener) {
    accept my $client, $listener or return;
    return _is_ours($client) ? $client : ();
}

sub send_message ( $socket, $message ) {
    return send $socket, encode($message), MSG_NOSIGNAL | MSG_DONTWAIT;
}

# Undef once the other side has gone.
sub receive_message ($socket) {
    recv $socket, my $bytes, MAX_BYTES, MSG_DONTWAIT;
    return length $bytes ? decode($bytes) : undef;
}

sub _socket () {
    socket my $socket, AF_UNIX, SOCK_SEQPACKET, 0 or die "cannot make a socket: $!\n";
    binmode $socket;
    return $socket;
}

sub _address ($name) {
    return pack_sockaddr_un("\0masterha lease $name");
}

sub _is_ours ($socket) {
    my ( undef, $uid ) = unpack 'l L', getsockopt( $socket, SOL_SOCKET, SO_PEERCRED ) // return !!0;
    return $uid == $>;
}

1;
