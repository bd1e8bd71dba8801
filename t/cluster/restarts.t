use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);
use Test::Cluster;

use List::Util qw(uniq);
use MasterHA::Server::Dialect;
use Test::Daemon   qw(soon);
use Test::Failover qw(block_applier fail_over);
use Test::More;
use Test::Rebuild    qw(configure rebuilds);
use Test::Rejoin     qw(refuses switch_to);
use Test::Switchover qw(is_refused paused_at switch_command writable);
use Test::Watch      qw(alarm_text wait_for_check);
use Time::HiRes      ();

# Telling that a server has restarted, and what it has lost by that.

# The mark has nothing to do with the mode of replication.
for my $combination (
    usually( 'mariadb:position', { at_most => [qw(mariadb:position mysql-5.7:position mysql-8.4:position)] } ) )
{
    subtest "$combination->{name}: starts in quick succession" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 1 );
        my ($db1)   = $cluster->servers;
        my $select  = MasterHA::Server::Dialect->new( version => $db1->value('SELECT VERSION()') )->select_gtids;
        my @marks;
        for ( 1 .. 6 ) {
            $db1->crash;
            $db1->start;
            push @marks, $db1->row($select)->{start_mark};
        }
        is scalar( uniq @marks ),            6,          'each has a mark of its own';
        is $db1->row($select)->{start_mark}, $marks[-1], 'which stays';
    };
}

sub prepare_xa ( $server, $id ) {
    my $client = $server->connect;
    $client->do($_) for "XA START '$id'", "INSERT INTO app.marker VALUES ($id)", "XA END '$id'", "XA PREPARE '$id'";
    return $client;
}

sub commit_xa ( $server, @ids ) {
    prepare_xa( $server, $_ )->do("XA COMMIT '$_'") for @ids;
    return;
}

sub restart ( $server, @arguments ) {
    $server->shutdown;
    return $server->start( arguments => \@arguments );
}

sub check ($cluster) { return $cluster->run('masterha_check_repl')->stdout =~ s/\s+/ /gr }

