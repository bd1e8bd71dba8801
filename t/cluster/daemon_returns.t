use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);
use Test::Cluster;

use Test::Daemon   qw(ctl id_of monitors role_of says soon view_of wait_for_view);
use Test::Failover qw(block_applier no_perl_noise);
use Test::Healing  qw(checked_again);
use Test::More;
use Test::Rejoin qw(crash_and_fail_over rejoin rejoin_command rejoins);

# Servers that come back after a failover.

sub alarms_of ($view) {
    return join ' ', sort map { $_->{kind} } @{ $view->{alarms} };
}

# Sessions of an ordinary and of a privileged account, each in a commit that no replica acknowledges.
sub waiting_commits ($server) {
    my @sessions = map { $server->connect($_) } qw(app root);
    $sessions[$_]->do( "INSERT INTO app.waiting VALUES ($_)", { async => 1 } ) for keys @sessions;
    wait_for 'the commits to wait', sub {
        my @states =
            map { $_->{State} // q{} } grep { ( $_->{Info} // q{} ) =~ /\AINSERT/ } $server->rows('SHOW PROCESSLIST');
        @states == 2 && grep { /semi-sync/i } @states;
    };
    return @sessions;
}

sub outcomes (@sessions) {
    $_->{HandleError} = undef for @sessions;
    return [
        map {
            my $session = $_;
            !$session->mysql_async_ready ? 'waiting' : eval { $session->mysql_async_result } ? 'success' : 'error'
        } @sessions
    ];
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}: a relay that was down during the failover" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 4, sources => { db4 => 'db3' } );
        my ( $db1, $db2, $db3, $db4 ) = $cluster->servers;
        $cluster->write_config(
            default => { ping_interval    => 0.1, fence => 'off', auto_rejoin => 0 },
            db3     => { ignore_fail      => 1 },
            db4     => { multi_tier_slave => 1 },
        );
        my $manager = $cluster->start_manager(qw(--keep_running --ignore_last_failover));
        $cluster->ledger->write(3);
        $cluster->catch_up;
        ok says( $cluster, qr/\Q${\ $db3->hostname }\E.*it is down/, sub { $db3->crash } ), 'it goes first';
        $db1->crash;
        $manager->wait_for_log(qr/Monitoring goes on/);

        $db3->start;
        ok soon( sub { $db3->replica_status->{Slave_IO_Running} eq 'No' } ), 'on its return its IO thread is stopped';
        wait_for_view( $cluster, 'the alarm', sub { alarms_of($_) =~ /left_behind/ } );
        my $view = checked_again($cluster);
        is $view->{writer}, id_of($db2), 'the master is the one that was promoted';
        is_deeply [ map { role_of( $view, $_ ) } $db3, $db4 ], [qw(retired other)],
            'neither it nor its replica gets reads';
        unlike $manager->log,                   qr/Set read_only=0/i,                    'nobody is told to open it';
        like ctl( $cluster, 'status' )->stdout, qr/ALARM.*left behind.*masterha_rejoin/, 'but to rejoin it';

        like $cluster->run('masterha_check_repl')->log, qr/is not the master: the last failover promoted/,
            'a check says the same';

        ok says( $cluster, qr/an old master/, sub { $db1->start } ), 'the old master returns';
        $db1->sql($_) for $db1->is_mariadb ? () : 'SET GLOBAL super_read_only = 0', 'CREATE DATABASE extra';
        rejoins( $cluster, 'db3' );
        ok soon( sub { alarms_of( monitors( $cluster, $db2 ) ) !~ /left_behind/ } ), 'which ends its alarm';
        $db4->stop_io_thread;
        $db4->start_io_thread;
        $cluster->is_intact( master => 'db2', replicas => [qw(db3 db4)], sources => { db4 => 'db3' } );
        ok !$db3->value(q{SHOW DATABASES LIKE 'extra'}), 'it has nothing of what the old master wrote since';
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: the old master returns while a slow replica is still being moved" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        $cluster->write_config(
            default => { ping_interval    => 0.1, auto_rejoin => 0 },
            db2     => { candidate_master => 1 }
        );
        my $manager = $cluster->start_manager('--keep_running');
        my $laggard = block_applier($db3);
        $cluster->ledger->write(3);
        $db1->crash;
        wait_for 'the promotion', sub { $db2->is_writable };

        ok says( $cluster, qr/ALARM.*so it was made read-only/, sub { $db1->start->sql('SET GLOBAL read_only = 0') } ),
            'it is closed to writes';
        unlike $manager->log, qr/completed successfully/, 'before the failover has ended';
        ok says( $cluster, qr/completed successfully/, sub { undef $laggard } ), 'which it then does';
        is alarms_of( monitors( $cluster, $db2 ) ), 'demoted', 'and the alarm stays';
        $cluster->is_intact( master => 'db2', replicas => ['db3'] );
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mysql-8.4:gtid') ) {
    subtest "$combination->{name}: a master that was cut off, with commits that wait for semi-sync" => sub {
        needs_root 'cutting the network';
        my $cluster = Test::Cluster->new( %$combination, semi_sync => 1 );
        my ( $db1, $db2 ) = $cluster->servers;
        $db1->sql('CREATE TABLE app.waiting (id INT PRIMARY KEY)');

        # With the fence, its lease would end it.
        $cluster->write_config(
            default => { ping_interval    => 0.2, ssh_connection_timeout => 1, fence => 'off' },
            db2     => { candidate_master => 1 }
        );
        my $manager = $cluster->start_manager('--keep_running');
        $cluster->catch_up;
        $cluster->silence('db1');
        my @sessions = waiting_commits($db1);
        monitors( $cluster, $db2 );

        ok says( $cluster, qr/ALARM.*so it was made read-only/, sub { $cluster->heal } ), 'the manager closes it';
        ok !$db1->is_writable,                                                            'to writes';
        is_deeply outcomes(@sessions), [qw(error error)], 'and no client is told that it has committed';
        no_perl_noise($manager);
    };
}

