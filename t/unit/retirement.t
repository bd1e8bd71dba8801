use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);

use MasterHA::Cluster;
use Test::More;
use Test::Snapshots qw(dead master snapshot topology);

# When does db1 count again? db2 replaced it, db3 was repointed, and db4 was left behind.
my @follows_db2 = ( channels => [ { source => 2 } ] );
my %retired = ( '10.0.0.1:3306' => { operation => 'failover', moved => { map { ( "10.0.0.$_:3306" => 1 ) } 2, 3 } } );

for my $case (
    [ 0, 'while it is down',                     dead(1), master(2), snapshot( 3, @follows_db2 ) ],
    [ 1, 'as a read-only replica',               snapshot( 1, @follows_db2 ), master(2) ],
    [ 0, 'writable, although its channel runs',  master( 1, @follows_db2 ), master(2) ],
    [ 0, 'followed by a replica left behind',    master(1), master(2), snapshot(4) ],
    [ 0, 'followed by the writable new master',  master(1), master( 2, channels => [ {} ] ) ],
    [ 1, 'once the cluster has been moved back', master(1), snapshot(2), snapshot(3) ],
    )
{
    my ( $expected, $name, @servers ) = @$case;
    ## no critic (ProtectPrivateSubs)
    my $counts = MasterHA::Cluster::_has_rejoined( topology(@servers), $servers[0], \%retired );
    is $counts ? 1 : 0, $expected, ( $expected ? 'yes' : 'no' ) . ": $name";
}

done_testing;
