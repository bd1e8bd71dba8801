package MasterHA::Config::Resolver;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util            qw(uniq);
use MasterHA::Node::Spawn qw(run_child);
use Socket                qw(getaddrinfo getnameinfo AI_NUMERICHOST NI_NUMERICHOST NIx_NOSERV SOCK_STREAM);

our @EXPORT_OK = qw(resolve_names);

# Returns { name => its first address }, without the names that did not resolve within $timeout seconds.
sub resolve_names ( $timeout, @names ) {
    my ( %address, @to_look_up );
    for my $name ( uniq @names ) {
        my $literal = _address( $name, AI_NUMERICHOST );
        if ($literal) { $address{$name} = $literal }
        else          { push @to_look_up, $name }
    }
    return { %address, @to_look_up ? _look_up( $timeout, @to_look_up ) : () };
}

# The system's resolver cannot be interrupted, so it runs in a child that can be killed.
sub _look_up ( $seconds, @names ) {
    my $look_up = sub ($output) { syswrite $output, "$_ " . ( _address( $_, 0 ) // '' ) . "\n" for @names };
    return run_child( $seconds, $look_up )->{output} =~ /^(\S+) (\S+)\n/mg;
}

sub _address ( $name, $flags ) {
    my ( $error, $first ) = getaddrinfo( $name, '', { socktype => SOCK_STREAM, flags => $flags } );
    return undef if $error || !$first;
    return ( getnameinfo( $first->{addr}, NI_NUMERICHOST, NIx_NOSERV ) )[1];
}

1;
