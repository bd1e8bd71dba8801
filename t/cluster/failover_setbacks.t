use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Failover qw(block_applier crashed_cluster dead_switch fail_over paused_at);
use Test::Interrupt;
use Test::More;

# What goes wrong beside the master's death, at the worst moment.

my $FAILOVER_LOCK = q{SELECT IS_USED_LOCK('MHA_Master_High_Availability_Failover')};

# db2 has all that db1 had; db3 lacks the last five transactions.
sub crashed_with_db2_ahead {
    my ( $settings, %config ) = @_;
    my $load = sub {
        my ($cluster) = @_;
        $cluster->ledger->write(2);
        $cluster->catch_up->hold('db3')->ledger->write(5);
        $cluster->catch_up('db2');
    };
    return crashed_cluster( $settings, load => $load, %config );
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}: the latest replica dies before its IO thread is stopped" => sub {
        my $cluster = crashed_with_db2_ahead($combination);
        my $run     = paused_at( $cluster, 'stop_receiving' );
        $cluster->server('db2')->crash;
        $run->signal('CONT');
        is $run->finish, 10, 'the failover is partial';
        $cluster->is_intact( master => 'db3', replicas => [], name => 'and its transactions are saved all the same' );
    };

    subtest "$combination->{name}: a replica's session is ended, and another's would time out" => sub {
        my $cluster = crashed_with_db2_ahead($combination);
        my ( $db2, $db3 ) = map { $cluster->server($_) } qw(db2 db3);
        $_->sql('SET GLOBAL wait_timeout = 1') for $db2, $db3;    # only now, so that the test's own sessions last
        my $run = paused_at( $cluster, 'commit' );
        $db2->sql( 'KILL ' . $db2->value($FAILOVER_LOCK) );
        my $idle = 'SELECT time FROM information_schema.processlist WHERE id = ' . $db3->value($FAILOVER_LOCK);
        wait_for 'the session to outlive wait_timeout', sub { $db3->value($idle) >= 2 }, 5;
        $run->signal('CONT');
        is $run->finish, 10, 'the failover goes on without the first';
        $cluster->is_intact( master => 'db3', replicas => [] );
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: a rerun finds the latest replica dead" => sub {
        my $cluster = crashed_with_db2_ahead($combination);
        fail_over( $cluster, '--ssh_reachable=0', { env => Test::Interrupt::env( step => 'rescue_tail' ) } );
        $cluster->server('db2')->shutdown;
        my $run = fail_over( $cluster, '--ssh_reachable=0' );
        is $run->exit, 1, 'it refuses';
        like $run->log, qr/may hold commits that no other replica has/, 'and says why';
        $cluster->server('db2')->start;
        is fail_over( $cluster, '--ssh_reachable=0' )->exit, 0, 'with the replica back it finishes';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
    };

    subtest "$combination->{name}: a second manager has promoted a server that keeps its channel" => sub {
        my $cluster = crashed_with_db2_ahead( $combination, default => { skip_reset_slave => 1 } );
        my $db2     = $cluster->server('db2');
        my @second  = ( '--new_master_host=' . $db2->hostname, '--new_master_port=' . $db2->port );
        fail_over( $cluster, { env => Test::Interrupt::env( step => 'rescue_tail' ) } );
        fail_over(
            $cluster, @second,
            '--workdir=' . $cluster->dir . '/second',
            { env => Test::Interrupt::env( step => 'start_followers' ) }
        );
        ok $db2->is_writable, 'and was killed then';
        like fail_over($cluster)->log, qr/has been made writable/, 'the first refuses to go on';
        like fail_over( $cluster, '--workdir=' . $cluster->dir . '/third' )->log, qr/someone may have promoted it/,
            'and a third to begin';
        ok !$cluster->server('db3')->is_writable, 'so there is one master';
    };

    subtest "$combination->{name}: stopped in the middle of a replay through mysqlbinlog" => sub {
        my $cluster = crashed_with_db2_ahead( $combination, default => { disable_log_bin => 1 } );
        my $db3     = $cluster->server('db3');
        my $lock    = block_applier($db3);
        my $run     = $cluster->spawn( dead_switch($cluster) );
        wait_for 'the replay to wait', sub {
            $db3->value(q{SELECT COUNT(*) FROM information_schema.processlist WHERE state LIKE 'Waiting for table%'});
        };
        $run->signal('INT')->wait_for_log(qr/Giving up/);
        $lock->disconnect;
        is $run->finish,                                          1, 'the failover is given up';
        is fail_over( $cluster, '--ignore_last_failover' )->exit, 0, 'a new one completes';
        $cluster->is_intact( master => 'db3', replicas => ['db2'], name => 'and repeats nothing' );
    };

    subtest "$combination->{name}: stopped while a statement is under way and the channel is at the feeder" => sub {
        my $cluster = crashed_with_db2_ahead($combination);
        my $run =
            fail_over( $cluster, { env => Test::Interrupt::env( statement => 1, verb => 'CHANGE', signal => 'INT' ) } );
        is $run->exit, 1, 'the failover is given up';
        like $run->log, qr/feeding .*No server was promoted/s, 'in mid-feed';
        is $cluster->server('db3')->replica_status->{Master_Host}, $cluster->server('db1')->hostname,
            'the channel is back';
        is fail_over( $cluster, '--ignore_last_failover' )->exit, 0, 'a new one completes';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
    };

    subtest "$combination->{name}: shutdown_script kills mysqld, and a supervisor restarts it" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my $hook    = $cluster->hook->fail( stopssh => 10 );
        $cluster->write_config( fence => 'off', default => { shutdown_script => $hook->command } );
        $cluster->server('db1')->crash;
        my $run = paused_at( $cluster, 'commit' );
        $cluster->server('db1')->start;
        $run->signal('CONT');
        is $run->finish, 1, 'the failover is given up';
        is_deeply [ map { $_->is_writable } $cluster->servers ], [ 1, 0, 0 ], 'and there is one master';
    };

    subtest "$combination->{name}: the candidate's host has no room" => sub {
        needs_root 'a small disk';
        my $cluster = crashed_with_db2_ahead($combination);
        $cluster->server('db3')
            ->run( 'sh', '-ec', 'mount -t tmpfs -o size=4k full /var/tmp; head -c 4096 /dev/zero >/var/tmp/filler' )
            ->check;
        my $run = fail_over($cluster);
        if ( $cluster->gtid ) {
            is $run->exit, 0, 'the failover completes';
            like $run->log, qr/No space left on device.*db3\S+ fetching \S+ from db2/s, 'by replication';
            return $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        }
        is $run->exit, 10, 'another is elected';
        like $run->log, qr/Left behind: .*No space left on device/, 'and the report names the cause';
        $cluster->is_intact( master => 'db2', replicas => [] );
    };
}

