#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

# A short run of xt/fuzz, and a case for each kind of fault that it has found.

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../node/lib";
use MasterHA::Node::Command::LogText qw(filter_text);
use MasterHA::Node::Gtid             qw(gtid_set);
use MasterHA::Node::Log::Event       qw(:all);
use Socket                           qw(AF_UNIX SHUT_WR SOCK_STREAM);
use Test::Fuzz                       qw(fuzz);
use Test::Fuzz::Feeder;
use Test::Fuzz::Logs;
use Test::Logs qw(at cut end_of request sample slurp spew split_events start_of);
use Test::More;

my $SEED = $ENV{MASTERHA_TEST_SEED} // 1;
for my $run ( [ logs => 'Test::Fuzz::Logs', 50 ], [ feeder => 'Test::Fuzz::Feeder', 100 ] ) {
    my ( $target, $class, $cases ) = @$run;
    my ( $done, $found ) = fuzz( $class->case, seed => $SEED, cases => $cases );
    is_deeply [ $done, map { "$_: xt/fuzz $target --seed=$found->{$_} --cases=1" } keys %$found ], [$cases],
        "$target: $cases cases";
}

for my $case (
    [ qr/uninitialized/, sub () { my $nothing; length "$nothing" } ],
    [
        qr/division/,
        sub () {
            eval { 1 / int rand }
        }
    ],
    [ qr/too much memory/, sub () { my $bytes = 'x' x ( rand() + 60e6 ) } ],
    [ qr/too long/,        sub () { 1 while 1 } ],
    )
{
    my ( $expected, $fault ) = @$case;
    my ( undef, $found ) = fuzz( $fault, seed => 7, cases => 1, case_seconds => $expected =~ /long/ ? 0.05 : undef );
    like join( ' ', %$found ), qr/$expected.* 7\z/, "it notices $expected";
}

local $SIG{__WARN__} = sub ($warning) { fail "warning: $warning" };

# A sample whose newest binlog has only its format description and these events, each [ type, body ].
sub ending_in ( $name, @events ) {
    my $sample = sample($name);
    my $path   = "$sample->{dir}/bin.000006";
    my $log    = MAGIC . ( split_events( slurp($path) ) )[0];
    for my $event (@events) {
        my ( $type, $body ) = @$event;
        my $end = length($log) + HEADER_LENGTH + length($body) + CRC_LENGTH;
        $log .= build_event( type => $type, body => $body, server_id => 1, checksums => 1, end_log_pos => $end );
    }
    spew( $path, $log );
    return $sample->{binlog};
}

my ( $MYSQL, $MARIADB, $UUID ) = ( 'mysql-8.4.2-gtid', 'mariadb-gtid', "\1" x 16 );
my $COMMIT     = [ XID_EVENT, "\0" x 8 ];
my $OF_MARIADB = [ MARIADB_GTID_EVENT, pack 'Q< V x7', 99, 0 ];
my $OF_MYSQL   = [ GTID_EVENT, pack 'x a16 Q<', $UUID, 1 ];

for my $type ( GTID_EVENT, MARIADB_GTID_EVENT, TAGGED_GTID_EVENT ) {
    like cut( ending_in( $MYSQL, [ $type, "\0" ], $COMMIT ), at( 6, 4 ) )->{problem},
        qr/bin.000006, offset \d+: corrupt GTID event\z/, "a GTID event of type $type that is too short";
}

for my $case (
    [ 'more GTIDs than fit', GTID_LIST_EVENT, pack( 'V', 0x0fffffff ), qr/corrupt Gtid_list/ ],
    [ 'no count',            GTID_LIST_EVENT, q{},                     qr/corrupt Gtid_list/ ],
    [
        'an interval that ends before it begins',
        PREVIOUS_GTIDS_EVENT,
        pack( 'Q< a16 Q<3', 1, $UUID, 1, 9, 0 ),
        qr/corrupt Previous/
    ],
    [
        'a tag with a comma',
        PREVIOUS_GTIDS_EVENT,
        pack( 'Q< a16 a2 Q<', 1 << 56 | 1 << 8 | 1, $UUID, "\2,", 0 ),
        qr/corrupt Previous/
    ],
    [ 'nine megabytes', PREVIOUS_GTIDS_EVENT, "\0" x ( 9 << 20 ), qr/too long to be read/ ],
    )
{
    my ( $name, $type, $body, $expected ) = @$case;
    like eval { request( locate => logs => ending_in( $MYSQL, [ $type, $body ] ), gtids => q{} ) } // $@,
        qr/bin.000006, offset \d+: .*$expected/, "a binlog's earlier GTIDs: $name";
}

