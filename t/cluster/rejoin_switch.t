use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Rejoin qw(crash_and_fail_over rejoins switch_to usually);
use Test::More;

for my $combination ( usually('mariadb:position') ) {
    subtest "a failover, then a switchover that attaches nobody: $combination->{name}" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my $ledger  = $cluster->ledger;
        $cluster->write_config( fence => 1 );
        $ledger->start->wait_for_writes(3);
        crash_and_fail_over( $cluster, db1 => 'db2', '--remove_dead_master_conf' );
        $ledger->wait_for_writes( 3, on => 'db2' );
        switch_to( $cluster, 'db3', '--remove_orig_master_conf' );
        $ledger->wait_for_writes( 3, on => 'db3' );

        $cluster->server('db1')->start;
        rejoins( $cluster, 'db1', 'the failed master rejoins' );
        rejoins( $cluster, 'db2', 'and so does the demoted one' );
        $cluster->is_intact( master => 'db3', replicas => [qw(db1 db2)] );
    };
}

done_testing;
