use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);
use Test::Cluster;

use JSON::PP            qw(decode_json);
use Test::Cluster::Util qw(slurp spew);
use Test::Daemon        qw(ctl ctl_json monitors soon view_of wait_for_view);
use Test::Failover      qw(fail_over no_perl_noise spread_replicas);
use Test::More;

# What event_script hears, and what downtimes and sites do to an election.

# It notes each event, and hangs for as long as the file "hang" is there.
sub event_script ($cluster) {
    my $dir = $cluster->dir;
    return spew( "$dir/event_script", qq{#!/bin/sh\ncat >>$dir/events\nwhile [ -e $dir/hang ]; do sleep 0.05; done\n},
        '755' );
}

sub events ( $cluster, $name = qr/./ ) {
    return grep { $_->{event} =~ $name } map { decode_json($_) } slurp( $cluster->dir . '/events' ) =~ /(.+)\n/g;
}

sub hears ( $cluster, $name, $number = 1 ) {
    return wait_for "event $number of $name", sub { ( events( $cluster, qr/\A$name\z/ ) )[ $number - 1 ] };
}

sub names ( $cluster, $pattern ) {
    return join ' ', map { $_->{event} } events( $cluster, $pattern );
}

sub name_of ($server) { return $server->hostname . ':' . $server->port }
sub host_of ($server) { return '--host=' . $server->hostname }

sub rehearsal ($cluster) {
    return decode_json( $cluster->run( 'masterha_check_repl', '--format=json' )->stdout )->{if_master_died};
}

for my $combination ( usually('mysql-8.4:gtid') ) {
    subtest "$combination->{name}: a daemon's day" => sub {
        my $has_semi_sync = $combination->{gtid};
        my $cluster       = Test::Cluster->new( %$combination, semi_sync => $has_semi_sync );
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        my $report = $cluster->hook('report');
        $cluster->write_config(
            fence   => 1,
            default => {
                ping_interval       => 0.1,
                event_script        => event_script($cluster),
                report_script       => $report->command,
                site                => 'east',
                cross_site_failover => 0,
            },
            db2 => { site => 'west', candidate_master => 1 },
        );
        my $manager = $cluster->start_manager('--keep_running');
        my $outlook = rehearsal($cluster);
        like $outlook->{new_master},             qr/\A\Q${\ $db3->hostname }(/, 'the rehearsal keeps to the site';
        like $outlook->{not_elected}[0]{reason}, qr/site west and the master in site east/, 'and says so';

        $db2->stop_sql_thread;
        like hears( $cluster, 'replication_broken' )->{text}, qr/SQL thread is stopped/,
            'replication_broken, with the cause';
        $db2->start_sql_thread;
        hears( $cluster, 'replication_restored' );
        $db1->sql('SET GLOBAL read_only=1');
        hears( $cluster, 'no_writer' );
        $db1->sql('SET GLOBAL read_only=0');
        hears( $cluster, 'one_writer' );

        ctl( $cluster, 'pause' )->check;
        like hears( $cluster, 'readiness_lost' )->{text}, qr/paused/, 'readiness_lost, with the cause';
        $db2->sql('SET GLOBAL read_only=0');
        is_deeply hears( $cluster, 'two_writers' )->{writers}, [ map { name_of($_) } $db1, $db2 ],
            'two_writers names them';
        $db2->sql('SET GLOBAL read_only=1');
        hears( $cluster, 'one_writer', 2 );
        my $limit    = $db1->value('SELECT @@max_connections');
        my @sessions = map { $db1->connect('app') } 1 .. 10;
        $db1->sql('SET GLOBAL max_connections=10');
        wait_for 'the alarm', sub {
            grep { $_->{alarm} eq 'no_connections_left' } events( $cluster, qr/\Aalarm\z/ );
        };
        $db1->sql("SET GLOBAL max_connections=$limit");
        wait_for 'its end', sub {
            grep { $_->{alarm} eq 'no_connections_left' } events( $cluster, qr/alarm_cleared/ );
        };
        ctl( $cluster, 'resume' )->check;
        hears( $cluster, 'readiness_restored' );

        like ctl( $cluster, 'downtime', host_of($db1), '--for=1h' )->stderr, qr/is the master/,
            'no downtime for the master';
        ctl( $cluster, 'downtime', host_of($db2), '--for=1h', '--reason=new disk' )->check;
        $db2->shutdown;
        my $view = wait_for_view( $cluster, 'the absence', sub { $_->{servers}[1]{state} eq 'dead' } );
        is $view->{semi_sync}, $has_semi_sync ? 1 : 0, 'the status says whether semi-sync is on';

        # The master lists it until it has failed to send it something.
        soon( sub { $cluster->ledger->write(1); ( $view = view_of($cluster) )->{readiness} eq 'yes' } );
        is_deeply [ map { $_->{text} } map { @{ $view->{$_} } } qw(obstacles handicaps alarms) ], [],
            'a replica in a downtime costs no readiness';
        my $status = ctl( $cluster, 'status' );
        like $status->exit . $status->stdout, qr/\A0.*downtime.*new disk/s, 'the status is good, and shows it';
        is $cluster->run('masterha_check_repl')->exit, 0,   'the check passes';
        is names( $cluster, qr/replica_/ ),            q{}, 'nobody is called';
        ctl( $cluster, 'downtime', host_of($db2), '--for=1s' )->check;
        is hears( $cluster, 'replica_down' )->{server}, name_of($db2), 'until it runs out';
        $db2->start;
        hears( $cluster, 'replica_up' );
        $cluster->catch_up;

        # db2 has more commits than db3, and may not be elected. Nor may db3, for now.
        ctl( $cluster, 'downtime', host_of($db3), '--for=1h' )->check;
        like hears( $cluster, 'readiness_lost', 2 )->{text}, qr/cross_site_failover=0.*in a downtime/,
            'nobody could win';
        $has_semi_sync ? $cluster->hold('db3')->ledger->write(4) : spread_replicas($cluster);
        $db1->crash;
        like hears( $cluster, 'failover_refused' )->{error}, qr/No server can become the new master/,
            'the refusal is told';
        hears( $cluster, 'no_writer', 2 );
        $manager->wait_for_log(qr/(?:\[error\]\S+ \S+ No server can become.*){3}/s);
        $report->wait_for_call;    # the daemon does not wait for it
        is_deeply [ map { $_->{options}{subject} =~ /(\w+)\z/ } $report->calls ], ['refused'],
            'report_script is called once';
        is_deeply [ map { $_->{result} } @{ ctl_json( $cluster, 'history' )->{moves} } ], ['refused'],
            'the history has it once';

        spew( $cluster->dir . '/hang', q{} );
        ctl( $cluster, 'downtime', host_of($db3), '--end' )->check;
        monitors( $cluster, $db3 );
        pass 'a script that hangs holds up neither the failover nor the monitoring';
        unlink $cluster->dir . '/hang';
        my $done = hears( $cluster, 'failover_completed' );
        is "@$done{qw(old_master new_master loss)}", join( ' ', name_of($db1), name_of($db3), 'none lost' ),
            'the replica in the site has won, with every commit';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        hears( $cluster, 'one_writer', 3 );

        # Monitoring goes on beside a slow replica, and may then see the writer before the failover has ended.
        is names( $cluster, qr/replica|writer|master|failover/ ) =~ s/(one_writer) (failover_completed)\z/$2 $1/r,
            'replication_broken replication_restored no_writer one_writer two_writers one_writer replica_down replica_up '
            . 'master_down failover_refused no_writer failover_completed one_writer', 'each change once, in order';
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: commands, and a manager that exits" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        my $hook = $cluster->hook;
        $cluster->write_config(
            fence   => 1,
            default => { event_script => event_script($cluster), master_ip_online_change_script => $hook->command }
        );
        my @switch = qw(masterha_master_switch --master_state=alive --interactive=0 --orig_master_is_new_slave);
        is fail_over($cluster)->exit, 1, 'a live master is not failed over';
        $hook->fail('stop');
        is $cluster->run(@switch)->exit, 1, 'a switchover is undone';
        $hook->succeed('stop');
        $cluster->run(@switch)->check;
        is hears( $cluster, 'switchover_completed' )->{new_master}, name_of($db2), 'the next one is told';

        my $manager = $cluster->start_manager;
        spew( $cluster->dir . '/hang', q{} );
        $db2->crash;
        is $manager->finish, 0, 'the manager fails over and exits while the script hangs';
        hears( $cluster, 'master_down' );
        is names( $cluster, qr/master|failover/ ), 'master_down', 'and the next event waits';
        unlink $cluster->dir . '/hang';
        like hears( $cluster, 'failover_completed' )->{report}, qr/^fenced: yes/m,
            'it comes all the same, with the report';

        $db2->start;
        $cluster->run( 'masterha_rejoin', host_of($db2) )->check;
        hears( $cluster, 'rejoin_completed' );
        $db1->crash;
        is fail_over($cluster)->exit, 1, 'a failover by hand is refused';
        my $failing = $cluster->hook('failover')->fail('stopssh');
        $cluster->write_config(
            default => { event_script => event_script($cluster), master_ip_failover_script => $failing->command } );
        is fail_over( $cluster, '--ignore_last_failover' )->exit, 1, 'and the next one is given up';
        like hears( $cluster, 'failover_failed' )->{text}, qr/given up: master_ip_failover_script/, 'with the cause';
        is names( $cluster, qr/./ ),
            'switchover_failed switchover_completed master_down failover_completed rejoin_completed failover_refused failover_failed',
            'nothing else was told';
    };
}

done_testing;
