use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Faults;
use Test::More;

# A short piece of xt/faults, with and without semi-sync.
my $seed = $ENV{MASTERHA_TEST_SEED} // 1;
for my $combination (one_per_flavor) {
    my %run = ( combination => $combination, seed => $seed++, rounds => 2 );
    subtest "$combination->{name}, seed $run{seed}" => sub { Test::Faults->new(%run)->run };
}

done_testing;
