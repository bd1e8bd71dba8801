use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);
use Test::More;

use MasterHA::Decision::Drift;
use MasterHA::Decision::Wanted qw(wanted_after);
use MasterHA::Fence::Arming;
use Test::Property  qw(chance for_all pick);
use Test::Snapshots qw(at dead snapshot topology);

use constant NOW => 10_000;

my %STOPPED   = ( Slave_IO_Running => 'No',       Slave_SQL_Running => 'No' );
my %OLD       = ( operation        => 'failover', since             => NOW - 100 );
my %LEFT      = ( %OLD, was_replica => 1 );
my %AT_GAPS   = ( status => { Slave_SQL_Running => 'No', Until_Condition => 'DONE' } );
my %UNSTARTED = ( status => { %STOPPED, Master_Server_Id => 0 }, restarted => 1 );

sub id ($number) { return "10.0.0.$number:3306" }

# db1 is the master, and the others follow it. Takes open, restarted, source (0 for none), status, variables and config.
sub db ( $number, %how ) {
    my $source = $how{source} // ( $number == 1 ? 0 : 1 );
    return snapshot(
        $number,
        config    => $how{config},
        channels  => [ $source ? { source => $source, status => $how{status}, read => $how{read} } : () ],
        variables => {
            read_only  => $how{open} // $number == 1 ? 'OFF' : 'ON',
            start_mark => $how{restarted}            ? 2     : 1,
            uptime     => $how{restarted}            ? 5     : 5000,
            %{ $how{variables} // {} }
        }
    );
}

# Shows each list of servers in turn, and returns the drift of the last. A last hash has further attributes.
sub drift (@surveys) {
    my %more = ref $surveys[-1] eq 'HASH' ? %{ pop @surveys } : ();
    my %case = map { $_ => delete $more{$_} } qw(semi_sync is_seen_to);
    my ( $wanted, $survey ) = { replicas => {} };
    for my $servers (@surveys) {
        $survey = topology(@$servers);
        my $master = $servers->[0]->is_alive ? $servers->[0] : undef;
        my $facts  = $master && MasterHA::Fence::Arming->facts_of($master);
        $wanted = wanted_after(
            %case,
            before => $wanted,
            survey => $survey,
            master => $master,
            facts  => $facts,
            move   => 'a'
        );
    }
    return MasterHA::Decision::Drift->new( survey => $survey, wanted => $wanted, retired => {}, time => NOW, %more );
}

sub repairs (@case) {
    my $repairs = drift(@case)->repairs;
    return join ', ', map { "db@{[ /(\d+):/ ]} $repairs->{$_}" } sort keys %$repairs;
}

sub retired ( $number, %entry ) {
    return { retired => { id($number) => \%entry } };
}

sub in_downtime ($snapshot) {
    $snapshot->config->downtime( { since => 1, until => NOW + 1 } );
    return $snapshot;
}

my @WELL     = map { db($_) } 1 .. 3;
my $CLOSED   = db( 1, open => 0 );
my $REBOOTED = db( 1, open => 0, restarted => 1 );
my %SOURCE   = ( variables => { rpl_semi_sync_master_enabled => 'ON' } );
my %PLUGIN   = ( variables => { rpl_semi_sync_master_enabled => 'OFF' } );
my %ACKS     = ( variables => { rpl_semi_sync_slave_enabled  => 'ON', rpl_semi_sync_slave_status => 'ON' } );
my %MUTE     = ( variables => { rpl_semi_sync_slave_enabled  => 'OFF' } );
my %START    = ( config    => { mysqld_start_command         => 'start' } );
my %DELAYED  = ( SQL_Delay => 3600 );

# Each row: the title, the repairs, and what is seen after a healthy cluster.
#<<<
my @CASES = (
    [ 'a healthy cluster', q{} ],
    [ 'a replica that is down', q{}, [ db(1), db(2), dead( 3, %START ) ] ],
    [ 'one that is stopped', q{}, [ db(1), db(2), db( 3, status => \%STOPPED ) ] ],
    [ 'an error of the applier', q{}, [ db(1), db( 2, status => { Slave_SQL_Running => 'No', Last_SQL_Errno => 1062 } ) ] ],
    [ 'one that was reset', q{}, [ db(1), db(2), db( 3, source => 0, open => 1 ) ] ],

    [ 'a writable replica', 'db2 make_read_only', [ db(1), db( 2, open => 1 ), db(3) ] ],
    [ '... with auto_repair=0', q{}, [ db(1), db( 2, open => 1, config => { auto_repair => 0 } ) ] ],
    [ '... in a downtime', q{}, [ db(1), in_downtime( db( 2, open => 1 ) ) ] ],
    [ '... being rebuilt', q{}, [ db(1), db( 2, open => 1 ) ], { rebuilding => { id(2) => 1 } } ],
    [ '... and stopped', q{}, [ db(1), db( 2, open => 1, status => \%STOPPED ) ] ],
    [ '... and stopped by a restart', 'db2 make_read_only', [ db(1), db( 2, open => 1, restarted => 1, status => \%STOPPED ) ] ],
    [ '... under a closed master', q{}, [ $CLOSED, db( 2, open => 1 ) ] ],
    [ '... under a dead master', q{}, [ dead(1), db( 2, open => 1, restarted => 1 ) ] ],
    [ '... that another now follows', q{}, [ db(1), db( 2, open => 1 ), db( 3, source => 2 ) ] ],
    [ '... with a tier', 'db2 make_read_only', [ db(1), db( 2, open => 1 ), db( 3, source => 2, config => { multi_tier_slave => 1 } ) ] ],
    [ 'a co-master that is opened', q{}, [ db( 1, source => 2 ), db( 2, open => 1 ) ] ],
    [ '... or restarts', 'db2 make_read_only', [ db( 1, source => 2 ), db( 2, open => 1, restarted => 1 ) ] ],

    [ 'a master that is closed', q{}, [ $CLOSED, db(2) ] ],
    [ '... and then restarts', q{}, [ $CLOSED, db(2) ], [ $REBOOTED, db(2) ] ],
    [ 'one that restarts read-only', 'db1 reopen', [ dead(1), db(2) ], [ $REBOOTED, db(2) ], [ $REBOOTED, db(2) ] ],
    [ '... behind its fence', q{}, [ $REBOOTED, db(2) ], { is_seen_to => 1 } ],
    [ '... while a replica was opened', q{}, [ $REBOOTED, db( 2, open => 1 ) ] ],
    [ '... as a replica restarts writable', 'db2 make_read_only', [ $REBOOTED, db( 2, open => 1, restarted => 1 ) ] ],
    [ '... and stopped', 'db2 make_read_only',
        [ $REBOOTED, db( 2, open => 1, %UNSTARTED ) ], { is_unwritten => { id(2) => 1 } } ],
    [ '... while the master waits behind its fence', 'db2 make_read_only',
        [ $REBOOTED, db( 2, open => 1, %UNSTARTED ) ], { is_unwritten => { id(2) => 1 }, is_seen_to => 1, is_behind_fence => 1 } ],
    [ '... but not if that was closed', q{}, [ $CLOSED, db( 2, open => 1, %UNSTARTED ) ], { is_unwritten => { id(2) => 1 } } ],
    [ '... nor if the replica has taken writes', q{}, [ $REBOOTED, db( 2, open => 1, %UNSTARTED ) ], { is_unwritten => { id(2) => 0 } } ],
    [ '... or was stopped for want of a master', q{},
        [ $REBOOTED, db( 2, open => 1, restarted => 1, status => { %STOPPED, Last_IO_Errno => 2003 } ) ], { is_unwritten => { id(2) => 1 } } ],
    [ 'one that restarts writable', q{}, [ db( 1, restarted => 1 ), db(2) ] ],
    [ '... without its virtual IP', 'db1 reopen', [ db( 1, restarted => 1, config => { master_vip => '10.0.0.9/24' } ), db(2) ] ],
    [ '... without semi-sync', 'db1 reopen', [ db( 1, %SOURCE ), db(2) ], [ db( 1, restarted => 1 ), db(2) ] ],
    [ '... and is then closed', q{}, [ db( 1, %SOURCE ), db(2) ], [ db( 1, restarted => 1 ), db(2) ], [ $REBOOTED, db(2) ] ],
    [ 'semi-sync is turned off', q{}, [ db( 1, %SOURCE ), db( 2, %ACKS ) ], [ db( 1, %PLUGIN ), db( 2, %MUTE ) ] ],
    [ 'a restart ends acknowledging', 'db2 restore_acknowledging',
        [ db( 1, %SOURCE ), db( 2, %ACKS ) ], [ db( 1, %SOURCE ), db( 2, %MUTE, restarted => 1 ) ] ],
    [ 'crash recovery stops an applier', 'db2 restore_replication', [ db(1), db(2) ], [ db(1), db( 2, %AT_GAPS, restarted => 1 ) ] ],
    [ '... but not an operator, with the same UNTIL', q{}, [ db(1), db(2) ], [ db(1), db( 2, %AT_GAPS ) ] ],
    [ 'replication fails to start', 'db2 restore_replication', [ db(1), db(2) ], [ db(1), db( 2, %UNSTARTED, variables => { skip_slave_start => 'OFF' } ) ] ],
    [ '... as configured', q{}, [ db(1), db(2) ], [ db(1), db( 2, %UNSTARTED, variables => { skip_slave_start => 'ON' } ) ] ],
    [ '... and was stopped before', q{}, [ db(1), db( 2, status => \%STOPPED ) ], [ db(1), db( 2, %UNSTARTED, variables => { skip_slave_start => 'OFF' } ) ] ],
    [ 'a replica is stopped after a restart', q{}, [ db(1), db(2) ], [ db(1), db( 2, status => { Slave_SQL_Running => 'No' }, restarted => 1 ) ] ],

    [ 'a wrong source', 'db3 move_up', [ db(1), db(2), db( 3, source => 2 ) ] ],
    [ '... that is down', 'db3 move_up', [ db(1), dead(2), db( 3, source => 2 ) ] ],
    [ '... as configured', q{}, [ db(1), db(2), db( 3, source => 2, config => { multi_tier_slave => 1 } ) ] ],
    [ '... that delays', q{}, [ db(1), db( 2, status => \%DELAYED ), db( 3, source => 2 ) ] ],
    [ '... that filters', q{}, [ db(1), db( 2, status => { Replicate_Do_DB => 'a' } ), db( 3, source => 2 ) ] ],
    [ '... of a stopped replica', q{}, [ db(1), db(2), db( 3, source => 2, status => \%STOPPED ) ] ],
    [ '... whose move was cut off', 'db3 rejoin', [ db(1), db(2), db( 3, source => 2, status => \%STOPPED ) ], { rejoining => { id(3) => 1 } } ],
    [ 'a source outside the config', q{}, [ db(1), db(2), db( 3, source => 9 ) ] ],

    [ 'an old master that is back', 'db3 rejoin', [ db(1), db( 3, source => 0 ) ], retired( 3, %OLD ) ],
    [ '... with auto_rejoin=0', q{}, [ db(1), db( 3, source => 0, config => { auto_rejoin => 0 } ) ], retired( 3, %OLD ) ],
    [ '... under a closed master', q{}, [ $CLOSED, db( 3, source => 0 ) ], retired( 3, %OLD ) ],
    [ 'one that is down', q{}, [ db(1), dead(3) ], retired( 3, %OLD ) ],
    [ '... with a command', 'db3 start_mysqld', [ db(1), dead( 3, %START ) ], retired( 3, %OLD ) ],
    [ '... in a downtime', q{}, [ db(1), in_downtime( dead( 3, %START ) ) ], retired( 3, %OLD ) ],
    [ q{a switchover's}, q{}, [ db(1), db( 3, source => 0 ) ], retired( 3, %OLD, operation => 'switchover' ) ],
    [ '... that it failed to attach', 'db3 rejoin', [ db(1), db( 3, source => 0 ) ], retired( 3, %OLD, operation => 'switchover', was_to_follow => 1 ) ],
    [ '... that is opened', q{}, [ db(1), db( 3, source => 0, open => 1 ) ], retired( 3, %OLD, operation => 'switchover' ) ],
    [ '... that restarts writable', 'db3 make_read_only',
        [ db(1), db( 3, source => 0, open => 1, restarted => 1 ) ], retired( 3, %OLD, operation => 'switchover' ) ],
    [ 'a replica left behind', 'db3 rejoin', [ db(1), dead(2), db( 3, source => 2, status => \%STOPPED ) ], retired( 3, %LEFT ) ],
    [ '... that is down', q{}, [ db(1), dead( 3, %START ) ], retired( 3, %LEFT ) ],
    [ '... that is writable', 'db3 make_read_only', [ db(1), dead(2), db( 3, source => 2, open => 1 ) ], retired( 3, %LEFT ) ],
    [ '... delayed', 'db3 rejoin', [ db(1), dead(2), db( 3, source => 2, status => \%DELAYED ) ], retired( 3, %LEFT ) ],
    [ '... delayed and stopped', q{}, [ db(1), dead(2), db( 3, source => 2, status => { %DELAYED, %STOPPED } ) ], retired( 3, %LEFT ) ],
    [ '... stopped while out of reach', q{}, [ db(1), dead(2), db( 3, source => 2, status => \%STOPPED ) ], retired( 3, %LEFT, was_absent => 1 ) ],
    [ '... stopped by its restart', 'db3 rejoin',
        [ db(1), dead(2), db( 3, source => 2, status => \%STOPPED, restarted => 1 ) ], retired( 3, %LEFT, was_absent => 1 ) ],
);
#>>>
is repairs( \@WELL, @$_[ 2 .. $#$_ ] ), $_->[1], $_->[0] for @CASES;

subtest 'semi-sync that a failover could not turn on' => sub {
    my ( $off, $due ) = ( db( 1, %PLUGIN ), { semi_sync => { rpl_semi_sync_master_timeout => 1 } } );
    is repairs( [ $off, db( 2, %MUTE ) ], $due ), q{},                     'waits for a semi-sync replica';
    is repairs( [ $off, db( 2, %ACKS ) ], $due ), 'db1 restore_semi_sync', 'and then comes back';
    is repairs( [ $off, db( 2, %ACKS, read => at( 0, 4 ) ) ], $due ), q{}, 'once that has caught up';
    is repairs( [ db( 1, %SOURCE ), db(2) ], [ $off, db( 2, %ACKS ) ], $due ), q{}, 'but only once';
};

subtest 'whole again after a failover from db3 to db1' => sub {
    my $is_whole = sub (@servers) { !!drift( \@servers )->is_whole( id(3), id(1) ) };
    ok $is_whole->(@WELL),                                  'when all follow it';
    ok $is_whole->( dead(1), db(2), db(3) ),                'even if it has just died';
    ok $is_whole->( db(1), in_downtime( dead(2) ), db(3) ), 'or a replica is expected to be away';
    ok $is_whole->( db(1), db( 2, source => 3, status => { %DELAYED, %STOPPED } ), db(3) ), 'or is delayed';
    ok !$is_whole->( db(1), db(2) ),                         'not without the old master in the config';
    ok !$is_whole->( db(1), db(2), in_downtime( dead(3) ) ), 'or in the cluster';
    ok !$is_whole->( db(1), $_, db(3) ), 'or with another out of place'
        for dead(2), db( 2, open => 1 ), db( 2, source => 3 ), db( 2, status => \%STOPPED );
};

for_all 'no repair opens a second writer, closes the only one for good, or starts a stopped replica', 1500, sub () {
    my @servers = map {
        chance(0.1) ? dead($_) : db(
            $_,
            open      => chance( $_ == 1 ? 0.6 : 0.3 ),
            restarted => chance(0.4),
            source    => pick( 0, $_ == 1 ? ( 0, 0, 2 ) : ( 1, 1, 5 - $_ ) ),
            status    => chance(0.3) ? \%STOPPED : {}
        )
    } 1 .. 3;
    my $repairs = drift( \@WELL, \@servers )->repairs;
    my @writers = grep { $_->is_alive && $_->is_writable } @servers;
    for my $server ( grep { $repairs->{ $_->id } } @servers ) {
        my $kind = $repairs->{ $server->id };
        return 'a second writer' if $kind eq 'reopen' && !$server->is_writable && @writers;
        return 'the master is closed' if $kind eq 'make_read_only' && $server == $servers[0];
        return 'no writer'
            if $kind eq 'make_read_only' && !$servers[0]->is_writable && $servers[0]->variable('start_mark') == 1;
        return 'a stopped replica is moved' if $kind =~ /move_up|rejoin/ && !$server->channels->[0]->applier_runs;
    }
    return undef;
};

done_testing;
