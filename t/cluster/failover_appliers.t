use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Failover qw(block_applier dead_switch fail_over no_perl_noise);
use Test::More;

for my $combination (other_per_flavor) {
    subtest "$combination->{name}: a backlog, and stopped SQL threads" => sub {
        my $cluster = Test::Cluster->new(
            %$combination,
            servers           => 4,
            parallel_workers  => 4,
            log_slave_updates => 0,
            options           => { relay_log_purge => 1 }
        );
        my ( $db1, $db2, $db3, $db4 ) = $cluster->servers;
        $cluster->write_config;
        $cluster->ledger->write(3);
        $cluster->catch_up;

        # db2 has a backlog. db3's applier is stopped; db4 has both threads stopped and is the only one with the end.
        my $lock = block_applier($db2);
        $_->stop_sql_thread for $db3, $db4;
        $cluster->ledger->write(10);
        $_->wait_until_received($db1) for $db2, $db3;
        $cluster->hold(qw(db2 db3))->ledger->write(10);
        $db4->wait_until_received($db1);
        $db4->stop_io_thread;
        $db1->crash;

        my $run = $cluster->spawn( dead_switch( $cluster, '--ssh_reachable=0' ) );
        $run->wait_for_log(qr/Bringing \S+ up to date/);
        ok !$db2->is_writable, 'nothing is promoted while the backlog waits';
        $lock->disconnect;
        is $run->finish, 0, 'the failover completes';
        $cluster->is_intact( master => 'db2', replicas => [qw(db3 db4)] );
        like $run->log, qr/\Q${\ $db4->hostname }\E\S* is not elected: its SQL thread was stopped/,
            'a stopped applier loses';
        is $_->value('SELECT @@relay_log_purge'), 1, $_->name . ' purges relay logs again' for $db2, $db3, $db4;
        is_deeply [ map { glob $_->local_path( $_->datadir ) . '/*.masterha-*' } $db2, $db3, $db4 ], [],
            'no pin is left';
        no_perl_noise($run);
    };
}

for my $combination ( usually('mariadb') ) {
    subtest "$combination->{name}: a broken, an errant and a delayed replica hold up nobody" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 5 );
        my ( $db1, $broken, $errant, $delayed ) = $cluster->servers;
        $cluster->write_config(
            fence => 1,
            ( map { $_ => { candidate_master => 1 } } qw(db2 db4) ), db3 => { candidate_master => $combination->{gtid} }
        );
        $delayed->change_source( undef, master_delay => 3600 );
        my $manager = $cluster->start_manager;

        $db1->sql('CREATE TABLE app.clash (id int PRIMARY KEY)');
        $cluster->catch_up('db2');
        $broken->sql_unlogged('INSERT INTO app.clash VALUES (1)');
        $db1->sql('INSERT INTO app.clash VALUES (1)');
        $cluster->ledger->write(5);
        $cluster->catch_up(qw(db3 db5));
        $errant->sql("CREATE DATABASE errant_$_") for $combination->{gtid} ? 1 .. 8 : ();
        $manager->wait_for_log(qr/its SQL thread stopped with error 1062/);
        $manager->wait_for_log(qr/it has errant transactions/) if $combination->{gtid};
        $errant->sql_unlogged("DROP DATABASE errant_$_") for $combination->{gtid} ? 1 .. 8 : ();
        $cluster->hold(qw(db2 db3 db4))->ledger->write(2);
        $cluster->catch_up('db5');
        $db1->crash;

        is $manager->finish, 10, 'the failover is partial';
        $cluster->is_intact( master => 'db5', replicas => ['db3'] );
        my $log = $manager->log;
        like $log, qr/is not elected: it has errant transactions/, 'the errant replica lost' if $combination->{gtid};
        like $log, qr/ERROR: Left behind: its SQL thread stopped with error 1062/, 'the report names the broken one';
        like $log, qr/To finish it later: masterha_rejoin /,                       'and what to run';
        ok $broken->replicates_from($db1), 'it still points at the old master';
        is $delayed->replica_status->{SQL_Delay},              3600, 'the delay survives';
        is $delayed->value('SELECT COUNT(*) FROM app.ledger'), 0,    'and was not shortened';
        is $delayed->replica_status->{Master_Host}, $cluster->server( $combination->{gtid} ? 'db5' : 'db1' )->hostname,
            'only GTIDs let it be repointed now';
        no_perl_noise($manager);
    };
}

# MariaDB's applier commits in order.
for my $combination ( usually( qw(mysql-5.7:gtid mysql-8.4:position), { at_most => ['mysql'] } ) ) {
    subtest "$combination->{name}: a parallel applier that was stopped with gaps" => sub {
        # The two writes are independent by their databases on MySQL 5.7, and later by their rows.
        my %independent = (
            'mysql-5.7' => { slave_parallel_type                    => 'DATABASE' },
            'mysql-8.0' => { binlog_transaction_dependency_tracking => 'WRITESET' },
        );
        my %options = ( slave_preserve_commit_order => 0, %{ $independent{ $combination->{build} } // {} } );
        my $cluster = Test::Cluster->new( %$combination, parallel_workers => 4, options => \%options );
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        $cluster->write_config;
        $db1->sql($_) for map { ( "CREATE DATABASE $_", "CREATE TABLE $_.t (id int PRIMARY KEY)" ) } qw(slow quick);
        $cluster->catch_up;

        my $lock = $db3->connect('root');
        $lock->do('LOCK TABLES slow.t READ');
        $db1->sql("INSERT INTO $_.t VALUES (1)") for qw(slow quick);
        wait_for 'the later transaction to overtake', sub { $db3->value('SELECT COUNT(*) FROM quick.t') };
        $db3->stop_io_thread->crash->start( arguments => ['--skip-slave-start'] );

        is $db3->value('SELECT COUNT(*) FROM slow.t'), 0, 'there is a gap';
        $cluster->ledger->write(3);
        $cluster->catch_up('db2');
        $db1->crash;

        my $run = fail_over($cluster);
        is $run->exit, 0, 'the failover completes';
        $cluster->is_intact( master => 'db2', replicas => ['db3'] );
    };
}

done_testing;
