use v5.26;
use warnings;
use experimental 'signatures';

# Rebuilds that take too long for t/: a kill at every step, a failover in mid-copy, the other donors, routes and layouts,
# and rebuild_script. MASTERHA_TEST_ALL=1 widens them.

use FindBin;
use lib "$FindBin::Bin/../t/lib";
use Test::Cluster;
use Test::Cluster::ProcessTable qw(descendants program_of);
use Test::Cluster::Util         qw(slurp spew);
use Test::Daemon                qw(monitors);
use Test::Healing               qw(checked_again is_whole);
use Test::Interrupt;
use Test::More;
use Test::Rebuild qw(configure is_asked_to_start leftovers rebuild rebuilds rebuilds_in_history start_rebuild);
use Test::Rejoin  qw(crash_and_fail_over refuses rejoins);

needs_root 'hosts of their own';

# MySQL 5.7 has no method but a script.
my $BUILT_IN = { at_most => [qw(mariadb mysql-8.0+)] };

sub at_step ( $step, %how ) {
    return { env => Test::Interrupt::env( class => 'MasterHA::Operation::Rebuild', step => $step, %how ) };
}

sub is_copying ($server) {
    return scalar grep { program_of($_) eq 'mariadb-backup' } descendants($$) if $server->is_mariadb;
    return eval { $server->value(q{SELECT COUNT(*) FROM performance_schema.clone_status WHERE state = 'In Progress'}) };
}

# Keeps a copy of this donor from ending soon. Returns the function that ends that.
sub slow_down_copies ($donor) {
    if ( $donor->is_mariadb ) {
        my $session = $donor->connect;
        $session->do('BACKUP STAGE START');
        return sub () { $session->disconnect };
    }
    $donor->run(qw(tc qdisc add dev eth0 root tbf rate 16mbit burst 128kb latency 20ms))->check;
    return sub () { $donor->run(qw(tc qdisc del dev eth0 root))->check };
}

for my $combination ( usually( 'mariadb:gtid', $BUILT_IN ) ) {
    subtest "kills, $combination->{name}" => sub {
        my $cluster = Test::Cluster->new( %$combination, semi_sync => 1 );
        my $db2     = $cluster->server('db2');
        configure($cluster);
        $cluster->ledger->start( on => ['db1'] );
        for my $step (qw(step_aside save_extras copy stop swap start point rejoin catch_up remove_old close_record)) {
            my $run = rebuild( $cluster, db2 => at_step($step) );
            is $run->exit, 137, "killed before $step" or diag $run->stderr;
            ok( ( grep { $_ eq 'old' } leftovers( $cluster, 'db2' ) ), 'the old data is kept' )
                if $step =~ /\A(?:start|point|rejoin|catch_up|remove_old)\z/;
        }
        rebuilds( $cluster, db2 => 'the last run finishes it' );
        $cluster->is_intact( master => 'db1', replicas => [qw(db2 db3)] );

        $cluster->ledger->start( on => ['db1'] );
        is rebuild( $cluster, db2 => at_step('point') )->exit, 137, 'another is brought to where it needs a channel';
        my $statement = 0;
        while ( ++$statement ) {
            my $run = rebuild( $cluster, db2 => { env => Test::Interrupt::env( statement => $statement ) } );
            next if $run->exit == 137;
            is $run->exit, 0, "and killed after each statement, up to number $statement" or diag $run->stderr;
            last;
        }
        $cluster->is_intact( master => 'db1', replicas => [qw(db2 db3)] );
        is_deeply [ leftovers( $cluster, 'db2' ) ], [], 'nothing is left';
    };
}