for my $combination ( usually(qw(mysql-5.7:position mariadb:gtid)) ) {
    subtest "$combination->{name}: a rejoin finds commits that wait for semi-sync" => sub {
        my $cluster = Test::Cluster->new( %$combination, semi_sync => 1 );
        my $db1     = $cluster->server('db1');
        $db1->sql('CREATE TABLE app.waiting (id INT PRIMARY KEY)');
        $cluster->catch_up;
        $cluster->write_config( default => { fence => 'off' } );
        crash_and_fail_over( $cluster, 'db1', 'db2' );
        $db1->start;
        $db1->sql('SET GLOBAL read_only = 0');
        $db1->enable_semi_sync_source;
        my @sessions = waiting_commits($db1);

        $cluster->ledger->start( on => ['db1'], writers => 8, wait => 0 );
        wait_for 'more commits', sub {
            10 <= grep { ( $_->{Info} // q{} ) =~ /\A(?:INSERT|COMMIT)/i } $db1->rows('SHOW PROCESSLIST');
        };

        my $run = rejoin( $cluster, 'db1' );
        is $db1->is_writable, 0, 'it is made read-only';
        is_deeply outcomes(@sessions), [qw(error error)], 'no client is told that it has committed';
        is $cluster->ledger->stop->acknowledged('db1'), 0, 'nor one that connects again at once';
        like $run->log, qr/diverged/i, 'and with those commits it does not rejoin';
        ok !$db1->is_replicating, 'or replicate';
    };
}

for my $combination ( usually('mysql-8.0:gtid') ) {
    subtest "$combination->{name}: rejoins that cannot reach the master" => sub {
        needs_root 'cutting the network';
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        my %config =
            ( fence => 1, default => { ping_interval => 0.1, auto_rejoin => 0 }, db2 => { candidate_master => 1 } );
        $cluster->write_config(%config);
        my $manager = $cluster->start_manager(qw(--keep_running --ignore_last_failover));
        $cluster->ledger->write(3);
        $db1->crash;
        monitors( $cluster, $db2 );

        $db1->start;
        $manager->wait_for_log(qr/completed successfully/);    # or the rejoin is refused
        $cluster->partition( 'db1', [qw(db2 db3)], port => 3306 );
        my $rejoin = $cluster->spawn( rejoin_command( $cluster, 'db1' ) );
        wait_for 'its channel', sub { ( ( $db1->replica_status // {} )->{Slave_IO_Running} // 'No' ) ne 'No' };
        $rejoin->signal('STOP');
        $db2->crash;
        ok soon( sub { $db3->is_writable } ), 'one that hangs does not hold up the next failover';
        like $manager->log, qr/Stopped the rejoin of \Q${\ id_of($db1) }/, 'which stops it';
        isnt $rejoin->finish(5), 0, 'for good';

        @{ $config{default} }{qw(auto_rejoin mirror_state)} = ( 1, 1 );
        $cluster->write_config(%config);
        $manager->signal('USR1');
        wait_for_view( $cluster, 'the alarm', sub { alarms_of($_) =~ /not_rejoined/ } );
        ok -e $cluster->workdir . '/app.state/mirror.json', 'a reload has turned the mirror on';
        my $view = checked_again($cluster);
        is_deeply [ role_of( $view, $db1 ), alarms_of($view) ], [qw(retired not_rejoined)],
            'the alarm of one that fails stays';
        ok says( $cluster, qr/has rejoined/, sub { $cluster->heal } ),     'and it is tried again';
        ok soon( sub { alarms_of( monitors( $cluster, $db3 ) ) eq q{} } ), 'which ends the alarm';
        $cluster->is_intact( master => 'db3', replicas => ['db1'] );
        no_perl_noise($manager);
    };
}

done_testing;
