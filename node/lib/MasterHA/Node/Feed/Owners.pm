package MasterHA::Node::Feed::Owners;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use MasterHA::Node::Process qw(all_pids process_owner process_status read_proc);
use MasterHA::Node::Sockets qw(listeners peer_uid socket_inodes);
use Socket                  qw(AF_INET AF_INET6 IPPROTO_TCP MSG_DONTWAIT SOCK_RAW unpack_sockaddr_in);

our @EXPORT_OK = qw(mysqld_uid check_mysqld uid_of_peer);

use constant {
    AF_NETLINK          => 16,
    NETLINK_SOCK_DIAG   => 4,
    SOCK_DIAG_BY_FAMILY => 20,
    NLMSG_DONE          => 3,
    ASK_FOR_ONE         => 0x1,
    ASK_FOR_ALL         => 0x301,
    TCP_ESTABLISHED     => 1,
    TCP_LISTEN          => 10,
};

# Who owns a socket? /proc/net/tcp takes 10 ms to read on an idle host and far longer on a busy one, while the kernel's
# sock_diag interface answers in microseconds. /proc stands in where that is not to be had.

sub mysqld_uid ($port) {
    my @listeners = _listeners($port);
    return $listeners[0]{uid} if $listeners[0]{uid} && !grep { $_->{uid} != $listeners[0]{uid} } @listeners;

    # Root's socket may be one that systemd handed over, or that of a proxy in front of a container.
    my $pid = _mysqld_among(@listeners) // die "port $port is not held by a mysqld that uid $> can see\n";
    return ( process_owner($pid) // die "mysqld $pid has ended\n" )->{effective_uid};
}

# Dies, with the reason, if the mysqld on that port could not use a feeder.
sub check_mysqld ($port) {
    mysqld_uid($port);
    my $pid = _mysqld_among( _listeners($port) );
    die "port $port is held by a proxy, not by mysqld itself\n" if !$pid && !$>;

    my $context = $pid ? read_proc("$pid/attr/current") // q{} : ':mysqld_t:';
    die "SELinux keeps mysqld from connecting to a feeder; 'setsebool -P mysql_connect_any on' allows it\n"
        if $context =~ /:mysqld_t:/ && _selinux('enforce') eq '1' && _selinux('booleans/mysql_connect_any') eq '0';
    return;
}

sub uid_of_peer ($connection) {
    my ( $their_port, $their_address ) = unpack_sockaddr_in( getpeername($connection) // return undef );
    my ( $our_port,   $our_address )   = unpack_sockaddr_in( getsockname $connection );
    my $found = _ask_kernel( ASK_FOR_ONE, AF_INET, TCP_ESTABLISHED, pack 'n n a16 a16',
        $their_port, $our_port, $their_address, $our_address ) // return peer_uid($connection);

    # A socket that its process has closed shows inode 0 and uid 0.
    return @$found && $found->[0]{inode} ? $found->[0]{uid} : undef;
}

sub _listeners ($port) {
    my @answers = map  { _ask_kernel( ASK_FOR_ALL, $_, TCP_LISTEN, pack 'n x34', $port ) // [] } AF_INET, AF_INET6;
    my @found   = grep { $_->{port} == $port } map { @$_ } @answers;
    @found = listeners($port) if !@found;
    return @found ? @found : die "nothing listens on port $port in this network namespace\n";
}

sub _mysqld_among (@listeners) {
    for my $pid ( all_pids() ) {
        next if ( process_status($pid) // next )->{name} !~ /\A(?:mysqld|mariadbd)/;
        my $inodes = socket_inodes($pid) // next;
        return $pid if grep { $inodes->{ $_->{inode} } } @listeners;
    }
    return undef;
}

# The TCP sockets in that state, or undef if the kernel gave no clean answer. See sock_diag(7).
sub _ask_kernel ( $flags, $family, $state, $endpoints ) {
    socket my $kernel, AF_NETLINK, SOCK_RAW, NETLINK_SOCK_DIAG or return undef;
    my $request = pack 'C C x2 L a36 L l l', $family, IPPROTO_TCP, 1 << $state, $endpoints, 0, -1, -1;
    send $kernel, pack( 'L S S x8 a*', 16 + length $request, SOCK_DIAG_BY_FAMILY, $flags, $request ), 0 or return undef;

    my @sockets;
    while ( defined recv $kernel, my $messages, 65_536, MSG_DONTWAIT ) {
        while ( length $messages ) {
            my ( $length, $type ) = unpack 'L S', $messages;
            return \@sockets if $type == NLMSG_DONE;
            return undef     if $type != SOCK_DIAG_BY_FAMILY;
            my %socket;
            @socket{qw(state port uid inode)} = unpack 'x17 C x2 n x58 L L', substr $messages, 0, $length, q{};
            push @sockets, \%socket if $socket{state} == $state;
        }
        return \@sockets if $flags == ASK_FOR_ONE;
    }
    return undef;
}

sub _selinux ($name) {
    open my $fh, '<', "/sys/fs/selinux/$name" or return q{};
    return getc($fh) // q{};
}

1;
