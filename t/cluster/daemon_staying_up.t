use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);
use Test::Cluster qw(slurp);

use Test::Cluster::ProcessTable qw(descendants is_alive);
use Test::Daemon                qw(ctl id_of monitors obstacles_of role_of says soon view_of wait_for_view);
use Test::Failover              qw(block_applier no_perl_noise);
use Test::Healing               qw(checked_again);
use Test::Interrupt;
use Test::More;
use Test::Vip qw(client_writes holders ip);

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: one failover after another" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        my $hook = $cluster->hook;
        $cluster->write_config(
            fence   => 1,
            default => { ping_interval    => 0.1, master_ip_failover_script => $hook->command },
            db2     => { candidate_master => 1 }
        );
        my $manager = $cluster->start_manager('--keep_running');
        my $laggard = block_applier($db3);
        $cluster->ledger->write(3);

        $hook->block('start');
        $db1->crash;
        $hook->wait_for_call('start');
        is view_of($cluster)->{writer}, undef, 'in mid-failover there is no writer';
        like ctl( $cluster, 'pause' )->stderr, qr/is running a failover/, 'and no pause';
        ok says( $cluster, qr/stopping once the failover has ended/, sub { $manager->signal('TERM') } ), 'TERM waits';
        $hook->release('start');
        my $promoted = wait_for_view( $cluster, 'the promotion', sub { ( $_->{writer} // q{} ) eq id_of($db2) } );
        is wait_for_view( $cluster, 'a later ping', sub { $_->{pinged_at} > $promoted->{pinged_at} + 0.05 } )->{status},
            'FAILOVER_RUNNING', 'a slow replica does not let the view go stale';
        undef $laggard;
        is $manager->finish, 0, 'for the end of the failover';
        like $manager->log, qr/completed successfully/, 'which is complete';
        no_perl_noise($manager);

        $manager = $cluster->start_manager('--keep_running');
        my $view = monitors( $cluster, $db2 );
        is role_of( $view, $db1 ), 'retired',         'the next manager does without the old master';
        is obstacles_of($view),    'recent_failover', 'but keeps the flap guard';
        like $manager->log, qr/\[warning\] The manager could not fail over now.*lifts this guard by itself once/,
            'and says what will lift it';

        $cluster->ledger->write(3);
        ok says( $cluster, qr/Not monitoring.*Last failover was done/, sub { $db2->crash } ), 'so it refuses a second';
        ok !$db3->is_writable,                                                                'and promotes nobody';
        is view_of($cluster)->{status}, 'FAILOVER_ERROR', 'which the status shows';

        $hook->fail('stopssh');
        ok says(
            $cluster,
            qr/Not monitoring.*error flag file/,
            sub { unlink $cluster->workdir . '/app.failover.complete' }
            ),
            'without the guard it tries, and after a failure it waits';
        $hook->succeed('stopssh');
        ctl( $cluster, 'ack' )->check;
        $view = wait_for_view( $cluster, 'the last server', sub { ( $_->{writer} // q{} ) eq id_of($db3) } );
        $manager->wait_for_log(qr/Not monitoring. No live server replicates/);
        $cluster->is_intact( master => 'db3', replicas => [] );
        is view_of($cluster)->{writer}, id_of($db3), 'with no replica left, clients still have their master';

        ok says( $cluster, qr/an old master, is back and read-only/, sub { $db1->start } ), 'a fenced server returns';
        unlike $manager->log, qr/ALARM/, 'without an alarm';
        my @children = descendants( $manager->pid );
        is $manager->signal('TERM')->finish, 0, 'a stop is no error';
        ok soon(
            sub {
                !grep { is_alive($_) } @children;
            }
            ),
            'and leaves no process';
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mysql-8.4:gtid') ) {
    subtest "$combination->{name}: a master that was cut off, without a fence, comes back" => sub {
        needs_root 'cutting the network';
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2, $db3 ) = my @servers = $cluster->servers;
        my ( $vip, $report ) = ( $db1->ip =~ s/\d+\z/100/r, $cluster->hook('report') );
        my %config = (
            default => {
                ping_interval          => 0.2,
                ssh_connection_timeout => 2,
                fence                  => 'off',
                auto_rejoin            => 0,
                master_vip             => "$vip/24",
                report_script          => $report->command
            },
            db2 => { candidate_master => 1 }
        );
        $cluster->write_config(%config);
        ip( $db1, "address add $vip/24 dev eth0" );
        my $manager = $cluster->start_manager(qw(--keep_running --ignore_last_failover --remove_dead_master_conf));
        $cluster->ledger->write(3);
        $cluster->catch_up;
        my $session = $db1->connect('app');

        $cluster->silence('db1');
        ok monitors( $cluster, $db2 )->{can_fail_over}, 'the new master is monitored, and could be replaced';
        is holders( $vip, @servers ), 'db1 db2', 'the old one still has the address';
        ok $db1->is_writable, 'and is writable';

        $cluster->heal;
        my $alarm = $report->wait_for_call( undef, 2 );
        like $alarm->{options}{body}, qr/db1.*came back writable/, 'its return is reported';
        ok !$db1->is_writable,                                 'it is read-only';
        ok !$session->ping,                                    'its sessions have ended';
        ok soon( sub { holders( $vip, @servers ) eq 'db2' } ), 'the address is gone';
        is client_writes( $cluster, $vip ), 'db2', 'clients reach the new master';
        wait_for_view( $cluster, 'the alarm', sub { @{ $_->{alarms} } } );
        my $status = ctl( $cluster, 'status' );
        is $status->exit, 3, 'status fails';
        like $status->stdout, qr/ALARM at .*db1/, 'with the alarm';

        ctl( $cluster, 'pause' )->check;
        $db1->sql('SET GLOBAL read_only = 0, GLOBAL server_id = 2');
        my $seen = view_of($cluster)->{checked_at};
        wait_for_view( $cluster, 'another check', sub { $_->{checked_at} > $seen } );
        ok $db1->is_writable, 'a paused manager leaves it alone';
        ok says( $cluster, qr/ALARM.*server_id of the master/, sub { ctl( $cluster, 'resume' ) } ) && $db1->is_writable,
            'and so does one that may be talking to the new master';
        $db1->sql('SET GLOBAL server_id = 1');
        ok soon( sub { !$db1->is_writable } ), 'but no other';

        $config{default}{auto_rejoin} = 1;
        $cluster->write_config(%config);
        $manager->signal('USR1');
        wait_for_view( $cluster, 'the rejoin', sub { role_of( $_, $db1 ) eq 'replica' && !@{ $_->{alarms} } } );
        $cluster->is_intact( master => 'db2', replicas => [qw(db1 db3)] );
        ok soon( sub { $manager->log =~ /db1\S* has rejoined/ } ), 'the rejoin runs to its end';
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: returns that look like a rejoin" => sub {
        my $cluster = Test::Cluster->new( %$combination, sources => { db1 => 'db2' } );
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        $cluster->write_config( fence => 'off', default => { ping_interval => 0.1 }, db3 => { ignore_fail => 1 } );
        my %answered = ( class => 'MasterHA::Daemon::Requests', step => '_take_pause', after => 1, signal => 'STOP' );
        my $manager  = $cluster->start_manager( '--keep_running', { env => Test::Interrupt::env(%answered) } );
        my $healers  = sub {
            scalar grep { slurp("/proc/$_/cmdline") =~ /the healer/ } descendants( $manager->pid );
        };
        $cluster->catch_up;

        # After a crash, MySQL 8.0 would fetch by position what it already has, and stop.
        ok says( $cluster, qr/\Q${\ $db3->hostname }\E.*it is down/, sub { $db3->shutdown } ), 'a replica goes first';
        $db1->crash;
        $manager->wait_for_log( qr/Monitoring goes on/, 10 );

        wait_for 'the old master to be watched', $healers;
        ctl( $cluster, 'pause' )->check;
        wait_for 'the manager to freeze', sub { Test::Interrupt::has_stopped( $manager->pid ) };
        is $healers->(), 0, 'once a pause is confirmed, no repair is at work';
        $manager->signal('CONT');
        $_->start for $db1, $db3;
        wait_for 'the old channels', sub { $db3->is_replicating && $db1->is_replicating };
        my $view = checked_again($cluster);
        is role_of( $view, $db1 ), 'retired',
            'neither its own channel nor a replica that was left behind brings it back';
        ok says( $cluster, qr/ALARM: \Q${\ $db1->hostname }\E.*made read-only/, sub { ctl( $cluster, 'resume' ) } ),
            'so there is an alarm';
        is_deeply [ map { $_->is_writable } $db1, $db2 ], [ 0, 1 ], 'and one writer';
        no_perl_noise($manager);
    };
}

done_testing;
