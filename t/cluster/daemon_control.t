use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);
use Test::Cluster qw(spew);

use MasterHA::Control::Client;
use MasterHA::State;
use MasterHA::State::Journal;
use Test::Daemon   qw(ctl ctl_json id_of is_monitored role_of says soon view_of wait_for_view);
use Test::Failover qw(no_perl_noise);
use Test::More;

# One manager without --keep_running: its rechecks, and everything that it can be told while it runs.
for my $combination ( usually('mariadb:position') ) {

    # Or after its crash, a replica on MySQL 8.0 would fetch by position what it already has.
    my $cluster = Test::Cluster->new( %$combination, server_options => { db3 => { sync_master_info => 1 } } );
    my ( $db1, $db2, $db3 ) = $cluster->servers;
    my %config = ( fence => 1, default => { ping_interval => 0.1 } );
    $cluster->write_config(%config);
    my $manager = $cluster->start_manager;
    my $state   = MasterHA::State->new( workdir => $cluster->workdir, app => 'app' );
    my $client  = MasterHA::Control::Client->new( state => $state );
    my $is_well = sub { $_->{status} eq 'PING_OK' && $_->{can_fail_over} };

    subtest "$combination->{name}: status" => sub {
        my $status = ctl( $cluster, 'status' );
        is $status->exit, 0, 'all is well';
        like $status->stdout, qr/takes writes.*PING_OK .*master +writable.*replica +replicating.*over now: yes$/ms,
            'in words';
        note $status->stdout;
        my $view = ctl_json( $cluster, 'status' );
        is_deeply [ @$view{qw(writer can_fail_over pid)}, map { @$_{qw(role source)} } @{ $view->{servers} } ],
            [ id_of($db1), 1, $manager->pid, master => undef, ( replica => id_of($db1) ) x 2 ], 'and in JSON';
    };

    subtest "$combination->{name}: rechecks" => sub {
        my ( $marker, $cannot, $can ) =
            ( $cluster->workdir . '/app.failover.error', 'could not fail over now', qr/can fail over again/ );
        ok says( $cluster, qr/$cannot.*flag file/, sub { spew( $marker, q{} ) } ), 'a marker file is noticed';
        is ctl( $cluster, 'status' )->exit, 3, 'status fails';
        ok says( $cluster, $can, sub { unlink $marker } ), 'and so is its removal';

        ok says( $cluster, qr/it is down/, sub { $db3->crash } ), 'a dead replica';
        is view_of($cluster)->{readiness}, 'degraded', 'would be left behind';
        ok says( $cluster, qr/No longer so.*it is down/, sub { $db3->start } ), 'until it is back';

        ok says( $cluster, qr/SSH/,               sub { $db2->stop_sshd } ),  'a host without SSH';
        ok says( $cluster, qr/No longer so.*SSH/, sub { $db2->start_sshd } ), 'is logged in to again';
    };

    subtest "$combination->{name}: a killed session" => sub {
        my $session = $db1->value(q{SELECT IS_USED_LOCK('MHA_Master_High_Availability_Monitor')});
        ok says( $cluster, qr/Ping.*failed.*succeeded/s, sub { $db1->sql("KILL $session") } ), 'is opened again';
        ok is_monitored($db1),                                                                 'with its lock';
    };

    subtest "$combination->{name}: a manager that is cut off" => sub {
        needs_root 'cutting the network';
        ok says( $cluster, qr/there is no failover/, sub { $cluster->silence('manager') } ), 'does nothing';
        $_->stop_sshd  for $db1, $db2, $db3;
        $_->start_sshd for $db1, $db2, $db3;
        ok says( $cluster, qr/Ping.* succeeded/, sub { $cluster->heal } ), 'then pings again';
        for my $server ( $db1, $db2, $db3 ) {
            ok soon( sub { $server->run(qw(ss -Htn state established sport = :22))->stdout } ),
                'and logs in to ' . $server->name;
        }
        wait_for_view( $cluster, 'a clean check', $is_well );
    };

    subtest "$combination->{name}: SIGUSR1" => sub {
        my $signal = sub { $manager->signal('USR1') };
        spew( $cluster->config_file, "[server1]\nhostname=db1\nport=many\n" );
        ok says( $cluster, qr/Going on with the config as it was.*port/s, $signal ), 'a bad config keeps the old one';
        is scalar @{ wait_for_view( $cluster, 'pings', $is_well )->{servers} }, 3, 'with all its servers';
        $cluster->write_config( %config, db2 => { no_master => 1 }, db3 => { no_master => 1 } );
        ok says( $cluster, qr/has changed.*could not fail over now.*no replica could.*succeeded/s, $signal ),
            'a good one counts at once, and its errors do not end the monitoring';
        $cluster->write_config( %config, db2 => { candidate_master => 1 } );
        $signal->();
        ok wait_for_view( $cluster, 'the mended config', $is_well ), 'nor does mending them';
    };

    subtest "$combination->{name}: a hold" => sub {
        ok $client->is_listening, 'the manager listens';
        $client->hold('a test');
        ok !is_monitored($db1), 'its lock is released by the time that hold returns';
        my $view = wait_for_view( $cluster, 'standing aside', sub { $_->{status} eq 'RETRYING_MONITOR' } );
        is_deeply [ $view->{paused}{by}, @$view{qw(writer can_fail_over)} ], [ 'hold', id_of($db1), 0 ],
            'clients keep their master';

        my $journal = MasterHA::State::Journal->draft( $state, 'switchover', old_master => { id => id_of($db1) } );
        $journal->note;
        $db1->sql('SET GLOBAL read_only = 1');
        ok says( $cluster, qr/switchover is unfinished, and no server takes writes/, sub { $client->release } ),
            'a switchover that was killed is reported';
        is view_of($cluster)->{writer}, undef, 'there is no writer';
        ok !is_monitored($db1), 'and no monitoring';

        $client->hold('the rerun');
        $cluster->catch_up;
        $db3->stop_replica;
        $db3->reset_replica;
        $db2->stop_replica;
        $db2->change_source($db3);
        $db3->sql('SET GLOBAL read_only = 0');
        $journal->close( commit => { new_master => { id => id_of($db3) } }, outcome => { exit_code => 0 } );
        $client->release;
        $view = wait_for_view( $cluster, 'the new master', $is_well );
        is $view->{writer},        id_of($db3), 'afterwards it monitors whoever is master';
        is role_of( $view, $db1 ), 'retired',   'without the old one';
        is_deeply [ map { is_monitored($_) } $db1, $db3 ], [ 0, 1 ], 'and holds the lock there';

        $db1->change_source($db3);
        wait_for_view( $cluster, 'db1 to count again', sub { role_of( $_, $db1 ) eq 'replica' } );
    };

    subtest "$combination->{name}: a pause" => sub {
        ok says( $cluster, qr/Paused until \d.*pause is over/s, sub { ctl( $cluster, qw(pause --for=1s) ) } ),
            'can end by itself';
        is ctl( $cluster, qw(pause --reason), 'new kernel' )->exit, 0, 'or last';
        $manager->kill;
        is ctl( $cluster, 'status' )->exit, 2, 'a killed manager is not running';
        ok !$client->is_listening, 'nor listening';
        $manager = $cluster->start_manager;
        is view_of($cluster)->{paused}{reason}, 'new kernel', 'the next one is paused too';

        $cluster->ledger->write(3);
        ok says( $cluster, qr/is down, but the manager is paused/, sub { $db3->crash } ), 'a crash is reported';
        ok !$db2->is_writable && !-e $db3->local_path( $db3->fence_file ),                'and nothing is done';
        is ctl( $cluster, 'resume' )->stdout, "app: resumed.\n", 'until it is resumed';
        is $manager->finish,                  0,                 'then it fails over';
        $cluster->is_intact( master => 'db2', replicas => ['db1'] );
        is_deeply [ grep { /control|view/ } $state->list ], [], 'and leaves no socket and no view';
    };

    subtest "$combination->{name}: history" => sub {
        my $text = ctl( $cluster, 'history' )->stdout;
        like $text, qr/failover from .*: completed.*fenced: yes.*verdict: none lost.*Timeline.*switchover/s, 'in words';
        note $text;
        my $moves = ctl_json( $cluster, qw(history --limit=1) )->{moves};
        is_deeply [ map { @$_{qw(old_master new_master loss)} } @$moves ],
            [ ( map { $_->hostname . ':' . $_->port } $db3, $db2 ), 'none lost' ],
            'and in JSON';
    };
    unlike $cluster->log, qr/ at \S+ line \d+/, 'no Perl error';
    no_perl_noise($_) for grep { $_->name =~ /masterha_manager/ } @{ $cluster->commands };
}

done_testing;
