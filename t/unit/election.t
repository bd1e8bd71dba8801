#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use List::Util qw(first shuffle);
use MasterHA::Decision::Election;
use MasterHA::Decision::Holdings;
use Test::More;
use Test::Property  qw(chance for_all pick);
use Test::Snapshots qw(at replica server_config uuid);

use constant LIMIT => 100_000_000;

my $MASTER    = uuid(1);
my %CANDIDATE = ( config => { candidate_master => 1 } );
my %BEHIND    = ( read   => at( 1, 500 ) );
my %FAR_AHEAD = ( read   => at( 1, 1001 + LIMIT ) );
my %STOPPED   = ( status => { Slave_SQL_Running => 'No' } );
my %BROKEN    = ( status => { Slave_SQL_Running => 'No', Last_SQL_Errno => 1062, Last_SQL_Error => 'Duplicate' } );

sub id_of ($number) { return replica($number)->id }

sub election_of ( $replicas, %rules ) {
    my $uses_gtid = !!grep { $_->channel->gtid_use } @$replicas;
    my $holdings  = MasterHA::Decision::Holdings->new( replicas => $replicas, uses_gtid => $uses_gtid );
    return MasterHA::Decision::Election->new( holdings => $holdings, %rules );
}

# The options of db2, db3 and so on.
sub election ( $options, %rules ) {
    return election_of( [ map { replica( $_ + 2, %{ $options->[$_] } ) } keys @$options ], %rules );
}

sub winner ($election) {
    return $election->winner ? $election->winner->config->hostname : 'nobody';
}

# Each case: name, replicas, the winner, why the first loser lost, and further rules.
sub check (@cases) {
    for my $case (@cases) {
        my ( $name, $options, $winner, $reason, %rules ) = @$case;
        my $election = election( $options, %rules );
        is winner($election), $winner, $name;
        like( ( $election->losers )[0][1], $reason, '... and the loser is told why' );
    }
    return;
}

subtest 'a replica that is held up, offline or damaged' => sub {
    my @damaged = ( xa_damaged => [ id_of(2) ] );
    my %offline = ( variables  => { offline_mode => 'ON' } );
    my @held    = ( held_up    => { id_of(2)     => 'a lock' } );
    check(
        [ 'a held-up candidate loses',     [ {%CANDIDATE}, {%BEHIND} ],  'db3', qr/it waits for a lock/,     @held ],
        [ 'even to a stopped applier',     [ {%CANDIDATE}, {%STOPPED} ], 'db3', qr/it waits for a lock/,     @held ],
        [ 'but wins if there is no other', [ {},           {%BROKEN} ],  'db2', qr/stopped with error 1062/, @held ],
        [ 'or if it was named',         [ {}, {} ], 'db2', qr/another server was named/, @held, requested => id_of(2) ],
        [ 'an offline candidate loses', [ +{ %CANDIDATE, %offline }, {} ], 'db3', qr/offline_mode=ON/ ],
        [ 'but wins if there is no other', [ {%offline},   {%BROKEN} ],    'db2', qr/stopped with error 1062/ ],
        [ 'a damaged candidate loses',     [ {%CANDIDATE}, {%BEHIND} ], 'db3', qr/it has XA damage/,        @damaged ],
        [ 'but wins if there is no other', [ {},           {%BROKEN} ], 'db2', qr/stopped with error 1062/, @damaged ],
    );
};

