#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use List::Util                   qw(any first shuffle);
use MasterHA::Decision::Coverage qw(earliest first_part furthest is_before may_come_first route unproved_gtids);
use MasterHA::Node::Gtid         qw(gtid_set);
use Test::More;
use Test::Property  qw(for_all);
use Test::Snapshots qw(at uuid);

# Step N of the stream. The files have ten steps each, and their names grow a digit on the way.
sub place ($step)  { return at( 999_998 + int( $step / 10 ), 4 + $step % 10 ) }
sub step  ($place) { return $place && 10 * ( ( $place->{file} =~ s/\D//gr ) - 999_998 ) + $place->{pos} - 4 }

# "3-9" ends with a commit; "3-9/7" has its last commit at 7, and "3-9/" has none.
sub piece ($text) {
    my ( $from, $end, $commit ) = $text =~ m{\A(\d+)-(\d+)(?:/(\d*))?\z};
    $commit //= $end;
    return {
        name        => $text,
        from        => place($from),
        end         => place($end),
        last_commit => length $commit ? place($commit) : undef
    };
}

sub route_of ( $pieces, $from, $to ) {
    return route( [ map { piece($_) } split q{ }, $pieces ], place($from), place($to) );
}

sub hole_of ($route) {
    return $route->{hole} ? join '-', map { step($_) } @{ $route->{hole} }{qw(from to)} : q{};
}

subtest 'positions' => sub {
    ok is_before( place(19), place(20) ), 'file 999999 comes before file 1000000';
    ok !is_before( place(5), place(5) ),  'no position is before itself';
    my @places = ( place(12), undef, place(25), place(3) );
    is_deeply [ furthest(@places), earliest(@places) ], [ place(25), place(3) ], 'unknown ones are passed over';
    is_deeply [ furthest(undef), earliest() ], [ undef, undef ], 'and none gives undef, also in a list';
};

subtest 'routes' => sub {
    for my $case (
        [ 'level already',                  '1-9',         9, 9,  q{},           undef, q{} ],
        [ 'past the end',                   '1-9',         9, 5,  q{},           undef, q{} ],
        [ 'nothing spooled',                q{},           1, 9,  q{},           undef, '1-9' ],
        [ 'from inside a piece',            '1-9',         4, 9,  '1-9',         9,     q{} ],
        [ 'across files',                   '12-25 1-12',  1, 25, '1-12 12-25',  25,    q{} ],
        [ 'the piece that reaches further', '1-5 1-9 4-7', 2, 9,  '1-9',         9,     q{} ],
        [ 'a hole at the start',            '5-9',         1, 9,  q{},           undef, '1-5' ],
        [ 'only the first hole',            '1-3 8-9 5-6', 1, 9,  '1-3',         3,     '3-5' ],
        [ 'a hole at the end',              '1-3 15-20',   1, 9,  '1-3',         3,     '3-9' ],
        [ 'headers after the last commit',  '1-9/7 9-12/', 1, 12, '1-9/7 9-12/', 7,     q{} ],
        [ 'nothing but headers to go',      '1-9/7',       7, 9,  '1-9/7',       undef, q{} ],
        )
    {
        my ( $name, $pieces, $from, $to, @expected ) = @$case;
        my $route = route_of( $pieces, $from, $to );
        is_deeply [
            join( q{ }, map { $_->{name} } @{ $route->{pieces} } ),
            step( $route->{last_commit} ),
            hole_of($route)
            ],
            \@expected, $name;
    }
};

subtest 'proof by GTIDs' => sub {
    my $master = uuid(1);
    for my $case (
        [ 'held and brought', mysql => "$master:1-9", "$master:1-3",   [ "$master:4-6", "$master:7-9" ], q{} ],
        [ 'one left out',     mysql => "$master:1-9", "$master:1-3",   [ "$master:4-5", "$master:7-9" ], "$master:6" ],
        [ '... but held',     mysql => "$master:1-9", "$master:1-3:6", [ "$master:4-5:7-9", q{} ],       q{} ],
        [ 'no pieces',          mysql   => "$master:1-9", "$master:1-3", [],        "$master:4-9" ],
        [ 'a domain is short',  mariadb => '0-1-9,1-1-4', '0-1-3,1-1-2', ['0-1-9'], '1-1-4' ],
        [ 'a fork is no proof', mariadb => '0-1-9',       '0-2-9',       [],        '0-1-9' ],
        )
    {
        my ( $name, $flavor, $wanted, $held, $brought, $missing ) = @$case;
        my @sets = map { MasterHA::Node::Gtid::gtid_set( $flavor, $_ ) } $wanted, $held;
        is unproved_gtids( $flavor, @sets, map { { gtids => $_ } } @$brought )->text, $missing, $name;
    }
};

sub random_span () {
    my $from = int rand 30;
    return [ $from, $from + 1 + int rand 12 ];
}

sub is_covered ( $step, @spans ) {
    return any { $_->[0] <= $step && $step < $_->[1] } @spans;
}

for_all 'a route has no break, and its hole is the first stretch that no piece holds', 1000, sub () {
    my @spans = map { random_span() } 1 .. int rand 8;
    my ( $from, $to ) = @{ random_span() };
    my $start = first { !is_covered( $_, @spans ) } $from .. $to - 1;
    my $hole  = defined $start ? "$start-" . ( ( first { is_covered( $_, @spans ) } $start .. $to ) // $to ) : q{};

    my $pieces = join q{ }, map { join '-', @$_ } shuffle @spans;
    my ( $route, $at ) = ( route_of( $pieces, $from, $to ), $from );
    for my $piece ( @{ $route->{pieces} } ) {
        return "$pieces: $piece->{name} does not go on from $at" if !is_covered( $at, [ split /-/, $piece->{name} ] );
        $at = step( $piece->{end} );
    }
    return "$pieces: $from to $to stops at $at" if $at < ( $start // $to );
    return hole_of($route) eq $hole ? undef : "$pieces: $from to $to has the hole '$hole', not '${\ hole_of($route) }'";
};

for_all 'filling each hole, if only in part, always ends with a whole route', 200, sub () {
    my $pieces = join q{ }, map { join '-', @{ random_span() } } 1 .. 3;
    for ( 0 .. 40 ) {
        my ( $from, $to ) = split /-/, hole_of( route_of( $pieces, 0, 40 ) ) or return undef;
        $pieces .= " $from-" . ( $from + 1 + int rand $to - $from );
    }
    return "$pieces still has a hole";
};

subtest 'what may be applied before the rest is known' => sub {
    for my $case (
        [ 'pieces up to the size',           '1-3 3-5 5-9',   1, 15, '1-3 3-5',     5 ],
        [ 'all of them',                     '1-3 3-5 5-9',   1, 99, '1-3 3-5 5-9', 9 ],
        [ 'not one with a gap',              '1-3 3-5! 5-9',  1, 99, '1-3',         3 ],
        [ 'nothing behind a gap',            '1-3! 3-9',      1, 99, q{},           undef ],
        [ 'a piece that is done is no size', '1-3/2 3-5 5-9', 2, 1,  '1-3/2 3-5',   5 ],
        )
    {
        my ( $name, $texts, $from, $bytes, @expected ) = @$case;
        my @pieces = map { +{ %{ piece(tr/!//dr) }, bytes => 10, gaps => [ /!/ ? {} : () ] } } split q{ }, $texts;
        my $part   = first_part( \@pieces, place($from), place(9), $bytes );
        is_deeply [ join( q{ }, map { $_->{name} } @{ $part->{pieces} } ), step( $part->{last_commit} ) ], \@expected,
            $name;
    }
    my ( $master, $other ) = map { uuid($_) } 1, 2;
    for my $case (
        [ 'the first that it lacks',      "$master:5-20",          "$master:5-9",          1 ],
        [ 'and some that it has',         "$master:5-20",          "$master:3-9",          1 ],
        [ 'all that it lacks',            "$master:5-9,$other:1",  "$master:5-9,$other:1", 1 ],
        [ 'not with an earlier one left', "$master:2:5-20",        "$master:5-9",          0 ],
        [ 'nor one in between',           "$master:5-20",          "$master:5:7",          0 ],
        [ q{nor another server's},        "$master:5-20,$other:1", "$master:5-9",          0 ],
        [ 'nor if they show no order',    "$master:15-20",         "$master:5-9",          0 ],
        )
    {
        my ( $name, $lacking, $brought, $expected ) = @$case;
        is 0 + may_come_first( gtid_set( mysql => $lacking ), { gtids => $brought } ), $expected, $name;
    }
};

done_testing;
