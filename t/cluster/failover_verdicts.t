use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use Test::Cluster;
use Test::Daemon   qw(ctl soon obstacles_of view_of wait_for_two_pings);
use Test::Failover qw(fail_over no_perl_noise);
use Test::Interrupt;
use Test::Lease qw(suspend_lease);
use Test::More;
use Test::Rejoin     qw(refuses);
use Test::Switchover qw(wait_for_session);
use Test::Watch      qw(alarm_text lose_host verdict_of wait_for_check wait_for_count);

needs_root 'cutting the network';

# Returns how the loss of these commits is told. With no GTIDs and no binlog to read, only their size is known.
sub write_and_measure {
    my ( $cluster, $count ) = @_;
    my $db1   = $cluster->server('db1');
    my $start = $db1->binlog_position->{position};
    $cluster->ledger->write($count);
    return "$count transactions" if $cluster->gtid || $db1->is_mariadb;
    return $db1->binlog_position->{position} - $start . ' bytes of commits';
}

for my $combination ( usually('mysql-8.4:gtid') ) {
    subtest "$combination->{name}: the only semi-sync replica with some commits restarts" => sub {
        my $cluster = Test::Cluster->new( %$combination, semi_sync => 1 );
        my $db2     = $cluster->server('db2');
        $cluster->write_config( default => { max_failover_loss => 600 } );
        my $manager = $cluster->start_manager;
        $db2->stop_sql_thread;
        my $loss = write_and_measure( $cluster->hold('db3'), 20 );
        $db2->crash;
        unlink glob $db2->local_path( $db2->datadir ) . '/db2-relay.*';
        $cluster->partition( 'db1', 'db2' );
        $db2->start( arguments => ['--relay-log-recovery=1'] );
        wait_for_check($cluster);
        wait_for_count($cluster);
        lose_host($cluster);
        is $manager->finish, 0, 'the failover completes';
        like verdict_of($manager), qr/\Alost \(at least $loss.*db2/, 'the verdict has the count, and names it';
        like $manager->log,        qr/^app: MySQL Master failover .* lost at least $loss$/m, 'so has the subject';
        no_perl_noise($manager);
    };
}

# Returns once the manager stands still at that point.
sub frozen_at {
    my ( $cluster, $class, $step, $cause ) = @_;
    my %point   = ( class => "MasterHA::$class", step => $step, signal => 'STOP' );
    my @options = ( { env => Test::Interrupt::env(%point) } );
    my $manager = $cause ? $cluster->start_and_arm(@options) : $cluster->spawn( 'masterha_manager', @options );
    $cause->() if $cause;
    wait_for 'the manager to freeze', sub { Test::Interrupt::has_stopped( $manager->pid ) };
    return $manager;
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: the master restarts without semi-sync while the manager is frozen" => sub {
        my $cluster = Test::Cluster->new( %$combination, semi_sync => 1 );
        $cluster->write_config( fence => 'off' );

        # With an answer in hand, which is from before the restart.
        my $manager = frozen_at( $cluster, 'Monitor::Watch', '_note_look' );
        $cluster->hold(qw(db2 db3))->server('db1')->crash->start;
        $cluster->ledger->write(10);
        lose_host($cluster);
        $manager->signal('CONT');
        is $manager->finish, 0, 'the failover completes';
        like verdict_of($manager), qr/\Aunknown .*not watched to its end/, 'the record proves nothing';
    };

    subtest "$combination->{name}: it is opened by hand between its death and the failover" => sub {
        my $cluster = Test::Cluster->new( %$combination, semi_sync => 1 );
        my $db1     = $cluster->server('db1');
        my $manager = frozen_at( $cluster, 'Operation::Failover', 'run', sub { $db1->crash } );
        $db1->start(
            arguments => [
                qw(--skip-networking --read-only=0),
                $db1->is_mariadb ? '--transaction-read-only=0' : '--super-read-only=0'
            ]
        );
        $cluster->ledger->write(10);
        $db1->crash->stop_sshd;
        $manager->signal('CONT');
        is $manager->finish, 0, 'the failover completes';
        like verdict_of($manager), qr/\Aunknown .*not watched to its end/, 'the record proves nothing';
    };

    subtest "$combination->{name}: semi-sync is on again before the manager is back" => sub {
        my $cluster = Test::Cluster->new( %$combination, semi_sync => 1 );
        my $db1     = $cluster->server('db1');
        $cluster->write_config( fence => 'off' );
        my $manager = $cluster->start_manager->signal('STOP');
        $cluster->partition( 'db1', [qw(db2 db3)] );
        $db1->crash->start;
        $cluster->ledger->write(10);
        my $client = $db1->enable_semi_sync_source->connect('root');
        $client->do( 'INSERT INTO app.marker VALUES (1)', { async => 1 } );
        wait_for_session( $db1, q{state LIKE '%semi-sync%'} );
        $manager->signal('CONT');
        wait_for_check($cluster);
        wait_for_two_pings($cluster);
        lose_host($cluster);
        is $manager->finish, 0, 'the failover completes';
        like verdict_of($manager), qr/\Aunknown .*semi-sync may have been off/, 'it vouches for nothing before';
    };
}

