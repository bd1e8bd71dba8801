use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::More;
use Test::Rejoin qw(crash_and_fail_over refuses rejoins switch_to);

# db3 and db4 miss a failover, and only db3 holds the transaction that was lost with db1. db1 is rebuilt, becomes the
# master again and uses that GTID once more. Both replicas come back, and go on from it by themselves.
# Only MariaDB's GTIDs recur: a rebuilt MySQL has a new server_uuid.
for my $combination ( usually( 'mariadb:gtid', { at_most => ['mariadb:gtid'] } ) ) {
    my $cluster = Test::Cluster->new( %$combination, servers => 4 );
    my ( $ledger, $db1, $db2, $db3, $db4 ) = ( $cluster->ledger, $cluster->servers );
    $cluster->write_config( fence => 'off', map { $_ => { ignore_fail => 1 } } qw(db3 db4) );
    $cluster->catch_up;
    $db4->shutdown;
    $cluster->hold('db2');
    $db1->sql('INSERT INTO app.marker VALUES (-1)');
    my $lost_at = time;
    $cluster->catch_up('db3');
    $db3->shutdown;
    crash_and_fail_over( $cluster, db1 => 'db2', '--skip_save_master_binlog' );
    $cluster->release('db2');

    $db1->start->sql_unlogged('DELETE FROM app.marker WHERE id = -1');
    $db1->sql('RESET MASTER');
    $db1->sql( 'SET GLOBAL gtid_slave_pos = ?', $db2->gtid_executed );
    rejoins( $cluster, 'db1' );
    wait_for 'the clock to tell the two terms apart', sub { time > $lost_at + 2 };
    $cluster->write_config( db3 => undef, db4 => undef );
    switch_to( $cluster, 'db1', '--orig_master_is_new_slave' );
    $cluster->write_config;
    $db1->sql("INSERT INTO app.marker VALUES ($_)") for -2, -3;

    $_->start( wait => 0 ) for $db3, $db4;
    $_->wait_until_up      for $db3, $db4;
    $cluster->catch_up(qw(db3 db4));
    is_deeply [ $db3->column('SELECT id FROM app.marker WHERE id < 0 ORDER BY id DESC') ], [ -1, -3 ],
        'replication has noticed nothing';
    refuses(
        $cluster, 'db3',
        exit  => 2,
        says  => qr/GTIDs that the cluster has used again/,
        title => 'the rejoin does'
    );
    rejoins( $cluster, 'db4', 'and takes the replica that holds nothing of the kind' );
}

done_testing;
