package Test::Lease;
use v5.26;
use warnings;
use experimental 'signatures';

# Sees the lease from outside, by the probes that renew it.

use Exporter 'import';
use Test::Cluster::Util qw(wait_for);

our @EXPORT_OK = qw(lease_holder outlives_lease suspend_lease);

# At the tests' ping interval, this many probes take longer than a lease.
use constant PROBES => 6;

# The pid, as the master's host sees it.
sub lease_holder ($master) {
    return join ' ', $master->run( 'ps', 'ax' )->stdout =~ /^\s*(\d+) .*masterha_node lease held/mg;
}

# For work that would race with a lease that nobody renews. Returns the code that lets the holder go on.
sub suspend_lease ($master) {
    my $holder = lease_holder($master);
    $master->run( 'kill', '-STOP', $holder )->check;
    return sub () { $master->run( 'kill', '-CONT', $holder )->check };
}

# True if the master runs on while that replica alone, or with others, renews its lease.
sub outlives_lease ( $master, $replica ) {
    my $probes = sub () { $replica->row(q{SHOW GLOBAL STATUS LIKE 'Aborted_connects'})->{Value} };
    my $goal   = $probes->() + PROBES;
    wait_for 'the lease to be renewed, or to run out', sub { $master->is_frozen || $probes->() >= $goal };
    return !$master->is_frozen;
}

1;
