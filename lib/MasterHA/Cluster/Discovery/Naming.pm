package MasterHA::Cluster::Discovery::Naming;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util                      qw(first reduce);
use MasterHA::Config::Parameters    qw(parameter);
use MasterHA::Config::Resolver      qw(resolve_names);
use MasterHA::Config::Value         qw(parse_value);
use MasterHA::Node::Probe::Resolver qw(name_of);

our @EXPORT_OK = qw(address_of best_address is_loopback name_for own_address);

# Under which name a server goes into the config. It must stay with that server: a virtual IP or localhost would not.

use constant LOOKUP_SECONDS => 5;

# Undef also for what no config could hold: a report_host is any text.
sub address_of ($name) {
    state %known;
    return undef if ( eval { ( parse_value( parameter('hostname'), $name ) )[0] } // q{} ) ne $name || !length $name;
    return ( $known{$name} //= resolve_names( LOOKUP_SECONDS, $name ) )->{$name};
}

sub is_loopback ($host) {
    return !!( $host =~ /\A(?:localhost|127[.][\d.]+|::1)\z/ai );
}

# These take Discovery::Address objects. This is the address of the name that its host has for itself, if that helps.
sub own_address ($place) {
    my $ip = address_of( $place->own_hostname ) // return undef;
    return is_loopback($ip) ? undef : $ip;
}

sub best_address (@places) {
    my $rank = sub ($place) {
        return join q{}, map { $_ ? 1 : 0 } !is_loopback( $place->ip ), $place->ip eq ( own_address($place) // q{} ),
            map { defined } @{ $place->names }{qw(report user)};
    };
    return reduce { $rank->($b) gt $rank->($a) ? $b : $a } @places;
}

# The user's spelling; else a name rather than a number, if it leads back to that address.
sub name_for ($place) {
    my ( $names, $ip ) = ( $place->names, $place->ip );
    my $fits = sub ($name) { defined $name && $name ne $ip && ( address_of($name) // q{} ) eq $ip };
    return $names->{user}
        // ( first { $fits->($_) } @$names{qw(report channel)}, $place->is_alive ? $place->own_hostname : () )
        // ( first { $fits->($_) } $names->{thread}, name_of( $ip, LOOKUP_SECONDS ) ) // $ip;
}

1;
