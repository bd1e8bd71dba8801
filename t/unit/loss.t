#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use List::Util qw(max min);
use MasterHA::Decision::Loss;
use Test::More;
use Test::Property  qw(chance for_all pick);
use Test::Snapshots qw(at);

# Lossless, with a time-out of an hour.
sub semi_sync (%changes) {
    my %status   = map { $_ => delete $changes{$_} } grep { exists $changes{$_} } qw(is_active on_since waited);
    my %settings = ( timeout => 3_600_000, wait_point => 'AFTER_SYNC', wait_no_slave => 'ON', %changes );
    return semi_sync => {
        is_active => 1,
        waited    => 0,
        settings  => { map { ( "rpl_semi_sync_master_$_" => $settings{$_} ) } keys %settings },
        %status
    };
}

sub seen_at ( $file, $pos ) {
    return seen_position => at( $file, $pos ), rescued_position => at( 7, 500 );
}

my %BINLOG    = ( binlog_is_final => 1, binlog_is_durable => 1 );
my %SEMI_SYNC = ( binlog_problem  => 'no SSH', record_age => 5, was_watched => 1, semi_sync() );
my $TWO       = { amount => 'at least 2 transactions', detail => 'these' };
my @BREAKS    = (
    [ 'logging had stopped', { binlog_break => 'it has stopped writing' }, 'unknown', qr/it has stopped writing/ ],
    [
        'it ends at a file never written',
        { rescued_position => at( 8, 4 ) },
        'unknown',
        qr/failed to create bin.000008/
    ],
    [ '... of which the master died',     { rescued_position => at( 8, 4 ), dies_with_binlog => 1 }, 'none lost' ],
    [ 'acknowledged commits are missing', { shortfall => $TWO }, 'lost', qr/\Aat least 2 transactions: these/ ],
);

sub verdict (%facts) {
    return MasterHA::Decision::Loss->new(%facts)->verdict;
}

# Each case: name, the facts that differ, the verdict and its reason.
sub check ( $base, @cases ) {
    for my $case (@cases) {
        my ( $name, $changes, $expected, $reason ) = @$case;
        my $verdict = verdict( %$base, %$changes );
        is $verdict->{verdict}, $expected, "$name: $expected";
        like $verdict->{reason}, $reason, '... and why' if $reason;
    }
    return;
}

is verdict()->{verdict}, 'unknown', 'no facts prove nothing';

subtest 'proof by the binlog' => sub {
    check(
        \%BINLOG,
        [ 'final, durable and read', {}, 'none lost', qr/final binlog was read to its end/ ],
        [ 'not read',              { binlog_problem    => 'corrupt at 9' }, 'unknown', qr/\(corrupt at 9\), and repl/ ],
        [ 'it can still grow',     { binlog_is_final   => 0 },              'unknown', qr/may have written more/ ],
        [ 'the host has rebooted', { binlog_is_durable => 0 },              'unknown', qr/without sync_binlog=1/ ],
        [ 'a fence is no proof',   { is_fenced => 1, binlog_problem => 'no SSH' }, 'unknown' ],
        [ 'it ends where the master was seen', { seen_at( 7, 500 ) }, 'none lost' ],
        [ '... or later',                      { seen_at( 6, 900 ) }, 'none lost' ],
        [ '... or sooner',                     { seen_at( 7, 501 ) }, 'unknown', qr/ends before bin.000007:501/ ],
        [ '... or in an earlier file',         { seen_at( 8, 120 ) }, 'unknown', qr/ends before bin.000008:120/ ],
        [ 'commits lie past a hole',           { binlog_problem => 'purged', unread => $TWO }, 'lost' ],
        @BREAKS,
    );
};

