#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use List::Util qw(max shuffle uniq);
use MasterHA::Decision::Holdings;
use MasterHA::Node::Gtid qw(gtid_set);
use Test::More;
use Test::Property  qw(chance for_all pick);
use Test::Snapshots qw(at replica uuid MARIADB);

my ( $MASTER, $OWN, $EARLIER, $FOREIGN ) = map { uuid($_) } 1, 2, 7, 9;
my %OTHER_CHANNEL = ( channels => [ { name => 'other', source => 9 } ] );

sub holdings ( $replicas, %more ) {
    return MasterHA::Decision::Holdings->new( replicas => $replicas, uses_gtid => 1, %more );
}

# $written is the newest GTID in its binlog that it wrote itself.
sub mariadb ( $number, $gtids, $written = undef, %options ) {
    my $state = join ',', $gtids, $written // ();
    return replica(
        $number,
        version   => MARIADB,
        gtids     => $gtids,
        variables => { gtid_binlog_state => $state },
        %options
    );
}

sub summary ($holdings) {
    my @replicas = sort { $a->id cmp $b->id } @{ $holdings->replicas };
    return {
        wanted => $holdings->wanted_gtids->text,
        latest => join( ' ', map { $_->config->hostname } grep { $holdings->is_latest($_) } @replicas ),
        errant => join( ' ', grep { length } map { $holdings->errant_gtids($_)->text } @replicas ),
    };
}

