use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Failover qw(dead_switch fail_over no_perl_noise report_line spread_replicas);
use Test::More;

# What is MariaDB's own: GTID domains and their numbers, and relay logs that hold compressed events at full length.

sub new_cluster ( $combination, %settings ) {
    my $cluster = Test::Cluster->new( %$combination, %settings );
    $cluster->write_config( fence => 1, db3 => { candidate_master => 1 } );
    $cluster->server('db1')->sql('CREATE TABLE app.notes (body longblob)');
    $cluster->ledger->write(10);
    return $cluster->catch_up;
}

sub write_as ( $cluster, $settings, $body = 'x' ) {
    my $session = $cluster->server('db1')->connect('root');
    $session->do("SET $settings");
    return $session->do( 'INSERT INTO app.notes VALUES (?)', undef, $body );
}

sub notes_on ( $cluster, @names ) {
    return [ map { $cluster->server($_)->value('SELECT COUNT(*) FROM app.notes') } @names ];
}

sub crash_and_fail_over ( $cluster, %how ) {
    $cluster->server('db1')->crash;
    $cluster->server('db1')->stop_sshd if $how{with_host};
    my $run = fail_over($cluster);
    is $run->exit, 0, 'the failover completes';
    $cluster->is_intact( master => 'db3', replicas => ['db2'] );
    no_perl_noise($run);
    return $run;
}

# Only MariaDB has domains, and they count only with GTIDs.
for my $combination ( usually( 'mariadb:gtid', { at_most => ['mariadb:gtid'] } ) ) {
    # Server 9 stands for a source from which the master replicates.
    for my $writer ( 9, 1 ) {
        subtest "sequence numbers that go down, from server $writer" => sub {
            my $cluster = new_cluster( $combination, options => { log_slave_updates => $writer == 9 ? 1 : 0 } );
            $cluster->hold('db3');
            write_as( $cluster, "server_id = $writer, gtid_seq_no = $_" ) for 1, 2;
            $cluster->catch_up('db2')->hold('db2');
            write_as( $cluster, "server_id = $writer, gtid_seq_no = $_" ) for 3, 4;

            my $run = crash_and_fail_over($cluster);
            is_deeply notes_on( $cluster, qw(db2 db3) ), [ 4, 4 ], 'all of them arrive, once';
            is report_line( $run, 'loss verdict' ), 'none lost', 'the verdict';
        };
    }

    subtest "$combination->{name}: a master that replicates into its own domain, under a manager" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 4, sources => { db4 => undef } );
        my ( $master, $upstream ) = map { $cluster->server($_) } qw(db1 db4);
        $cluster->write_config( fence => 1, db3 => { candidate_master => 1 }, db4 => undef );
        $master->sql('CREATE DATABASE other');
        $master->sql('CREATE TABLE other.notes (body int)');
        $upstream->sql_unlogged( 'CREATE DATABASE other', 'CREATE TABLE other.notes (body int)' );
        my $start = $upstream->binlog_position;
        $master->change_source( $upstream, master_log_file => $start->{file}, master_log_pos => $start->{position} );
        $cluster->ledger->write( 10, on => 'db1' );
        $cluster->catch_up(qw(db2 db3));
        my $manager = $cluster->start_manager;

        $cluster->hold(qw(db2 db3));
        $upstream->sql("INSERT INTO other.notes VALUES ($_)") for 1, 2;
        $master->wait_until_applied($upstream)->crash;
        is $manager->finish, 0, 'the failover completes';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        is $cluster->server('db3')->value('SELECT COUNT(*) FROM other.notes'), 2, 'with what came from upstream';
        is report_line( $manager, 'loss verdict' ),                            'none lost', 'the verdict';
    };

    subtest "$combination->{name}: a lower number that only a replica has" => sub {
        my $cluster = new_cluster($combination);
        $cluster->hold('db3');
        write_as( $cluster, "server_id = 9, gtid_seq_no = $_" ) for 1, 2;
        $cluster->catch_up('db2');

        crash_and_fail_over( $cluster, with_host => 1 );
        is_deeply notes_on( $cluster, qw(db2 db3) ), [ 2, 2 ], 'arrives too';
    };

    for my $with_host ( 0, 1 ) {
        subtest 'every replica ignores a domain, and the binlog is ' . ( $with_host ? 'lost' : 'read' ) => sub {
            my $cluster = new_cluster($combination);
            $cluster->server($_)->change_source( undef, ignore_domain_ids => \'(7)' ) for qw(db2 db3);
            for my $name ( 'db3', 'db2', $with_host ? () : undef ) {
                write_as( $cluster, "gtid_domain_id = $_" ) for 7, 0, 7;
                $cluster->catch_up($name)->hold($name) if $name;
            }

            crash_and_fail_over( $cluster, with_host => $with_host );
            is_deeply notes_on( $cluster, qw(db2 db3) ), [ ( $with_host ? 2 : 3 ) x 2 ], 'with the other domain alone';
            is $cluster->server('db2')->replica_status->{Replicate_Ignore_Domain_Ids}, 7, 'the filter stays';
        };
    }

    subtest "$combination->{name}: a filtered candidate whose threads were both stopped, with a backlog" => sub {
        my $cluster = new_cluster($combination);
        $cluster->server($_)->change_source( undef, do_domain_ids => \'(0)' ) for qw(db2 db3);
        $cluster->write_config( fence => 1, db2 => { no_master => 1 } );
        my $db3 = $cluster->catch_up->server('db3')->stop_sql_thread;
        write_as( $cluster, "gtid_domain_id = $_" ) for 0, 7, 0;
        $db3->wait_until_received( $cluster->server('db1') )->stop_io_thread;
        write_as( $cluster, "gtid_domain_id = $_" ) for 7, 0;

        crash_and_fail_over($cluster);
        is_deeply notes_on( $cluster, qw(db2 db3) ), [ 3, 3 ], 'each row of its domain once';
    };

    subtest "$combination->{name}: a domain from an earlier life, which no binlog holds" => sub {
        my $cluster = new_cluster( $combination, options => { log_slave_updates => 0 } );
        my $db2     = $cluster->server('db2')->stop_replica;
        $db2->sql(q{SET GLOBAL gtid_slave_pos = CONCAT(@@gtid_slave_pos, ',7-7-3')});
        $db2->start_replica;
        spread_replicas($cluster);
        crash_and_fail_over($cluster);
    };
}