is( MasterHA::Node::Gtid::MySQL->decode( pack 'Q< a16 Q<*', 1, $UUID, 3, 9, 10, 1, 3, 3, 5 )->text =~ s/.*?://r,
    '1-4:9', 'intervals out of order' );

my $logs = ending_in( $MARIADB, $OF_MARIADB, [ TABLE_MAP_EVENT, "\0" x 8 . "\x7fapp" ], $COMMIT );
like eval { request( list_transactions => logs => $logs, from => at( 6, 4 ), limit => 1 ) } // $@,
    qr/bin.000006, offset \d+: corrupt Table_map event/, 'a name that is longer than its event';

subtest 'GTIDs of the other flavor' => sub {
    ok !gtid_set( mariadb => '0-1-5' )->has( 'a' x 36, 1 ) && !gtid_set( mysql => 'a' x 36 . ':1' )->has( 0, 1, 1 ),
        'are in no set';
    my $cut = cut( ending_in( $MARIADB, $OF_MYSQL, $COMMIT, $OF_MARIADB, $COMMIT ), at( 6, 4 ) );
    is "@$cut{qw(transactions gtids)}", '2 0-1-99', 'and are copied, but not listed';
    my %request = ( logs => sample($MYSQL)->{binlog}, flavor => 'mariadb', gtids => '0-1-5', seconds => 60 );
    is_deeply MasterHA::Node::Log::Extra::summarize_extra( \%request ),
        { gtids => '0-1-5', changes => [], is_complete => 1 },
        'nor are they errant';
};

# What the feeder notes of a peer that logs in and sends these commands.
sub error_after (@commands) {
    state $sample = sample($MARIADB);
    my ( $from, $to ) = ( start_of( $sample->{transactions}[0] ), end_of( $sample->{transactions}[0] ) );
    my $piece  = spew( "$sample->{dir}/piece", cut( $sample->{binlog}, $from, $to )->{piece} );
    my $feeder = MasterHA::Node::Feed::Feeder->new(
        files         => [$piece],
        from          => $from,
        to            => $to,
        flavor        => 'mariadb',
        auto_position => 1
    );
    socketpair my $ours, my $theirs, AF_UNIX, SOCK_STREAM, 0 or die $!;
    syswrite $theirs, join q{}, map { pack( 'V', length ) . $_ } 'login', @commands;
    shutdown $theirs, SHUT_WR;
    $feeder->serve( $ours, sub ( $fact, $text ) { $sample->{$fact} = $text } );
    return delete $sample->{error};
}

like error_after( ("\x0e") x 99 ), qr/has not asked for events/, 'a peer that only pings';
like error_after( pack 'C v V V/a Q< V/a', 0x1e, 4, 2, q{}, 4, pack 'Q<', 0 ), qr/not of the master's flavor/,
    "one that asks with MySQL's GTIDs";
like error_after( pack 'C v V V', 0x1e, 4, 2, 2**32 - 1 ), qr/malformed/, 'one whose file name claims gigabytes';
like error_after( "\x03SET \@slave_connect_state='" . '0-1-1,' x 22_000 . q{'}, pack 'C V v V', 0x12, 4, 0, 2 ),
    qr/GTID position is too long/, 'one with an endless GTID position';

my ( undef, $found ) = fuzz(
    sub () {
        my $text = "#260101  1:02:03 server id 1  Start: binlog v 4\nBINLOG '\n" . "/*!*/ DELIMITER\n" x 200_000;
        open my $input, '<', \$text or die $!;
        filter_text( $input, sub ($) { } );
    },
    seed  => 1,
    cases => 1
);
is_deeply $found, {}, 'a statement that never ends is read once';

done_testing;