for my $combination ( usually('mysql-9.6:position') ) {
    subtest "$combination->{name}: the semi-sync time-out is shortened between two checks" => sub {
        my $cluster = Test::Cluster->new( %$combination, semi_sync => 1, servers => 2 );
        my $db1     = $cluster->server('db1');

        # A lease would freeze the master soon after the cut, perhaps before the writes.
        $cluster->write_config( fence => 'off', default => { ping_interval => 0.5 } );
        my $manager = $cluster->start_manager;
        $db1->sql( sprintf 'SET GLOBAL rpl_semi_sync_%s_timeout = 200', $db1->build->is_modern ? 'source' : 'master' );
        wait_for_two_pings($cluster);
        $cluster->partition( 'db1', [qw(manager db2)] )->ledger->write( 3, on => 'db1' );
        $db1->crash;
        is $manager->finish, 0, 'the failover completes';
        like verdict_of($manager), qr/\Aunknown .*stops waiting after 0.2 s/, 'the verdict goes by the new one';
    };
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}: a semi-sync replica that is not in the config" => sub {
        my $cluster = Test::Cluster->new( %$combination, semi_sync => 1, servers => 4 );
        my $db4     = $cluster->server('db4');
        $cluster->write_config( db4 => undef );
        my $check = $cluster->run('masterha_check_repl');
        is $check->exit, 1, 'is an error';
        like $check->stdout, qr/error .* also serves db4 .* semi-sync/, 'by name';

        $db4->stop_replica;
        wait_for 'the master to miss it', sub {
            $cluster->ledger->write(1);
            $cluster->run('masterha_check_repl')->exit == 0;
        };
        my $manager = $cluster->start_manager;
        $db4->start_replica;
        $manager->wait_for_log(qr/also serves db4/);
        $cluster->hold(qw(db2 db3))->ledger->write(20);
        lose_host($cluster);
        is $manager->finish, 0, 'one that comes later does not prevent a failover';
        like verdict_of($manager), qr/\A(?:lost|unknown) .*does not know/, 'but the verdict reckons with it';
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: the master goes on without its binlog" => sub {
        my $cluster = Test::Cluster->new( %$combination,
            $combination->{build} eq 'mariadb' ? () : ( options => { binlog_error_action => 'IGNORE_ERROR' } ) );
        my $db1 = $cluster->server('db1');
        $cluster->write_config( fence => 1 );
        my $manager = $cluster->start_manager;
        chmod oct 500, $db1->local_path( $db1->datadir ) or die "Cannot chmod: $!";
        ok !eval { local $db1->dbh->{HandleError} = undef; $db1->dbh->do('FLUSH LOCAL BINARY LOGS') },
            'it cannot rotate';
        $cluster->ledger->write(18);
        like alarm_text( $cluster, qr/binlog/ ), qr/stopped writing its binlog/, 'an alarm';
        is ctl( $cluster, 'status' )->exit, 3, 'the status is not good';

        $manager->kill;
        $db1->crash;
        my @plan = ( '--skip_change_master', '--skip_disable_read_only' );
        like verdict_of( fail_over( $cluster, @plan ) ), qr/\Aunknown .*stopped writing/, 'the verdict';
        like verdict_of( fail_over( $cluster, '--ignore_last_failover' ) ), qr/\Aunknown .*without a binlog/,
            'with no record, the end of the binlog shows it';
        ok !-e $cluster->workdir . '/app.binlog.alarm', 'the alarm does not pass to the new master';

        chmod oct 700, $db1->local_path( $db1->datadir ) or die "Cannot chmod: $!";
        $db1->start;
        refuses(
            $cluster, 'db1',
            exit  => 2,
            says  => qr/has diverged: .*(?:stopped writing its|without a) binlog/,
            title => 'it is not rejoined with the rows that no log has'
        );
    };
}

