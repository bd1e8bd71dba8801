use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::More;

use List::Util qw(sum0);

# Up to the first write. It is about 20, and up to 8 more if a replica is still applying and gets a second session.
use constant MOST_TRIPS => 34;

# mysqld is killed under load. The replicas stand at different positions, the candidate furthest behind, and the last
# transactions are only in the master's binlog.
for my $combination (every_combination) {
    subtest $combination->{name} => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my $ledger  = $cluster->ledger;

        # Without a fence, the proof is that no process has the binlog open. Only root can look at them all.
        $cluster->write_config( fence => $> != 0, db3 => { candidate_master => 1 } );
        my $manager = $cluster->start_manager;

        $ledger->start;
        for my $name (qw(db3 db2)) {
            $ledger->wait_for_writes(5);
            $cluster->hold($name);
        }
        $ledger->wait_for_writes(5);
        $cluster->server('db1')->crash;

        is $manager->finish, 0, 'the failover completes';
        $ledger->wait_for_writes( 3, on => 'db3' );
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        like $manager->log,   qr/Saved [1-9]\d* transactions .* from the binlogs of/, "the master's tail was needed";
        like $manager->log,   qr/^loss verdict: none lost /m,                         'and proves that nothing is lost';
        unlike $manager->log, qr/mysqlbinlog instead| line \d+[.]$/m, 'by the feeder, with no Perl warning';
        my ($trips) = $manager->log =~ /Round trips in a row: \d+ [(](.*open for writes \d+)/;
        cmp_ok sum0( ( $trips // MOST_TRIPS + 1 ) =~ /\d+/g ), '<=', MOST_TRIPS, 'and in few round trips';
        is $cluster->server('db3')->replica_status, undef, 'the new master is no replica any more';
    };
}

done_testing;
