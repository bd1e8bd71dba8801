use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::DropIn   qw(cause_of checked has_findings);
use Test::Failover qw(fail_over no_perl_noise paused_at report_line spread_replicas);
use Test::More;
use Test::Rejoin     qw(crash_and_fail_over rejoins);
use Test::Switchover qw(is_refused is_under switch_to switches_to);
use Test::Watch      qw(lose_host verdict_of wait_for_check);

# The replicas' options, filters and logins through failovers, switchovers and rejoins.

sub options_of ($server) {
    my $row = $server->row(<<~'SQL');
        SELECT * FROM performance_schema.replication_connection_configuration
        JOIN performance_schema.replication_applier_configuration USING (channel_name)
        SQL
    delete @$row{qw(HOST PORT)};
    return $row;
}

sub listed_sources ($server) {
    return join q{ },
        $server->column('SELECT host FROM performance_schema.replication_asynchronous_connection_failover ORDER BY 1');
}

sub write_in_domain ( $server, $domain ) {
    my $session = $server->connect('root');
    $session->do($_)
        for "SET gtid_domain_id = $domain", 'CREATE TABLE app.apart (id INT)', 'INSERT INTO app.apart VALUES (1)';
    return;
}

# These options came with MySQL 8.0, and some need GTIDs.
for my $combination ( usually( 'mysql-8.4:gtid', { at_most => ['mysql-8.0+:gtid'] } ) ) {
    subtest "$combination->{name}: every option goes wherever the master goes" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        $db1->sql($_) for 'CREATE USER applier', 'GRANT ALL ON *.* TO applier';
        $cluster->catch_up->write_config;
        for my $replica ( $db2, $db3 ) {
            $replica->sql( sprintf q{SELECT asynchronous_connection_failover_add_source('', '%s', %d, '', 80)},
                $db1->hostname, $db1->port );
            $replica->stop_replica->sql(<<~'SQL');
                CHANGE REPLICATION SOURCE TO PRIVILEGE_CHECKS_USER = 'applier', REQUIRE_ROW_FORMAT = 1, GTID_ONLY = 1,
                SOURCE_RETRY_COUNT = 777, SOURCE_HEARTBEAT_PERIOD = 1.5, SOURCE_CONNECTION_AUTO_FAILOVER = 1, SOURCE_SSL = 1,
                SOURCE_TLS_CIPHERSUITES = 'TLS_AES_128_GCM_SHA256', SOURCE_COMPRESSION_ALGORITHMS = 'zstd'
                SQL
            $replica->start_replica;
        }
        $cluster->ledger->write(2);
        $cluster->catch_up;
        my $wanted = options_of($db3);
        has_findings(
            $cluster,
            [ map { "warning auto_failover $_" } qw(db2 db3) ],
            'the check names the automatic failover'
        );

        spread_replicas($cluster);
        no_perl_noise( crash_and_fail_over( $cluster, qw(db1 db2) ) );
        $cluster->heal->is_intact( master => 'db2', replicas => ['db3'] );
        is_deeply options_of($db3), $wanted, 'a failover keeps them';
        is listed_sources($db3), $db2->hostname, 'and the replica cannot go back to the old master';

        $db1->start;
        rejoins( $cluster, 'db1' );
        is_deeply options_of($db1), $wanted, 'a rejoin copies them';

        $cluster->catch_up;
        switches_to( $cluster, 'db1' );
        is_deeply [ map { options_of($_) } $db2, $db3 ], [ $wanted, $wanted ], 'a switchover keeps and copies them';
        is listed_sources($db3), $db1->hostname, 'and the list follows again';
        is_under( $cluster, 'db1' );
    };
}

