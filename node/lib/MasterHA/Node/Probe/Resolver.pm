package MasterHA::Node::Probe::Resolver;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use MasterHA::Node::Spawn qw(run_child);
use Socket qw(AI_ADDRCONFIG AI_NUMERICHOST NI_NAMEREQD NI_NUMERICHOST NIx_NOSERV SOCK_STREAM getaddrinfo getnameinfo);

use MasterHA::Node::Frame qw(encode decode);

our @EXPORT_OK = qw(resolve name_of addresses_of);

# The { family, addr } of each address of a host. Dies if there is none, or if the look-up outlasts $seconds.
sub resolve ( $host, $port, $seconds ) {
    $host =~ s/\A\[(.*)\]\z/$1/s;
    my ( undef, @addresses ) = getaddrinfo( $host, $port, { flags => AI_NUMERICHOST, socktype => SOCK_STREAM } );
    return @addresses if @addresses;

    # Nothing interrupts getaddrinfo, and the fault that took the master may have taken the name server too.
    my $child = run_child( $seconds, sub ($output) { syswrite $output, encode( _look_up( $host, $port ) ) } );
    die "the name $host did not resolve within $seconds s\n" if $child->{timed_out};
    my ( $error, @found ) = length $child->{output} ? decode( $child->{output} )->@* : 'the look-up failed';
    die "the name $host does not resolve: $error\n" if !@found;
    return @found;
}

# The same as text, and none instead of an error.
sub addresses_of ( $host, $seconds ) {
    return
        map { ( getnameinfo( $_->{addr}, NI_NUMERICHOST, NIx_NOSERV ) )[1] } eval { resolve( $host, 3306, $seconds ) };
}

# The name of a numeric address, or undef.
sub name_of ( $address, $seconds ) {
    my ( undef, $found ) = getaddrinfo( $address, q{}, { flags => AI_NUMERICHOST, socktype => SOCK_STREAM } );
    return undef if !$found;
    my $child = run_child( $seconds,
        sub ($output) { syswrite $output, ( getnameinfo( $found->{addr}, NI_NAMEREQD, NIx_NOSERV ) )[1] // q{} } );
    return length $child->{output} ? $child->{output} : undef;
}

sub _look_up ( $host, $port ) {
    my ( $error, @found ) = getaddrinfo( $host, $port, { flags => AI_ADDRCONFIG, socktype => SOCK_STREAM } );
    my %seen;
    return [ "$error", grep { !$seen{ $_->{addr} }++ } @found ];
}

1;
