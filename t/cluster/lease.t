use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use Test::Cluster  qw(eventually);
use Test::Daemon   qw(soon);
use Test::Failover qw(no_perl_noise report_line);
use Test::Interrupt;
use Test::Lease qw(outlives_lease suspend_lease);
use Test::More;
use Test::Rebuild    qw(configure finish_rebuild rebuilds start_rebuild);
use Test::Switchover qw(interrupt_at switch_command switch_to);
use Test::Vip        qw(holders ip);
use Test::Watch      qw(wait_for_check);

needs_root 'cutting the network';

sub with_vip {
    my ($cluster) = @_;
    my $address = $cluster->server('db1')->ip =~ s/\d+\z/200/r;
    ip( $cluster->server('db1')->host, "address add $address/24 dev eth0" );
    $cluster->write_config( default => { master_vip => "$address/24" }, db2 => { candidate_master => 1 } );
    return sub {
        holders( $address, map { $_->host } $cluster->servers );
    };
}

for my $combination ( usually('mysql-8.4:gtid') ) {
    subtest "$combination->{name}: a master is cut off, but not from its clients" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $vip_holders ) = ( $cluster->server('db1'), with_vip($cluster) );
        my $manager = $cluster->start_and_arm;
        $cluster->ledger->start( writers => 2 )->wait_for_writes(10);
        $cluster->partition( 'db1', [qw(manager db2 db3)] );
        $db1->stop_sshd;    # to its host, that looks like the manager's farewell
        is $manager->finish, 0, 'the failover completes';
        like $manager->log, qr/^fenced: .*its lease has run out/m, 'behind the lease';
        is $vip_holders->(), 'db2', 'the old master has dropped the virtual IP';

        $db1->start_sshd;
        $cluster->heal->ledger->wait_for_writes( 30, on => 'db2' );
        $cluster->is_intact( master => 'db2', replicas => ['db3'], allow_loss => 1 );
        ok soon( sub { !$db1->is_running } ), 'it is ended when the network is back, though the manager has exited';
        ok !$db1->start->is_writable,         'and starts read-only';
        no_perl_noise($manager);
    };
}

for my $combination ( usually(qw(mariadb:position mysql-8.4:gtid)) ) {
    subtest "$combination->{name}: the network is back before the commit point" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $hook ) = ( $cluster->server('db1'), $cluster->hook );
        $cluster->write_config(
            default => { ping_interval    => 0.3, master_ip_failover_script => $hook->command },
            db2     => { candidate_master => 1 }
        );
        my $manager = $cluster->start_and_arm;
        $hook->block('stop');
        $cluster->ledger->start( writers => 2 )->wait_for_writes(10);
        $cluster->partition( 'db1', [qw(manager db2 db3)] );
        $hook->wait_for_call('stop');
        wait_for 'the lease to run out', sub { $db1->is_frozen };
        $cluster->heal;
        $hook->release('stop');
        is $manager->finish, 0, 'the failover completes';
        like $manager->log, qr/^loss verdict: none lost/m, 'with what the master took while it was cut off';
        $cluster->is_intact( master => 'db2', replicas => ['db3'] );
        no_perl_noise($manager);
    };
}