subtest 'proof by semi-sync' => sub {
    check(
        \%SEMI_SYNC,
        [ 'lossless, and all reached',      {},                              'none lost', qr/lossless semi-sync/ ],
        [ 'it had fallen back',             { semi_sync( is_active => 0 ) }, 'unknown',   qr/fallen back/ ],
        [ 'on since a commit that is here', { seen_at( 7, 900 ), semi_sync( on_since => at( 7, 500 ) ) }, 'none lost' ],
        [
            '... or that is not',
            { seen_at( 7, 900 ), semi_sync( on_since => at( 7, 501 ) ) },
            'unknown',
            qr/may have been off for the commits up to bin.000007:501/
        ],
        [ 'a gap in the watch',   { was_watched => 0 }, 'unknown', qr/not watched to its end/ ],
        [ 'AFTER_COMMIT',         { semi_sync( wait_point    => 'AFTER_COMMIT' ) }, 'unknown', qr/AFTER_SYNC/ ],
        [ 'wait_no_slave is off', { semi_sync( wait_no_slave => 'OFF' ) },  'unknown', qr/no replica is attached/ ],
        [ 'a short time-out',     { semi_sync( timeout       => 10_000 ) }, 'unknown', qr/stops waiting after 10 s/ ],
        [ 'the hour has run out', { record_age => 3000 },          'unknown' ],
        [ '... in one wait',      { semi_sync( waited => 3000 ) }, 'unknown' ],
        [ 'one cannot vouch',     { sole_holders => ['db2'] }, 'unknown', qr/db2 may have been alone/ ],
        [ '... and commits are missing', { sole_holders => ['db2'], shortfall => $TWO }, 'lost', qr/ask db2/ ],
        [
            '... but two had to acknowledge',
            { sole_holders => ['db2'], semi_sync( wait_for_slave_count => 2 ) },
            'none lost'
        ],
        [ '... and neither can', { sole_holders => [qw(db2 db3)], semi_sync( wait_for_slave_count => 2 ) }, 'unknown' ],
        [ 'the binlog shows commits that were still waiting', { seen_at( 7, 900 ), unread => $TWO }, 'none lost' ],
        @BREAKS,
    );
};

subtest 'a fenced master with a short time-out' => sub {
    check(
        { %SEMI_SYNC, is_fenced => 1, semi_sync( timeout => 10_000 ), seen_at( 7, 500 ) },
        [ 'stopped before it could time out',       {},                                                  'none lost' ],
        [ 'stopped too late',                       { record_age => 11 },                                'unknown' ],
        [ 'a commit had been waiting for a moment', { semi_sync( timeout => 10_000, waited => 1 ) },     'none lost' ],
        [ '... or for long',                        { semi_sync( timeout => 10_000, waited => 6 ) },     'unknown' ],
        [ '... or since who knows when',            { semi_sync( timeout => 10_000, waited => undef ) }, 'unknown' ],
    );
};

is( MasterHA::Decision::Loss->weakness_of( ( semi_sync() )[1] ), undef, 'the health check accepts an hour' );
like( MasterHA::Decision::Loss->weakness_of( ( semi_sync( timeout => 3_599_000 ) )[1] ), qr/3599 s/, 'and no less' );

# A master commits once a second, and at some point its replicas stop receiving. Commit N ends at position N.
# Returns what the manager would know, and the last commit that a client was told of.
sub random_history () {
    my ( $cut_at, $seen_at ) = map { 1 + int rand 30 } 1, 2;
    my $end_at  = $seen_at + int rand 20;
    my $timeout = pick( undef, 5, 10, 20, 3600 );
    my ( $is_stopped, $is_durable, $is_read, $is_reached ) = map { chance($_) } 0.6, 0.6, 0.4, 0.8;
    my $last        = $is_stopped                           ? $end_at    : $end_at + 600;
    my $received    = $cut_at < $end_at                     ? $cut_at    : $end_at;
    my $in_binlog   = $is_durable                           ? $end_at    : $end_at - 1;
    my $on_replicas = $is_reached                           ? $received  : $received - 1;
    my $survives    = $is_read && $in_binlog > $on_replicas ? $in_binlog : $on_replicas;

    my $falls_back_at = $received + 1 + ( $timeout // 0 );
    my $told          = $seen_at >= $falls_back_at ? $seen_at : min( $seen_at, $received );
    my %facts         = (
        binlog_problem    => $is_read ? undef : 'no SSH',
        binlog_is_final   => $is_stopped,
        binlog_is_durable => $is_durable,
        is_fenced         => $is_stopped,
        record_age        => $end_at - $seen_at + 1,
        sole_holders      => $is_reached ? [] : ['db2'],
        was_watched       => 1,
        seen_position     => at( 1, $seen_at ),
        shortfall         => $told > $survives ? $TWO : undef,
        rescued_position  => at( 1, $survives ),
        $timeout ? semi_sync(
            timeout   => 1000 * $timeout,
            is_active => $seen_at < $falls_back_at,
            waited    => max( 0, $seen_at - $received )
        ) : (),
    );
    return \%facts, $last >= $falls_back_at ? $last : $received;
}

my %count;
for_all '"none lost" is never said of a history that lost an acknowledged commit', 4000, sub () {
    my ( $facts,   $acknowledged ) = random_history();
    my ( $verdict, $survives )     = ( verdict(%$facts)->{verdict}, $facts->{rescued_position}{pos} );
    $count{$verdict}++;
    return "lost, but all that was seen is here: @{[ explain $facts ]}"
        if $verdict eq 'lost' && $facts->{seen_position}{pos} <= $survives;
    return $verdict eq 'none lost'
        && $acknowledged > $survives ? "$acknowledged is gone: @{[ explain $facts ]}" : undef;
};
is keys %count, 3, 'and those histories met every verdict';

done_testing;
