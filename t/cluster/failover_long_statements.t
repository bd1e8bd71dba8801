use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Failover qw(dead_switch no_perl_noise paused_at);
use Test::More;

# Appliers that work for long on one statement, and an ALTER whose second half never comes.

# The replicas' statement runs until the failover has twice reported it, which is longer than apply_stall_timeout.
sub fail_over_with_slow_statement ( $cluster, @arguments ) {
    my ( $db1, @replicas ) = $cluster->servers;
    $cluster->ledger->write(2);
    $cluster->catch_up;
    my @holders = map { $_->connect } @replicas;
    $_->do(q{DO GET_LOCK('slow', 0)}) for @holders;
    $db1->sql($_)
        for 'SET binlog_format = STATEMENT',
        q{INSERT INTO app.marker SELECT BENCHMARK(6000, IS_FREE_LOCK('slow') OR SLEEP(0.1))};
    $_->wait_until_received($db1) for @replicas;
    $db1->crash;
    my $run = $cluster->spawn( dead_switch($cluster), @arguments );
    $run->wait_for_log(qr/(?:waiting for a statement that is still running.*){2}/s);
    $_->disconnect for @holders;
    $run->finish;
    return $run;
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: a statement that outlasts apply_stall_timeout" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        $cluster->write_config( default => { apply_stall_timeout => 1 } );
        is fail_over_with_slow_statement($cluster)->exit, 0, 'the failover says what it waits for, and completes';
        $cluster->is_intact( master => 'db2', replicas => ['db3'] );
    };
}

# That option came with MySQL 8.0.
for my $combination ( usually( 'mysql-8.4:gtid', { at_most => ['mysql-8.0+'] } ) ) {
    subtest "$combination->{name}: a busy worker under PRIVILEGE_CHECKS_USER" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2, parallel_workers => 2 );
        my $db2     = $cluster->server('db2')->stop_replica;
        $db2->sql_unlogged( 'CREATE USER applier@localhost', 'GRANT ALL ON *.* TO applier@localhost' );
        $db2->sql(q{CHANGE REPLICATION SOURCE TO PRIVILEGE_CHECKS_USER = 'applier'@'localhost'});
        $db2->start_replica;
        $cluster->write_config( default => { apply_stall_timeout => 2 } );
        my $run = fail_over_with_slow_statement( $cluster, '--ssh_reachable=0' );
        is $run->exit, 0, 'the failover sees the worker, and completes';
        unlike $run->log, qr/feeding/, 'and does not feed the transaction again';
        is $db2->value('SELECT COUNT(*) FROM app.marker'), 1, 'which it has waited for';
        $cluster->is_intact( master => 'db2', replicas => [] );
    };
}

# Only MariaDB logs an ALTER in two halves.
for my $combination ( usually( 'mariadb', { at_most => ['mariadb'] } ) ) {
    subtest "$combination->{name}: the master dies between START ALTER and COMMIT ALTER" => sub {
        my $cluster =
            Test::Cluster->new( %$combination, parallel_workers => 4, servers => 4, sources => { db4 => 'db2' } );
        my ( $db1, $db2, $db3, $db4 ) = $cluster->servers;
        $cluster->write_config( db4 => { multi_tier_slave => 1 }, db2 => { candidate_master => 1 } );
        $db1->sql($_)
            for 'CREATE TABLE app.big (id int PRIMARY KEY, v text)',
            'INSERT INTO app.big SELECT seq, seq FROM app.seq_1_to_1000';
        $cluster->catch_up->hold('db3');

        # The reader keeps the ALTER from its last step.
        my ( $reader, $alter ) = map { $db1->connect } 1, 2;
        $reader->do($_) for 'BEGIN', 'SELECT COUNT(*) FROM app.big';
        $alter->do('SET binlog_alter_two_phase = ON');
        $alter->do( 'ALTER TABLE app.big ADD extra int, ALGORITHM = COPY', { async => 1 } );
        wait_for 'db2 to begin the ALTER',
            sub { $db2->value(q{SELECT COUNT(*) FROM information_schema.processlist WHERE info LIKE 'ALTER%'}) };
        $db1->crash;

        # This write reaches db3 right behind the START ALTER.
        my $run = paused_at( $cluster, 'repoint_replicas' );
        ok $db2->sql('SET STATEMENT lock_wait_timeout = 5 FOR INSERT INTO app.big (id) VALUES (0)'),
            'the table takes writes';
        $run->signal('CONT');
        is $run->finish, 0, 'the failover completes';
        $cluster->is_intact( master => 'db2', replicas => [qw(db3 db4)], sources => { db4 => 'db2' }, timeout => 10 );
        my @shapes = map { $_->row('SHOW CREATE TABLE app.big')->{'Create Table'} } $db2, $db3, $db4;
        is_deeply \@shapes, [ ( $shapes[0] ) x 3 ], 'and the table has one shape';
        no_perl_noise($run);
    };
}

done_testing;