# SSH to the master is cut once it has its lease.
sub pair_without_ssh {
    my ($combination) = @_;
    my $cluster       = Test::Cluster->new( %$combination, servers => 2 );
    my $db1           = $cluster->server('db1');
    $cluster->write_config( default => { ping_interval => 0.3, ssh_connection_timeout => 2 } );
    my $manager = $cluster->start_and_arm('--keep_running');
    my $rules   = "table ip no_ssh {\nchain input { type filter hook input priority 0; tcp dport 22 drop; }\n}\n";
    $db1->run( qw(nft -f -), { stdin => $rules } )->check;
    return $cluster, $db1, $manager, sub { $db1->run(qw(nft delete table ip no_ssh))->check };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: SSH comes back before a switchover ends" => sub {
        my ( $cluster, $db1, $manager, $mend_ssh ) = pair_without_ssh($combination);
        my $resume_lease = suspend_lease($db1);
        my $run = $cluster->spawn( switch_command( $cluster, 'db2', qw(--pause_manager --orig_master_is_new_slave) ),
            interrupt_at( 'end_lease_if_left', class => 'MasterHA::Operation::Switchover::Fence', signal => 'STOP' ) );
        wait_for 'the last step', sub { Test::Interrupt::has_stopped( $run->pid ) };
        $resume_lease->();
        wait_for 'the lease to run out', sub { $db1->is_frozen };
        $mend_ssh->();
        is $run->signal('CONT')->finish, 0, 'it completes';
        ok soon( sub { !$db1->is_frozen } ), 'the old master goes on';
        ok !$db1->is_writable,               'read-only';
        $cluster->is_intact( master => 'db2', replicas => ['db1'] );
        unlike $manager->log, qr/Repaired db1/, 'without the manager';
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: a switchover cannot end the lease" => sub {
        my ( $cluster, $db1, $manager, $mend_ssh ) = pair_without_ssh($combination);
        my $resume_lease = suspend_lease($db1);
        is switch_to( $cluster, 'db2', qw(--pause_manager --orig_master_is_new_slave) )->exit, 0, 'it needs no SSH';
        $resume_lease->();
        wait_for 'the lease to run out', sub { $db1->is_frozen };
        $mend_ssh->();
        ok eventually( sub { $manager->log =~ /Repaired db1.*Its old lease had stopped it/ }, 60 ),
            'the manager lets it go on';
        ok soon( sub { !$db1->is_frozen } ), 'it does';
        ok !$db1->is_writable,               'read-only';
        $cluster->is_intact( master => 'db2', replicas => ['db1'] );
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: a master is cut off while its only replica is down" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2 );
        my ( $db1, $db2 ) = $cluster->servers;
        $cluster->write_config( default => { ping_interval => 0.2, ssh_connection_timeout => 1 } );
        my $manager = $cluster->start_manager('--keep_running');
        $db2->crash;
        $manager->wait_for_log(qr/could not fail over now/);
        wait_for_check($cluster);
        $cluster->partition( 'db1', [qw(manager db2)] );
        $db2->start;
        $manager->wait_for_log(qr/Not monitoring.*may still take writes/);
        ok !$db1->is_frozen && !$db2->is_writable, 'it is not replaced when that returns, since nothing stops it';
        $db1->crash;
        like $cluster->run(qw(masterha_ctl ack))->check->stdout, qr/may now go on/, 'ack says what follows';
        ok soon( sub { $db2->is_writable } ), 'until the operator says so';
    };

    subtest "$combination->{name}: an idle master is cut off together with one of three replicas" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 4 );
        my $db1     = $cluster->server('db1');
        $cluster->write_config( db4 => { ignore_fail => 1 } );
        my $manager = $cluster->start_and_arm('--keep_running');
        my $session = $db1->connect('root');
        $cluster->partition( [qw(db1 db4)], [qw(manager db2 db3)] );
        wait_for 'db2 to take writes', sub { $cluster->server('db2')->is_writable };
        ok $db1->is_frozen, 'it is stopped by then';

        $session->do( 'INSERT INTO app.marker VALUES (99)', { async => 1 } );
        $cluster->heal;
        $manager->wait_for_log(qr/ended the mysqld that its lease had stopped/);
        local @$session{qw(HandleError RaiseError)} = ();
        ok !$session->mysql_async_result, 'its first write, as root through the socket, is never acknowledged';
    };
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}: a stopped master gets the signals of systemctl stop" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my $db1     = $cluster->server('db1');
        my $manager = $cluster->start_and_arm('--keep_running');
        my $session = $db1->connect('root');
        $cluster->partition( 'db1', [qw(manager db2 db3)] );
        wait_for 'the lease to run out',
            sub { $db1->is_frozen && $db1->run( 'ps', 'ax' )->stdout =~ /masterha_node latch/ };
        wait_for 'a new master', sub {
            grep { $cluster->server($_)->is_writable } qw(db2 db3);
        };

        $session->do( 'INSERT INTO app.marker VALUES (99)', { async => 1 } );
        my $pid = $db1->pid;
        kill $_ => $pid for qw(TERM CONT);
        local @$session{qw(HandleError RaiseError)} = ();
        ok !$session->mysql_async_result,     'the write that was waiting is not acknowledged';
        ok soon( sub { !$db1->is_running } ), 'it ends';
        unlike $db1->error_log, qr/Normal shutdown/, 'without having run again';
    };
}

