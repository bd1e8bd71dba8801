package MasterHA::Decision::Address;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util qw(first);
use Socket     qw(AF_INET AF_INET6 inet_pton);

our @EXPORT_OK = qw(source_address is_side_network);

# Under which name a replica should know its new master: one of the kind by which it knew the old one.
#   used        the replica's Master_Host
#   resolved    the addresses of that name, as far as the manager can tell
#   old, new    the two masters' configs
#   interfaces  [ { address, prefix } ] of the new master's host, if known
sub source_address (%facts) {
    my ( $used, $new ) = @facts{qw(used new)};
    return $new->repl_host if defined $new->repl_host;
    if ( is_side_network(%facts) ) {

        # Every host has a loopback and a link-local network, but they lead to no other host.
        my @old_addresses = grep { !/\A(?:127[.]|::1\z|fe80:)/i } $used, @{ $facts{resolved} // [] };
        my @neighbours    = grep {
            my $interface = $_;
            grep { _is_on_link( $_, $interface ) } @old_addresses
        } @{ $facts{interfaces} // [] };

        # An alias or a floating address on the main network is no side network after all.
        return $neighbours[0]{address} if @neighbours && !first { $_->{address} eq $new->ip } @neighbours;
    }
    return _packed($used) ? $new->ip : $new->hostname;
}

# Did the replica reach the old master by an address that the config does not have?
sub is_side_network (%facts) {
    my $old = $facts{old};
    return !grep { lc eq lc $old->hostname || ( _packed($_) // q{} ) eq _packed( $old->ip ) } $facts{used},
        @{ $facts{resolved} // [] };
}

sub _is_on_link ( $address, $interface ) {
    my ( $one, $other ) = map { _packed($_) } $address, $interface->{address};
    return !!0 if !$one || !$other || length $one != length $other;
    return unpack( "B$interface->{prefix}", $one ) eq unpack( "B$interface->{prefix}", $other );
}

sub _packed ($address) {
    return inet_pton( AF_INET, $address ) // inet_pton( AF_INET6, $address );
}

1;
