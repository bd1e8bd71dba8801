use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Failover qw(fail_over);
use Test::Interrupt;
use Test::More;
use Test::Rejoin     qw(crash_and_fail_over refuses rejoin rejoin_command rejoins state_of);
use Test::Switchover qw(start_statement wait_for_session);

# What a crash leaves that no log shows, and what happens to a rejoin that is killed or frozen.

my %UNFLUSHED = ( exit => 2, says => qr/has crashed.*innodb_flush_log_at_trx_commit=0/ );

sub an_unflushed_innodb ($combination) {
    my $cluster = Test::Cluster->new( %$combination, servers => 4, options => { innodb_flush_log_at_trx_commit => 0 } );
    my ( $db1, undef, $db3, $db4 ) = $cluster->servers;
    $cluster->write_config( map { $_ => { ignore_fail => 1 } } qw(db3 db4) );
    $cluster->ledger->write(3);
    $cluster->catch_up;
    $db4->shutdown;
    $_->crash for $db3, $db1;
    crash_and_fail_over( $cluster, db1 => 'db2' );
    $_->start( wait => 0 ) for $db1, $db3, $db4;
    $_->wait_until_up      for $db1, $db3, $db4;
    $db3->stop_replica;
    refuses( $cluster, 'db1', %UNFLUSHED, title => 'the master that crashed is refused' );
    refuses( $cluster, 'db3', %UNFLUSHED, title => 'so is a replica whose position is not kept in InnoDB' );
    return rejoins( $cluster, 'db4', 'but not one that was shut down' );
}

# As after a crash within CHANGE MASTER.
sub a_relay_log_that_is_gone ($combination) {
    my $cluster = Test::Cluster->new(%$combination);
    my $db3     = $cluster->server('db3');
    $cluster->write_config( db3 => { ignore_fail => 1 } );
    $cluster->ledger->write(3);
    $cluster->catch_up;
    $db3->shutdown;
    unlink glob $db3->local_path( $db3->datadir ) . '/db3-relay.*';
    crash_and_fail_over( $cluster, db1 => 'db2' );
    $db3->start;
    return like rejoin( $cluster, 'db3' )->stderr, qr/damaged its relay log.*--rebuild/, 'the rejoin names the way out';
}

sub a_setting_that_the_restart_forgets ($combination) {
    my $cluster = Test::Cluster->new( %$combination, servers => 2 );
    my $db1     = $cluster->server('db1');
    $cluster->write_config( fence => 1 );
    $db1->sql('SET GLOBAL innodb_flush_log_at_trx_commit = 0');
    my $manager = $cluster->start_manager;
    $db1->crash;
    is $manager->finish, 0, 'the failover completes';
    $db1->start;
    return refuses( $cluster, 'db1', %UNFLUSHED, title => 'the manager has remembered it' );
}

# As under systemd. The failover then finds the end of the binlog in a file that is newer than the crash.
sub a_restart_before_the_failover_ends ($combination) {
    my $cluster = Test::Cluster->new( %$combination, servers => 2, options => { innodb_flush_log_at_trx_commit => 0 } );
    my $db1     = $cluster->server('db1');
    $cluster->ledger->write(3);
    $cluster->catch_up;
    $db1->crash;
    my $killed = fail_over( $cluster, { env => Test::Interrupt::env( step => 'commit' ) } );
    is $killed->exit, 137, 'the failover is interrupted';
    $db1->start->shutdown;
    is fail_over($cluster)->exit, 0, 'and finished after the old master has been back';
    $db1->start;
    return refuses( $cluster, 'db1', %UNFLUSHED, title => 'its crash still counts' );
}

sub work_that_was_under_way ($combination) {
    my $cluster = Test::Cluster->new( %$combination, servers => 2 );
    my ( $db1, $db2 ) = $cluster->servers;
    $cluster->write_config( fence => 1 );
    $db1->sql($_) for 'CREATE TABLE app.old (n INT) ENGINE = MyISAM', 'INSERT INTO app.old VALUES (1), (2)';
    my $client = $db1->connect('app');
    $client->do($_) for q{XA START 'x'}, 'INSERT INTO app.marker VALUES (-1)', q{XA END 'x'}, q{XA PREPARE 'x'};
    $db1->sql('FLUSH LOCAL ENGINE LOGS');    # MySQL 5.7 does not write it at once, so a crash can lose it
    my $slow = start_statement( $db1->connect('app'), 'UPDATE app.old SET n = n + 10 + SLEEP(60 * (n - 1))' );
    wait_for_session( $db1, q{state = 'User sleep'} );
    $cluster->catch_up;
    crash_and_fail_over( $cluster, db1 => 'db2' );
    $_->{InactiveDestroy} = 1 for $client, $slow;
    $db1->start;

    my $said = rejoin( $cluster, 'db1', '--dry_run' )->stderr;
    like $said, qr/has crashed, and these tables cannot roll back.*: app[.]old[.]/, 'the MyISAM table is named';
    like $said, qr/prepared XA transactions: 'x','',1[.] End them on \S+ only/,     'so is the XA transaction';
    return if $db1->is_mariadb;              # its read_only stops the commit
    $db1->connect('app')->do(q{XA COMMIT 'x'});
    return refuses(
        $cluster, 'db1',
        exit  => 2,
        says  => qr/ 1 extra transaction .*XA COMMIT/ms,
        title => 'a commit that passed the fence is found'
    );
}

