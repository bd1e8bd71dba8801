use v5.26;
use warnings;

# Cuts after which the master's host still reaches its replicas, and so could go on renewing its lease.

use FindBin;
use lib "$FindBin::Bin/../t/lib", "$FindBin::Bin/../lib", "$FindBin::Bin/../node/lib";
use Test::Cluster qw(eventually);
use Test::Daemon  qw(soon);
use Test::Lease   qw(lease_holder outlives_lease);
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

    subtest "$combination->{name}: a daemon's second try waits for the lease too" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2 );
        my ( $db1, $db2 ) = $cluster->servers;
        my $manager = $cluster->start_manager('--keep_running');
        $cluster->network->drop( sprintf 'ip saddr %s ip daddr %s tcp dport 3306', $db2->ip, $db1->ip );
        $cluster->partition( 'manager', 'db1' );
        $manager->wait_for_log(qr/goes on renewing its lease.*(?:Waiting for the lease|New master is.*fenced:)/s);
        like $manager->log, qr/goes on renewing its lease.*Waiting for the lease/s, 'it waits again';
        is_deeply [ map { $_->is_writable } $cluster->servers ], [ 1, 0 ], 'there is one writer';
    };

    subtest "$combination->{name}: the master is cut off together with one of three replicas" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 4 );
        my ( $db1, $db4 ) = map { $cluster->server($_) } qw(db1 db4);
        my $manager = $cluster->start_manager;
        $cluster->partition( [qw(db1 db4)], [qw(manager db2 db3)] );
        is $manager->finish, 1, 'the failover is refused';
        like $manager->log, qr/db4\S+: it is not available.*Make sure first that the master is down/, 'with a warning';
        ok outlives_lease( $db1, $db4 ), 'so the master goes on';
        is_deeply [ map { $_->is_writable } $cluster->servers ], [ 1, 0, 0, 0 ], 'as the one writer';
    };

    subtest "$combination->{name}: the same, under a manager that accepts loss" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 4 );
        my $manager = $cluster->start_manager('--accept_loss');
        $cluster->partition( [qw(db1 db4)], [qw(manager db2 db3)] );
        is $manager->finish, 10, 'the failover leaves that replica behind';
        ok $cluster->server('db1')->is_frozen, 'and the lease has stopped the master';
        like $manager->log, qr/fenced: yes/, 'as the report says';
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

    subtest "$combination->{name}: arming waits for no ping" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2 );
        my $db1     = $cluster->server('db1');
        $cluster->write_config( default => { ping_interval => 600 } );
        my $manager = $cluster->start_manager;
        my $armings = sub { scalar( () = $manager->log =~ /while it is watched/g ) };
        $cluster->run( 'masterha_ctl', 'pause' )->check;
        ok soon( sub { !lease_holder($db1) } ), 'a pause ends the lease';
        $cluster->run( 'masterha_ctl', 'resume' )->check;
        ok soon( sub { $armings->() == 2 && lease_holder($db1) } ), 'a resume arms the master again';

        my $before = lease_holder($db1);
        $db1->kill_process($_) for $db1->run( 'ps', 'ax' )->stdout =~ /^\s*(\d+) .*sshd(?:-session)?: \w+\@notty/mg;
        ok soon( sub { $armings->() == 3 && lease_holder($db1) ne $before } ), 'so does a new SSH session, at once'
            or diag $manager->log;
    };

    subtest "$combination->{name}: no voter is probed while the manager is on time" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2 );
        my ( $db1, $db2 ) = $cluster->servers;
        $cluster->write_config( default => { ping_interval => 1 } );
        my $manager = $cluster->start_manager;
        my $probes  = sub { $db2->row(q{SHOW GLOBAL STATUS LIKE 'Aborted_connects'})->{Value} };
        my $before  = $probes->();
        ok !eventually( sub { $probes->() >= $before + 3 }, 5 ), 'the replica is spared a refused login at each ping';
    };
}

done_testing;
