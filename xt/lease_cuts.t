use v5.26;
use warnings;

# Cuts after which the master's host still reaches its replicas, and so could go on renewing its lease.

use FindBin;
use lib "$FindBin::Bin/../t/lib", "$FindBin::Bin/../lib", "$FindBin::Bin/../node/lib";
use Test::Cluster;
use Test::More;

needs_root 'cutting the network';

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}: mysqld hangs, and only the manager is cut off from its host" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my $db1     = $cluster->server('db1');
        my $manager = $cluster->start_manager;
        $db1->freeze;
        $cluster->partition( 'manager', 'db1' );
        is $manager->finish, 0, 'the failover completes';
        like $db1->run( 'ps', 'ax' )->stdout, qr/masterha_node lease ran out/,
            'once the stopped replicas have let the lease run out';
    };

    subtest
        "$combination->{name}: a filter keeps the replicas from the master's port, and not the master from theirs" =>
        sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, @replicas ) = $cluster->servers;
        my $manager = $cluster->start_manager;
        $cluster->network->drop( map { sprintf 'ip saddr %s ip daddr %s tcp dport 3306', $_->ip, $db1->ip } @replicas );
        $cluster->partition( 'manager', 'db1' );
        is $manager->finish, 1, 'the failover is given up';
        like $manager->log, qr/goes on renewing its lease/, 'and says why';
        is_deeply [ map { $_->is_writable } $cluster->servers ], [ 1, 0, 0 ], 'there is one writer';
        };

    subtest "$combination->{name}: what is sent to the master is lost, and what it sends arrives" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my $manager = $cluster->start_manager;
        $cluster->ledger->start;
        $cluster->partition( [qw(manager db2 db3)], 'db1', one_way => 1 );
        is $manager->finish, 0, 'the failover completes';
        ok $cluster->server('db1')->is_frozen, 'behind the lease';
        $cluster->ledger->wait_for_writes( 10, on => ( $manager->log =~ /New master is (db\d)/ )[0] );
        is $cluster->ledger->stop->verdict('db2')->{overlaps}, 0, 'there was one writer at a time';
    };
}

done_testing;