for my $combination ( usually( qw(mariadb:position mysql-8.0:position), $BUILT_IN ) ) {
    subtest "failovers, $combination->{name}" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 4 );
        my ( $ledger, $db1, $db2, $db3 ) = ( $cluster->ledger, $cluster->servers );
        configure( $cluster, map { $_ => { candidate_master => 1 } } qw(db2 db3) );
        my $manager = $cluster->start_manager;
        my $release = slow_down_copies($db3);
        my @donor   = '--donor_host=' . $db3->hostname;
        $ledger->start;

        my $run = start_rebuild( $cluster, db2 => @donor );
        $run->wait_for_log(qr/Copying: \d+ MB at \d+ MB\/s/);
        ok is_copying($db2), 'a copy is under way, and shows its progress';
        like rebuild( $cluster, 'db2' )->stderr, qr/A rebuild of that server is running/, 'a second one is refused';
        $run->kill;
        ok wait_for( 'the copy to end', sub { !is_copying($db2) } ), 'it ends with a command that is killed';
        like $cluster->run('masterha_check_repl')->log, qr/its rebuild is unfinished/, 'the check tells of it';

        $run = start_rebuild( $cluster, db2 => @donor );
        $run->wait_for_log(qr/Copying: /);
        $db1->crash;
        is $manager->finish, 0, 'the master is failed over meanwhile';
        is $run->finish,     1, 'the rebuild gives way';
        like $run->stderr, qr/makes way.*old data is untouched/s, 'and says so';
        ok !is_copying($db2), 'and leaves the donor alone';
        $release->();
        $cluster->is_intact( master => 'db3', replicas => ['db4'], name => 'the donor is the master' );

        $db1->start;
        rejoins( $cluster, 'db1' );
        $ledger->start( on => ['db3'] );
        is rebuild( $cluster, db2 => at_step('start') )->exit, 137, 'the next is killed while mysqld is down';
        $ledger->wait_for_writes(5)->stop;
        crash_and_fail_over( $cluster, db3 => 'db4' );
        $ledger->write( 3, on => 'db4' );
        rebuilds( $cluster, db2 => 'that keeps no failover from running, and it goes on under the next master' );
        $cluster->is_intact( master => 'db4', replicas => [qw(db1 db2)] );
    };
}

for my $combination ( usually( qw(mariadb:gtid mysql-9.6:position), $BUILT_IN ) ) {
    subtest "empty server, $combination->{name}" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2, sources => { db2 => undef }, channel => 'main' );
        my ( $ledger, $db1, $db2 ) = ( $cluster->ledger, $cluster->servers );
        $db2->shutdown->run(qw(install -d -o nobody /var/lib/logs))->check;
        spew( $db2->local_path( $db2->conf_dir . '/conf.d/logs.cnf' ), "[mysqld]\nlog_bin=/var/lib/logs/bin\n", '644' );
        $db2->start->sql_unlogged( 'CREATE DATABASE own', 'CREATE TABLE own.notes (id INT)' );
        $db1->sql(
            'CREATE EVENT app.nightly ON SCHEDULE EVERY 1 DAY STARTS NOW() + INTERVAL 1 DAY DO DELETE FROM app.marker');

        my %refusal = ( exit => 1, flags => [qw(--rebuild --interactive=0)] );
        $ledger->write(3);
        $db2->sql_unlogged( 'CREATE DATABASE app', 'CREATE TABLE app.ledger (id INT)' );
        configure( $cluster, db2 => { ssh_host => $db1->hostname } );
        refuses(
            $cluster, 'db2', %refusal,
            says  => qr/not the one that answers/,
            title => "the master's host is not taken for its own"
        );
        configure( $cluster, db2 => { mysqld_stop_command => undef } );
        refuses(
            $cluster, 'db2', %refusal,
            says  => qr/Set mysqld_stop_command/,
            title => 'it must know how to stop mysqld'
        );

        # The donor's host cannot log in to the other.
        spew( $db1->host->disk . '/var/lib/bin/ssh', "#!/bin/sh\nexit 255\n", '755' );
        configure( $cluster, default => { repl_channel => 'main' } );
        my $dry = rebuild( $cluster, db2 => '--dry_run' );
        like $dry->stdout, qr/, the master, by .*Keep its old data, because the master lacks its tables own[.]notes/s,
            'the dry run has the plan';
        is_deeply [ $dry->exit, leftovers( $cluster, 'db2' ) ], [0], 'and leaves nothing';

        $ledger->start( on => ['db1'], writers => 2, interval => 0.005 );
        my $run = rebuilds( $cluster, db2 => 'it is rebuilt from the master' );
        like $run->stderr, qr/passes through this one/, 'by way of the manager' if $db2->is_mariadb;
        $cluster->is_intact( master => 'db1', replicas => ['db2'] );
        like $db2->value('SELECT status FROM information_schema.events'), qr/SIDE_DISABLED/,
            "the master's event is off there";
        my ($entry) = rebuilds_in_history($cluster);
        my @kept = map { glob $db2->local_path($_) . '/{own/*.ibd,bin.000001}' } @{ $entry->{old_data} };
        is scalar( grep { -e } @kept ), 2, 'the table that only it had is kept, and so is its binlog';
    };
}