subtest 'sites and downtimes' => sub {
    my ( $east, $west ) = map { +{ config => { site => $_ } } } qw(East west);
    my $favourite = { config => { site => 'west', candidate_master => 1 } };
    my @home      = ( master => server_config( 1, site => 'east' ) );
    my @bound     = ( master => server_config( 1, site => 'east', cross_site_failover => 0 ) );
    my @unnamed   = ( master => server_config(1) );
    my $away      = qr/in site west and the master in site east/;
    check(
        [ 'the site beats a later candidate',   [ $favourite, { %$east, %BEHIND } ], 'db3', qr/$away\z/,    @home ],
        [ 'it is left if nobody there can win', [ +{ %$east, %BROKEN }, $west ],     'db3', qr/error 1062/, @home ],
        [ 'or is ready', [ $east, $west ], 'db3', qr/waits for a lock/, @home, held_up => { id_of(2) => 'a lock' } ],
        [
            'or can be given every commit',
            [ $east, $west ],
            'db3', qr/lacks/, @home, excluded => { id_of(2) => 'lacks' }
        ],
        [ 'unless that is forbidden', [ $west, { %$east, %BROKEN } ], 'nobody', qr/$away, and cross_site/, @bound ],
        [
            'a server that is named may be anywhere',
            [ $east, $west ],
            'db3', qr/was named/, @bound, requested => id_of(3)
        ],
        [ 'no site is another site', [ {},    $east ], 'db3', qr/in no site and/,        @home ],
        [ 'and one of its own',      [ $west, {} ],    'db3', qr/the master in no site/, @unnamed ],
    );
    my @replicas = ( replica( 2, %CANDIDATE ), replica( 3, %BEHIND ) );
    $replicas[0]->config->downtime( { until => 1 } );
    is winner( election_of( \@replicas ) ), 'db3', 'a replica in a downtime is not elected';
    like election_of( \@replicas, requested => id_of(2) )->why_nobody, qr/in a downtime/, 'even if it is named';
};

subtest 'the four groups' => sub {
    check(
        [ 'equals: config order',        [ {},        {} ],           'db2', qr/db2.* comes first in the config/ ],
        [ 'the latest',                  [ {%BEHIND}, {} ],           'db3', qr/received less than db3/ ],
        [ 'a candidate among equals',    [ {},        {%CANDIDATE} ], 'db3', qr/not a candidate_master/ ],
        [ 'a candidate over the latest', [ {},        { %CANDIDATE, %BEHIND } ], 'db3', qr/not a candidate_master/ ],
        [ 'the latest candidate',  [ +{ %CANDIDATE, %BEHIND }, {%CANDIDATE} ],               'db3', qr/received less/ ],
        [ 'latest means received', [ {%BEHIND},                { executed => at( 1, 4 ) } ], 'db3', qr/received less/ ],
        [
            'file numbers are numbers',
            [ { read => at( 999_999, 900 ) }, { read => at( 1_000_000, 4 ) } ],
            'db3', qr/earlier binlog file/
        ],
        [
            'below the latest, how far does not count',
            [ { read => at( 1, 100 ) }, {%BEHIND}, { config => { no_master => 1 } } ],
            'db2', qr/comes first/
        ],
        [
            'latest_priority=0 on the latest drops groups 1 and 3',
            [ {%BEHIND}, { config => { latest_priority => 0 } } ],
            'db2',
            qr/comes first/
        ],
        [
            'on another replica it does not',
            [ +{ %BEHIND, config => { latest_priority => 0 } }, {} ],
            'db3', qr/received less/
        ],
        [
            'with a live master none is later',
            [ {%BEHIND}, {%FAR_AHEAD} ],
            'db2',
            qr/comes first/,
            master_is_alive => 1
        ],
    );
};

subtest 'who may not be master' => sub {
    check(
        [
            'no_master beats candidate_master', [ { config => { no_master => 1, candidate_master => 1 } }, {} ],
            'db3',                              qr/no_master=1/
        ],
        [ 'no binlog',        [ { variables => { log_bin => 'OFF' } }, {%BEHIND} ], 'db3', qr/no binary log/ ],
        [ 'a broken applier', [ {%BROKEN},                             {%BEHIND} ], 'db3', qr/error 1062: Duplicate/ ],
        [ 'a delay',          [ { status => { SQL_Delay => 60 } }, {%BEHIND} ], 'db3', qr/delayed replica \(60 s\)/ ],
        [ 'a newer series',   [ { version => '8.4.2' }, {%BEHIND} ], 'db3', qr/8[.]4 is newer than the 8[.]0 of db3/ ],
        [ 'a newer patch is fine', [ { version => '8.0.40-31' }, {} ], 'db2', qr/comes first/ ],
        [
            '10.11 is newer than 10.6',
            [ { version => '10.11.6-MariaDB' }, { version => '10.6.16-MariaDB-log' } ],
            'db3', qr/10[.]11 is newer/
        ],
        [
            'errant transactions',
            [ +{ %CANDIDATE, gtids => "$MASTER:1-9," . uuid(2) . ':1' }, { gtids => "$MASTER:1-5" } ],
            'db3', qr/errant transactions \(${\ uuid(2) }:1\)/
        ],
        [ 'one that was tried', [ {}, {} ], 'db3', qr/\Ait failed\z/, excluded => { id_of(2) => 'it failed' } ],
    );
};