# MySQL 5.7 and MariaDB forget nothing.
for my $combination ( usually( 'mysql-8.4:gtid', { at_most => ['mysql-8.0+:gtid'] } ) ) {
    subtest "$combination->{name}: XA damage that a switchover's checks have not seen" => sub {
        my $cluster = Test::Cluster->new( %$combination, log_slave_updates => 0, servers => 2 );
        my ( $db1, $db2 ) = $cluster->servers;
        commit_xa( $db1, 1 );
        $cluster->catch_up;
        my $run     = paused_at( $cluster, 'db2', 'drain_lag' );
        my $session = $db2->connect;
        $session->do($_)
            for 'SET sql_log_bin = 0', "XA START 'again'", 'INSERT INTO app.marker VALUES (1)', "XA END 'again'",
            "XA PREPARE 'again'";
        $session->disconnect;
        $run->signal('CONT')->finish;
        is_refused $run, qr/again that had ended, such as 'again'/, 'is found in the block';
        is writable($cluster), 'db1', 'and the master stays';
    };

    subtest "$combination->{name}: a failover passes over a replica with XA damage" => sub {
        my $cluster = Test::Cluster->new( %$combination, log_slave_updates => 0 );
        my ( $db1, $db2 ) = $cluster->servers;
        configure( $cluster, db2 => { candidate_master => 1 } );
        commit_xa( $db1, 1 .. 3 );
        $cluster->catch_up;
        restart($db2);
        $db2->stop_replica;
        $db2->sql($_) for 'RESET REPLICA', 'START REPLICA';
        wait_for 'db2 to replicate', sub { $db2->is_replicating };
        $cluster->catch_up;
        my $manager = $cluster->start_manager;
        like alarm_text( $cluster, qr/prepared some again/ ), qr/prepared some again/, 'the manager knows of it';
        wait_for_check($cluster);
        like $cluster->run(qw(masterha_master_switch --master_state=alive --interactive=0 --check_only --pause_manager))
            ->log,
            qr/New master is db3/, 'a switchover would choose the sound replica';
        $db2->stop_io_thread;
        like alarm_text( $cluster, qr/an earlier check/ ), qr/an earlier check/,
            'a check that cannot tell keeps the alarm';
        $db1->crash;
        $manager->finish;
        like $manager->log, qr/db2\S* is not elected: it has XA damage/, 'and says so';
        is writable($cluster), 'db3', 'the sound replica is master';
        like check($cluster), qr/forgets XA transactions/, 'the damage stays known under it';
        $db2->sql_unlogged( map { "XA ROLLBACK '$_'" } 1 .. 3 );
        unlike check($cluster), qr/forgets XA transactions/, 'until it is mended';
    };

    subtest "$combination->{name}: XA without log_slave_updates" => sub {
        my $cluster = Test::Cluster->new( %$combination, log_slave_updates => 0 );
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        configure( $cluster, db2 => { candidate_master => 1 } );
        unlike check($cluster), qr/XA/, 'no finding while nobody uses XA';
        commit_xa( $db1, 1 .. 3 );
        my $open = prepare_xa( $db1, 4 );
        $cluster->catch_up;
        like check($cluster),   qr/would damage this replica at a restart/, 'then the risk is named';
        unlike check($cluster), qr/forgets XA/,                             'and no damage, though one is prepared';
        $open->do("XA COMMIT '4'");
        $cluster->catch_up;

        my $reader = $db3->connect;
        $reader->do($_) for "XA START 'r'", 'SELECT * FROM app.marker', "XA END 'r'", "XA PREPARE 'r'";
        unlike check($cluster), qr/forgets XA/, 'nor because a reader has prepared one on a replica';
        $reader->do("XA ROLLBACK 'r'");

        for my $logs (qw(OFF ON)) {
            restart( $db3, "--log-replica-updates=$logs" );
            wait_for 'db3 to replicate', sub { $db3->is_replicating };
            like check($cluster), qr/forgets XA transactions at a restart, and it no longer has \S+:\d+ /,
                "a restart leaves holes, with log_replica_updates=$logs";
            refuses(
                $cluster, 'db2',
                exit  => 1,
                says  => qr/its gtid_purged has holes/,
                title => 'so it is no donor',
                flags => [ qw(--rebuild --interactive=0), '--donor_host=' . $db3->hostname ]
            );
        }
        $db3->stop_replica;
        $db3->sql($_) for 'RESET REPLICA', 'START REPLICA';
        $cluster->catch_up;
        ok soon( sub { check($cluster) =~ /prepared some again that had ended, such as '1'/ } ),
            'a new relay log makes it worse';
        like $cluster->run( switch_command( $cluster, 'db3' ) )->log, qr/switchover is refused.*prepared some again/s,
            'so it does not become master';

        refuses(
            $cluster, 'db3',
            exit  => 1,
            says  => qr/a copy would lose its XA/,
            title => 'nor is one that has not restarted',
            flags => [ qw(--rebuild --interactive=0), '--donor_host=' . $db2->hostname ]
        );
        rebuilds( $cluster, db3 => 'the master is' );
        unlike check($cluster), qr/forgets XA/, 'and the alarm ends';

        commit_xa( $db1, 5, 6 );
        my $client = prepare_xa( $db1, 7 );
        $cluster->catch_up;
        $db1->crash;
        like fail_over($cluster)->log, qr/Roll back any that had ended before/, 'a failover warns of it';
        $db1->start;
        refuses(
            $cluster, 'db1',
            exit  => 1,
            says  => qr/has inherited. End them first: '7'/,
            title => 'no copy while the master has an inherited one',
            flags => [qw(--rebuild --interactive=0)]
        );
        $_->sql_unlogged("XA COMMIT '7'") for $db2, $db3;

        my $gtids = $db2->gtid_executed;
        restart($db2);
        is $db2->gtid_executed, $gtids, 'the new master keeps its GTIDs over a restart';
        $db2->sql('SET GLOBAL read_only = 0');
        rebuilds( $cluster, db1 => 'and can be copied' );

        commit_xa( $db2, 8, 9 );
        wait_for 'db3 to replicate', sub { $db3->is_replicating };
        $cluster->catch_up(qw(db1 db3));
        switch_to( $cluster, 'db3' );
        $gtids = $db3->gtid_executed;
        restart($db3);
        is $db3->gtid_executed, $gtids, 'as after a switchover';
        is_deeply [ $_->column('SELECT id FROM app.marker ORDER BY id'), $_->rows('XA RECOVER') ], [ 1 .. 9 ],
            $_->name . ' has each transaction once'
            for $cluster->servers;
    };
}