for my $combination ( usually(qw(mariadb:gtid mysql-8.0:position)) ) {
    subtest "$combination->{name}: a healthy master is not stopped" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        my $vip_holders = with_vip($cluster);
        my $manager     = $cluster->start_and_arm;
        $cluster->ledger->start if $combination->{gtid};

        $manager->signal('STOP');
        ok outlives_lease( $db1, $db2 ), 'while the manager is frozen';
        $cluster->silence( [qw(manager db3)] );
        ok outlives_lease( $db1, $db2 ), 'nor when its host and one of two replicas are gone';
        $cluster->heal;
        $manager->signal('CONT');
        wait_for_check($cluster);

        $_->stop_replica for $db2, $db3;
        wait_for_check($cluster) for 1, 2;
        unlike $manager->log, qr/stopped by its lease|Master is down/, 'nor while the manager watches with no replica';
        $_->start_replica for $db2, $db3;
        wait_for_check($cluster);

        $cluster->silence( [qw(manager db1 db2 db3)] );
        ok soon( sub { $db1->is_frozen && $vip_holders->() eq q{} } ), 'a blackout of every link stops it';
        $cluster->heal;
        ok soon( sub { !$db1->is_frozen && $vip_holders->() eq 'db1' } ), 'and it goes on by itself, with its address';
        wait_for_check($cluster);
        unlike $manager->log, qr/Master is down/, 'with no failover';

        $manager->kill;
        ok soon( sub { $db1->run( 'ps', 'ax' )->stdout !~ /masterha_node lease/ } ), 'a killed manager leaves no lease';
        $cluster->is_intact( master => 'db1', replicas => [qw(db2 db3)] );
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: losing the only replica stops no master" => sub {

        # Or after its crash, a replica on MySQL 8.0 would fetch by position what it already has.
        my $cluster = Test::Cluster->new( %$combination, servers => 2, options => { sync_master_info => 1 } );
        my ( $db1, $db2 ) = $cluster->servers;
        my $manager = $cluster->start_manager;
        $db2->crash;
        $manager->wait_for_log(qr/could not fail over now/);
        my $pings = sub { $db1->row(q{SHOW GLOBAL STATUS LIKE 'Com_select'})->{Value} };
        my $goal  = $pings->() + 3;
        wait_for 'the next pings', sub { $pings->() >= $goal };
        $manager->signal('STOP');
        ok !eventually( sub { $db1->is_frozen }, 2.5 ), 'when the manager hangs later on';
        $manager->kill;

        $db2->start;
        wait_for 'db2 to replicate', sub { $db2->is_replicating };
        $manager = $cluster->start_manager;
        $cluster->silence('db2');
        ok !eventually( sub { $db1->is_frozen }, 4.5 ),
            'nor while the manager logs in again to a replica that is silent';
        $cluster->heal;
        $manager->signal('TERM')->finish;

        $manager = $cluster->start_manager;
        $cluster->silence('db2')->write_config( db2 => { candidate_master => 1 } );
        $manager->signal('USR1')->wait_for_log(qr/The config has changed/);
        ok !eventually( sub { $db1->is_frozen }, 2.5 ), 'nor while the check after a reload waits for that replica';
    };
}

# MySQL 5.7 has no clone plugin.
for my $combination ( usually( 'mariadb:position', { at_most => [qw(mariadb mysql-8.0+)] } ) ) {
    subtest "$combination->{name}: the only replica is rebuilt while the manager hangs" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2 );
        my $db1     = $cluster->server('db1');
        configure($cluster);
        my $hung = $cluster->start_and_arm->signal('STOP');
        my $kill = Test::Interrupt::env( class => 'MasterHA::Operation::Rebuild', step => 'start' );

        # Or a copy that takes longer than the lease would have its donor stopped.
        my $resume_lease = suspend_lease($db1);
        finish_rebuild( $cluster, start_rebuild( $cluster, 'db2', { env => $kill } ) );
        ok !$cluster->server('db2')->is_running, 'the rebuild is killed with the replica down';
        $resume_lease->();
        wait_for 'the lease to run out', sub { $db1->is_frozen };
        $hung->kill;

        my $manager = $cluster->spawn(qw(masterha_manager --keep_running));
        ok soon( sub { !$db1->is_frozen } ),          'the next manager lets the master go on';
        ok !eventually( sub { $db1->is_frozen }, 3 ), 'for good';
        rebuilds( $cluster, db2 => 'and the rebuild can be finished' );
        no_perl_noise($manager);
    };
}

done_testing;
