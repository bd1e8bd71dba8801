package MasterHA::Config::Witnesses;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util                 qw(any);
use MasterHA::Config::Resolver qw(resolve_names);
use Text::ParseWords           qw(shellwords);

our @EXPORT_OK = qw(witnesses_in witnesses_on);

use constant LOOKUP_SECONDS => 1;

# The hosts that a secondary_check_script asks, if it is masterha_secondary_check or a copy of it.
sub witnesses_in ($command) {
    my $words = join "\0", shellwords( $command // '' );
    return if $words !~ /secondary_check/;
    return $words =~ /\0--?(?:s|sec\w*)[=\0]([^\0]+)/g;
}

# Those that are the host with these names and addresses.
sub witnesses_on ( $host_names, @witnesses ) {
    my %is_host = map { lc() => 1 } grep { defined } @$host_names;
    my $address = resolve_names( LOOKUP_SECONDS, grep { !$is_host{ lc() } } map { s/.*@//r } @witnesses );
    return grep {
        my $name = s/.*@//r;
        any { $is_host{ lc() } } $name, $address->{$name} // ()
    } @witnesses;
}

1;
