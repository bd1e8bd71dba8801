#!/usr/bin/env perl
use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use MasterHA::Report::Transfer qw(transfer_text);
use Test::More;

for my $case (
    [ [ 200e6, 1e9,   4 ], '200 MB at 50 MB/s, 800 MB to go, about 16 s', 'with a total' ],
    [ [ 200e6, undef, 4 ], '200 MB at 50 MB/s',                           'without one' ],
    [ [ 101e6, 100e6, 1 ], '101 MB at 101 MB/s',                          'past a total that was an estimate' ],
    [ [ 0,     1e9,   2 ], '0 MB at 0 MB/s',                              'before the first byte' ],
    )
{
    is transfer_text( $case->[0]->@* ), $case->[1], $case->[2];
}

done_testing;
