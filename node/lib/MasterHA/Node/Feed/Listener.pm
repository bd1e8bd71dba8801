package MasterHA::Node::Feed::Listener;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use IO::Handle;
use List::Util qw(shuffle);
use Socket     qw(AF_INET INADDR_LOOPBACK SOCK_STREAM SOL_SOCKET SOMAXCONN SO_REUSEADDR SO_REUSEPORT pack_sockaddr_in
    unpack_sockaddr_in);

our @EXPORT_OK = qw(listen_anew listen_beside port_of);

# Should the feeder die, no other user can take over a port below 1024. None of these belongs to a common service.
my @PRIVILEGED_PORTS = ( 755 .. 846, 915 .. 952, 954 .. 988 );

# $preferred is the port of a feeder that has died: its replica is still knocking there.
sub listen_anew ( $preferred = undef ) {
    for my $port ( $preferred || (), $> == 0 ? shuffle(@PRIVILEGED_PORTS) : (), 0 ) {
        my $listener = _listen( $port, SO_REUSEADDR ) // next;

        # Only now, or we might have joined the feeder of another replica.
        setsockopt $listener, SOL_SOCKET, SO_REUSEPORT, 1;
        return $listener;
    }
    die "cannot listen on 127.0.0.1: $!\n";
}

# Shares the port of a running feeder, which the kernel allows only to the same user.
sub listen_beside ($port) {
    return _listen( $port, SO_REUSEADDR, SO_REUSEPORT ) // die "cannot take over port $port from the last feeder: $!\n";
}

sub port_of ($listener) {
    return ( unpack_sockaddr_in( getsockname $listener ) )[0];
}

sub _listen ( $port, @options ) {
    socket my $listener, AF_INET, SOCK_STREAM, 0 or die "cannot make a socket: $!\n";
    setsockopt $listener, SOL_SOCKET, $_, 1 for @options;
    bind $listener, pack_sockaddr_in( $port, INADDR_LOOPBACK ) and listen $listener, SOMAXCONN or return undef;
    $listener->blocking(0);
    return $listener;
}

1;
