#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use MasterHA::Decision::Proof;
use Test::More;
use Test::Snapshots qw(at channel uuid);

sub piece ( $from, $commit, $end, $gtids = q{} ) {
    return {
        source       => 'a log',
        from         => $from,
        last_commit  => $commit,
        end          => $end,
        gtids        => $gtids,
        transactions => $commit ? 1 : 0
    };
}

sub by_position ( $position, %more ) { return channel( read => $position, %more ) }
sub mysql       ( $gtids, %more )    { return channel( gtid => 1, executed_gtids => uuid(1) . ":$gtids", %more ) }

sub mariadb ( $gtids, $pos ) {
    return channel( gtid => 1, executed_gtids => $gtids, flavor => 'mariadb', read => at( 1, $pos ) );
}

my @TAIL = ( at( 1, 500 ), at( 1, 900 ), at( 2, 157 ) );

# Each case: name, the candidate, the other replica, the pieces, and what the proof must find.
for my $case (
    [ 'level',       by_position( at( 1, 500 ) ), by_position( at( 1, 500 ) ), [],               undef ],
    [ 'all was fed', by_position( at( 1, 900 ) ), by_position( at( 1, 500 ) ), [ piece(@TAIL) ], undef ],
    [
        'saved and not fed',
        by_position( at( 1, 500 ) ),
        undef,
        [ piece(@TAIL) ],
        qr/000001:900, which was saved from a log/
    ],
    [
        'another has executed more than it shows as read',
        by_position( at( 1, 500 ) ),
        by_position( at( 1, 4 ), executed => at( 1, 900 ) ),
        [],
        qr/db3 has executed/
    ],
    [
        'another is further by a rotation',
        by_position( at( 1, 900 ) ),
        by_position( at( 2, 157 ) ),
        [ piece(@TAIL) ],
        undef
    ],
    [ '... which nothing shows', by_position( at( 1, 900 ) ), by_position( at( 2, 157 ) ), [],     qr/db3/ ],
    [ 'MySQL: the sets agree',   mysql('1-9'), mysql('1-7'), [ piece( @TAIL, uuid(1) . ':8-9' ) ], undef ],
    [
        'MySQL: one was left out',
        mysql( '1-7:9', read => at( 2, 157 ) ),
        undef,
        [ piece( @TAIL, uuid(1) . ':8-9' ) ],
        qr/:8, /
    ],
    [ 'MySQL: another has executed more', mysql('1-7'), mysql('1-9'), [], qr/:8-9, which db3/ ],
    [
        '... from upstream',
        mysql('1-7'), mysql( '1-7,' . uuid(9) . ':1', retrieved => uuid(9) . ':1' ),
        [],           qr/9:1, which db3/
    ],
    [ '... or of its own',        mysql('1-7'),                         mysql( '1-7,' . uuid(3) . ':1' ), [], undef ],
    [ 'MySQL: anonymous commits', mysql( '1-7', read => at( 1, 500 ) ), undef, [ piece(@TAIL) ], qr/saved/ ],
    [
        'MariaDB: a higher number of the same server',
        mariadb( '0-1-9', 4 ),
        mariadb( '0-1-7', 700 ),
        [ piece( @TAIL, '0-1-9' ) ], undef
    ],
    [ 'MariaDB: ... of another server',       mariadb( '0-1-99', 500 ), undef, [ piece( @TAIL, '0-7-5' ) ], qr/0-7-5/ ],
    [ '... with the position to show for it', mariadb( '0-1-99', 900 ), undef, [ piece( @TAIL, '0-7-5' ) ], undef ],
    [ 'MariaDB: ... after a restart',         mariadb( '0-1-7', 500 ),  mariadb( '0-1-9', 4 ),   [], qr/0-1-9.*db3/ ],
    [ 'MariaDB: another has executed more',   mariadb( '0-1-7', 500 ),  mariadb( '0-1-9', 900 ), [], qr/0-1-9.*db3/ ],
    )
{
    my ( $name, $candidate, $other, $pieces, $expected ) = @$case;
    my $faults = join '; ',
        MasterHA::Decision::Proof->new(
        candidate => $candidate,
        others    => [ $other ? { label => 'db3', channel => $other, uuid => uuid(1), server_id => 1 } : () ],
        pieces    => $pieces,
        uses_gtid => !!$candidate->gtid_use
    )->faults;
    like $faults, $expected // qr/\A\z/, $name;
}

done_testing;
