use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);
use Test::Cluster;

use Test::Daemon   qw(id_of is_monitored soon wait_for_view);
use Test::Failover qw(block_applier fail_over no_perl_noise report_line);
use Test::More;
use Test::Rejoin qw(rejoins);

# What happens between the opening of a new master and the end of its failover.

my @DAEMON = qw(--keep_running --ignore_last_failover);

sub monitors ( $cluster, $server ) {
    return wait_for_view(
        $cluster,
        'the monitoring of ' . $server->name,
        sub { $_->{status} eq 'PING_OK' && ( $_->{writer} // q{} ) eq id_of($server) }
    );
}

# db3's applier waits, with a backlog, for as long as the returned session lives.
sub lock_db3_and_crash ($cluster) {
    $cluster->catch_up;
    my $lock = block_applier( $cluster->server('db3') );
    $cluster->ledger->write(3);
    $_->wait_until_received( $cluster->server('db1') ) for grep { $_->name ne 'db1' } $cluster->servers;
    $cluster->server('db1')->crash;
    return $lock;
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: a slow replica and a report that hangs delay no second failover" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 4 );
        my ( undef, $db2, undef, $db4 ) = $cluster->servers;
        my $report = $cluster->hook('report')->block;
        $cluster->write_config( fence => 1, default => { report_script => $report->command } );
        my $manager = $cluster->start_manager(@DAEMON);
        my $lock    = lock_db3_and_crash($cluster);

        # The first check may come before db4 has been moved.
        ok soon( sub { monitors( $cluster, $db2 )->{can_fail_over} } ),
            'the new master is monitored beside the slow replica';

        $cluster->ledger->write( 3, on => 'db2' );
        $db2->crash;
        ok soon( sub { $db4->is_writable } ), 'and replaced when it dies';
        like $report->wait_for_call( undef, 1 )->{options}{body},
            $cluster->with_hostnames(qr/db3\S*: ERROR: Left behind: the new master died/),
            'the first report names the replica';
        like $report->wait_for_call( undef, 2 )->{options}{body}, qr/fenced: yes.*none lost/s,
            'the second lost nothing';
        undef $lock;
        rejoins( $cluster, 'db3' );
        $cluster->is_intact( master => 'db4', replicas => ['db3'] );
        $report->release;
        is $manager->signal('TERM')->finish, 0, 'the manager stops';
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mysql-8.4:gtid') ) {
    subtest "$combination->{name}: the only other replica is slow" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        $cluster->write_config( db1 => { fence => 'off' } );
        my $manager = $cluster->start_manager(@DAEMON);
        my $lock    = lock_db3_and_crash($cluster);
        monitors( $cluster, $db2 );
        ok is_monitored($db2), 'the new master is monitored before it has a replica';
        $db1->start;
        ok soon( sub { !$db1->is_writable } ), 'and the old master, which is not fenced, is watched meanwhile';

        $cluster->ledger->write( 5, on => 'db2' );
        $db2->crash;
        $manager->wait_for_log(qr/is down, and the replicas are still being moved to it/);
        undef $lock;
        ok soon( sub { $db3->is_writable } ), 'the replica is promoted once it is free';
        $cluster->is_intact( master => 'db3', replicas => [] );
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}: the new master crashes before its replicas connect" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 4, semi_sync => 1, semi_sync_timeout => 300 );
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        $cluster->write_config( fence => 1 );
        my $manager = $cluster->start_manager;
        $manager->signal('TERM')->finish;
        $cluster->ledger->write(2);
        $cluster->catch_up;
        $db2->sql_unlogged("ALTER USER repl ACCOUNT LOCK");
        $db1->crash;
        is fail_over($cluster)->exit, 10, 'no replica can connect to the new master';
        $cluster->ledger->write( 5, on => 'db2' );
        $db2->crash;

        $cluster->write_config( fence => 1, db1 => undef );
        my $run = fail_over(
            $cluster, '--ignore_last_failover',
            '--dead_master_host=' . $db2->hostname,
            '--dead_master_port=' . $db2->port
        );
        is $run->exit, 0, 'it is replaced';
        is report_line( $run, 'fenced' ),       'yes',       'behind the fence';
        is report_line( $run, 'loss verdict' ), 'none lost', 'with its binlog read';
        like $run->log, $cluster->with_hostnames(qr/db3\S*: OK: Semi-sync is on/), 'and semi-sync carried on';
        $cluster->is_intact( master => 'db3', replicas => ['db4'] );
        no_perl_noise($run);
    };
}