subtest 'a stopped applier is the last resort' => sub {
    check(
        [ 'even a latest candidate', [ +{ %CANDIDATE, %STOPPED }, {%BEHIND} ],  'db3', qr/SQL thread was stopped/ ],
        [ 'but better than nobody',  [ {%BROKEN},                 {%STOPPED} ], 'db3', qr/error 1062/ ],
    );
    my $stopped_by_us = MasterHA::Decision::Replica->new(
        applier_was_running => 1,
        map { $_ => replica( 2, %STOPPED )->$_ } qw(snapshot channel)
    );
    is winner( election_of( [ $stopped_by_us, replica(3) ] ) ), 'db2', 'one that we stopped ourselves does not count';
};

subtest 'check_repl_delay' => sub {
    my %unchecked = ( config => { candidate_master => 1, check_repl_delay => 0 } );
    my @rotated   = ( {%CANDIDATE}, { read => at( 2, 200 ) } );
    check(
        [ 'exactly at the limit', [ {%CANDIDATE}, { read => at( 1, 1000 + LIMIT ) } ], 'db2', qr/not a candidate/ ],
        [ 'one byte over',        [ {%CANDIDATE}, {%FAR_AHEAD} ], 'db3', qr/100000001 bytes behind/ ],
        [
            'it is the applier that counts',
            [ +{ %CANDIDATE, %FAR_AHEAD, executed => at( 1, 1000 ) }, {%FAR_AHEAD} ],
            'db3', qr/bytes behind/
        ],
        [ "off in the candidate's own section", [ {%unchecked}, {%FAR_AHEAD} ], 'db2', qr/not a candidate/ ],
        [
            "off in the latest replica's section",
            [ {%CANDIDATE}, { %FAR_AHEAD, config => { check_repl_delay => 0 } } ],
            'db2', qr/not a candidate/
        ],
        [
            "off in a third replica's section",
            [ {%CANDIDATE}, {%FAR_AHEAD}, { config => { check_repl_delay => 0 } } ],
            'db3', qr/bytes behind/
        ],
        [
            'a little behind across a rotation',
            \@rotated,
            'db2',
            qr/not a candidate/,
            bytes_behind => { id_of(2) => 300 }
        ],
        [ 'far behind across one', \@rotated, 'db3', qr/bytes behind/, bytes_behind => { id_of(2) => LIMIT + 1 } ],
        [
            'no position at all: the last resort',
            [ +{ %CANDIDATE, status => { Relay_Master_Log_File => q{} } }, {} ],
            'db3', qr/by an unknown amount/
        ],
        [ 'not measured: the last resort', \@rotated, 'db3', qr/by an unknown amount/ ],
        [
            'the last file alone is too much', [ {%CANDIDATE}, { read => at( 2, LIMIT + 1 ) } ], 'db3',
            qr/bytes behind/
        ],
    );
    is_deeply [ map { $_->id } election( \@rotated )->behind_across_files ], [ id_of(2) ], 'it says whom to measure';
};

subtest 'with GTIDs, sets decide who is latest' => sub {
    my %holds = map { $_ => { gtids => "$MASTER:$_" } } qw(1-5 1-9 1-3:6-9);
    check(
        [ 'the superset', [ @holds{qw(1-5 1-9)} ], 'db3', qr/received less/ ],
        [
            'received counts',
            [ $holds{'1-5'}, { gtids => "$MASTER:1-2", retrieved => "$MASTER:3-6" } ],
            'db3', qr/received less/
        ],
        [ 'incomparable sets tie',     [ @holds{qw(1-5 1-3:6-9)} ],     'db2', qr/comes first/ ],
        [ '... in either order',       [ @holds{qw(1-3:6-9 1-5)} ],     'db2', qr/comes first/ ],
        [ '... unless one holds both', [ @holds{qw(1-5 1-3:6-9 1-9)} ], 'db4', qr/received less/ ],
    );
};

