use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::More;
use Test::Switchover qw(is_under switches_to writable);

# The other files have MySQL 8.0 and 8.4, and MariaDB by position.
for my $combination ( usually(qw(mariadb:gtid mysql-5.7:position mysql-9.6:gtid)) ) {
    subtest "$combination->{name}: there and back, under load" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        $cluster->ledger->start( interval => 0.005 );
        for my $name (qw(db2 db1)) {
            my $run = switches_to( $cluster, $name );
            is writable($cluster), $name, 'it alone is writable' or return;
            like $run->stdout, qr/\AWrites were blocked for [\d.]+ ms[.]\n\z/, 'the blocked time is printed';
            $cluster->ledger->wait_for_writes( 3, on => $name );
        }
        is_under( $cluster, 'db1' );
        is $cluster->server('db1')->replica_status, undef, 'the master has no channel';
        my $status = $cluster->server('db2')->replica_status;
        is $status->{Auto_Position} // ( $status->{Using_Gtid} eq 'No' ? 0 : 1 ), $combination->{gtid},
            'the demoted master replicates as the others do';
    };
}

done_testing;
