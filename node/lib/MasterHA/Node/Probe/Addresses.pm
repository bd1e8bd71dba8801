package MasterHA::Node::Probe::Addresses;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use Socket qw(AF_INET AF_INET6 MSG_DONTWAIT SOCK_DGRAM SOCK_RAW inet_ntop);

our @EXPORT_OK = qw(local_addresses link_named);

# From rtnetlink(7), which knows the secondary addresses too and needs neither `ip` nor `ifconfig`.
use constant {
    AF_NETLINK   => 16,
    DUMP_REQUEST => 0x301,
    RTM_GETLINK  => 18,
    RTM_GETADDR  => 22,
    NLMSG_ERROR  => 2,
    NLMSG_DONE   => 3,
    IFA_ADDRESS  => 1,
    IFA_LOCAL    => 2,
    IFLA_IFNAME  => 3,
};

# From netdevice(7). Unlike /sys/class/net, these always speak of our own network namespace.
use constant {
    SIOCGIFFLAGS  => 0x8913,
    SIOCGIFHWADDR => 0x8927,
    SIOCGIFINDEX  => 0x8933,
    IFF_UP        => 0x01,
    IFF_NOARP     => 0x80,
    ARPHRD_ETHER  => 1,
};

# Every address of this network namespace, as { address, prefix, interface }.
sub local_addresses () {
    my %name_of;
    for my $link ( _dump(RTM_GETLINK) ) {
        my ( $index, $rest ) = unpack 'x4 l x8 a*', $link;
        $name_of{$index} = unpack 'Z*', _attributes($rest)->{ +IFLA_IFNAME };
    }
    my @addresses;
    for my $message ( _dump(RTM_GETADDR) ) {
        my ( $family, $prefix, $index, $rest ) = unpack 'C C x2 L a*', $message;
        next if $family != AF_INET && $family != AF_INET6;
        my $attributes = _attributes($rest);
        my $address    = $attributes->{ +IFA_LOCAL } // $attributes->{ +IFA_ADDRESS };
        push @addresses,
            { address => inet_ntop( $family, $address ), prefix => $prefix, interface => $name_of{$index} };
    }
    return @addresses;
}

# The kernel has the next part ready whenever we have read the last, so nothing here waits.
sub _dump ($request) {
    socket my $kernel, AF_NETLINK, SOCK_RAW, 0 or die "cannot list the network addresses: $!\n";
    send $kernel, pack( 'L S S L L x16', 32, $request, DUMP_REQUEST, 1, 0 ), 0, pack( 'S x10', AF_NETLINK )
        or die "cannot list the network addresses: $!\n";
    my @messages;
    while ( defined recv $kernel, my $batch, 65_536, MSG_DONTWAIT ) {
        while ( length $batch ) {
            my ( $length, $type ) = unpack 'L S', $batch;
            return @messages                                              if $type == NLMSG_DONE;
            die "cannot list the network addresses: the kernel refused\n" if $type == NLMSG_ERROR;
            push @messages, substr $batch, 16, $length - 16;
            substr $batch, 0, _aligned($length), '';
        }
    }
    die "cannot list the network addresses: $!\n";
}

sub _attributes ($bytes) {
    my %value_of;
    while ( length $bytes >= 4 ) {
        my ( $length, $type ) = unpack 'S S', $bytes;
        $value_of{$type} = substr $bytes, 4, $length - 4;
        substr $bytes, 0, _aligned( $length || 4 ), '';
    }
    return \%value_of;
}

sub _aligned ($length) {
    return ( $length + 3 ) & ~3;
}

# Returns { index, mac, is_up, has_neighbours }.
sub link_named ($name) {
    socket my $socket, AF_INET, SOCK_DGRAM, 0 or die "cannot look at the interface $name: $!\n";
    my $ask = sub ( $request, $template ) {
        my $answer = pack 'Z16 x24', $name;
        ioctl $socket, $request, $answer or die "there is no interface $name; correct master_vip_interface\n";
        return unpack "x16 $template", $answer;
    };
    my ($index) = $ask->( SIOCGIFINDEX, 'l' );
    my ($flags) = $ask->( SIOCGIFFLAGS, 'S' );
    my ( $type, $mac ) = $ask->( SIOCGIFHWADDR, 'S a6' );
    return {
        index          => $index,
        mac            => $mac,
        is_up          => $flags & IFF_UP,
        has_neighbours => $type == ARPHRD_ETHER && !( $flags & IFF_NOARP ),
    };
}

1;