# Only MariaDB has domains, and it filters them only with GTIDs.
for my $combination ( usually( 'mariadb:gtid', { at_most => ['mariadb:gtid'] } ) ) {
    subtest "$combination->{name}: a candidate that alone ignores a domain" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        $cluster->write_config( db2 => { candidate_master => 1 } );
        $db2->change_source( undef, ignore_domain_ids => \'(7)' );
        $cluster->catch_up->hold('db3');
        write_in_domain( $db1, 7 );
        $cluster->ledger->write(2);
        $cluster->catch_up('db2');
        like cause_of( checked($cluster), 'filters_differ' ), qr/Replicate_Ignore_Domain_Ids/, 'is named by the check';
        $db1->crash;
        like fail_over($cluster)->log, qr/is not elected: its Replicate_Ignore_Domain_Ids is '7'/, 'and passed over';
        ok $db3->is_writable && $db3->value('SELECT id FROM app.apart'), 'the new master has the row';
    };

    subtest "$combination->{name}: the only replica that acknowledged a commit ignores its domain" => sub {
        needs_root 'losing a host';
        my $cluster = Test::Cluster->new( %$combination, semi_sync => 1 );
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        $cluster->write_config;
        my $manager = $cluster->start_manager;
        $db2->change_source( undef, ignore_domain_ids => \'(7)' );
        $cluster->catch_up;
        wait_for_check($cluster);
        $cluster->hold('db3');
        write_in_domain( $db1, 7 );
        $cluster->ledger->write(2);
        $cluster->catch_up('db2');
        lose_host($cluster);
        is $manager->finish, 1, 'the failover is refused';
        ok !$db2->is_writable && !$db3->is_writable, 'nobody is promoted without the row';
        unlike verdict_of($manager), qr/none lost/, 'and the loss is not denied';
    };

    subtest "$combination->{name}: MariaDB's heartbeat and domains" => sub {
        my $cluster = Test::Cluster->new( %$combination, semi_sync => 1 );
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        $_->change_source( undef, ignore_domain_ids => \'(7)', master_heartbeat_period => 1 ) for $db2, $db3;
        $cluster->ledger->write(2);
        $cluster->catch_up->write_config;
        my $shown = sub (@servers) {
            join q{ }, map { ( 0 + $_->{Slave_heartbeat_period}, $_->{Replicate_Ignore_Domain_Ids} ) }
                map { $_->replica_status } @servers;
        };
        switches_to( $cluster, 'db2' );
        is $shown->( $db1, $db3 ), '1 7 1 7', 'a switchover keeps and copies them';
        is_under( $cluster, 'db2' );
        crash_and_fail_over( $cluster, qw(db2 db3) );
        $db2->start;
        rejoins( $cluster, 'db2' );
        is $shown->( $db1, $db2 ), '1 7 1 7', 'so do a failover and a rejoin';
    };
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}: the replica without a filter dies during the failover" => sub {
        my $cluster =
            Test::Cluster->new( %$combination, server_options => { db2 => { replicate_ignore_db => 'other' } } );
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        $cluster->catch_up->write_config;
        $db1->crash;
        my $run = paused_at( $cluster, 'stop_receiving' );
        $db3->crash;
        is $run->signal('CONT')->finish, 1, 'the failover is refused';
        like $run->log, qr/No server can become the new master: .*its Replicate_Ignore_DB is 'other'/, 'for the filter';
        ok !$db2->is_writable, 'and the filtered one is not promoted';
    };
}

for my $combination ( usually('mysql-5.7:gtid') ) {
    subtest "$combination->{name}: a filtered candidate, with check_repl_filter=0" => sub {
        my $cluster =
            Test::Cluster->new( %$combination, server_options => { db2 => { replicate_ignore_table => 'app.apart' } } );
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        $cluster->write_config( default => { check_repl_filter => 0 }, db2 => { candidate_master => 1 } );
        $cluster->catch_up->hold('db3');
        $db1->sql($_) for 'CREATE TABLE app.apart (id INT)', 'INSERT INTO app.apart VALUES (1)';
        $cluster->ledger->write(2);
        $cluster->catch_up('db2');
        $db1->crash;
        is fail_over($cluster)->exit, 0, 'is promoted';
        $cluster->is_intact( master => 'db2', replicas => ['db3'], ignore_tables => ['app.apart'] );
        is $db3->value('SELECT id FROM app.apart'), 1, 'and the other replica gets what that has dropped';
    };
}

