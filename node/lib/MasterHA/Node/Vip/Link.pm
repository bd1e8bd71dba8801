package MasterHA::Node::Vip::Link;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use Socket qw(AF_INET SOCK_DGRAM);

our @EXPORT_OK = qw(link_named);

# From netdevice(7). Unlike /sys/class/net, these always speak of our own network namespace.
use constant {
    SIOCGIFFLAGS  => 0x8913,
    SIOCGIFHWADDR => 0x8927,
    SIOCGIFINDEX  => 0x8933,
    IFF_UP        => 0x01,
    IFF_NOARP     => 0x80,
    ARPHRD_ETHER  => 1,
};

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