# Each case: name, replicas, wanted, latest, errant, and what the master was seen to have.
sub check (@cases) {
    for my $case (@cases) {
        my ( $name, $replicas, $wanted, $latest, $errant, $master_gtids ) = @$case;
        is_deeply [ map { summary( holdings( $_, master_gtids => $master_gtids ) ) } $replicas,
            [ reverse @$replicas ] ],
            [ ( { wanted => $wanted, latest => $latest, errant => $errant // q{} } ) x 2 ], $name;
    }
    return;
}

subtest 'by position' => sub {
    my @replicas = (
        replica( 2, read   => at( 999_999,   900 ), gtids    => "$OWN:1" ),
        replica( 3, read   => at( 1_000_000, 120 ), executed => at( 5, 4 ) ),
        replica( 4, read   => at( 1_000_000, 120 ) ),
        replica( 5, status => { Master_Log_File => q{} } ),
    );
    my $holdings = holdings( \@replicas, uses_gtid => 0 );
    is_deeply $holdings->furthest_read, at( 1_000_000, 120 ), 'the furthest, by file number';
    is summary($holdings)->{latest},  'db3 db4', 'received counts, not executed; no position is not the latest';
    is summary($holdings)->{errant},  q{},       'GTIDs are not looked at';
    is holdings( [] )->furthest_read, undef,     'no replica, no position';
};

subtest 'MySQL' => sub {
    my $short = replica( 3, gtids => "$MASTER:1-5" );
    my $fed   = replica( 2, gtids => "$MASTER:1-9", retrieved => q{}, status => { Master_UUID => q{} } );
    $fed = $fed->new( source_uuid => $MASTER, map { $_ => $fed->$_ } qw(snapshot channel) );
    check(
        [ 'fed beyond the last ping, and put back', [ $fed, $short ], "$MASTER:1-9", 'db2', q{}, "$MASTER:1-5" ],
        [ 'one ahead', [ replica( 2, gtids => "$MASTER:1-9" ), $short ], "$MASTER:1-9", 'db2' ],
        [
            'received but not applied', [ replica( 2, gtids => "$MASTER:1-2", retrieved => "$MASTER:3-7" ), $short ],
            "$MASTER:1-7",              'db2'
        ],
        [ 'incomparable sets', [ replica( 2, gtids => "$MASTER:1-3:7" ), $short ], "$MASTER:1-5:7", q{} ],
        [
            'its own write is errant, and the rest is still wanted',
            [ replica( 2, gtids => "$MASTER:1-9,$OWN:1" ), $short ],
            "$MASTER:1-9", 'db2', "$OWN:1"
        ],
        [
            'not if another replica has it: it was master once',
            [ map { replica( $_, gtids => "$MASTER:1-5,$OWN:1" ) } 2, 3 ],
            "$MASTER:1-5,$OWN:1", 'db2 db3'
        ],
        [
            'nor if another has received it',
            [
                replica( 2, gtids => "$MASTER:1-5,$OWN:1" ), replica( 3, gtids => "$MASTER:1-5", retrieved => "$OWN:1" )
            ],
            "$MASTER:1-5,$OWN:1",
            'db2 db3'
        ],
        [
            'nor if the master had it',
            [ replica( 2, gtids => "$MASTER:1-5,$OWN:1" ), $short ],
            "$MASTER:1-5,$OWN:1", 'db2', q{}, "$MASTER:1-2,$OWN:1"
        ],
        [
            "nor what another channel has brought from its source's own source",
            [
                replica(
                    2,
                    gtids    => "$MASTER:1-5,$EARLIER:1",
                    channels => [ { name => 'other', source => 9, retrieved => "$EARLIER:1" } ]
                ),
                $short
            ],
            "$MASTER:1-5",
            'db2 db3',
            q{},
            "$MASTER:1-2"
        ],
        [ 'a lone replica cannot be told', [ replica( 2, gtids => "$OWN:1" ) ], "$OWN:1", 'db2' ],
        [
            "a third server's is errant by the master's word",
            [ replica( 2, gtids => "$MASTER:1-9,$EARLIER:1" ), $short ],
            "$MASTER:1-9", 'db2', "$EARLIER:1", "$MASTER:1-2"
        ],
        [
            '... and wanted without it', [ replica( 2, gtids => "$MASTER:1-5,$EARLIER:1" ), $short ],
            "$MASTER:1-5,$EARLIER:1",    'db2'
        ],
        [
            "another channel's are neither",
            [ replica( 2, gtids => "$MASTER:1-9,$FOREIGN:1-4", %OTHER_CHANNEL ), $short ],
            "$MASTER:1-9", 'db2', q{}, "$MASTER:1-2"
        ],
        [
            'what came through our channel is ours, on every replica',
            [
                replica( 2, gtids => "$MASTER:1,$FOREIGN:1",   retrieved => "$EARLIER:3", %OTHER_CHANNEL ),
                replica( 3, gtids => "$MASTER:1,$EARLIER:1-4", %OTHER_CHANNEL )
            ],
            "$MASTER:1,$EARLIER:1-4",
            'db3'
        ],
    );
};

subtest 'MariaDB' => sub {
    my $short = mariadb( 3, '0-1-90' );
    check(
        [ 'one ahead', [ mariadb( 2, '0-1-100' ), $short ], '0-1-100', 'db2' ],
        [
            'received but not applied',
            [ mariadb( 2, '0-1-80', undef, retrieved => '0-1-95' ), $short ],
            '0-1-95', 'db2'
        ],
        [
            'each ahead in one domain', [ mariadb( 2, '0-1-9,1-1-2' ), mariadb( 3, '0-1-8,1-1-3' ) ], '0-1-9,1-1-3',
            q{}
        ],
        [
            "a local write does not hide the master's transactions in its domain",
            [ mariadb( 2, '0-1-100', '0-2-101' ), $short ],
            '0-1-100', 'db2', '0-2-101'
        ],
        [
            'the same number from the master is a fork',
            [ mariadb( 2, '0-1-90', '0-2-90' ), $short ],
            '0-1-90', 'db2 db3', '0-2-90'
        ],
        [
            'a lower number is the later where the position says so',
            [ mariadb( 2, '0-9-4', undef, read => at( 1, 2000 ) ), $short ],
            '0-9-4', 'db2'
        ],
        [
            '... or the binlog of its holder',
            [ mariadb( 2, '0-9-4', '0-1-90', read => at( 1, 4 ) ), $short ],
            '0-9-4', 'db2'
        ],
        [
            '... also while it waits in the relay log',
            [
                mariadb( 2, '0-1-80', undef, retrieved => '0-9-4', read => at( 1, 2000 ), executed => at( 1, 500 ) ),
                $short
            ],
            '0-9-4', 'db2'
        ],
        [
            'a domain that it has never logged is not wanted',
            [ mariadb( 2, '0-1-90,7-7-3', undef, variables => { gtid_binlog_state => '0-1-90' } ), $short ],
            '0-1-90', 'db2 db3'
        ],
        [
            'nor one that it ignores',
            [ mariadb( 2, '0-1-90,7-1-3', undef, status => { Replicate_Ignore_Domain_Ids => '6, 7' } ), $short ],
            '0-1-90', 'db2 db3'
        ],
        [ 'writes from its days as master', [ mariadb( 2, '0-1-100', '0-2-50' ), $short ], '0-1-100', 'db2' ],
        [
            '... in a domain that the master has',
            [ mariadb( 2, '0-1-90', '5-2-7' ), $short ],
            '0-1-90', 'db2 db3', q{}, '0-1-80,5-2-7'
        ],
        [
            'a domain from an earlier life is not wanted',
            [ mariadb( 2, '0-1-90,7-7-3' ), $short ],
            '0-1-90', 'db2 db3', q{}, '0-1-80'
        ],
        [
            "... but only the master's word shows that", [ mariadb( 2, '0-1-90,7-7-3' ), $short ], '0-1-90,7-7-3',
            'db2'
        ],
        [
            'one that the master passes on is',
            [ mariadb( 2, '0-1-90,7-7-3' ), $short ],
            '0-1-90,7-7-3', 'db2', q{}, '0-1-80,7-7-1'
        ],
        [
            'and one that it has just begun',
            [ mariadb( 2, '0-1-90,7-1-3' ), $short ],
            '0-1-90,7-1-3', 'db2', q{}, '0-1-80'
        ],
        [
            "another channel's domain is not wanted",
            [ mariadb( 2, '0-1-100,9-9-4', undef, %OTHER_CHANNEL ), $short ],
            '0-1-100', 'db2'
        ],
        [
            "where all have other channels, the master's server id shows its domains",
            [
                mariadb( 2, '0-1-100,9-9-4', undef, %OTHER_CHANNEL ),
                mariadb( 3, '0-1-90,9-9-5',  undef, %OTHER_CHANNEL )
            ],
            '0-1-100',
            'db2'
        ],
    );
};

sub mysql_set (@numbers) {
    return join ',', map { "$MASTER:$_" } @numbers;
}

# Returns the replica and the numbers of the master's transactions that it holds.
sub random_replica ( $flavor, $number ) {
    my ( $applied, $received ) = sort { $a <=> $b } map { 1 + int rand 8 } 1, 2;
    my ( $writes, $has_other ) = ( chance(0.3), chance(0.3) );
    my %more = $has_other ? %OTHER_CHANNEL : ();
    if ( $flavor eq 'mariadb' ) {
        my $foreign = $has_other ? ",9-9-$number"                  : q{};
        my $written = $writes    ? "0-$number-" . ( $applied + 1 ) : undef;
        return mariadb( $number, "0-1-$applied$foreign", $written, retrieved => "0-1-$received", %more ),
            1 .. $received;
    }
    my @executed = grep { chance(0.9) } 1 .. $applied;
    my @queued   = ( $applied + 1 .. $received );
    my $gtids    = join ',', mysql_set(@executed), $writes ? uuid($number) . ':1' : (),
        $has_other ? "$FOREIGN:$number" : ();
    return replica( $number, gtids => $gtids, retrieved => mysql_set(@queued), %more ), @executed, @queued;
}

for_all "wanted is exactly what the replicas hold of the master's, in any order", 200, sub () {
    my $flavor = pick(qw(mysql mariadb));
    my @drawn  = map      { [ random_replica( $flavor, $_ ) ] } 2 .. 3 + int rand 3;
    my @held   = uniq map { @$_[ 1 .. $#$_ ] } @drawn;
    my $wanted = gtid_set( $flavor, $flavor eq 'mysql' ? mysql_set(@held) : '0-1-' . max @held )->text;
    my $latest = join ' ', map { $_->[0]->config->hostname } grep { $#$_ == @held } @drawn;
    my $word   = pick( undef, $flavor eq 'mysql' ? "$MASTER:1" : '0-1-1' );

    my @answers = map {
        summary( holdings( [ shuffle map { $_->[0] } @drawn ], master_gtids => $word ) )
    } 1 .. 3;
    for my $answer (@answers) {
        return "wanted is $answer->{wanted}, not $wanted"     if $answer->{wanted} ne $wanted;
        return "latest is '$answer->{latest}', not '$latest'" if $answer->{latest} ne $latest;
        return 'who is errant depends on the order'           if $answer->{errant} ne $answers[0]{errant};
    }
    return undef;
};

done_testing;