for my $combination ( usually('mysql-8.4:gtid') ) {
    subtest "$combination->{name}: scheduled events and prepared XA transactions" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2, options => { event_scheduler => 'OFF' } );
        my ( $db1, $db2 ) = $cluster->servers;
        $db1->sql($_)
            for 'CREATE TABLE app.ticks (id INT AUTO_INCREMENT PRIMARY KEY, server INT)',
            'SET GLOBAL event_scheduler = ON',
            'CREATE EVENT app.tick ON SCHEDULE EVERY 1 SECOND DO INSERT INTO app.ticks (server) VALUES (@@server_id)',
            'CREATE EVENT app.idle ON SCHEDULE EVERY 1 SECOND DISABLE DO DO 0',
            'CREATE EVENT app.changed ON SCHEDULE EVERY 1 HOUR DO DO 0';
        $cluster->write_config( fence => 1, default => { ping_interval => 20 } );
        my $manager = $cluster->start_manager;
        my $client  = $db1->connect;
        $client->do($_)
            for 'SET timestamp = UNIX_TIMESTAMP() + 5', 'ALTER EVENT app.changed DISABLE', "XA START 'order 7'",
            'INSERT INTO app.ticks VALUES (-1, 0)', "XA END 'order 7'", "XA PREPARE 'order 7'";
        $db1->crash;
        is $manager->finish, 0, 'the failover completes';
        ok soon( sub { $db2->value('SELECT COUNT(*) FROM app.ticks WHERE server = 2') } ),
            'the event runs on the new master';
        is_deeply [ $db2->column(q{SELECT event_name FROM information_schema.events WHERE status = 'ENABLED'}) ],
            ['tick'], 'and no other';
        like $manager->log, qr/These events run nowhere.*: `app`.`changed`$/m, 'one that was changed since is named';
        like $manager->log, qr/XA transactions are in doubt.*'order 7'/,       'as is the XA transaction';
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mysql-8.4:position') ) {
    subtest "$combination->{name}: an inherited XA transaction, without log_slave_updates" => sub {
        my $cluster = Test::Cluster->new( %$combination, log_slave_updates => 0 );
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        $cluster->write_config( fence => 1, db2 => { candidate_master => 1 } );
        $db1->sql('CREATE TABLE app.orders (id INT PRIMARY KEY)');
        my $client = $db1->connect;
        $client->do($_) for "XA START 'x'", 'INSERT INTO app.orders VALUES (1)', "XA END 'x'", "XA PREPARE 'x'";
        $db1->crash;
        my $run = fail_over($cluster);
        $cluster->catch_up('db3');
        my $is_named = sub () { $cluster->run('masterha_check_repl')->stdout =~ /still\s+prepared/ ? 1 : 0 };
        is $is_named->(), 0, 'is no finding while it is prepared everywhere';

        $db2->sql($_) for "XA COMMIT 'x'", 'CREATE TABLE app.later (id INT)';
        $cluster->catch_up('db3');
        my $is_left = $db3->rows('XA RECOVER') ? 1 : 0;
        is $is_named->(), $is_left, 'the check names it if its commit has not reached the replica';
        is $run->log =~ /then on every replica/ ? 1 : 0, $is_left, 'as the report has foretold';
    };
}

done_testing;