for my $combination ( usually('mariadb:gtid') ) {
    for my $rotations ( 0, 3 ) {
        subtest
            "$combination->{name}: the master's binlog is reset, and passes its old position, with $rotations rotations"
            => sub {
            my $cluster = Test::Cluster->new(%$combination);
            my $db1     = $cluster->server('db1');
            $cluster->write_config( fence => 1 );
            $cluster->ledger->write(3);
            my $manager = $cluster->catch_up->start_and_arm;
            $manager->signal('STOP');
            my $resume_lease = suspend_lease($db1);
            $cluster->server($_)->stop_replica for qw(db2 db3);
            my $second = time;
            wait_for 'the next second, by which the files differ', sub { time > $second };
            $db1->reset_binlog;
            $db1->sql('FLUSH LOCAL BINARY LOGS') for 1 .. $rotations;
            $cluster->ledger->write(23);
            $cluster->server($_)->start_replica for qw(db2 db3);
            $resume_lease->();
            $manager->signal('CONT');
            like alarm_text( $cluster, qr/begun again/ ), qr/binlog \S+ has been begun again/, 'an alarm';

            wait_for_check($cluster);
            lose_host($cluster);
            $manager->finish;
            like $manager->log, qr/^loss verdict: lost|Refusing to replace/m, 'the failover knows of the loss';
            };
    }
}

for my $combination ( usually('mysql-5.7:position') ) {
    subtest "$combination->{name}: the only replica needs a binlog that is purged" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2 );
        my ( $db1, $db2 ) = $cluster->servers;
        $cluster->write_config( fence => 1 );
        $db2->stop_io_thread;
        $cluster->ledger->write(10);
        $db1->sql('FLUSH LOCAL BINARY LOGS');
        $cluster->ledger->write(10);
        wait_for 'the purge', sub {
            $db1->sql(q{PURGE BINARY LOGS TO 'db1-bin.000002'});
            $db1->rows('SHOW BINARY LOGS') == 1;
        };
        $db2->start_io_thread;
        $db1->crash;

        my $run = fail_over($cluster);
        is $run->exit, 1, 'the failover is refused';
        like $run->log, qr/lose at least 10 transactions .* restarting the master would lose nothing.*--accept_loss/,
            'with the amount and the way to override it';
        ok $db1->start->is_writable, 'and the master can be started as it was';
        $db1->crash;
        $run = fail_over( $cluster, qw(--accept_loss --ignore_last_failover) );
        is $run->exit, 0, '--accept_loss promotes it';
        like verdict_of($run), qr/\Alost \(at least 10 transactions/, 'and the verdict has the count';
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: no replica has received anything for a long time" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        $cluster->write_config( default => { max_failover_loss => 1 } );
        $cluster->ledger->write(1);
        my $manager = $cluster->catch_up->start_manager;
        $cluster->server($_)->stop_io_thread for qw(db2 db3);
        my $loss = write_and_measure( $cluster, 30 );
        like alarm_text( $cluster, qr/no replica is receiving/ ), qr/no replica is receiving/, 'an alarm';
        ok soon( sub { obstacles_of( view_of($cluster) ) eq 'replicas_behind' } ), 'then a failover is not possible';

        wait_for_count($cluster);
        lose_host($cluster);
        is $manager->finish, 1, 'and is refused';
        like $manager->log, qr/would lose at least $loss .* max_failover_loss/, 'with the count';
        ok !-e $cluster->workdir . '/app.failover.error', 'before anything was changed';
        is fail_over( $cluster, '--ssh_reachable=0' )->exit, 1, 'by hand too';
        my $run = fail_over( $cluster, qw(--ssh_reachable=0 --accept_loss) );
        like verdict_of($run), qr/\Alost \(at least $loss/, 'until the loss is accepted';
        $cluster->is_intact( master => 'db2', replicas => ['db3'], allow_loss => 1 );
    };
}

done_testing;