# The manual's account for the manager, and what it adds for a rebuild.
sub least_privileges ($server) {
    my $heading = $server->is_mariadb ? 'MariaDB' : 'MySQL 8';
    my ($block) = slurp("$FindBin::Bin/../docs/accounts.md") =~ /^### \Q$heading\E.*?^```sql\n(.*?)^```/ms;
    return split( /;\n/, $block ),
        $server->is_mariadb
        ? 'GRANT LOCK TABLES, SUPER ON *.* TO masterha'
        : (
        'GRANT BACKUP_ADMIN ON *.* TO masterha',
        'GRANT INSERT ON mysql.plugin TO masterha',
        'GRANT BACKUP_ADMIN ON *.* TO repl'
        );
}

for my $combination ( usually( qw(mariadb:gtid mysql-8.4:position), $BUILT_IN ) ) {
    subtest "daemon, $combination->{name}" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 4, semi_sync => 1 );
        my ( $ledger, $db1, $db2, $db3, $db4 ) = ( $cluster->ledger, $cluster->servers );
        $db1->sql($_) for least_privileges($db1);
        $cluster->catch_up;
        $db3->sql_unlogged('REVOKE BACKUP_ADMIN ON *.* FROM masterha')
            if !$db3->is_mariadb;    # repl_user fetches the clone
        configure(
            $cluster,
            default => { user             => 'masterha', password => 'change-me' },
            db1     => { auto_rejoin      => 0 },
            db2     => { candidate_master => 1 }
        );
        my $manager = $cluster->start_manager('--keep_running');
        $ledger->write(3);
        $db1->crash;
        monitors( $cluster, $db2 );
        wait_for 'the manager to start db1', sub { is_asked_to_start($db1) };
        $db1->start;

        $ledger->start( on => ['db2'] );
        my $run = rebuild( $cluster, db1 => at_step('swap') );
        is $run->exit, 137, 'with the least privileges, a rebuild gets as far as a stopped mysqld' or diag $run->stderr;
        checked_again($cluster);
        ok !$db1->is_running && !is_asked_to_start($db1), 'which the manager does not start';
        rebuilds( $cluster, db1 => 'it is finished' );
        is_whole( $cluster, $db2, 'and the manager has a whole cluster' );

        $db4->change_source( undef, master_delay => 3600 );
        $run = start_rebuild( $cluster, db4 => at_step( 'stop', signal => 'INT' ) );
        is_deeply [ $run->finish, $db4->replica_status->{Slave_IO_Running} ne 'No', leftovers( $cluster, 'db4' ) ],
            [ 1, 1 ], 'Ctrl-C puts a replica back'
            or diag $run->stderr;
        rebuilds( $cluster, db4 => 'a delayed replica is rebuilt' );
        is $db4->replica_status->{SQL_Delay}, 3600, 'and keeps its delay';
    };
}

