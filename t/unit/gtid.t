#!/usr/bin/env perl
use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../node/lib";
use List::Util           qw(shuffle);
use MasterHA::Node::Gtid qw(gtid_set);
use Test::Logs           qw(seed);
use Test::More;

my ( $A, $B ) = map { join '-', $_ x 8, ( $_ x 4 ) x 3, $_ x 12 } qw(a b);

for my $case (
    [ mysql   => undef,                     q{} ],
    [ mysql   => "$B:1-3,\n\U$A:7",         "$A:7,$B:1-3" ],
    [ mysql   => "$A:4-6:1-3:9,$A:5-7",     "$A:1-7:9" ],
    [ mysql   => "$A:1-2:blue:1:red_2:5-6", "$A:1-2,$A:blue:1,$A:red_2:5-6" ],
    [ mysql   => "$A:9223372036854775806",  "$A:9223372036854775806" ],
    [ mariadb => q{},                       q{} ],
    [ mariadb => '10-1-5, 2-7-9',           '2-7-9,10-1-5' ],
    [ mariadb => '0-2-9,0-1-5',             '0-2-9' ],
    )
{
    my ( $flavor, $text, $normal ) = @$case;
    is gtid_set( $flavor, $text )->text, $normal, "$flavor: '$normal' is read and written";
}
like eval { gtid_set(@$_) } // $@, qr/is not a \w+ GTID/, "$_->[0]: '$_->[1]' is refused"
    for ( map { [ mysql => $_ ] } $A, "$A:1-", "$A:1:-2", 'abc:1', '0-1-5' ), map { [ mariadb => $_ ] } '0-1', '0-1-x',
    "$A:1";

for my $case (
    #            one               other             one - other  other - one
    [ mysql   => "$A:1-9",      "$A:1-9",      q{},          q{} ],
    [ mysql   => "$A:1-9",      "$A:3-4:9",    "$A:1-2:5-8", q{} ],
    [ mysql   => "$A:1-9",      "$A:1-8,$B:1", "$A:9",       "$B:1" ],
    [ mysql   => "$A:1-3:5",    "$A:1-4",      "$A:5",       "$A:4" ],
    [ mysql   => "$A:1",        "$A:blue:1",   "$A:1",       "$A:blue:1" ],
    [ mariadb => '0-2-9',       '0-1-5',       '0-2-9',      q{} ],
    [ mariadb => '0-1-9,1-1-2', '0-1-5,1-1-3', '0-1-9',      '1-1-3' ],
    [ mariadb => '0-1-9',       '0-2-9',       '0-1-9',      '0-2-9' ],
    [ mariadb => '0-1-9',       q{},           '0-1-9',      q{} ],
    )
{
    my ( $flavor, @texts ) = @$case;
    my ( $one,    $other ) = map { gtid_set( $flavor, $_ ) } @texts[ 0, 1 ];
    is_deeply [
        $one->minus($other)->text,
        $other->minus($one)->text,
        !!$other->contains($one),
        !!$one->contains($other)
        ],
        [ @texts[ 2, 3 ], map { !length } @texts[ 2, 3 ] ], "$flavor: '$texts[0]' against '$texts[1]'";
}

# At a cost that grows with the square of the holes, this takes hours.
subtest 'a set with many holes' => sub {
    alarm 120;
    my ( $odd, $even ) = map {
        my $first = $_;
        gtid_set( mysql => join ':', $A, map { $first + 2 * $_ } 0 .. 49_999 );
    } 1, 2;
    is $odd->union($even)->text, "$A:1-100000", 'union';
    ok $odd->minus($even)->text eq $odd->text, 'minus';
    is scalar( grep { $odd->has( $A, $_ ) } 1 .. 100_000 ), 50_000, 'has';
    alarm 0;
};

seed();

