use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Cluster::Util qw(slurp spew);
use Test::Failover      qw(fail_over no_perl_noise paused_at spread_replicas standby);
use Test::Interrupt;
use Test::More;
use Test::Switchover qw(writable);

# A standby is a command with a work dir of its own.

sub mirror_of ( $cluster, $name ) {
    my $server = $cluster->server($name);
    return $server->local_path( $server->path('/var/tmp') . '/masterha-app-' . $server->port . '.state' );
}

sub mirrored_cluster ( $settings, %default ) {
    my $cluster = Test::Cluster->new( %$settings, log_slave_updates => 0 );
    $cluster->write_config( fence => 1, default => { mirror_state => 1, %default }, db3 => { candidate_master => 1 } );
    return $cluster;
}

sub crash_master ($cluster) {
    spread_replicas($cluster);
    $cluster->server('db1')->crash;
    return $cluster;
}

sub fail_over_db3 ( $cluster, @arguments ) {
    my $db3 = $cluster->server('db3');
    return fail_over( $cluster, '--dead_master_host=' . $db3->hostname, '--dead_master_port=' . $db3->port,
        @arguments );
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: one standby after another is killed" => sub {
        my $cluster = crash_master( mirrored_cluster($combination) );
        my $kill    = sub ( $step, %point ) {
            my $run = fail_over( $cluster, standby($cluster),
                { env => Test::Interrupt::env( step => $step, after => 1, %point ) } );
            return is( $run->exit, 137, "killed after $step" ) || diag $run->log;
        };
        $kill->('rescue_tail');

        # From here on, the last transactions exist only in the mirrored spool.
        $cluster->server('db1')->stop_sshd;
        $kill->( 'change_and_start', class => 'MasterHA::Recovery::Replica' );
        $kill->($_) for 'commit', is_wide_run ? qw(detach open_for_writes repoint_replicas tidy_up) : ();

        my $manager = $cluster->run( 'masterha_manager', standby($cluster) );
        is $manager->exit, 0, 'a manager finishes it';
        like $manager->log, qr/This run resumed one that was interrupted/, 'and says so';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        no_perl_noise($manager);

        my @files = map { glob mirror_of( $cluster, $_ ) . '/*' } qw(db2 db3);
        is_deeply [ map { s{.*/}{}r } @files ], [qw(state state)], 'the hosts no longer keep the spool';
        is_deeply [ grep { ( stat $_ )[2] & oct 77 } @files, mirror_of( $cluster, 'db2' ) ], [],
            'the mirror is private';
        my $stored = join q{}, map { slurp($_) } @files;
        like $stored, qr/\Amasterha-mirror 1 /, 'has a format version';
        is_deeply [ grep { index( $stored, $cluster->password($_) ) >= 0 } qw(mha repl) ], [], 'and no password';

        $cluster->server('db3')->crash;
        like fail_over_db3( $cluster, standby($cluster) )->log, qr/Last failover was done at/,
            'the next honours the flap guard';
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: markers, hosts that were away, and copies that cannot be used" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( undef, $db2, $db3 ) = $cluster->servers;
        my $hook = $cluster->hook('failover');
        $cluster->write_config(
            fence   => 1,
            default => { mirror_state     => 1, master_ip_failover_script => $hook->command },
            db3     => { candidate_master => 1 }
        );
        crash_master($cluster);

        spew( mirror_of( $cluster, $_ ), 'in the way' ) for qw(db2 db3);
        like fail_over($cluster)->log, qr/No database host can keep the mirrored state.*is not a directory/,
            'with no host to keep it, no failover begins';
        isnt $db2->replica_status->{Slave_IO_Running}, 'No', 'and nothing is changed' if $cluster->can_partition;
        unlink map { mirror_of( $cluster, $_ ) } qw(db2 db3);

        $hook->fail('stopssh');
        like fail_over($cluster)->log, qr/Giving up/, 'a failover is aborted';
        like fail_over( $cluster, standby($cluster) )->log, qr/Failover error flag file \S+standby\S+ exists/,
            'a standby honours its error marker';
        unlink $cluster->workdir . '/app.failover.error'; # and it stays removed, although the standby has written since
        $hook->succeed('stopssh');

        $hook->block('start');
        my $first = paused_at( $cluster, 'commit' );
        $db2->stop_sshd;
        $first->signal('CONT');
        $hook->wait_for_call('start');
        $first->kill;
        $hook->succeed('start');
        my $stale = slurp( mirror_of( $cluster, 'db2' ) . '/state' );
        ok $stale =~ /journal[.]json/ && $stale !~ /"commit"/, 'db2 has missed the commit point';

        $db2->start_sshd;
        $db3->stop_sshd;
        my @prefers_db2 =
            ( standby($cluster), '--new_master_host=' . $db2->hostname, '--new_master_port=' . $db2->port );
        like fail_over( $cluster, @prefers_db2 )->log, qr/may be out of date: a later copy may be on/,
            'its copy alone is not replayed';
        is writable($cluster), q{}, 'so nobody is promoted';

        $db3->start_sshd;
        is fail_over( $cluster, @prefers_db2 )->exit, 0, 'with the later copy, the failover is finished';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );

        spew( mirror_of( $cluster, 'db2' ) . '/state', $stale );
        like fail_over($cluster)->log, qr/has already been replaced by/,
            "neither a stale copy nor the first manager's own journal is replayed";

        spew( mirror_of( $cluster, 'db2' ) . '/state', $stale =~ s/^generation=/generation=9/mr );
        like fail_over( $cluster, standby($cluster) )->log,
            qr/is damaged, and does not count.*has already been replaced/s, 'nor is a damaged copy';

        spew( mirror_of( $cluster, 'db2' ) . '/state', "masterha-mirror 2 x\n" );
        like fail_over( $cluster, standby($cluster) )->log, qr/has format 2, from a newer MasterHA/,
            'a newer format is refused';
    };

    subtest "$combination->{name}: a manager whose host is lost" => sub {
        my $cluster  = mirrored_cluster( $combination, ping_interval => 0.1 );
        my $mirrored = sub ($name) { slurp( mirror_of( $cluster, $name ) . '/state' ) };
        my $marker   = spew( $cluster->workdir . '/app.failover.error', q{} );
        my $first    = $cluster->start_manager('--take_over');
        like $mirrored->('db1'), qr{marker/error}, 'a marker from before the switch was on is mirrored';
        unlink $marker;
        $cluster->run( 'masterha_ctl', 'pause' )->check;
        ok wait_for(
            'the mirror to follow',
            sub {
                3 == grep { /pause[.]json/ && !m{marker/} } map { $mirrored->($_) } qw(db1 db2 db3);
            }
            ),
            'so are its removal and a pause';
        wait_for 'the record', sub { -e mirror_of( $cluster, 'db2' ) . '/record' };
        $first->signal('STOP');

        my $operator = $cluster->server('db2')->connect('root');
        $operator->do(q{DO GET_LOCK('MHA_Master_High_Availability_Failover', 0)});
        my $workdir = standby($cluster);
        my $second  = $cluster->start_manager( '--take_over', $workdir,
            { env => Test::Interrupt::env( step => 'level_new_master', after => 1, signal => 'STOP' ) } );
        like $second->log, qr/ending connection \d+ .* holds MHA_Master_High_Availability_Monitor/,
            'the monitor lock is taken over';
        ok $operator->ping, "an operator's lock is not";
        $operator->disconnect;
        $first->kill;
        like $second->log, qr/Paused until masterha_ctl resume/, 'the pause goes on';
        $cluster->run( 'masterha_ctl', 'resume', $workdir )->check;

        $cluster->ledger->write(5);
        $cluster->server('db1')->crash;
        wait_for 'the second to stand still', sub { Test::Interrupt::has_stopped( $second->pid ) };
        my $third = $cluster->run( 'masterha_manager', '--take_over', standby($cluster) );
        is $third->exit, 0, 'so are the failover locks, and the failover is finished';

        $second->signal('CONT');
        is $second->finish, 1, 'the replaced manager stops when it wakes up';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        unlike slurp( mirror_of( $cluster, 'db2' ) . '/state' ), qr{marker/error|journal[.]json},
            'and cannot overwrite the mirror';
    };
}

done_testing;
