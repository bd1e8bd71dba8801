use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Rejoin        qw(rejoin rejoins state_of switch_to);
use Test::Cluster::Util qw(slurp);
use Test::More;

# db3 dies, then the master, under load. Both come back, and the master's role goes back to db1.
for my $combination ( one_per_flavor() ) {
    subtest $combination->{name} => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $ledger, $db1, $db3 ) = ( $cluster->ledger, map { $cluster->server($_) } qw(db1 db3) );
        $cluster->write_config( fence => 1, db3 => { ignore_fail => 1 } );
        $db1->sql('CREATE EVENT app.nightly ON SCHEDULE EVERY 1 DAY STARTS NOW() + INTERVAL 1 DAY DO DO 1');
        my $manager = $cluster->start_manager;

        $ledger->start->wait_for_writes(5);
        $db3->shutdown;
        $ledger->wait_for_writes(5);
        $cluster->hold('db2');
        $ledger->wait_for_writes(5);
        $db1->crash;
        is $manager->finish, 10, 'the failover leaves db3 behind';
        $cluster->release('db2');
        $ledger->wait_for_writes( 3, on => 'db2' );

        my @pins = glob $cluster->server('db2')->local_path( $cluster->server('db2')->datadir ) . '/*.masterha-*';
        is !!@pins, !$cluster->gtid, 'and keeps relay logs for it, unless GTIDs make that needless';
        $db3->start;
        rejoins( $cluster, 'db3' );
        is scalar( grep { -e } @pins ), 0, 'no relay log stays pinned';

        $db1->start;
        my $before = state_of( $cluster, 'db1' );
        my $plan   = rejoin( $cluster, 'db1', '--dry_run' );
        like $plan->stdout, qr/can rejoin.*Turn off the events `app`.`nightly`.*Attach it to .*Change its fence/s,
            'the dry run has a plan'
            or diag $plan->stderr;
        is_deeply [ $plan->exit, state_of( $cluster, 'db1' ) ], [ 0, $before ], 'and changes nothing';

        my $pooled = $db1->connect('app');
        rejoins( $cluster, 'db1' );
        ok !$db1->is_writable, 'it is read-only';
        ok !$pooled->ping,     'a session that began with read-only transactions has ended' if $db1->is_mariadb;
        unlike slurp( $db1->local_path( $db1->fence_file ) ), qr/skip_slave_start/, 'its fence lets it replicate';
        like $db1->value('SELECT CONCAT(status, " ", definer) FROM information_schema.events'),
            qr/SIDE_DISABLED root@/, 'its event is off';
        rejoins( $cluster, 'db1', 'a second run does no harm' );
        $ledger->new_round;
        switch_to( $cluster, 'db1', '--orig_master_is_new_slave' );
        $ledger->wait_for_writes( 5, on => 'db1' );
        $cluster->is_intact( master => 'db1', replicas => [qw(db2 db3)] );
    };
}

done_testing;
