use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);
use Test::Cluster;

use Test::Daemon   qw(ctl monitors obstacles_of says soon view_of wait_for_view);
use Test::Failover qw(no_perl_noise);
use Test::Healing
    qw(checked_again crash_master has_semi_sync is_whole repairs_of restart start_command wait_until_whole writers);
use Test::More;
use Test::Switchover qw(is_refused paused_at);
use Test::Vip        qw(holders ip);

# What a daemon repairs, and what it leaves to its operator.

sub alarms_of ($view) {
    return join ' ', sort map { $_->{kind} } @{ $view->{alarms} };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: three masters crash in turn" => sub {
        my $cluster = Test::Cluster->new( %$combination, semi_sync => 1 );
        my $events  = $cluster->hook('events');
        my %config  = ( fence => 1, default => { ping_interval => 0.2, event_script => $events->command } );
        $cluster->write_config(%config);
        my $manager = $cluster->start_manager('--keep_running');

        my $master = $cluster->server('db1');
        for my $round ( 1, 2 ) {
            ($master) = crash_master( $cluster, $master );
            is_whole( $cluster, $master, "it is whole after crash $round, with nothing lost" );
            ok has_semi_sync($master), 'and has semi-sync';
        }
        ok soon(
            sub {
                grep { $_->{env}{MASTERHA_EVENT} eq 'repaired' } $events->calls;
            }
            ),
            'event_script hears of it';
        ok !grep( { $_->{env}{MASTERHA_EVENT} =~ /readiness/ } $events->calls ),
            'but not of a guard that was soon lifted';

        my $old = $master;
        $cluster->write_config( %config, $old->name => { mysqld_start_command => start_command($old) } );
        ok says( $cluster, qr/config has changed.*waiting until MySQL/s, sub { $manager->signal('USR1') } ),
            'with mysqld_start_command';
        ($master) = crash_master( $cluster, $old, is_started_by_manager => 1 );
        is_whole( $cluster, $master, 'nobody need even start the third' );
        ok soon( sub { repairs_of( $cluster, $old ) =~ /start_mysqld rejoin\z/ } ), 'which is on record';
        unlike $manager->log, qr/ALARM/, 'none of it raised an alarm';

        is obstacles_of( checked_again($cluster) ), 'recent_failover', 'a fourth failover would be refused';
        like $manager->log, qr/\[error\].* could not fail over now.*If another failover is wanted/,
            'and that will not pass';
        like ctl( $cluster, 'ack' )->check->stdout, qr/cleared the guard after the last failover/, 'until ack';
        ok soon( sub { view_of($cluster)->{can_fail_over} } ), 'allows it';
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}: a rolling restart" => sub {
        needs_root 'a virtual IP';

        # As where the master has changed since the option files were written.
        my $cluster = Test::Cluster->new(
            %$combination,
            semi_sync      => 1,
            server_options => { db1 => { read_only => 1 }, db2 => { read_only => undef } }
        );
        my ( $db1, $db2, $db3 ) = my @servers = $cluster->servers;
        my $vip = $db1->ip =~ s/\d+\z/100/r;
        $db2->sql('SET GLOBAL read_only = 0');
        ip( $db1, "address add $vip/24 dev eth0" );
        $cluster->write_config( fence => 1, default => { ping_interval => 0.1, master_vip => "$vip/24" } );

        $db3->shutdown;
        my $manager = $cluster->start_manager('--keep_running');
        like $manager->log, qr/\Q${\ $db3->hostname }\E.*it is down/,
            'a replica that is down at the start is a finding';
        $db3->start;
        ok soon( sub { writers($cluster) eq 'db1' } ), 'a writable replica is made read-only';
        wait_until_whole( $cluster, $db1 );
        restart($db2);
        is_whole( $cluster, $db1, 'also after its restart' );
        ok soon( sub { repairs_of( $cluster, $db2 ) eq 'make_read_only make_read_only' } ), 'which is on record';

        ctl( $cluster, 'pause' )->check;
        wait_for 'the fence to go', sub { !-e $db1->local_path( $db1->fence_file ) };
        $db1->shutdown( drop_replicas => 1 );
        ip( $db1, "address del $vip/24 dev eth0" );
        $db1->start;
        restart($db2);
        checked_again($cluster);
        is writers($cluster), 'db2', 'a paused manager repairs nothing';
        ctl( $cluster, 'resume' )->check;
        is_whole( $cluster, $db1, 'then the replica is closed, and the master reopened' );
        is holders( $vip, @servers ), 'db1', 'with its virtual IP';
        ok has_semi_sync($db1), 'and semi-sync';

        is $manager->signal('TERM')->finish, 0, 'while no manager runs';
        wait_for 'the fence to go', sub { !-e $db1->local_path( $db1->fence_file ) };
        restart($db1);
        $manager = $cluster->start_manager('--keep_running');
        is_whole( $cluster, $db1, 'the next one reopens it' );

        $db1->sql('SET GLOBAL read_only = 1');
        is alarms_of( checked_again($cluster) ), 'master_read_only', q{an operator's read_only is an alarm};
        is ctl( $cluster, 'status' )->exit,      3,                  'that status shows';
        $db2->stop_replica;
        $db2->sql('SET GLOBAL read_only = 0');
        checked_again($cluster);
        is writers($cluster), 'db2', 'neither that nor a promotion by hand is fought';
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: a wrong source, and what is left alone" => sub {
        my $cluster = Test::Cluster->new( %$combination, sources => { db3 => 'db2' } );
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        my %config = ( fence => 1, default => { ping_interval => 0.1 }, db2 => { candidate_master => 1 } );
        $cluster->write_config( %config, db3 => { multi_tier_slave => 1 } );
        my $manager = $cluster->start_manager('--keep_running');
        checked_again($cluster);
        ok $db3->replicates_from($db2), 'a tier that is configured stays';

        $cluster->ledger->start->wait_for_writes(5);
        $cluster->write_config( %config, db1 => { mysqld_start_command => start_command($db1) } );
        $manager->signal('USR1');
        is_whole( $cluster, $db1, 'any other is moved up, under load' );
        ok soon( sub { repairs_of( $cluster, $db3 ) eq 'move_up' } ), 'which is on record';

        ok says( $cluster, qr/was shut down, so mysqld_start_command is not run/, sub { $db1->shutdown } ),
            'a master that someone has shut down is replaced, and not started';

        # The last check may be from before db3 was moved.
        ok soon( sub { obstacles_of( monitors( $cluster, $db2 ) ) eq 'recent_failover' } ),
            'the guard stays while it is missing';

        ctl( $cluster, 'pause' )->check;
        $db1->start->sql( $db1->is_mariadb ? 'SET GLOBAL tx_read_only = 0' : 'SET GLOBAL super_read_only = 0' );
        $db1->connect->do('CREATE DATABASE errant');
        ctl( $cluster, 'resume' )->check;
        my $view = wait_for_view( $cluster, 'the alarm', sub { alarms_of($_) eq 'not_rejoined' } );
        like $view->{alarms}[0]{text},              qr/diverged/, 'one with an errant transaction is an alarm';
        like ctl( $cluster, 'ack' )->check->stdout, qr/cleared the alarm.*diverged/, 'which ack clears';
        is alarms_of( checked_again($cluster) ), q{}, 'for good';
        ok $db1->value(q{SHOW DATABASES LIKE 'errant'}) && !$db1->is_replicating, 'the server stays as it is';
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: the master restarts within a switchover" => sub {
        my $cluster =
            Test::Cluster->new( %$combination, servers => 2, server_options => { db1 => { read_only => 1 } } );
        my $db1 = $cluster->server('db1');
        $db1->sql('SET GLOBAL read_only = 0');
        $cluster->write_config( default => { ping_interval => 0.3 } );
        my $manager = $cluster->start_manager('--keep_running');
        wait_until_whole( $cluster, $db1 );

        # A failover would win the race with the restart.
        ctl( $cluster, 'pause' )->check;
        my $run = paused_at( $cluster, 'db2', 'confirm_login', '--pause_manager' );
        $db1->shutdown( drop_replicas => 1 );
        $run->signal('CONT')->finish;
        is_refused $run, $cluster->with_hostnames(qr/is down.*if it starts as a replica of db2/),
            'the undo says what is left';
        ok $db1->start->replica_status, 'it comes back with the channel of the login test';
        ctl( $cluster, 'resume' )->check;
        is_whole( $cluster, $db1, 'it is reopened' );
        ok !$db1->replica_status, 'without that channel';
        no_perl_noise($manager);
    };
}

done_testing;
