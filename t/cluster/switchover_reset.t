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
my $REASON = qr/binlog ends at \S+ that was reset|IO thread (?:is not receiving|has stopped)/;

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

    subtest "$combination->{name}: after the checks" => sub {
        my $cluster = cluster_of($combination);
        my $run     = paused_at( $cluster, 'db2', 'drain_lag' );
        reset_and_write($cluster);
        $run->signal('CONT')->finish;
        is_refused $run, $REASON, 'the switchover is undone';
        is writable($cluster), 'db1', 'the master stays';
    };
}

done_testing;