# They can from MySQL 8.0 on, under a master that has none.
for my $combination ( usually( 'mysql-8.4:position', { at_most => ['mysql-8.0+:position'] } ) ) {
    subtest "$combination->{name}: replicas that make up their own GTIDs" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, @replicas ) = $cluster->servers;
        $cluster->catch_up->write_config( db3 => { candidate_master => 1 } );
        for my $replica (@replicas) {
            $replica->stop_replica->sql("SET GLOBAL $_")
                for 'enforce_gtid_consistency = ON', map { "gtid_mode = $_" } qw(OFF_PERMISSIVE ON_PERMISSIVE ON);
            $replica->change_source( undef, assign_gtids_to_anonymous_transactions => \'LOCAL' );
        }
        $cluster->ledger->write(1);
        $cluster->catch_up;
        my $manager = $cluster->start_manager;
        spread_replicas($cluster);
        $db1->crash;
        is $manager->finish, 0, 'fail over';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        is report_line( $manager, 'loss verdict' ), 'none lost', 'the verdict';
    };
}

# One keeps its login in a file, the other in a table. MariaDB's START takes no login.
for my $combination ( usually( qw(mysql-5.7:position mysql-8.0:gtid), { at_most => ['mysql'] } ) ) {
    subtest "$combination->{name}: a login that only START REPLICA gave" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        $cluster->catch_up;
        for my $case ( [ $db2, 'repl' ], [ $db3, q{} ] ) {
            my ( $replica, $user ) = @$case;
            $replica->reset_replica->change_source(
                $db1,
                master_user     => $user || undef,
                master_password => undef,
                start           => 0
            );
            $replica->sql(
                sprintf q{START %s USER = 'repl' PASSWORD = '%s'},
                $replica->build->is_modern ? 'REPLICA' : 'SLAVE',
                $cluster->password('repl')
            );
        }
        $cluster->ledger->write(1);
        $cluster->catch_up->write_config( default => { repl_user => undef, repl_password => undef } );
        has_findings( $cluster, [ map { "error login_not_stored $_" } qw(db2 db3) ], 'is an error' );
        is_refused(
            switch_to( $cluster, 'db2' ),
            qr/no stored login.*Set repl_user and repl_password/,
            'for a switchover too'
        );

        $cluster->write_config( db3 => { candidate_master => 1 } );
        has_findings( $cluster, [], 'until the config has it' );
        spread_replicas($cluster);
        $db1->crash;
        my $run = fail_over($cluster);
        is $run->exit, 0, 'and then the failover succeeds';
        unlike $run->log, qr/mysqlbinlog instead/, 'through the feeder';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
    };
}

# There is one MariaDB build, and MySQL 5.7 cannot log in to 8.0.
for my $combination ( usually( 'mysql-8.4:gtid', { at_most => ['mysql-8.4+'] } ) ) {
    subtest "$combination->{name}: a replica that is older than the master" => sub {
        my $newer   = $combination->{build} =~ s/mysql-//r;
        my $older   = { '8.4' => '8.0', '9.6' => '8.4' }->{$newer};
        my $cluster = Test::Cluster->new( %$combination, builds => { db3 => "mysql-$older" } );
        $cluster->catch_up->write_config;
        my $check = has_findings( $cluster, ['warning older_than_source db3'], 'is a finding' );
        like cause_of( $check, 'older_than_source' ), qr/runs \Q$older\E.*would be elected, because.*\Q$newer\E/,
            'which says who is elected';
        $cluster->gtid ? $cluster->server('db3')->reset_replica : $cluster->server('db3')->stop_replica;
        like rejoins( $cluster, 'db3' )->log,
            qr/it runs \Q$older\E, and replicating from the \Q$newer\E/, 'and a rejoin warns';
    };
}

done_testing;
