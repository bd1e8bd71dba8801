use v5.26;
use warnings;

# A lease whose manager has gone: it stops no server needlessly, and none stays stopped in silence.

use FindBin;
use lib "$FindBin::Bin/../t/lib", "$FindBin::Bin/../lib", "$FindBin::Bin/../node/lib";
use Test::Cluster  qw(eventually);
use Test::Daemon   qw(soon);
use Test::Failover qw(no_perl_noise);
use Test::Lease    qw(outlives_lease);
use Test::More;
use Test::Switchover qw(switches_to);

needs_root 'cutting the network';

sub has_lease {
    my ($server) = @_;
    return $server->run( 'ps', 'ax' )->stdout =~ /masterha_node lease/;
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}: a manager hangs and is killed" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2 ) = $cluster->servers;
        my $manager = $cluster->start_manager;
        unlike $cluster->run('masterha_check_repl')->stdout, qr/no manager/, 'a lease is no finding';
        $manager->signal('STOP');
        ok outlives_lease( $db1, $db2 ), 'the replicas renew it';
        $manager->kill;
        my $check = $cluster->run( 'masterha_check_repl', '--strict' );
        like $check->stdout, qr/no manager renews its lease.*restarts read-only/, 'the check names what is left';
        is $check->exit, 1, 'and --strict fails';

        switches_to( $cluster, 'db2' );
        ok soon( sub { $db1->is_frozen || !has_lease($db1) } ) && !$db1->is_frozen, 'a switchover ends the lease';
    };

    subtest "$combination->{name}: the only replica's host, on which the manager runs, is lost" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2 );
        my ( $db1, $db2 ) = $cluster->servers;
        my @flags   = ( '--conf=' . $cluster->config_file, '--global_conf=' . $cluster->global_config_file );
        my $manager = $db2->host->spawn_on_network( $cluster->program('masterha_manager'),
            @flags, { log_file => $cluster->log_file } );
        $manager->wait_for_log(qr/succeeded, waiting/);
        like $manager->log, qr/it has no lease: only a replica on the manager's own host/, 'the check says so';
        $cluster->silence('db2');
        $manager->kill;
        ok !eventually( sub { $db1->is_frozen }, 3 ), 'and the master goes on';
    };
}

for my $combination ( usually('mysql-8.4:position') ) {
    subtest "$combination->{name}: the master and a replica are cut off, and the failover is refused" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 4 );
        my $db1     = $cluster->server('db1');
        my $manager = $cluster->start_manager;
        $cluster->partition( [qw(db1 db4)], [qw(manager db2 db3)] );
        is $manager->finish, 1, 'the manager exits';
        like $manager->log, qr/may have been stopped by its lease/, 'and says what it leaves';
        ok soon( sub { $db1->is_frozen } ), 'the lease has stopped the master';
        $cluster->heal;
        ok soon( sub { !$db1->is_frozen && !has_lease($db1) } ), 'which goes on when the network is back';
        ok !-e $db1->local_path( $db1->fence_file ),             'as the manager found it';
        $cluster->is_intact( master => 'db1', replicas => [qw(db2 db3 db4)] );
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: the master is cut off, and a manager that knows no lease replaces it" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my $db1     = $cluster->server('db1');
        $cluster->write_config( default => { ssh_connection_timeout => 2 } );
        my $manager = $cluster->start_manager;
        $cluster->partition( 'db1', [qw(manager db2 db3)] );
        $manager->kill;
        soon( sub { $db1->is_frozen } );
        $cluster->heal;
        like $cluster->run('masterha_check_repl')->stdout, qr/stopped its mysqld with SIGSTOP\s+masterha_manager lets/,
            'the check says why the master is down';

        $cluster->partition( 'db1', [qw(manager db2 db3)] );
        is $cluster->run('masterha_manager')->exit, 0, 'the failover completes';
        $cluster->heal;
        like $cluster->run('masterha_check_repl')->stdout, qr/stopped its mysqld with SIGSTOP\s+Run masterha_rejoin/,
            'the check says so of the old master too';
        $cluster->start_manager('--keep_running');
        ok soon( sub { !$db1->is_running } ), 'and a daemon ends it';
    };
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}: nobody is left to end a master that was replaced" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my $db1     = $cluster->server('db1');
        my $manager = $cluster->start_manager('--keep_running');
        $cluster->partition( 'db1', [qw(manager db2 db3)] );
        $manager->wait_for_log(qr/Monitoring goes on, with the new master/);
        $manager->signal('TERM')->finish;
        $cluster->heal;
        ok $db1->is_frozen, 'it stays stopped when the network is back';
        like $cluster->run( 'masterha_rejoin', '--host=' . $db1->hostname )->log, qr/has now been ended. Start it/,
            'a rejoin ends it';
        ok soon( sub { !$db1->is_running } ), 'for good';
    };
}

done_testing;
