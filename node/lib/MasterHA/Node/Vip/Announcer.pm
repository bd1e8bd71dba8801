package MasterHA::Node::Vip::Announcer;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use MasterHA::Node::Probe::Addresses qw(link_named);
use Socket                           qw(AF_INET6 MSG_DONTWAIT SOCK_DGRAM inet_pton);
use Time::HiRes                      ();

use MasterHA::Node::Detach qw(detach);
use MasterHA::Node::Vip::Address;
use MasterHA::Node::Vip::Privilege qw(check_privileged run_privileged);

# Tells the neighbours that the virtual IP is here now. Untold, they send to the old host for up to a minute.

use constant { AF_PACKET => 17, ETH_P_ARP => 0x0806, ETH_P_IPV6 => 0x86DD, ICMPV6 => 58 };

# Seconds between repeats: a broadcast may get lost.
my @PAUSES = ( 0.05, 0.2, 0.75, 1, 2 );

sub new ( $class, $vip, $interface ) {
    return bless { vip => $vip, interface => $interface, link => link_named($interface) }, $class;
}

# Dies if start would not tell anyone.
sub check ($self) {
    return if !$self->{link}{has_neighbours};
    return $self->{vip}->uses_sudo ? check_privileged( 1, $self->_command ) : _socket();
}

# The repeats go on in the background, and end early when the address moves on.
sub start ($self) {
    return if !$self->{link}{has_neighbours};
    my $vip = $self->{vip};
    if ( $vip->uses_sudo ) {
        $self->check;    # nobody would hear of a refusal in the background
        return $self->_in_background( sub () { run_privileged( 1, $self->_command ) }, 0, 1, 1 );
    }
    $self->_send;
    return $self->_in_background( sub () { $self->_send }, @PAUSES );
}

sub _in_background ( $self, $announce, @pauses ) {
    my $repeat = sub ($report_start) {
        $report_start->();
        for my $pause (@pauses) {
            Time::HiRes::sleep($pause);
            last if !$self->{vip}->is_here;
            $announce->();
        }
    };
    return detach( 'masterha_node: announcing ' . $self->{vip}->address,
        [ $self->{vip}->uses_sudo ? () : _socket() ], $repeat );
}

# For `masterha_node announce`, which sudo may run for anyone: it never claims an address that is not here.
sub announce_once ( $class, $address, $interface ) {
    my $vip = MasterHA::Node::Vip::Address->new( address => $address, prefix => 0 );
    die "$address is not on $interface\n" if !$vip->is_here || $vip->interface ne $interface;
    return $class->new( $vip, $interface )->_send;
}

# For IPv6, distributions have nothing like arping.
sub _command ($self) {
    my ( $vip, $interface ) = $self->@{qw(vip interface)};
    return $vip->is_ipv6
        ? ( qw(masterha_node announce), $vip->address, $interface )
        : ( qw(arping -U -c 1 -I), $interface, $vip->address );
}

sub _send ($self) {
    my ( $address, $link ) = ( $self->{vip}->packed, $self->{link} );
    my ( $protocol, $to, @packets ) =
        $self->{vip}->is_ipv6
        ? ( ETH_P_IPV6, "\x33\x33\0\0\0\1", _advertisement( $address, $link->{mac} ) )
        : ( ETH_P_ARP, "\xff" x 6, _gratuitous_arps( $address, $link->{mac} ) );
    my $destination = pack 'S n l x3 C a8', AF_PACKET, $protocol, $link->{index}, length $to, $to;
    send _socket(), $_, MSG_DONTWAIT, $destination or die "cannot send on $self->{interface}: $!\n" for @packets;
    return;
}

# A request (RFC 5227) and a reply: some equipment heeds only one of them.
sub _gratuitous_arps ( $address, $mac ) {
    my $packet = sub ( $operation, $target_mac ) {
        pack 'n n C C n a6 a4 a6 a4', 1, 0x0800, 6, 4, $operation, $mac, $address, $target_mac, $address;
    };
    return $packet->( 1, "\0" x 6 ), $packet->( 2, $mac );
}

# RFC 4861, 7.2.6: to all nodes, with the override flag and our link-layer address.
sub _advertisement ( $address, $mac ) {
    my $all_nodes = inet_pton( AF_INET6, 'ff02::1' );
    my $message   = pack 'C C n N a16 C C a6', 136, 0, 0, 0x2000_0000, $address, 2, 1, $mac;
    my $sum       = unpack '%32n*', pack 'a16 a16 N N a*', $address, $all_nodes, length $message, ICMPV6, $message;
    $sum = ( $sum & 0xffff ) + ( $sum >> 16 ) while $sum >> 16;
    substr $message, 2, 2, pack 'n', ~$sum & 0xffff;
    return pack 'N n C C a16 a16 a*', 6 << 28, length $message, ICMPV6, 255, $address, $all_nodes, $message;
}

# Kept, because the kernel takes tens of milliseconds to close a packet socket. With protocol 0 it receives nothing.
sub _socket () {
    state $kept;
    return $kept if $kept;
    socket my $socket, AF_PACKET, SOCK_DGRAM, 0 or die "cannot open a packet socket: $!\n";
    return $kept = $socket;
}

1;
