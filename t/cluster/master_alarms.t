use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use Test::Cluster;
use Test::Cluster::Login qw(try_sql_login);
use Test::More;
use Test::Watch qw(alarm_text has_no_alarm wait_for_count);

needs_root 'a disk of its own';

# Two, because the second queues up behind the first, and on MariaDB holds the binlog meanwhile.
sub start_commits {
    my ( $server, $bytes ) = @_;
    my @sessions = map { $server->connect('root') } 1, 2;
    for my $session (@sessions) {
        $session->do( "INSERT INTO app.filler VALUES (REPEAT('x', $bytes))", { async => 1 } );
        my $id = $session->{mysql_thread_id};
        wait_for 'the commit to begin',
            sub { $server->value( 'SELECT info FROM information_schema.processlist WHERE id = ?', $id ) };
    }
    return @sessions;
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: a master that answers its pings and serves nobody" => sub {
        my $cluster = Test::Cluster->new( %$combination, semi_sync => 1, servers => 2 );
        my ( $db1, $db2 ) = $cluster->servers;
        my $disk = '/var/lib/small';
        $db1->sql('CREATE TABLE app.filler (data LONGTEXT)');
        $cluster->catch_up;
        $db1->shutdown( drop_replicas => 1 )->run( 'sh', '-ec', <<~"END" )->check;
            mkdir $disk; mount -t tmpfs -o size=4m,mode=777 small $disk; cd @{[ $db1->datadir ]}
            mv db1-bin.* $disk; sed -i 's|^[.]/|$disk/|' $disk/db1-bin.index; chown nobody $disk/*
            END
        $db1->start( arguments => ["--log-bin=$disk/db1-bin"] )->enable_semi_sync_source;
        $db2->stop_replica->start_replica;
        $cluster->catch_up->write_config( fence => 1 );
        my $manager = $cluster->start_manager;

        $db1->sql('SET GLOBAL max_connections = 10');
        my @sessions = map { try_sql_login($db1) // () } 1 .. 15;
        like alarm_text( $cluster, qr/connections/ ), qr/no connections left.*raise max_connections/, 'no connections';
        @sessions = ();
        $db1->sql('SET GLOBAL max_connections = 100');
        ok has_no_alarm($cluster), 'the alarm ends with its cause';

        $cluster->hold('db2');
        @sessions = start_commits( $db1, 10 );
        like alarm_text( $cluster, qr/semi-sync/ ), qr/semi-sync blocks every commit/, 'no acknowledgement';
        $cluster->release('db2');
        $_->mysql_async_result for @sessions;
        ok has_no_alarm($cluster), 'that ends too';

        $db1->run( 'sh', '-c', "cat /dev/zero >$disk/filler" );
        @sessions = start_commits( $db1, 20_000 );
        like alarm_text( $cluster, qr/full/ ), qr/the disk of its binlog \(\Q$disk\E\) is full/, 'a full disk';
        unlike $manager->log,                  qr/Master is down/, 'none of which is a death';
        $manager->kill;
        $db1->crash;
        $_->{InactiveDestroy} = 1 for @sessions;
    };

    subtest "$combination->{name}: commits get stuck while the manager is frozen" => sub {
        my $cluster = Test::Cluster->new( %$combination, semi_sync => 1, servers => 2 );
        my ( $db1, $db2 ) = $cluster->servers;
        $cluster->write_config( default => { fence => 0 } );    # or the lease would stop the master
        my $manager = $cluster->start_manager;
        $db1->sql('INSERT INTO app.marker VALUES (1)');
        wait_for_count($cluster);
        $manager->signal('STOP');
        $db1->sql('INSERT INTO app.marker VALUES (2)');
        $db2->stop_replica;
        my $client = $db1->connect('root');
        $client->do( 'INSERT INTO app.marker VALUES (3)', { async => 1 } );
        wait_for 'the commit to have waited long', sub {
            $db1->value(q{SELECT MAX(time) FROM information_schema.processlist WHERE info LIKE 'INSERT%'}) > 3;
        };
        $manager->signal('CONT');
        my $alarms = alarm_text( $cluster, qr/no replica is receiving/ );
        like $alarms, qr/no replica is receiving/,       'the next check finds the cause';
        like $alarms, qr/semi-sync blocks every commit/, 'and by then the wait is known, not counted afresh';
        $db2->start_replica;
        $client->mysql_async_result;
        ok has_no_alarm($cluster), 'the alarm ends with it';
    };
}

for my $combination ( usually(qw(mariadb:position mysql-8.4:gtid)) ) {
    subtest "$combination->{name}: a global lock on the master" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2 );
        my $db1     = $cluster->server('db1');
        my $manager = $cluster->start_manager;
        my ( $backup, $client ) = map { $db1->connect('root') } 1, 2;
        $backup->do('FLUSH TABLES WITH READ LOCK');
        unlike $cluster->run('masterha_check_repl')->check->stdout, qr/every write/, 'is no finding while nobody waits';
        $client->do( 'INSERT INTO app.marker VALUES (1)', { async => 1 } );
        like alarm_text( $cluster, qr/every write waits/ ), qr/a global lock.*connection $backup->{mysql_thread_id} /,
            'then it is an alarm that names the holder';
        $backup->do('UNLOCK TABLES');
        $client->mysql_async_result;
        ok has_no_alarm($cluster), 'until it ends';
    };
}

done_testing;
