#!/usr/bin/env perl
use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../node/lib";
use MasterHA::Node::Position qw(compare_positions log_number log_stem position_text);
use Test::Logs               qw(seed);
use Test::More;

sub position { my ( $file, $pos ) = split /:/, shift; return { file => $file, pos => $pos } }

for my $case (
    [ 'bin.000001',           'bin',             1 ],
    [ 'db1.example-bin.0010', 'db1.example-bin', 10 ],
    [ 'relay.2.1000000',      'relay.2',         1_000_000 ],
    )
{
    my ( $name, @parts ) = @$case;
    is_deeply [ log_stem($name), log_number($name) ], \@parts, "the parts of $name";
}
like eval { log_number($_) } // $@, qr/is not the name of a log/, "no number in '${\ s/\n/\\n/r }'"
    for 'bin.index', 'bin', q{}, "bin.1\n";

for my $case (
    [ 'bin.000001:4',          'bin.000001:4',   0 ],
    [ 'bin.000001:99',         'bin.000001:100', -1 ],
    [ 'bin.000002:4',          'bin.000001:900', 1 ],
    [ 'bin.999999:900',        'bin.1000000:4',  -1 ],
    [ 'bin.000001:4294967300', 'bin.000001:5',   1 ],
    )
{
    my ( $one, $other, $order ) = @$case;
    is compare_positions( position($one),   position($other) ), $order,  "$one against $other";
    is compare_positions( position($other), position($one) ),   -$order, '... and the other way round';
}
is position_text( { file => 'bin.000007', pos => 1234 } ), 'bin.000007:1234', 'as text';

seed();
my ( $number, $pos ) = ( 999_900, 4 );
my @written = map {
    ( $number, $pos ) = rand() < 0.4 ? ( $number + 1, 4 ) : ( $number, $pos + 1 + int rand 10**rand 10 );
    +{ file => sprintf( 'bin.%06d', $number ), pos => $pos }
} 1 .. 1000;
my @shuffled = map { $_->[1] } sort { $a->[0] <=> $b->[0] } map { [ rand, $_ ] } @written;
is_deeply [ sort { compare_positions( $a, $b ) } @shuffled ], \@written,
    'positions sort in the order they were written';

done_testing;
