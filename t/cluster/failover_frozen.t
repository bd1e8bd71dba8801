use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Failover qw(dead_switch fail_over no_perl_noise paused_at standby);
use Test::Interrupt;
use Test::More;
use Test::Rejoin     qw(rejoin_command);
use Test::Switchover qw(switch_to writable);

# A manager wakes up in a world that others have changed meanwhile.

sub freeze_in ( $hook, $command, $run ) {
    $hook->wait_for_call($command);
    $run->signal('STOP');
    return wait_for 'the manager to freeze', sub { Test::Interrupt::has_stopped( $run->pid ) };
}

sub promote_by_hand ($server) {
    return $server->stop_replica->reset_replica->sql('SET GLOBAL read_only = 0');
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}: frozen while another manager fails over, and the old master is put back" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, @replicas ) = $cluster->servers;
        my ( $hook, $shutdown ) =
            ( $cluster->hook->block('stopssh'), $cluster->hook('shutdown')->fail( stopssh => 10 ) );
        $cluster->write_config(
            fence   => 1,
            default => { master_ip_failover_script => $hook->command, shutdown_script => $shutdown->command }
        );
        my $manager = $cluster->start_manager;
        $cluster->ledger->write(2);
        $cluster->catch_up;
        $db1->crash;
        freeze_in( $hook, 'stopssh', $manager );
        $hook->release('stopssh');

        $_->sql( 'KILL ' . $_->value(q{SELECT IS_USED_LOCK('MHA_Master_High_Availability_Failover')}) ) for @replicas;
        my $other = standby($cluster);
        is fail_over( $cluster, $other )->exit, 0, 'the other manager fails over';
        $db1->start;
        $cluster->run( rejoin_command( $cluster, 'db1', $other ) )->check;
        $cluster->catch_up;
        is switch_to( $cluster, 'db1', $other )->exit, 0, 'and switches back';

        my ( $pid, $calls ) = ( $db1->pid, scalar $shutdown->calls );
        is $manager->signal('CONT')->finish, 1,      'the first gives up';
        is $db1->pid,                        $pid,   'the master lives';
        is scalar $shutdown->calls,          $calls, 'shutdown_script is not run';
        ok !-e $db1->local_path( $db1->fence_file ), 'there is no fence file';
        $cluster->ledger->new_round;
        $cluster->is_intact( master => 'db1', replicas => [qw(db2 db3)] );
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mysql-8.4:gtid') ) {
    subtest "$combination->{name}: a promotion by hand during the start hook, which opens the new master" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my $hook    = $cluster->hook->block('start');
        $cluster->write_config( fence => 1, default => { master_ip_failover_script => $hook->command } );
        $cluster->server('db1')->crash;
        my $run = $cluster->spawn( dead_switch($cluster) );
        freeze_in( $hook, 'start', $run );
        promote_by_hand( $cluster->server('db3') );
        $cluster->server('db2')->sql('SET GLOBAL read_only = 0');
        $hook->release('start');
        is $run->signal('CONT')->finish, 1,     'the failover is given up';
        is writable($cluster),           'db3', 'and leaves one writer';
        like $run->log, qr/Stopped before opening db2.*db3\S* is no longer a replica/, 'with the reason';
        no_perl_noise($run);
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: a replica's replica is promoted by hand" => sub {
        my $cluster = Test::Cluster->new( %$combination, sources => { db3 => 'db2' } );
        $cluster->write_config( db3 => { multi_tier_slave => 1 } );
        $cluster->server('db1')->crash;
        my $run = paused_at( $cluster, 'commit' );
        $cluster->server('db3')->reset_replica->sql('SET GLOBAL read_only = 0');
        is $run->signal('CONT')->finish, 1,     'the failover is given up';
        is writable($cluster),           'db3', 'and opens nobody';
    };

    subtest "$combination->{name}: a promotion by hand during the stop hook" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my $hook    = $cluster->hook->block('stopssh');
        $cluster->write_config( fence => 'off', default => { master_ip_failover_script => $hook->command } );
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        $db1->crash;
        my $run = $cluster->spawn( dead_switch($cluster) );
        freeze_in( $hook, 'stopssh', $run );
        $db3->sql('SET GLOBAL read_only = 0');
        $hook->release('stopssh');
        is $run->signal('CONT')->finish, 1,     'the failover is given up';
        is writable($cluster),           'db3', 'and opens nobody';
        like $run->log, $cluster->with_hostnames(qr/db3\S* has been made writable.*Nothing was put back/s),
            'nor undoes anything';
        is $db3->replica_status->{Slave_IO_Running}, 'No', 'so the promoted server stays away from the old master';

        $db3->sql('SET GLOBAL read_only = 1');
        $run = paused_at( $cluster, 'open_for_writes' );
        $db1->start;
        is $run->signal('CONT')->finish, 1,     'an old master that restarts after the commit point stops it too';
        is writable($cluster),           'db1', 'and is the only writer';
        no_perl_noise($run);
    };

    subtest "$combination->{name}: the old master comes back during the last recheck" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        $cluster->write_config( fence => 'off', db3 => { candidate_master => 1 } );
        $cluster->catch_up->server('db1')->crash;
        my $run = paused_at( $cluster, '_recheck', class => 'MasterHA::Operation::Failover::Promotion' );
        $cluster->server('db1')->start;
        isnt $run->signal('CONT')->finish, 0, 'the failover stops';
        like $run->log, qr/is back and writable, and may have taken writes/, 'and says why';
        ok !$cluster->server('db3')->is_writable, 'there is no second writer';
    };

    subtest "$combination->{name}: replicas that are writable all along, and keep their channel" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        $cluster->write_config( default => { skip_reset_slave => 1 }, db3 => { candidate_master => 1 } );
        $_->sql('SET GLOBAL read_only = 0') for $db2, $db3;
        $db1->crash;
        fail_over( $cluster, { env => Test::Interrupt::env( step => 'rescue_tail' ) } );
        my @second = ( standby($cluster), '--new_master_host=' . $db2->hostname, '--new_master_port=' . $db2->port );
        fail_over( $cluster, @second, { env => Test::Interrupt::env( step => 'start_followers' ) } );
        my $rerun = fail_over($cluster);
        is $rerun->exit, 1, "a rerun refuses after another manager's promotion";
        like $rerun->log, $cluster->with_hostnames(qr/db2\S* has been made writable/), 'and names it';
    };
}

