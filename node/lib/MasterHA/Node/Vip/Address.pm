package MasterHA::Node::Vip::Address;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use List::Util qw(uniq);
use Socket     qw(AF_INET AF_INET6 inet_pton);

use MasterHA::Node::Probe::Addresses qw(link_named local_addresses);
use MasterHA::Node::Process          qw(read_proc);
use MasterHA::Node::Vip::Privilege   qw(check_privileged run_privileged);

# The virtual IP, as this host has it or would get it.

sub new ( $class, %settings ) {
    my $self = bless { %settings{qw(address prefix interface sudo)} }, $class;
    $self->{packed} = _packed( $self->{address} // q{} ) // die "the virtual IP is not an IP address\n";
    die "the virtual IP has no valid prefix length\n"
        if ( $self->{prefix} // q{} ) !~ /\A[0-9]+\z/ || $self->{prefix} > 8 * length $self->{packed};
    return $self;
}

sub address   ($self) { return $self->{address} }
sub packed    ($self) { return $self->{packed} }
sub uses_sudo ($self) { return $self->{sudo} && $> != 0 }
sub is_ipv6   ($self) { return length $self->{packed} == 16 }
sub is_here   ($self) { return $self->_copies ? 1 : 0 }

sub is_served_by ( $self, $bound_address ) {
    return !!1 if $bound_address eq '::' || $self->_is($bound_address);
    return $bound_address eq '0.0.0.0' && !$self->is_ipv6;
}

# Where it is; else where the config wants it; else the one interface whose subnet holds it.
sub interface ($self) {
    my ($copy) = $self->_copies;
    return $copy->{interface} if $copy;
    my $name = $self->{interface} // $self->_interface_by_subnet;
    link_named($name)->{is_up} or die "the interface $name is down\n";
    return $name;
}

sub add ($self) {
    return run_privileged( $self->uses_sudo, $self->_add_command );
}

sub remove ($self) {
    for my $copy ( $self->_copies ) {
        $self->_refuse_if_primary($copy);
        run_privileged( $self->uses_sudo, $self->_remove_command( $copy->@{qw(prefix interface)} ) );
    }
    return;
}

sub check_rights ($self) {
    $self->_refuse_if_primary($_) for $self->_copies;
    check_privileged( $self->uses_sudo, $self->_add_command );
    check_privileged( $self->uses_sudo, $self->_remove_command( $self->{prefix}, $self->interface ) );
    return;
}

# IPv6: usable at once, and deprecated, so that the host's own connections do not start from it and break at the next move.
sub _add_command ($self) {
    return qw(ip address add), "$self->{address}/$self->{prefix}", 'dev', $self->interface,
        $self->is_ipv6 ? qw(nodad preferred_lft 0) : ();
}

sub _remove_command ( $self, $prefix, $interface ) {
    return qw(ip address del), "$self->{address}/$prefix", 'dev', $interface;
}

# With the first IPv4 address of a subnet, Linux deletes all the later ones, unless it is told to promote them.
sub _refuse_if_primary ( $self, $copy ) {
    return if $self->is_ipv6;
    my ( $primary, @later ) =
        grep { $_->{interface} eq $copy->{interface} && $_->{prefix} == $copy->{prefix} && $self->_is_in_subnet_of($_) }
        local_addresses();
    return if !@later || !$self->_is( $primary->{address} );
    return
        if grep { ( read_proc("sys/net/ipv4/conf/$_/promote_secondaries") // q{} ) =~ /\A1/ } 'all', $copy->{interface};
    die "removing it would also remove $later[0]{address} from $copy->{interface}; "
        . "set net.ipv4.conf.all.promote_secondaries=1\n";
}

sub _interface_by_subnet ($self) {
    my @names = uniq map { $_->{interface} } grep { $self->_is_in_subnet_of($_) } local_addresses();
    return $names[0] if @names == 1;
    my $which = @names ? join( ' and ', @names ) . ' each have' : 'no interface has';
    die "$which a subnet that holds $self->{address}; set master_vip_interface\n";
}

sub _copies ($self) {
    return grep { $self->_is( $_->{address} ) } local_addresses();
}

sub _is ( $self, $address ) {
    return ( _packed($address) // q{} ) eq $self->{packed};
}

sub _is_in_subnet_of ( $self, $local ) {
    my ( $packed, $bits ) = ( _packed( $local->{address} ), "B$local->{prefix}" );
    return length $packed == length $self->{packed} && unpack( $bits, $packed ) eq unpack( $bits, $self->{packed} );
}

sub _packed ($address) {
    return inet_pton( AF_INET, $address ) // inet_pton( AF_INET6, $address );
}

1;