# MySQL's relay logs keep a compressed transaction as it is.
for my $combination ( usually( 'mariadb:position', { at_most => ['mariadb'] } ) ) {
    subtest "$combination->{name}: compressed events from a relay log, for an applier that has to wait" => sub {
        my $cluster = new_cluster( $combination, compression => 1 );
        my $db3     = $cluster->hold('db3')->server('db3');
        write_as( $cluster, 'gtid_domain_id = 0', 'x' x 50_000 ) for 1 .. 5;
        $cluster->catch_up('db2')->server('db1')->crash;
        my $lock = $db3->connect('root');
        $lock->do('LOCK TABLES app.notes READ');

        my $run = $cluster->spawn(
            dead_switch( $cluster, '--new_master_host=' . $db3->hostname, '--new_master_port=' . $db3->port ) );
        $run->wait_for_log( $cluster->with_hostnames(qr/db3.*: feeding/) );
        wait_for 'the feeder to be connected', sub { $db3->replica_status->{Master_Host} eq '127.0.0.1' };
        my $heard = $db3->replica_status->{Slave_received_heartbeats};
        wait_for 'heartbeats',
            sub { !$run->is_running || $db3->replica_status->{Slave_received_heartbeats} > $heard + 2 };
        $lock->do('UNLOCK TABLES');

        is $run->finish, 0, 'the failover completes';
        unlike $run->log, qr/feeder failed/, 'with one feed';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
    };
}

done_testing;
