use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);
use Test::Cluster;

use Test::Daemon   qw(says soon wait_for_view);
use Test::Failover qw(block_applier no_perl_noise);
use Test::Healing  qw(checked_again);
use Test::Interrupt;
use Test::More;
use Test::Switchover qw(paused_at switch_to writable);
use Test::Watch      qw(wait_for_check);

# What a daemon does after a failover that did not succeed, or a promotion that a restart has undone.

my $AS_STARTED = 'writable 0, semi-sync OFF, scheduler OFF';
my $AS_OPENED  = 'writable 1, semi-sync ON, scheduler ON';

# All that makes db1 the master is set at run time.
sub cluster_that_forgets ($combination) {
    my $cluster =
        Test::Cluster->new( %$combination, semi_sync => 1, options => { read_only => 1, event_scheduler => 'OFF' } );
    $cluster->server('db1')->sql($_)
        for 'SET GLOBAL read_only = 0', 'SET GLOBAL event_scheduler = ON',
        'CREATE EVENT app.hourly ON SCHEDULE EVERY 1 HOUR DO DO 1';
    $cluster->catch_up;
    $cluster->write_config( default => { ping_interval => 0.2 } );
    return $cluster;
}

sub settings_of ($server) {
    my ($switch) = $server->rows(q{SHOW GLOBAL VARIABLES WHERE Variable_name RLIKE 'sync_(master|source)_enabled'});
    return sprintf 'writable %d, semi-sync %s, scheduler %s', $server->is_writable, $switch->{Value},
        $server->value('SELECT @@event_scheduler');
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}: the new master restarts as soon as it is opened" => sub {
        needs_root 'cutting the network';
        my $cluster = cluster_that_forgets($combination);
        my ( $db1, $db2 ) = $cluster->servers;
        my $pause = Test::Interrupt::env(
            class  => 'MasterHA::Operation::Failover::Promotion',
            step   => 'settle_fence',
            signal => 'STOP'
        );
        my $manager = $cluster->start_manager( '--keep_running', { env => $pause } );
        $db1->crash;
        wait_for 'the failover to open db2', sub { Test::Interrupt::has_stopped( $manager->pid ) };
        $db2->crash;
        $cluster->partition( 'db2', 'db3', port => 3306 );    # or semi-sync would be turned on once db3 is back
        $db2->start;
        is settings_of($db2), $AS_STARTED, 'it starts read-only';
        $manager->signal('CONT');
        soon( sub { settings_of($db2) eq $AS_OPENED } );
        is settings_of($db2), $AS_OPENED, 'and is reopened as the failover had left it' or diag $manager->log;
        no_perl_noise($manager);
    };

    subtest "$combination->{name}: the new master crashes at the end of a switchover" => sub {
        my $cluster = cluster_that_forgets($combination);
        my $db2     = $cluster->server('db2');
        my $run     = paused_at( $cluster, 'db2', 'repoint_replicas' );
        $db2->crash;
        $run->signal('CONT')->finish;
        $db2->start;
        is settings_of($db2), $AS_STARTED, 'it starts read-only';
        my $manager = $cluster->spawn( 'masterha_manager', '--keep_running' );
        soon( sub { settings_of($db2) eq $AS_OPENED } );
        is settings_of($db2), $AS_OPENED, 'the next manager reopens it as the switchover had left it'
            or diag $manager->log;
        is writable($cluster), 'db2', 'as the only writer';
        ok !$db2->is_replicating, 'without the channel that it had as a replica';
        no_perl_noise($manager);
    };

    subtest "$combination->{name}: the master restarts, and so does a replica, writable and stopped" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2 ) = $cluster->servers;
        my $manager = $cluster->start_manager('--keep_running');
        $cluster->ledger->write(3);
        $cluster->catch_up;
        wait_for_check($cluster);
        $manager->signal('STOP');
        $db1->crash;
        $db2->crash->start( arguments => [qw(--skip-slave-start --read-only=0)] );
        $db1->start;
        is writable($cluster), 'db2', 'only the replica comes back writable';
        $manager->signal('CONT');
        soon( sub { $db1->is_writable } );
        is writable($cluster), 'db1', 'it has taken no write, so it is closed and the master reopened'
            or diag $manager->log;
        no_perl_noise($manager);
    };

    subtest "$combination->{name}: such a replica has taken writes, in an earlier binlog" => sub {
        my $cluster = Test::Cluster->new( %$combination, options => { read_only => 1 } );
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        $db1->sql('SET GLOBAL read_only = 0');
        $cluster->start_manager('--keep_running')->signal('TERM')->finish;
        switch_to( $cluster, 'db2' )->check;
        $db2->crash;
        $db3->crash->start( arguments => [qw(--skip-slave-start --read-only=0)] );
        $db3->sql($_) for 'INSERT INTO app.marker VALUES (1)', 'FLUSH BINARY LOGS';
        $db2->start;
        $cluster->start_manager('--keep_running');
        checked_again($cluster);
        is writable($cluster), 'db3', 'it may have been promoted by hand, and stays the writer';
    };

    subtest "$combination->{name}: an abort whose cause passes" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2 );
        my ( $db1, $db2 ) = $cluster->servers;
        my $report = $cluster->hook('report');
        $cluster->write_config(
            fence   => 1,
            default => { ping_interval => 0.1, apply_stall_timeout => 1, report_script => $report->command }
        );
        my %after_abort = ( class => 'MasterHA::Daemon::Loop', step => 'set_back', signal => 'STOP' );
        my $manager     = $cluster->start_manager( '--keep_running', { env => Test::Interrupt::env(%after_abort) } );
        my $lock        = block_applier($db2);
        $cluster->ledger->write(3);
        $db2->wait_until_received($db1);
        $db1->crash;
        wait_for 'the first try to end', sub { Test::Interrupt::has_stopped( $manager->pid ) };

        # Like one in a long crash recovery, it runs but does not listen.
        $db1->start( arguments => ['--skip-networking'] );
        ok says( $cluster, qr/is being started again/, sub { $manager->signal('CONT') } ) && $db1->is_running,
            'a master that is starting is left alone';
        $db1->crash;
        $manager->wait_for_log(qr/Giving up.*Giving up.*Not monitoring/s);
        ok !$db2->is_writable, 'it is tried again, in vain while the cause lasts';

        undef $lock;
        ok soon( sub { $db2->is_writable } ), 'and succeeds once that has passed';
        like $report->wait_for_call( undef, 2 )->{options}{subject}, qr/succeeded/, 'the failure was reported once';
        ok !-e $cluster->workdir . '/app.failover.error', 'no error marker is left';
        $cluster->is_intact( master => 'db2', replicas => [] );
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: a switchover is run again after its new master has restarted" => sub {
        my $cluster = cluster_that_forgets($combination);
        my ( $db1, $db2, $db3 ) = $cluster->servers;

        # The old master gets db2's settings. None of them tries again by itself.
        $_->change_source( undef, master_connect_retry => 3600 ) for $db2, $db3;
        my $run = paused_at( $cluster, 'db2', 'repoint_replicas' );
        $db2->crash;
        wait_for 'the old master to have missed db2', sub { $db1->replica_status->{Last_IO_Errno} };
        $db2->start;
        is $run->signal('CONT')->finish,       1,          'the first run stops';
        is switch_to( $cluster, 'db2' )->exit, 0,          'the second ends';
        is settings_of($db2),                  $AS_OPENED, 'with all that the first had turned on';
        ok $_->is_replicating && $_->replicates_from($db2), $_->name . ' follows it' for $db1, $db3;
    };

    subtest "$combination->{name}: the start hook fails for the only replica" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2 );
        my $hook    = $cluster->hook;
        $cluster->write_config(
            fence   => 1,
            default => { ping_interval => 0.1, master_ip_failover_script => $hook->command }
        );
        my $manager = $cluster->start_manager('--keep_running');
        $hook->fail('start');
        says( $cluster, qr/Not monitoring.*masterha_ctl ack/, sub { $cluster->server('db1')->crash } );
        $hook->succeed('start');
        $cluster->run(qw(masterha_ctl ack))->check;
        ok soon( sub { $cluster->server('db2')->is_writable } ), 'the failover is finished after an ack';
        no_perl_noise($manager);
    };

    subtest "$combination->{name}: a refusal for known loss, and a master that is started again" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2 );
        my ( $db1, $db2 ) = $cluster->servers;
        my $hook = $cluster->hook;
        $cluster->write_config(
            fence   => 1,
            default => { ping_interval => 0.1, master_ip_failover_script => $hook->command }
        );
        my $manager = $cluster->start_manager('--keep_running');
        $db2->stop_io_thread;
        $cluster->ledger->write(2);
        $db1->sql('FLUSH LOCAL BINARY LOGS');
        $cluster->ledger->write(2);
        wait_for 'the purge', sub {
            $db1->sql(q{PURGE BINARY LOGS TO 'db1-bin.000002'});
            $db1->rows('SHOW BINARY LOGS') == 1;
        };
        ok says( $cluster, qr/Not monitoring.*Refusing to replace/, sub { $db1->crash } ), 'it is refused';
        my $since = time;
        wait_for_view( $cluster, 'more than the first pause', sub { $_->{checked_at} > $since + 1 } );
        is scalar $hook->calls('stopssh'), 1, 'and not tried again while nothing changes';

        $db1->start;
        my $view = wait_for_view( $cluster, 'monitoring', sub { $_->{status} eq 'PING_OK' && $_->{writer} } );
        is scalar $hook->calls('start'), 1, 'the start hook gives back what the stop hook took';
        ok $db1->is_writable && $view->{writer},          'the master serves again, and is monitored';
        ok !-e $cluster->workdir . '/app.failover.error', 'with no marker in the way of a later failover';
        no_perl_noise($manager);
    };

    subtest "$combination->{name}: the old master comes back while a failover is interrupted" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2 );
        my ( $db1, $db2 ) = $cluster->servers;
        $cluster->write_config( fence => 1, default => { ping_interval => 0.1 } );
        for my $master ( $db1, $db2 ) {
            my $killed =
                $cluster->start_manager( '--keep_running', { env => Test::Interrupt::env( step => 'rescue_tail' ) } );
            $cluster->ledger->write(2);
            $db1->crash;
            wait_for 'the kill', sub { !$killed->is_running };
            $db1->start;
            $db2->start_io_thread;
            $db2->wait_until_received($db1);
            $db1->crash if $master == $db2;

            my $manager = $cluster->spawn(qw(masterha_manager --keep_running));
            ok soon( sub { $master->is_writable } ),
                $master == $db1 ? 'it serves again' : 'or is replaced afresh, if it has died again';
            like $manager->log, qr/has been back since this failover began/, 'after the first failover is given up';
            $cluster->is_intact( master => $master->name, replicas => [ $master == $db1 ? 'db2' : () ] );
            no_perl_noise($manager);
            $manager->signal('TERM');
            $manager->finish;
        }
    };
}

done_testing;
