use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::More;
use Test::Switchover qw(is_refused paused_at switch_to writable);
use Test::Watch      qw(alarm_text);

# After a reset of the master's binlog, a replica that lacks commits looks caught up.

# MySQL may drop the replica instead of leaving it connected to nothing.
my $REASON = qr/binlog ends at \S+ that was reset|reset or cut short|IO thread (?:is not receiving|has stopped)/;

sub cluster_of ($combination) {
    my $cluster = Test::Cluster->new( %$combination, servers => 2 );
    $cluster->ledger->write(20);
    return $cluster->catch_up;
}

sub reset_and_write ($cluster) {
    $cluster->server('db1')->reset_binlog;
    return $cluster->ledger->write(3);
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}: before the switchover" => sub {
        my $cluster = cluster_of($combination);
        my $manager = $cluster->start_manager;
        reset_and_write($cluster);
        alarm_text( $cluster, qr/binlog/ );
        $manager->kill;
        is_refused switch_to( $cluster, 'db2' ), qr/seen its binlog reset.*masterha_ctl ack/, 'the alarm refuses it';

        unlink $cluster->workdir . '/app.binlog.alarm' or die "Cannot remove the alarm: $!";
        is_refused switch_to( $cluster, 'db2' ), $REASON, 'and so does the replica itself';
        like $cluster->run('masterha_check_repl')->log, $REASON, 'the check names it';
        is writable($cluster), 'db1', 'the master stays';
    };

    subtest "$combination->{name}: between two managers, and past its old position" => sub {
        my $cluster = cluster_of($combination);
        $cluster->start_manager->signal('TERM')->finish;
        $cluster->server('db2')->stop_replica;
        $cluster->server('db1')->reset_binlog;
        $cluster->ledger->write(40);
        $cluster->start_manager;
        like alarm_text( $cluster, qr/begun again/ ), qr/binlog \S+ has been begun again/,
            'the second raises the alarm';
    };

    subtest "$combination->{name}: unwatched, and rotated since" => sub {
        plan skip_all => 'only GTIDs show that' if !$combination->{gtid};
        my $cluster = cluster_of($combination);
        my ( $db1, $db2 ) = $cluster->servers;
        reset_and_write($cluster);
        $db1->sql('FLUSH BINARY LOGS');
        wait_for 'db2 to follow the rotation, or to stop', sub {
            my $status = $db2->replica_status;
            $status->{Master_Log_File} eq $db1->binlog_position->{file} || $status->{Slave_IO_Running} eq 'No';
        };
        is_refused switch_to( $cluster, 'db2' ), $REASON, 'the switchover is refused';
        like $cluster->run('masterha_check_repl')->log, $REASON, 'the check names it';
        is writable($cluster), 'db1', 'the master stays';
    };

    subtest "$combination->{name}: after the checks" => sub {
        my $cluster = cluster_of($combination);
        my $run     = paused_at( $cluster, 'db2', 'drain_lag' );
        reset_and_write($cluster);
        $run->signal('CONT')->finish;
        is_refused $run, $REASON, 'the switchover is undone';
        is writable($cluster), 'db1', 'the master stays';
    };
}

# Only MySQL gives a commit its GTID before it counts as executed.
for my $combination ( usually( 'mysql-8.4:gtid', { at_most => ['mysql:gtid'] } ) ) {
    subtest "$combination->{name}: a commit that waits for semi-sync is no reset" => sub {
        my $cluster = Test::Cluster->new( %$combination, semi_sync => 1 );
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        my $count = $db1->build->is_modern ? 'source_wait_for_replica_count' : 'master_wait_for_slave_count';
        $db1->sql("SET GLOBAL rpl_semi_sync_$count = 2");
        $db3->stop_io_thread;
        my $client = $db1->connect('root');
        $client->do( 'INSERT INTO app.marker VALUES (1)', { async => 1 } );
        wait_for 'db2 to apply it', sub { $db2->value('SELECT COUNT(*) FROM app.marker') };
        isnt $db2->gtid_executed, $db1->gtid_executed, 'a replica is ahead of the master';
        my $log = $cluster->run('masterha_check_repl')->log;
        like $log,   qr/IO thread is not receiving/, 'the check names the cause';
        unlike $log, qr/was reset/,                  'and no reset';
        $db3->start_io_thread;
        $client->mysql_async_result;
    };
}

done_testing;