for my $combination ( usually('mysql-5.7:position') ) {
    subtest "$combination->{name}: an abort keeps the only copy, and the end of the log is the report's" => sub {
        my $cluster = Test::Cluster->new( %$combination, log_slave_updates => 0, options => { relay_log_purge => 1 } );
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        my $hook = $cluster->hook->fail('stop');
        $cluster->write_config(
            default => { master_ip_failover_script => $hook->command },
            db3     => { candidate_master          => 1 }
        );
        $db2->sql('SET GLOBAL read_only = 0');
        $cluster->catch_up->hold('db3')->ledger->write( 5, on => 'db1' );
        $cluster->catch_up('db2');
        $db1->crash;
        is fail_over( $cluster, '--ssh_reachable=0' )->exit, 1, 'the failover is given up';
        ok $db2->is_writable, 'a writable replica is as it was';

        is $db2->value('SELECT @@relay_log_purge'), 1, 'and purges again';

        # As a restart with relay_log_recovery does, this deletes its relay logs.
        my $status = $db2->stop_replica->replica_status;
        my %place =
            ( master_log_file => $status->{Relay_Master_Log_File}, master_log_pos => $status->{Exec_Master_Log_Pos} );
        $db2->change_source( undef, $cluster->gtid ? ( master_connect_retry => 1 ) : %place );
        $hook->succeed('stop');
        my $run = fail_over( $cluster, qw(--ssh_reachable=0 --ignore_last_failover --remove_dead_master_conf) );
        is $run->exit, 0, 'the next one completes, although db2 has lost its relay logs';
        ok $db2->is_writable, 'and leaves that replica writable too';
        like $cluster->log, qr/Deleted server1 entry.*\nMaster failover to \S+ completed successfully[.]\n\z/s,
            'the config is edited before the report';
        $db2->sql('SET GLOBAL read_only = 1');
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
    };
}

done_testing;