# As above.
for my $combination ( usually( 'mysql-8.4:gtid', { at_most => ['mysql-8.0+:gtid'] } ) ) {
    subtest "$combination->{name}: what only looks like forgotten XA" => sub {
        my $cluster = Test::Cluster->new(
            %$combination,
            servers        => 4,
            sources        => { db3 => 'db2',                      db4 => undef },
            server_options => { db3 => { log_slave_updates => 0 }, db4 => { read_only => 0 } }
        );
        my ( $db1, $db2, $db3, $db4 ) = $cluster->servers;
        $cluster->write_config( db3 => { multi_tier_slave => 1 }, db4 => undef );
        my $commit_as = sub ( $server, $number ) {
            my $session = $server->connect;
            $session->do($_) for "SET gtid_next = '11111111-1111-1111-1111-111111111111:$number'", 'BEGIN', 'COMMIT';
        };
        $commit_as->( $db1, $_ ) for 1, 3;
        $cluster->catch_up(qw(db2 db3));
        my $lock = block_applier($db2);
        $cluster->ledger->write(1);
        $commit_as->( $db1, 2 );
        like check($cluster), qr/\A(?!.*forgets XA).*Replication Health/, 'a hole that its own source has too';
        undef $lock;

        $db3->sql(
            sprintf q{CHANGE REPLICATION SOURCE TO SOURCE_HOST='%s', SOURCE_PORT=%d, SOURCE_USER='repl', }
                . q{SOURCE_PASSWORD='%s', SOURCE_AUTO_POSITION=1, GET_SOURCE_PUBLIC_KEY=1 FOR CHANNEL 'other'},
            $db4->hostname, $db4->port, $cluster->password('repl') );
        $db3->sql(q{START REPLICA FOR CHANNEL 'other'});
        $db4->sql_unlogged($_) for 'CREATE DATABASE app', 'CREATE TABLE app.marker (id INT NOT NULL)';
        my $client = prepare_xa( $db4, 1 );
        wait_for 'it to have lasted on db3', sub {
            Time::HiRes::sleep 0.15;    # the table is not refreshed while it is read more often
            $db3->value(
                'SELECT COUNT(*) FROM information_schema.innodb_trx WHERE trx_started < NOW() - INTERVAL 1 SECOND');
        };
        like check($cluster), qr/\A(?!.*forgets XA).*Replication Health/, 'one that is prepared on another source';
    };
}

# From 8.0.30 on, MySQL recovers a prepared XA transaction from its binlog.
for my $combination ( usually( 'mariadb:gtid', { at_most => [qw(mariadb mysql-5.7)] } ) ) {
    subtest "$combination->{name}: XA that the master has lost" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        my ( $open, $lost ) = map { prepare_xa( $db1, $_ ) } 1, 2;
        $cluster->catch_up;

        # The table is not refreshed while it is polled, so a background transaction in the first answer stays there.
        my $is_aged =
            q{SELECT COUNT(*) >= 2 AND MAX(trx_started) < NOW() - INTERVAL 1 SECOND FROM information_schema.innodb_trx};
        wait_for 'both to be a second old', sub { $db2->value($is_aged) && $db3->value($is_aged) };
        unlike check($cluster), qr/XA/, 'no finding while the master has them too';

        # What a crash between the binlog and the engine leaves.
        $lost->disconnect;
        wait_for 'its rollback', sub {
            eval { $db1->sql_unlogged("XA ROLLBACK '2'"); 1 }
        };
        like check($cluster),
            $cluster->with_hostnames(qr/db2, db3: it holds prepared XA .* crash there: '2','',1 Unless/),
            'both replicas are named, with that one';

        $_->sql_unlogged("XA ROLLBACK '2'") for $db2, $db3;
        $open->do("XA COMMIT '1'");
        unlike check($cluster), qr/XA/, 'the advice ends it';
        $cluster->is_intact( master => 'db1', replicas => [qw(db2 db3)] );
    };
}

done_testing;
