#!/usr/bin/env perl
use v5.26;
use warnings;

# The other cluster tests trust the harness's verdicts and faults. This shows that each verdict can fail, and each fault bites.

use FindBin;
use lib "$FindBin::Bin/../lib";
use IO::Socket::INET;
use Test::Cluster               qw(now slurp spew);
use Test::Cluster::ProcessTable qw(is_alive);
use Test::More;

sub counts {
    my ( $cluster, @survivors ) = @_;
    return { $cluster->ledger->verdict(@survivors)->%{qw(lost duplicated partial overlaps)} };
}

sub clean {
    my %except = @_;
    return { lost => 0, duplicated => 0, partial => 0, overlaps => 0, %except };
}

sub complaints {
    my ( $cluster, $master, @replicas ) = @_;
    return join "\n", $cluster->problems( master => $master, replicas => \@replicas, timeout => 0.2 );
}

sub reaches {
    my ( $from, $to, $port ) = @_;
    my @knock = (
        $^X, '-MIO::Socket::INET', '-e',
        'exit !IO::Socket::INET->new( PeerAddr => shift, Timeout => 0.5 )',
        $to->hostname . ':' . ( $port // $to->port )
    );
    return $from->run( @knock, $from->isa('Test::Cluster') ? { conf => 0 } : () )->exit == 0;
}

for my $combination ( usually('mariadb:position') ) {
    subtest "a promotion without recovery loses writes, $combination->{name}" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        my $ledger = $cluster->ledger->start->wait_for_writes(3);
        $cluster->is_intact( master => 'db1', replicas => [qw(db2 db3)] );

        my @stranded = $cluster->hold(qw(db2 db3))->ledger->write(5);
        $db1->crash;
        $db2->reset_replica->sql('SET GLOBAL read_only = 0');
        $db3->change_source($db2);
        $ledger->write(2);
        $cluster->catch_up('db3');

        is_deeply counts( $cluster, qw(db2 db3) ),            clean( lost => 5 ), 'five are lost';
        is_deeply $ledger->verdict(qw(db2 db3))->{ids}{lost}, \@stranded,         'the five that were held back';
        my @acks = $ledger->acknowledgements;
        is $ledger->verdict('db2')->{outage}, $acks[-2]{time} - $acks[-3]{time},
            'the outage is the gap between the masters';
        like complaints( $cluster, qw(db2 db3) ), qr/^lost: 5 of/m, 'the closing check says so';
        $cluster->is_intact( master => 'db2', replicas => ['db3'], allow_loss => 1 );

        spew( $db1->local_path( $db1->fence_file ), "[mysqld]\nread_only = 1\n" );
        ok !$db1->start->is_writable, 'the old master restarts, and reads the fence file';
        is $ledger->verdict('db1')->{ids}{lost}->@*, 2, 'with all but the new writes';
    };
}

# MySQL with GTIDs applies nothing twice.
for my $combination ( usually( 'mariadb:position', { at_most => [qw(position mariadb)] } ) ) {
    subtest "$combination->{name}: damage is reported" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        my $start = $db1->binlog_position;
        my @ids   = $cluster->ledger->write(4);
        $cluster->catch_up;

        $db2->change_source( $db1, master_log_file => $start->{file}, master_log_pos => $start->{position} );
        $db3->sql_unlogged("DELETE FROM app.ledger WHERE id = $ids[0] AND part = 2");
        $cluster->catch_up;
        is_deeply counts( $cluster, 'db2' ), clean( duplicated => 4 ), 'a double apply';
        is_deeply counts( $cluster, 'db3' ), clean( partial    => 1 ), 'half a transaction';
        like complaints( $cluster, qw(db1 db2) ), qr/^app.ledger differs between db1 and db2/m, 'unequal checksums';
        like complaints( $cluster, qw(db2 db3) ), qr/db2 is read-only\ndb3 does not replicate from db2/,
            'the wrong master';

        $db2->stop_sql_thread;
        like complaints( $cluster, qw(db1 db2) ), qr/^db2 is not replicating/m, 'a stopped thread';
        $db2->change_source( $db1, master_delay => 600 );
        wait_for 'db2 to connect', sub { $db2->is_replicating };
        like complaints( $cluster, qw(db1 db2) ), qr/^a new row did not reach db2/m, 'a replica that applies nothing';

        $cluster->ledger->start;
        $db3->sql('SET GLOBAL read_only = 0');
        $cluster->ledger->wait_for_writes( 1, on => 'db3' )->wait_for_writes( 3, on => 'db1' )->stop;
        cmp_ok counts( $cluster, 'db1' )->{overlaps}, '>=', 2, 'two writers';
    };
}

