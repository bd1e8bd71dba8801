package Test::Property;
use v5.26;
use warnings;
use experimental 'signatures';

# Seeded property tests. MASTERHA_TEST_SEED repeats a run.

use Exporter 'import';
use Test::More ();

our @EXPORT_OK = qw(for_all pick chance);

my $SEED = $ENV{MASTERHA_TEST_SEED} // int rand 1e9;

sub pick (@choices) {
    return $choices[ rand @choices ];
}

sub chance ($probability) {
    return rand() < $probability ? 1 : 0;
}

# $trial draws one case, and returns what is wrong with the answer, or undef.
sub for_all ( $name, $rounds, $trial ) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    srand $SEED;
    my $title = "$name (MASTERHA_TEST_SEED=$SEED)";
    for my $round ( 1 .. $rounds ) {
        my $complaint = $trial->() // next;
        Test::More::fail($title);
        return Test::More::diag("Round $round: $complaint");
    }
    return Test::More::pass($title);
}

1;