# Only MariaDB has domains, and they count only with GTIDs.
for my $combination ( usually( 'mariadb:gtid', { at_most => ['mariadb:gtid'] } ) ) {
    subtest "$combination->{name}: the winner remembers a GTID domain that no binlog has" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my $db2     = $cluster->server('db2')->stop_replica;
        $db2->sql(q{SET GLOBAL gtid_slave_pos = CONCAT(@@gtid_slave_pos, ',7-99-5')});
        $db2->start_replica;
        $cluster->write_config( default => { apply_stall_timeout => 2 } );
        $cluster->ledger->write(2);
        $cluster->catch_up->server('db1')->crash;
        is fail_over($cluster)->exit, 0, 'no replica waits for it';
        $cluster->is_intact( master => 'db2', replicas => ['db3'] );
    };
}

# Without GTIDs, a manager needs SSH to the replicas.
for my $combination ( usually( 'mariadb:gtid', { at_most => ['gtid'] } ) ) {
    subtest "$combination->{name}: a manager that was cut off from everything gets its network back" => sub {
        needs_root 'cutting the network';
        my $cluster = Test::Cluster->new(%$combination);
        $cluster->server($_)->stop_sshd for qw(db2 db3);
        $cluster->write_config( fence => 1, default => { ping_type => 'INSERT' } );
        my $manager = $cluster->start_manager;
        $cluster->silence('manager');
        $manager->wait_for_log(qr/the manager reaches only 0 of 2 replicas/);
        $cluster->heal;
        $manager->wait_for_log(qr/reaches only.*(?:succeeded, waiting until|Master is down)/s);
        unlike $manager->log, qr/Master is down/, 'neither the silence nor its lost INSERT counts against the master';
        $cluster->is_intact( master => 'db1', replicas => [qw(db2 db3)] );
    };
}

done_testing;
