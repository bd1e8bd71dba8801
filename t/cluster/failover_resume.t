use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Cluster::Util qw(slurp spew);
use Test::Failover      qw(crashed_cluster dead_switch fail_over no_perl_noise paused_at);
use Test::Interrupt;
use Test::More;
use Test::Switchover qw(writable);

use lib "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use MasterHA::Operation::Failover;

my @STEPS = map { MasterHA::Operation::Failover->$_ } qw(STEPS_TO_COMMIT STEPS_TO_SERVE STEPS_TO_END);

sub crashed_with_fence {
    my ( $settings, %config ) = @_;
    return crashed_cluster( $settings, fence => 1, %config );
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}: killed after every step in turn" => sub {
        my $cluster = crashed_with_fence( { %$combination, log_slave_updates => 0 } );
        for my $step (@STEPS) {
            my $run = fail_over( $cluster, { env => Test::Interrupt::env( step => $step, after => 1 ) } );
            is $run->exit, 137, "killed after $step" or return diag $run->log;
        }
        my $manager = $cluster->run('masterha_manager');
        is $manager->exit, 0, 'the manager finishes it';
        like $manager->log, qr/This run resumed one that was interrupted/, 'and says so';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        like fail_over($cluster)->log, qr/has already been replaced by/, 'one more run is refused';
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mysql-8.4:position') ) {
    subtest "$combination->{name}: killed between its statements" => sub {
        my $cluster = crashed_with_fence( { %$combination, log_slave_updates => 0 } );
        my $seed    = $ENV{MASTERHA_TEST_SEED} // time;
        note "MASTERHA_TEST_SEED=$seed";
        srand $seed;
        my ( $run, $kills );
        do {
            $run = fail_over(
                $cluster,
                {
                    env =>
                        Test::Interrupt::env( statement => 1 + int rand 2 + ++$kills / 2, children_too => $kills % 2 )
                }
            );
        } while $run->exit == 137 && $kills < 60;
        is $run->exit, 0, "the same command converges, after $kills runs" or diag "MASTERHA_TEST_SEED=$seed";
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: the feeder and the SSH sessions die" => sub {
        my $cluster = crashed_with_fence($combination);
        my $run     = paused_at( $cluster, 'change_and_start', class => 'MasterHA::Recovery::Replica' );
        my $host    = $cluster->server('db3');
        my %feeder  = map { slurp($_) =~ /^(\w+)=(.*)/mg }
            glob $host->local_path( $host->path('/var/tmp') ) . '/masterha-*/feeder';
        ok $feeder{port}, 'a feeder waits for the channel';
        $host->kill_process( $feeder{pid} );
        kill KILL => split ' ', slurp( sprintf '/proc/%d/task/%d/children', ( $run->pid ) x 2 );
        $run->signal('CONT');
        is $run->finish, 0, 'the failover completes';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        no_perl_noise($run);
    };

    subtest "$combination->{name}: the candidate dies" => sub {
        my $cluster = crashed_with_fence(
            { %$combination, servers => 4 },
            db2 => { candidate_master => 1 },
            db3 => { candidate_master => 1 }
        );
        my $run = paused_at( $cluster, 'level_new_master' );
        $cluster->server('db2')->crash;
        $run->signal('CONT');
        $run->wait_for_log(qr/New master is/);
        is $run->finish, 10, 'another is elected, and the failover is partial';
        $cluster->is_intact( master => 'db3', replicas => ['db4'] );
        no_perl_noise($run);
    };
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}: a replica dies after the commit point" => sub {
        my $cluster = crashed_with_fence( { %$combination, servers => 4 } );
        my $run     = paused_at( $cluster, 'open_for_writes' );
        $cluster->server('db2')->crash;
        $run->signal('CONT');
        is $run->finish, 10, 'the failover is partial';
        $cluster->is_intact( master => 'db3', replicas => ['db4'] );
    };

    subtest "$combination->{name}: the new master dies after the commit point" => sub {
        my $cluster = crashed_with_fence($combination);
        my $run     = paused_at( $cluster, 'open_for_writes' );
        $cluster->server('db3')->crash;
        $run->signal('CONT');
        is $run->finish,              1,  'the failover stops';
        is fail_over($cluster)->exit, 1,  'and no rerun chooses again';
        is writable($cluster),        '', 'so nothing is writable';
        $cluster->server('db3')->start;
        is fail_over($cluster)->exit, 0, 'once it is back, the rerun finishes in spite of the error marker';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
    };

    subtest "$combination->{name}: the new master restarts after the commit point, and finds the old one" => sub {
        needs_root 'releasing a held replica without starting its IO thread';
        my $cluster = crashed_with_fence($combination);
        my ( $db1, undef, $db3 ) = $cluster->servers;
        fail_over( $cluster, { env => Test::Interrupt::env( step => 'detach' ) } );
        $db3->crash;
        $db1->start;
        $cluster->heal;
        $db3->start->start_replica->wait_until_received($db1);
        $cluster->catch_up('db3');

        $db1->sql('SET GLOBAL read_only = 0');
        like fail_over($cluster)->log, qr/from the old master again/, 'no rerun while that is writable';
        $db1->sql('SET GLOBAL read_only = 1');
        is fail_over($cluster)->exit, 0, 'behind its fence, the rerun finishes';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
    };

    subtest "$combination->{name}: a replica finds the old master after the commit point" => sub {
        my $cluster = crashed_with_fence($combination);
        my ( $db1, $db2 ) = $cluster->servers;
        fail_over( $cluster, { env => Test::Interrupt::env( step => 'detach' ) } );
        $db1->start;
        $cluster->heal;
        $db2->stop_replica->start_replica->wait_until_received($db1);
        is fail_over($cluster)->exit,                                            10, 'the rerun leaves it behind';
        is $cluster->run( 'masterha_rejoin', '--host=' . $db2->hostname )->exit, 0,  'for a rejoin';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
    };

    subtest "$combination->{name}: two managers, each with its own work dir" => sub {
        my $cluster = crashed_with_fence($combination);
        my @other   = (
            '--workdir=' . $cluster->dir . '/other',
            '--new_master_host=' . $cluster->server('db2')->hostname,
            '--new_master_port=' . $cluster->server('db2')->port
        );
        my $first  = paused_at( $cluster, 'repoint_replicas' );
        my $second = $cluster->spawn( dead_switch( $cluster, @other ) );
        wait_for 'the second to wait for the lock', sub {
            $cluster->server('db2')
                ->value(q{SELECT COUNT(*) FROM information_schema.processlist WHERE state = 'User lock'});
        };
        $first->kill;
        is $second->finish,           1,     'the second refuses when the first has died half way';
        is writable($cluster),        'db3', 'there is one master';
        is fail_over($cluster)->exit, 0,     'the first is finished by its own command';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
    };

    subtest "$combination->{name}: a stale journal is refused" => sub {
        my $cluster = crashed_with_fence($combination);
        my ( undef, $db2, $db3 ) = $cluster->servers;
        fail_over( $cluster, { env => Test::Interrupt::env( step => 'level_new_master' ) } );

        # Meanwhile someone promotes db2 by hand.
        $db2->stop_replica->reset_replica->sql('SET GLOBAL read_only = 0');
        $db3->change_source($db2);
        for my $run ( fail_over($cluster), $cluster->run('masterha_manager') ) {
            is $run->exit, 1, 'refused';
            like $run->log, qr/cannot be resumed, because the servers have changed/, 'with the reason';
        }
        is writable($cluster), 'db2', 'and nothing is changed';
        ok $db3->replicates_from($db2), 'nor repointed';
    };

    subtest "$combination->{name}: a full disk, and a planted state directory" => sub {
        my $cluster = crashed_with_fence($combination);
        my $state   = $cluster->workdir . '/app.state';
        mkdir $_ for $cluster->workdir, $cluster->dir . '/planted';
        symlink $cluster->dir . '/planted', $state or die "symlink: $!";
        like fail_over($cluster)->log, qr/app[.]state is a symbolic link/, 'a link is not followed';
        unlink $state;

        if ( $cluster->can_partition ) {
            mkdir $state, oct 700;
            chown 65_534, -1, $state;
            like fail_over($cluster)->log, qr/app[.]state belongs to uid 65534/, "nor is another user's directory used";
            chown 0, -1, $state;
            system( qw(mount -t tmpfs -o size=4k -o mode=700 full), $state ) == 0 or die 'cannot mount';
            spew( "$state/filler", 'x' x 4096 );
            my $run = fail_over($cluster);
            is $run->exit, 1, 'a full disk refuses the failover';
            like $run->log, qr/No space left on device.*manager_workdir/, 'with the cause';
            isnt $cluster->server('db2')->replica_status->{Slave_IO_Running}, 'No', 'before anything is changed';
            system( 'umount', $state ) == 0 or die 'cannot unmount';
        }
        is fail_over($cluster)->exit, 0, 'afterwards it works';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        my @files = glob "$state/spool/*/* $state/history/* " . $cluster->workdir . '/saved_master_binlog_*';
        is_deeply [ grep { ( stat $_ )[2] & oct 77 } $state, @files ], [],
            'other users can read neither state nor spool';
        ok @files > 3, 'of which there is some';
        is_deeply [
            grep {
                my $text = slurp($_);
                grep { index( $text, $cluster->password($_) ) >= 0 } qw(mha repl)
            } glob("$state/history/*"),
            $cluster->log_file
            ],
            [], 'no password is stored or logged';
    };
}

done_testing;