subtest 'a server that the operator names' => sub {
    my @replicas = ( {%CANDIDATE}, { %BEHIND, %STOPPED }, { config => { no_master => 1 } } );
    check( [ 'wins over any rank', \@replicas, 'db3', qr/another server was named/, requested => id_of(3) ] );

    my $barred = election( \@replicas, requested => id_of(4) );
    is winner($barred), 'nobody', 'but not over an objection, and no other is taken instead';
    like $barred->why_nobody, qr/\Adb4\S+: it has no_master=1\z/, 'with its reason alone';
    like election( \@replicas, requested => id_of(9) )->why_nobody, qr/not a live, direct replica/, 'a stranger';
};

subtest 'nobody' => sub {
    like election( [ {%BROKEN}, { config => { no_master => 1 } } ] )->why_nobody, qr/db2.*1062.*; db3.*no_master/,
        'every reason is given';
    is election( [] )->why_nobody, 'there is no live replica', 'no replica at all';
};

sub random_replicas () {
    my $has_gtids = chance(0.5);
    return map {
        my $read = pick( 500, 1000, 1000, 900 + LIMIT );
        replica(
            $_,
            read      => at( 1, $read ),
            executed  => at( 1, pick( $read, $read, 400 ) ),
            version   => pick( ('8.0.33') x 6, '8.4.2' ),
            variables => { log_bin          => chance(0.1) ? 'OFF' : 'ON' },
            config    => { candidate_master => chance(0.4), no_master => chance(0.2) },
            $has_gtids ? ( gtids => "$MASTER:" . pick(qw(1-5 1-9 1-9 1-3:6-9)) ) : (),
        )
    } 2 .. 2 + int rand 5;
}

# The documented rules, written as their four groups. Returns the best group that has a member.
sub best_group (@replicas) {
    my ($furthest) = sort { $b <=> $a } map { $_->channel->read->{pos} } @replicas;
    my ($oldest)   = sort map { $_->snapshot->version } @replicas;
    my %is_held    = map { $_->channel->held_gtids->text => 1 } @replicas;
    my $all_gtids  = keys %is_held > 1 ? "$MASTER:1-9" : ( keys %is_held )[0];
    my @eligible   = grep {
              !$_->config->no_master
            && $_->snapshot->has_binlog
            && $_->snapshot->version eq $oldest
            && $furthest - $_->channel->executed->{pos} <= LIMIT
    } @replicas;
    my @latest =
        grep { $all_gtids ? $_->channel->held_gtids->text eq $all_gtids : $_->channel->read->{pos} == $furthest }
        @eligible;
    my $candidates = sub (@group) {
        [ grep { $_->config->candidate_master } @group ]
    };
    return @{ ( first { @$_ } $candidates->(@latest), $candidates->(@eligible), \@latest, \@eligible ) // [] };
}

for_all 'the order of hosts decides only within the best group', 150, sub () {
    my @replicas = random_replicas();
    my %is_best  = map { $_->id => 1 } best_group(@replicas);
    for my $order ( \@replicas, map { [ shuffle @replicas ] } 1 .. 3 ) {
        my ( $election, $expected ) = ( election_of($order), first { $is_best{ $_->id } } @$order );
        my $name = $expected ? $expected->config->hostname : 'nobody';
        return winner($election) . " won, not $name" if winner($election) ne $name;
        return 'a loser has no reason' if grep( { length $_->[1] } $election->losers ) != @$order - !!$expected;
    }
    return undef;
};

for_all 'excluding winner after winner tries every eligible replica once', 60, sub () {
    my ( $replicas, %excluded ) = ( [ random_replicas() ] );
    my $eligible = grep { !defined election_of($replicas)->objection($_) } @$replicas;
    while ( my $winner = election_of( $replicas, excluded => {%excluded} )->winner ) {
        return $winner->label . ' won twice' if $excluded{ $winner->id }++;
    }
    return keys %excluded == $eligible ? undef : 'an eligible replica was never tried';
};

done_testing;