# Each operation must agree with plain lists of single GTIDs.
sub agrees_with_lists {
    my ( $flavor, $universe, $pick ) = @_;
    my $members = sub {
        my ($gtids) = @_;
        join ' ', map { "@$_" } grep { $gtids->has(@$_) } @$universe;
    };
    my @wrong;
    for ( 1 .. 300 ) {
        my ( @sets, @in );
        for my $side ( 0, 1 ) {
            my @picked = $pick->();
            $in[$side]{$_} = 1 for @picked;
            $sets[$side] = gtid_set($flavor);
            $sets[$side]->add(@$_) for shuffle @picked;
        }
        my ( $one, $other ) = @sets;
        my $texts  = join ' / ', map { $_->text } @sets;
        my $listed = sub {
            my ($test) = @_;
            join ' ', map { "@$_" } grep { $test->() } @$universe;
        };
        my $union = $one->union($other);
        my %holds = (
            has      => $members->($one) eq $listed->( sub { $in[0]{$_} } ),
            union    => $members->($union) eq $listed->( sub { $in[0]{$_} || $in[1]{$_} } ),
            symmetry => $union->text eq $other->union($one)->text,
            minus    => $flavor eq 'mariadb'
                || $members->( $one->minus($other) ) eq $listed->( sub { $in[0]{$_} && !$in[1]{$_} } ),
            contains => !$one->contains($other) == !!$listed->( sub { $in[1]{$_} && !$in[0]{$_} } ),
            is_empty => !$one->is_empty == !!$members->($one),
            text     => $members->( gtid_set( $flavor, $one->text ) ) eq $members->($one),
        );
        $_->add( @{ $universe->[-1] } ) for $union, $one->minus($other);
        $holds{'operands are left alone'} = $texts eq join ' / ', map { $_->text } @sets;
        push @wrong, map { "$_: $texts" } grep { !$holds{$_} } keys %holds;
    }
    return is_deeply \@wrong, [], "$flavor: sets behave like lists";
}

my @mysql = map {
    my $origin = $_;
    map { [ $origin, $_ ] } 1 .. 12
} $A, $B, "$A:blue";
agrees_with_lists(
    mysql => \@mysql,
    sub {
        my $share = ( 0, 0.2, 0.7, 0.95, 1 )[ rand 5 ];
        grep { rand() < $share } @mysql;
    }
);

my @mariadb = map {
    my $domain = $_;
    map { [ $domain, 1, $_ ] } 1 .. 4
} 0 .. 2;
agrees_with_lists(
    mariadb => \@mariadb,
    sub {
        my @newest = map { int rand 5 } 0 .. 2;
        grep { $_->[2] <= $newest[ $_->[0] ] } @mariadb;
    }
);

subtest "MariaDB's numbers are no order" => sub {
    my ( $high, $low ) = map { gtid_set( mariadb => $_ ) } '0-1-50,1-1-2', '0-9-4';
    is $high->followed_by($low)->text,                           '0-9-4,1-1-2', 'what follows replaces';
    is gtid_set( mariadb => '0-1-50' )->append( 0, 1, 3 )->text, '0-1-3',       'one at a time too';
    ok !$high->reaches($low),                             "another server's higher number reaches nothing";
    ok $high->reaches( gtid_set( mariadb => '0-1-49' ) ), "the same server's does";
};

subtest 'the intervals and first holes of a MySQL set' => sub {
    my ( $one, $other ) = map { sprintf '%08d-0000-0000-0000-000000000000', $_ } 1, 2;
    my $set = gtid_set( mysql => "$one:2-4:7:9-10:tag:1:3,$other:1-5" );
    is $set->first_holes->text, "$one:5-6,$one:tag:2", 'what comes before the first interval is no hole';
    is_deeply [ map { "@$_" } $set->intervals ],
        [ "$one 2 4", "$one 7 7", "$one 9 10", "$one:tag 1 1", "$one:tag 3 3", "$other 1 5" ], 'by origin and number';
};

done_testing;
