#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use MasterHA::Decision::Loss;
use Test::More;
use Test::Property  qw(chance for_all pick);
use Test::Snapshots qw(at uuid);

# Lossless, with a time-out of an hour and two acknowledgers.
sub semi_sync (%changes) {
    my %status   = map { $_ => delete $changes{$_} } grep { exists $changes{$_} } qw(is_active is_stale acknowledgers);
    my %settings = ( timeout => 3_600_000, wait_point => 'AFTER_SYNC', wait_no_slave => 'ON', %changes );
    return semi_sync => {
        is_active     => 1,
        acknowledgers => 2,
        settings      => { map { ( "rpl_semi_sync_master_$_" => $settings{$_} ) } keys %settings },
        %status
    };
}

sub seen_at ( $file, $pos ) {
    return seen_position => at( $file, $pos ),
        map { $_ => at( 7, 500 ) } qw(received_position rescued_position);
}

my %BINLOG    = ( binlog_is_final => 1,        binlog_is_durable => 1 );
my %SEMI_SYNC = ( binlog_problem  => 'no SSH', record_age        => 5, acknowledgers_reached => 2, semi_sync() );
my %MYSQL_GAP = ( flavor          => 'mysql',  missing_gtids     => uuid(1) . ':8-9' );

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
        [ '... or sooner',             { seen_at( 7, 501 ) }, 'lost',    qr/000007:500 to at least bin.000007:501/ ],
        [ '... or in an earlier file', { seen_at( 8, 120 ) }, 'unknown', qr/ends before bin.000008:120/ ],
        [ 'GTIDs are missing',         {%MYSQL_GAP}, 'lost', qr/had committed \S+:8-9/ ],
    );
};

subtest 'a loss that we can name' => sub {
    check(
        { binlog_problem => 'no SSH' },
        [ 'the master was seen further on',     { seen_at( 7, 900 ) },                       'lost' ],
        [ 'a later file may hold only headers', { seen_at( 8, 900 ) },                       'unknown' ],
        [ 'all that was seen is here',          { seen_at( 7, 500 ) },                       'unknown' ],
        [ 'GTIDs outrank positions',            { seen_at( 7, 900 ), missing_gtids => q{} }, 'unknown' ],
    );
};

subtest 'proof by semi-sync' => sub {
    check(
        \%SEMI_SYNC,
        [ 'lossless, and all reached', {}, 'none lost', qr/lossless semi-sync/ ],
        [ 'it had fallen back',        { semi_sync( is_active  => 0 ) },              'unknown', qr/fallen back/ ],
        [ 'an old record',             { semi_sync( is_stale   => 1 ) },              'unknown', qr/too old/ ],
        [ 'AFTER_COMMIT',              { semi_sync( wait_point => 'AFTER_COMMIT' ) }, 'unknown', qr/AFTER_SYNC/ ],
        [ 'wait_no_slave is off', { semi_sync( wait_no_slave => 'OFF' ) },  'unknown', qr/no replica is attached/ ],
        [ 'a short time-out',     { semi_sync( timeout       => 10_000 ) }, 'unknown', qr/stops waiting after 10 s/ ],
        [ 'the hour has run out', { record_age => 3000 }, 'unknown' ],
        [ 'one not reached',      { acknowledgers_reached => 1 }, 'unknown', qr/1 of the semi-sync replicas/ ],
        [
            '... but two had to acknowledge',
            { acknowledgers_reached => 1, semi_sync( wait_for_slave_count => 2 ) },
            'none lost'
        ],
        [
            '... and neither is reached',
            { acknowledgers_reached => 0, semi_sync( wait_for_slave_count => 2 ) }, 'unknown'
        ],
        [ 'the binlog shows commits that were still waiting', { seen_at( 7, 900 ) },  'none lost' ],
        [ "so do MariaDB's GTIDs", { flavor => 'mariadb', missing_gtids => '0-1-9' }, 'none lost' ],
        [ "but not MySQL's",       {%MYSQL_GAP},                                      'lost' ],
    );
};

subtest 'a fenced master with a short time-out' => sub {
    check(
        { %SEMI_SYNC, is_fenced => 1, semi_sync( timeout => 10_000 ), seen_at( 7, 500 ) },
        [ 'stopped before it could time out',                   {},                                    'none lost' ],
        [ 'stopped too late',                                   { record_age => 11 },                  'unknown' ],
        [ 'a commit was waiting already, since who knows when', { seen_at( 8, 900 ) },                 'unknown' ],
        [ '... though the binlog gave it to us',                { received_position => at( 7, 400 ) }, 'unknown' ],
        [ '... or may have been',                               { seen_position => undef },            'unknown' ],
        [ '... which GTIDs need not show', { seen_at( 7, 900 ), missing_gtids => q{} },                'unknown' ],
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
    my %facts         = (
        binlog_problem        => $is_read ? undef : 'no SSH',
        binlog_is_final       => $is_stopped,
        binlog_is_durable     => $is_durable,
        is_fenced             => $is_stopped,
        record_age            => $end_at - $seen_at + 1,
        acknowledgers_reached => 1 + $is_reached,
        seen_position         => at( 1, $seen_at ),
        received_position     => at( 1, $on_replicas ),
        rescued_position      => at( 1, $survives ),
        $timeout ? semi_sync( timeout => 1000 * $timeout, is_active => $seen_at < $falls_back_at ) : (),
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
