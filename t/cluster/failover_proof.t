use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use Test::Cluster;
use Test::Failover qw(crashed_cluster dead_switch fail_over);
use Test::More;
use Test::WrongFeed;

for my $combination ( usually(qw(mariadb:gtid mysql-5.7:position mysql-8.0:gtid)) ) {
    subtest "$combination->{name}: the code that feeds is wrong" => sub {
        my $cluster = crashed_cluster($combination);
        my $run     = $cluster->run( dead_switch($cluster), { env => Test::WrongFeed::env() } );
        is $run->exit, 1, 'nobody is promoted';
        like $run->log,
            $cluster->with_hostnames(
            qr/db3\S+ it cannot be shown to have applied .*saved from the binlogs.*which db2\S+ has executed/),
            'the proof names what the candidate lacks';
        is fail_over( $cluster, '--ignore_last_failover' )->exit, 0, 'without the fault it holds';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
    };
}

done_testing;