for my $combination ( usually('mysql-8.4:gtid') ) {
    subtest "network faults, $combination->{name}" => sub {
        needs_root 'cutting the network';
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2, $db3 ) = $cluster->servers;

        $cluster->hold('db2')->ledger->write(3);
        $cluster->catch_up('db3');
        ok $db2->is_replicating && reaches( $db2, $db1 ), 'a held replica runs, and its host reaches the master';
        is counts( $cluster, 'db2' )->{lost}, 3, 'but it receives nothing';

        $cluster->tear_relay_log('db3');
        my $status = $db3->replica_status;
        cmp_ok $status->{Read_Master_Log_Pos}, '>', $status->{Exec_Master_Log_Pos},
            'a torn one has part of a transaction';
        is counts( $cluster, 'db3' )->{lost}, 1, 'and cannot commit it';
        $cluster->heal->is_intact( master => 'db1', replicas => [qw(db2 db3)] );

        $cluster->hold('db2');
        $db1->crash;
        ok wait_for( 'db2 to notice', sub { !$db2->is_replicating } ), 'a crash breaks a held connection';
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: partitions" => sub {
        needs_root 'cutting the network';
        my $cluster = Test::Cluster->new( %$combination, servers => 2 );
        my ( $db1, $db2 ) = $cluster->servers;

        $cluster->ledger->start;
        $cluster->partition( 'manager', 'db1', port => 3306 );
        ok !reaches( $cluster, $db1 ),           'the manager is cut off from one port';
        ok reaches( $cluster, $db1, 22 ),        'but not from another';
        ok reaches( $db2, $db1 ),                'nor is a replica';
        ok $cluster->ledger->wait_for_writes(3), 'nor are the clients';

        $cluster->heal->partition( 'db1', 'db2', one_way => 1 );
        ok reaches( $cluster, $db1 ), 'healing restores it';
        ok !reaches( $db2,    $db1 ), 'one way is enough to stop TCP';

        $cluster->heal->silence('db1');
        ok !reaches( $_, $db1 ), 'a silent host answers nobody' for $cluster, $db2;
        ok $db1->is_writable, 'except through the side door';

        $cluster->heal->lose_packets( 'manager', 'db2', 100 );
        ok !reaches( $cluster, $db2 ),                                         'packets are lost';
        ok $db2->run( 'test', '-e', $db1->local_path( $db1->datadir ) )->exit, "no host sees another's disk";
    };

    subtest "$combination->{name}: hosts, hooks and teardown" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 1 );
        my $db1     = $cluster->server('db1');
        my @ssh = ( '/usr/bin/env', 'ssh', split( ' ', $cluster->ssh->options ), '-p', $db1->ssh_port, $db1->hostname );
        like $cluster->run( @ssh, 'mysqlbinlog --version' )->stdout, qr/binlog +Ver/, 'a login finds the clients';
        is $cluster->run( @ssh, 'cat; exit 3', { stdin => 'x' } )->exit, 3, 'and passes its exit code on';

        my $hook = $cluster->hook->block('start');
        my $call = $cluster->spawn( $hook->command, '--command=start', "--odd=a b\nc", { env => { COLOUR => 'red' } } );
        is_deeply $hook->wait_for_call('start')->{args}, [ '--command=start', "--odd=a b\nc" ],
            'a hook records its arguments';
        is $hook->wait_for_call->{env}{COLOUR}, 'red', 'and its environment';
        ok $call->is_running, 'it blocks';
        $hook->release( 'start', 7 );
        is $call->finish, 7, 'until it is released';

        my $detach =
            q{exit if fork; POSIX::setsid(); $0 = 'detached' x 999; close $_ for *STDIN, *STDOUT, *STDERR; sleep 60};
        $cluster->run( @ssh, 'cd ' . $db1->path('/var/tmp') . ' && perl -MPOSIX', { stdin => $detach } )->check;
        my $detached = wait_for 'the detached process', sub {
            ( grep { slurp("/proc/$_/cmdline") =~ /\Adetached/ } map { /(\d+)/ } glob '/proc/[0-9]*' )[0];
        };
        $db1->stop_sshd;
        is $cluster->run( @ssh, 'true' )->exit, 255, 'sshd can be stopped';

        my ( $dir, $mysqld ) = ( $cluster->dir, $db1->freeze->pid );
        undef $cluster;
        ok !is_alive($mysqld),   'a frozen mysqld ends with the cluster';
        ok !is_alive($detached), 'so does a detached process';
        ok !-e $dir,             'and the files are gone';
    };
}

# Only the least time is asserted: a busy machine may add any.
for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: a round trip takes its time" => sub {
        needs_root('Latency');
        plan skip_all => 'Latency needs /dev/net/tun' if !-w '/dev/net/tun';
        my $cluster = Test::Cluster->new( %$combination, servers => 2, round_trip => 0.02 );
        my ( $db1, $db2 ) = $cluster->servers;
        my $began = now();
        ok( IO::Socket::INET->new( $db1->ip . ':22' ), 'the manager reaches a host' );
        cmp_ok now() - $began, '>=', 0.02, 'in one round trip at least';
        my $timed = 'my $began = time; IO::Socket::INET->new(shift) or die; print time - $began';
        cmp_ok $db2->run( qw(perl -MIO::Socket::INET -MTime::HiRes=time -e), $timed, $db1->ip . ':22' )->check->stdout,
            '>=', 0.04, 'another host takes two';
        $cluster->ledger->write( 1, rows => 100, bytes => 4000 );
        $cluster->is_intact( master => 'db1', replicas => ['db2'] );
    };
}

done_testing;