sub a_crash_within_xa_commit ($combination) {
    my $cluster = Test::Cluster->new( %$combination, servers => 2, semi_sync => 1 );
    my ( $db1, $db2 ) = $cluster->servers;
    my $client = $db1->connect('app');
    $client->do($_) for q{XA START 'x'}, 'INSERT INTO app.marker VALUES (-1)', q{XA END 'x'}, q{XA PREPARE 'x'};
    $cluster->catch_up->hold('db2');
    start_statement( $client, q{XA COMMIT 'x'} )->{InactiveDestroy} = 1;
    wait_for_session( $db1, q{state LIKE '%semi-sync ACK%'} );
    crash_and_fail_over( $cluster, db1 => 'db2' );
    is $db2->value('SELECT id FROM app.marker'),        -1,    'the commit was in the binlog';
    is $db1->start->value('SELECT id FROM app.marker'), undef, 'but not in InnoDB';
    return refuses(
        $cluster, 'db1',
        exit  => 2,
        says  => qr/prepared XA transactions are 'x','',1, but should be none/,
        title => 'so the old master is refused'
    );
}

sub a_kill_after_a_replay ($combination) {
    needs_root 'Keeping mysqld from its loopback';
    my $cluster = Test::Cluster->new(%$combination);
    my ( $ledger, $db1 ) = ( $cluster->ledger, $cluster->server('db1') );
    $cluster->write_config( fence => 1 );
    for my $move ( [qw(db1 db2)], [qw(db2 db3)] ) {
        $ledger->write( 3, on => $move->[0] );
        crash_and_fail_over( $cluster, @$move, '--remove_dead_master_conf' );
    }
    $db1->start;
    $db1->host->spawn_on_network( 'nft',
              'add table ip no_feeder; add chain ip no_feeder out { type filter hook output priority 0; }; '
            . 'add rule ip no_feeder out ip daddr 127.0.0.1 tcp flags == syn reject with tcp reset' )->check;

    my $kill = Test::Interrupt::env( class => 'MasterHA::Recovery::Replay', step => 'run', after => 1 );
    is $cluster->run( rejoin_command( $cluster, 'db1' ), { env => $kill } )->exit, 128 + 9, 'it is killed';
    my $run = rejoin( $cluster, 'db1' );
    is $run->exit, 0, 'the rerun does not take the replay for writes of its own' or diag $run->stderr;
    is $db1->value('SELECT @@super_read_only'), 1, 'super_read_only is back' if !$db1->is_mariadb;
    return $cluster->is_intact( master => 'db3', replicas => ['db1'] );
}

sub a_promotion_while_it_is_frozen ($combination) {
    my $cluster = Test::Cluster->new( %$combination, servers => 2 );
    my ( $db1, $db2 ) = $cluster->servers;
    $cluster->write_config( fence => 1 );
    crash_and_fail_over( $cluster, db1 => 'db2' );
    $db1->start;
    my $freeze = Test::Interrupt::env( class => 'MasterHA::Operation::Rejoin', step => 'attach', signal => 'STOP' );
    my $run    = $cluster->spawn( rejoin_command( $cluster, 'db1' ), { env => $freeze } );
    wait_for 'the rejoin to freeze', sub { Test::Interrupt::has_stopped( $run->pid ) };
    $db2->sql('SET GLOBAL read_only = 1');
    $db1->sql('SET GLOBAL read_only = 0');
    $db2->change_source($db1);

    my $before = state_of( $cluster, 'db1' );
    is $run->signal('CONT')->finish, 1, 'it stops';
    like $run->stderr, qr/changed the cluster meanwhile: .* is writable/, 'and says why';
    return is_deeply state_of( $cluster, 'db1' ), $before, 'the server that is now the master is left alone';
}

for (
    # Elsewhere a replica keeps its position in InnoDB.
    [ an_unflushed_innodb => 'mariadb:position', { at_most => [qw(mariadb:position mysql-5.7 mysql:gtid)] } ],
    [ a_setting_that_the_restart_forgets => 'mariadb:gtid' ],
    [ a_restart_before_the_failover_ends => 'mysql-8.4:position' ],
    [ work_that_was_under_way            => 'mysql-8.0:position' ],

    # The error is MariaDB's, and with GTIDs the proof needs no relay log.
    [ a_relay_log_that_is_gone => 'mariadb:gtid', { at_most => ['mariadb:gtid'] } ],

    # MySQL 8 repairs this itself.
    [ a_crash_within_xa_commit => 'mariadb:gtid', { at_most => ['mariadb'] } ],

    # With GTIDs, it fetches what it lacks by replicating.
    [ a_kill_after_a_replay          => 'mysql-5.7:position', { at_most => ['position'] } ],
    [ a_promotion_while_it_is_frozen => 'mariadb:gtid' ],
    )
{
    my ( $case, @usual ) = @$_;
    subtest "$_->{name}: " . $case =~ tr/_/ /r => main->can($case), $_ for usually(@usual);
}

done_testing;
