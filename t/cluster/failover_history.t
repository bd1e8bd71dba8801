use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Failover qw(fail_over no_perl_noise report_line);
use Test::More;

# After a reset, the master's binlog has other events under the names and positions that the replicas know.

sub insert ( $master, $note, $count ) {
    $master->sql( 'INSERT INTO app.notes VALUES (?)', $note ) for 1 .. $count;
    return;
}

# Both histories start in an empty log and have transactions of one size, so the old position is a boundary in the new.
for my $combination ( usually(qw(mariadb:gtid mysql-8.0:position)) ) {
    subtest "$combination->{name}: nothing is fed from another history" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2 );
        my ( $master, $replica ) = $cluster->servers;
        $cluster->write_config( fence => 1 );
        $master->sql('CREATE TABLE app.notes (note char(3))');
        $cluster->catch_up;
        $replica->reset_replica;
        $_->reset_binlog for $master, $replica;
        $replica->sql(q{SET GLOBAL gtid_slave_pos = ''}) if $replica->is_mariadb;
        $replica->change_source($master);
        insert( $master, old => 3 );
        $cluster->catch_up->hold('db2');

        $master->reset_binlog;
        insert( $master, new => 5 );
        $master->crash;

        my $run = fail_over($cluster);
        is $run->exit, 1, 'the failover is refused';
        like $run->log, qr/lose at least 5 transactions .*after a reset.*restarting the master/, 'with the count';
        $run = fail_over( $cluster, qw(--accept_loss --ignore_last_failover) );
        is $run->exit, 0, '--accept_loss promotes the replica';
        like $run->log, qr/^loss verdict: lost \(at least 5 transactions.*after a reset/m, 'the verdict';
        is_deeply [ $replica->column('SELECT note FROM app.notes') ], [ ('old') x 3 ], 'it has one history';
        no_perl_noise($run);
    };
}

# It reconnects by GTID, and skips the numbers that it already has.
for my $combination ( usually( 'mariadb:gtid', { at_most => ['gtid'] } ) ) {
    subtest "$combination->{name}: a replica that has gone on in the new history" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2 );
        my ( $master, $replica ) = $cluster->servers;
        $cluster->write_config( fence => 1 );
        $master->sql('CREATE TABLE app.notes (note char(3))');
        $cluster->catch_up->hold('db2');
        $master->reset_binlog;
        insert( $master, new => 20 );
        $cluster->release('db2');
        $replica->stop_io_thread->start_io_thread if !$replica->is_mariadb;    # the reset has stopped it with an error
        wait_for 'it to go on', sub { $replica->gtid_executed eq $master->gtid_executed };
        $master->crash;

        my $run = fail_over($cluster);
        cmp_ok $replica->value('SELECT COUNT(*) FROM app.notes'), '<', 20, 'it has skipped some';
        like $run->log, qr/^loss verdict: unknown .*replicas may have skipped part of it/m, 'and the verdict says so';
    };
}

# Its relay log now ends in the new history, though it has skipped every transaction of that.
for my $combination ( usually( 'mysql-8.4:gtid', { at_most => ['mysql:gtid'] } ) ) {
    subtest "$combination->{name}: a replica that has only connected to the new history" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2 );
        my ( $master, $replica ) = $cluster->servers;
        $cluster->write_config( fence => 1 );
        $master->sql('CREATE TABLE app.notes (note char(3))');
        $cluster->catch_up;
        $replica->stop_io_thread;
        my ($count) = $replica->gtid_executed =~ /(\d+)\z/;
        $master->reset_binlog;
        insert( $master, new => $count );
        $master->sql('FLUSH BINARY LOGS');
        $replica->start_io_thread;
        wait_for 'it to connect', sub { $replica->replica_status->{Master_Log_File} =~ /2\z/ };
        $master->crash;

        my $run = fail_over($cluster);
        is $run->exit, 1, 'the failover is refused';
        like $run->log, qr/lose at least $count transactions? .*after a reset/, 'for what it has skipped';
    };
}

# Each file is begun in a second of its own, and the relay logs turn over at other times than the binlogs.
for my $combination ( usually('mysql-5.7:gtid') ) {
    subtest "$combination->{name}: rotations, reconnections and purges are one history" => sub {
        my $cluster = Test::Cluster->new(
            %$combination,
            options        => { max_relay_log_size => 4096 },
            server_options => { db3                => { relay_log_purge => 1 } }
        );
        my $master = $cluster->server('db1');
        $cluster->write_config( fence => 1, db3 => { candidate_master => 1 } );
        my $later = sub () {
            my $now = time;
            wait_for 'the next second', sub { time > $now };
            $cluster->ledger->write(10);
        };
        $later->();
        $master->sql('FLUSH BINARY LOGS');
        $later->();
        $cluster->catch_up->hold('db3')->server('db2')->stop_io_thread->start_io_thread;
        $later->();
        $cluster->catch_up('db2')->hold('db2')->ledger->write(2);
        $master->crash;

        my $run = fail_over($cluster);
        is $run->exit,                          0,           'the failover completes';
        is report_line( $run, 'loss verdict' ), 'none lost', 'the verdict';
        unlike $run->log, qr/reset or replaced/, 'no log is doubted';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: replicas that are files behind share one copy" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 5, log_slave_updates => 0 );
        my $master  = $cluster->server('db1');
        $cluster->write_config( db2 => { candidate_master => 1 } );
        for my $names ( [qw(db4 db5)], ['db3'] ) {
            $cluster->catch_up(@$names)->hold(@$names);
            $cluster->ledger->write(5);
            $master->sql('FLUSH BINARY LOGS');
            $cluster->ledger->write(5);
        }
        $cluster->catch_up('db2');
        $master->crash;

        my $run = fail_over($cluster);
        is $run->exit, 0, 'the failover completes';
        my $saved;
        $saved += $_ for $run->log =~ /Saved (\d+) transactions/g;
        is $saved, 20, 'each transaction is spooled once';
        $cluster->is_intact( master => 'db2', replicas => [qw(db3 db4 db5)] );
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: semi-sync proves nothing after a reset that no ping has seen" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2, semi_sync => 1 );
        my $master  = $cluster->server('db1');
        $master->sql('FLUSH LOCAL BINARY LOGS');
        $cluster->ledger->write(3);
        $cluster->write_config( fence => 1, default => { ping_interval => 1.5 } );
        my $manager = $cluster->catch_up->start_manager;
        $master->reset_binlog;
        $master->crash;
        is $manager->finish, 0, 'the failover completes';
        like $manager->log, qr/^loss verdict: unknown .*(?:reset|gone back)/m, 'and knows of the reset';
        $master->start;
        like $cluster->run( 'masterha_rejoin', '--host=' . $master->hostname )->log, qr/--rebuild/,
            'a rejoin names the way out';
    };
}

done_testing;
