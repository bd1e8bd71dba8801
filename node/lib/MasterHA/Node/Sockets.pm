package MasterHA::Node::Sockets;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use MasterHA::Node::Process qw(descriptors_of);
use Socket                  qw(AF_INET AF_INET6 inet_ntop sockaddr_family unpack_sockaddr_in unpack_sockaddr_in6);

our @EXPORT_OK = qw(address_of connections listeners peer_uid socket_inodes);

use constant TIMER_TICKS => 100;

# closing: this end has hung up first. closed: and so has the other, within the last minute.
my %STATE = ( '01' => 'open', '0A' => 'listening', '06' => 'closed', map { $_ => 'closing' } qw(04 05 0B) );

# The sockets that listen on a TCP port in our network namespace, each as { address, port, uid, inode }.
# The uid is that of the process when it made the socket.
sub listeners ($port) {
    return map { +{ $_->%{qw(address port uid inode)} } } _sockets_on( $port, 'listening' );
}

# The uid that owns the other end of an accepted connection, or undef if that end is not on this host or is closed.
sub peer_uid ($connection) {
    my $theirs = _endpoint( getpeername($connection) // return undef );
    my $ours   = _endpoint( getsockname($connection) // return undef );

    # The kernel's list can skip a line while other connections come and go. An orphaned socket has inode 0 and uid 0.
    for ( 1 .. 3 ) {
        for my $socket ( _sockets_on( $theirs->{port}, 'open' ) ) {
            next if $socket->{address} ne $theirs->{address} || !$socket->{inode};
            return $socket->{uid}
                if $socket->{peer_address} eq $ours->{address} && $socket->{peer_port} == $ours->{port};
        }
    }
    return undef;
}

# The inodes of a process's sockets as a set, or undef if we may not look.
sub socket_inodes ($pid) {
    my $descriptors = descriptors_of($pid) // return undef;
    return { map { /\Asocket:\[([0-9]+)\]/ ? ( $1 => 1 ) : () } values %$descriptors };
}

sub address_of ($packed) {
    return _endpoint($packed)->{address};
}

sub _sockets_on ( $port, $state ) {
    return grep { $_->{port} == $port && $_->{state} eq $state } connections($port);
}

# The TCP sockets with that port at either end: { address, port, peer_address, peer_port, state, timer, uid, inode }.
sub connections ($port) {
    my $hex_port = sprintf ':%04X ', $port;
    my @sockets;
    local $/ = "\n";
    for my $path (qw(/proc/net/tcp /proc/net/tcp6)) {
        open my $table, '<', $path or $path =~ /6/ ? next : die "Cannot read $path: $!\n";
        while ( my $line = <$table> ) {
            next if index( $line, $hex_port ) < 0;
            my ( $address, $own_port, $peer, $peer_port, $state, $timer, $uid, $inode ) =
                $line =~ /\A *\d+: (\w+):(\w+) (\w+):(\w+) (\w+) \S+ \w+:(\w+) \S+ +(\d+) +\S+ +(\d+)/
                or next;
            push @sockets,
                {
                address      => _address_text( _from_hex($address) ),
                port         => hex $own_port,
                state        => $STATE{$state} // 'other',
                timer        => hex($timer) / TIMER_TICKS,
                peer_address => _address_text( _from_hex($peer) ),
                peer_port    => hex $peer_port,
                uid          => 0 + $uid,
                inode        => 0 + $inode,
                };
        }
    }
    return @sockets;
}

sub _endpoint ($packed) {
    my ( $port, $address ) =
        sockaddr_family($packed) == AF_INET6 ? unpack_sockaddr_in6($packed) : unpack_sockaddr_in($packed);
    return { address => _address_text($address), port => $port };
}

# The kernel prints an address as 32-bit words in the machine's byte order.
sub _from_hex ($hex) {
    return pack 'L*', map { hex } unpack '(A8)*', $hex;
}

sub _address_text ($bytes) {
    $bytes =~ s/\A\0{10}\xff\xff(?=.{4}\z)//s;    # IPv4 on an IPv6 socket
    return inet_ntop( length $bytes == 4 ? AF_INET : AF_INET6, $bytes );
}

1;
