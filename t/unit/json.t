#!/usr/bin/env perl
use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use List::Util     qw(uniq);
use MasterHA::Json qw(comparable decode_bytes);
use Test::More;

is comparable( { port => 3306, ids => [ 1, 2.0 ] } ), comparable( { ids => [qw(1 2)], port => '3306' } ),
    'a number equals its text';
my @different =
    ( undef, q{}, 0, [], {}, [undef], [q{}], [ 1, 2 ], [ 2, 1 ], ['1,2'], [ [1], 2 ], { 1 => 2 }, { 1 => undef } );
is scalar( uniq map { comparable($_) } @different ), scalar @different, 'nothing else is equal';

my ($name) = @{ decode_bytes(qq{["caf\xc3\xa9"]}) };
is_deeply [ $name, utf8::is_utf8($name) ], [ "caf\xc3\xa9", !!0 ], 'strings come back as bytes';

done_testing;
