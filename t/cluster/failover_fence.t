use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Failover qw(no_perl_noise paused_at report_line spread_replicas);
use Test::More;

# A window of a minute: whatever happens here within the tests' deadlines did not wait for it.
my %PATIENT = ( fence => 1, default => { ping_interval => 20 }, db2 => { candidate_master => 1 } );

for my $combination ( usually('mysql-8.4:position') ) {
    subtest "$combination->{name}: a proved crash, and a supervisor that restarts mysqld at once" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my $old     = $cluster->server('db1');
        $cluster->write_config(%PATIENT);
        my $manager = $cluster->start_manager;
        $cluster->ledger->start->wait_for_writes(5);
        $old->crash->start( wait => 0 );

        is $manager->finish(30), 0, 'the failover does not wait for the window';
        is report_line( $manager, 'fenced' ),       'yes',       'it is fenced';
        is report_line( $manager, 'loss verdict' ), 'none lost', 'the verdict';
        like $manager->log, qr/^Fence file on the old master: \Q${\ $old->fence_file }/m, 'the report names the file';
        $old->is_running ? $old->wait_until_up : $old->start;
        ok !$old->is_writable, 'the old master comes back read-only';
        $cluster->ledger->wait_for_writes( 10, on => 'db2' );
        $cluster->is_intact( master => 'db2', replicas => ['db3'] );
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: a quick clean restart, then a freeze" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my $old     = $cluster->server('db1');
        $cluster->write_config(%PATIENT);
        my $manager = $cluster->start_manager;
        $old->shutdown->start;
        my $pid = $old->pid;
        wait_for 'monitoring to go on',       sub { ( () = $manager->log =~ /succeeded, waiting until/g ) == 2 };
        wait_for 'the master to be reopened', sub { $old->is_writable };
        is_deeply [ $old->pid, $old->is_running, $old->is_writable ], [ $pid, 1, 1 ], 'no failover, and no kill';
        $manager->signal('TERM');
        is $manager->finish, 1, 'the manager is stopped';
        ok !-e $old->local_path( $old->fence_file ), 'and leaves no fence file';

        $cluster->server($_)->stop_io_thread->start_io_thread for qw(db2 db3);
        $cluster->write_config( %PATIENT, default => { ping_interval => 0.3 } );
        $manager = $cluster->start_manager;
        $cluster->ledger->start->wait_for_writes(5);
        $old->freeze;
        is $manager->finish,                  0,     'a frozen master is replaced';
        is report_line( $manager, 'fenced' ), 'yes', 'behind the fence';
        ok !$old->is_running, 'so it cannot be continued';
        $cluster->ledger->wait_for_writes( 5, on => 'db2' );
        $cluster->is_intact( master => 'db2', replicas => ['db3'] );
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: the last check had no SSH, and the failover has" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my $old     = $cluster->server('db1');
        my $manager = $cluster->start_manager;
        $old->stop_sshd;
        $manager->wait_for_log(qr/the fence would not hold: its host cannot be reached/);
        $manager->signal('STOP');
        $old->crash->start_sshd;
        $manager->signal('CONT');
        is $manager->finish,                  0,     'the master is replaced';
        is report_line( $manager, 'fenced' ), 'yes', 'and its process is still known';
    };

    subtest "$combination->{name}: the old master restarts in mid-failover" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my $old     = $cluster->server('db1');
        $cluster->write_config( fence => 'off', db3 => { candidate_master => 1 } );
        spread_replicas($cluster);
        $old->crash;
        my $run = paused_at( $cluster, 'commit' );
        $old->start;
        $run->signal('CONT');
        is $run->finish, 1, 'without a fence, the failover is given up';
        like $run->log, qr/is back and writable, so it stays the master/, 'and says why';
        $cluster->heal;
        $cluster->server($_)->stop_io_thread->start_io_thread for qw(db2 db3);
        $cluster->is_intact( master => 'db1', replicas => [qw(db2 db3)] );

        $cluster->write_config( fence => 1, db3 => { candidate_master => 1 } );
        my $monitor = $cluster->start_manager;
        $monitor->signal('TERM');
        $monitor->finish;
        $cluster->ledger->start->wait_for_writes(5);
        $old->crash;
        $run = paused_at( $cluster, 'commit' );
        $old->start;
        $run->signal('CONT');
        is $run->finish, 0, 'with a fence, it goes on';
        $cluster->ledger->wait_for_writes( 10, on => 'db3' );
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        no_perl_noise($run);
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: INSERT and CONNECT pings" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my $old     = $cluster->server('db1');
        $cluster->write_config( fence => 1, default => { ping_type => 'CONNECT' } );
        my $connects = sub { $old->row(q{SHOW GLOBAL STATUS LIKE 'Connections'})->{Value} };
        my $manager  = $cluster->start_manager;
        my $before   = $connects->();
        wait_for 'a new connection with each ping', sub { $connects->() >= $before + 3 };
        like $manager->log, qr/Ping\(CONNECT\) succeeded/, 'CONNECT';
        $manager->signal('TERM');
        $manager->finish;

        $cluster->write_config( fence => 1, default => { ping_type => 'INSERT' }, db2 => { candidate_master => 1 } );
        $manager = $cluster->start_manager;
        is $old->value('SELECT COUNT(*) FROM infra.chk_masterha'), 1, 'INSERT writes its row';
        my $lock = $old->connect('root');
        $lock->do('FLUSH TABLES WITH READ LOCK');
        $manager->wait_for_log(qr/there is no failover: the ping waits for a lock/);
        $manager->wait_for_log(qr/Connection failed 4 time/);
        $lock->disconnect;
        wait_for 'monitoring to go on', sub { ( () = $manager->log =~ /succeeded, waiting until/g ) == 2 };
        unlike $manager->log, qr/Master is down/, 'a write that waits for a lock is no death';

        $old->sql_unlogged('CREATE TRIGGER infra.stall BEFORE INSERT ON infra.chk_masterha FOR EACH ROW DO SLEEP(100)');
        is $manager->finish,                  0,     'a write that stalls for no such reason is';
        is report_line( $manager, 'fenced' ), 'yes', 'behind the fence';
        ok !$old->is_running, 'which has ended the stalled master';
        $cluster->is_intact( master => 'db2', replicas => ['db3'] );
    };
}

done_testing;