# A cold copy, as a snapshot would give.
my $SCRIPT = <<'END';
#!/bin/sh -e
[ ! -e "$0.fail" ]
for word; do case $word in --target_dir=*) dir=${word#*=} ;; --ssh_ip=*) ip=${word#*=} ;; esac; done
tar -C "$0.data" -cf - . | ssh SSH_OPTIONS "$ip" "tar -C '$dir' -xf -"
END

for my $combination ( usually( 'mariadb:gtid', { at_most => ['mariadb'] } ) ) {    # only it has gtid_slave_pos
    for my $logs_updates ( 0, 1 ) {
        subtest "a former replica's binlog is reset, log_slave_updates=$logs_updates, $combination->{name}" => sub {
            my $cluster = Test::Cluster->new( %$combination, servers => 2, log_slave_updates => $logs_updates );
            configure($cluster);
            $cluster->server('db1')->sql($_) for q{SET GLOBAL gtid_slave_pos = '0-9-999999'}, 'RESET MASTER';
            $cluster->ledger->start( on => ['db1'], interval => 0.02 )->wait_for_writes(5);
            if ( !$logs_updates ) {
                like rebuild( $cluster, 'db2' )->stderr, qr/from before its binlog was reset/, 'a copy is refused';
                $cluster->server('db1')->sql(q{SET GLOBAL gtid_slave_pos = ''});
            }
            rebuilds( $cluster, db2 => 'its replica is rebuilt under load' );
            $cluster->is_intact( master => 'db1', replicas => ['db2'] );
        };
    }
}

for my $combination ( usually( 'mariadb:position', $BUILT_IN ) ) {
    subtest "the binlog of a master in its second term is reset, $combination->{name}" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2 );
        my $db1     = $cluster->server('db1');
        configure($cluster);
        $cluster->ledger->write(3);
        $cluster->run( qw(masterha_master_switch --master_state=alive --interactive=0 --orig_master_is_new_slave),
            "--new_master_host=$_" )->check
            for map { $_->hostname } reverse $cluster->servers;
        $db1->reset_binlog;
        $db1->sql('CREATE TABLE app.later (id INT)');
        $db1->sql(q{SET GLOBAL gtid_slave_pos = ''}) if $db1->is_mariadb;
        rebuilds( $cluster, db2 => 'its replica is rebuilt' );
        $cluster->is_intact( master => 'db1', replicas => ['db2'] );
    };
}

for my $combination ( usually('mysql-5.7:gtid') ) {
    subtest "script, $combination->{name}" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $ledger, $db1, $db2, $db3 ) = ( $cluster->ledger, $cluster->servers );
        my $script = spew( $cluster->dir . '/restore', $SCRIPT =~ s/SSH_OPTIONS/$cluster->ssh->options/er, '755' );
        $ledger->write(3);
        $cluster->catch_up;
        my ( $position, $gtids ) = ( $db1->binlog_position, $combination->{gtid} ? $db1->gtid_executed : q{} );
        $db3->shutdown;
        is system( 'cp', '-a', $db3->local_path( $db3->datadir ), "$script.data" ), 0, 'there is a backup';
        $db3->start;
        $ledger->write(3);
        configure( $cluster, default => { rebuild_script => $script } );

        my %failure = ( exit => 1, flags => [qw(--rebuild --interactive=0)] );
        $cluster->catch_up;
        spew( "$script.fail", q{} );
        refuses(
            $cluster, 'db2', %failure,
            says  => qr/rebuild_script exited 1.*as it was/s,
            title => 'a failure is undone'
        );
        unlink "$script.fail";
        refuses( $cluster, 'db2', %failure, says => qr/masterha_position/, title => 'so is a copy with no position' );
        is_deeply [ leftovers( $cluster, 'db2' ) ], [], 'and nothing is left';

        spew( "$script.data/masterha_position", "@$position{qw(file position)} $gtids\n" );
        is rebuild( $cluster, db2 => at_step('stop') )->exit, 137, 'one is killed before it stops mysqld';
        rejoins( $cluster, 'db2', 'a plain rejoin gives it up' );
        is_deeply [ leftovers( $cluster, 'db2' ) ], [], 'and removes the copy';

        rebuilds( $cluster, db2 => 'the script rebuilds it' );
        $cluster->is_intact( master => 'db1', replicas => [qw(db2 db3)] );
        is_deeply [ map { $_->{outcome}{exit_code} } rebuilds_in_history($cluster) ], [ 1, 1, 1, 0 ],
            'all are in the history';
    };
}

done_testing;
