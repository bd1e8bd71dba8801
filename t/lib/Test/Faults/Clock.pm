package Test::Faults::Clock;
use v5.26;
use warnings;
use experimental 'signatures';

# Wall clocks that can be stepped for the test's own processes, by libfaketime. Every host has its own /run, and so its
# own clock. The kernel still stamps files with the true time.

use List::Util          qw(first);
use Test::Cluster::Util qw(give_up spew);

use constant FILE => '/run/clock';

sub environment () {
    my $library = first { -f } glob '/usr/lib{,64}/{*/,}faketime/libfaketimeMT.so.1';
    return (
        LD_PRELOAD                   => $library // give_up('There is no libfaketime: run t/setup'),
        FAKETIME_TIMESTAMP_FILE      => FILE,
        FAKETIME_CACHE_DURATION      => 1,
        FAKETIME_DONT_FAKE_MONOTONIC => 1,
        FAKETIME_FORCE_MONOTONIC_FIX => 0,
        NO_FAKE_STAT                 => 1,
        FAKE_UTIME                   => 1,    # without it, touching a file sets a time that is garbage
    );
}

# For the node. sshd passes on no environment.
sub wrap_perl ($server) {
    my %env = environment();
    return spew( $server->local_path('/var/lib/bin/perl'),
        "#!/bin/sh\n" . join( q{}, map { "$_='$env{$_}' " } sort keys %env ) . qq{exec '$^X' "\$@"\n}, '755' );
}

# Without a server, the manager's.
sub set ( $seconds, $server = undef ) {
    my $file = $server ? $server->local_path(FILE) : FILE;
    return rename spew( "$file.new", sprintf "%+d\n", $seconds ), $file;
}

1;
