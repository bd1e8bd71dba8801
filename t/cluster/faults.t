use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Faults;
use Test::More;

# Two rounds of xt/faults: a crash, with the manager killed in the failover, and then a switchover.
for my $combination (one_per_flavor) {
    subtest $combination->{name} => sub {
        my $run = Test::Faults->new( combination => $combination, seed => 1326 );
        like join( '; ', map { $run->plan_of($_)->text } 1, 2 ), qr/\Acrash.* manager_kill .*; switchover/,
            'the seed still draws those';
        $run->run( 1, 2 );
    };
}

done_testing;
