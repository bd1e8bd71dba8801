use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::DropIn   qw(label checked has_findings cause_of);
use Test::Failover qw(spread_replicas fail_over no_perl_noise report_line);
use Test::More;

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: master-master, with a third and a fourth tier" => sub {
        my %tiers   = ( db4 => 'db3', db5 => 'db4' );
        my $cluster = Test::Cluster->new( %$combination, servers => 5, sources => { db1 => 'db2', %tiers } );
        my ( $db1, $db2, $db3, $db4 ) = $cluster->servers;
        has_findings( $cluster, [ map { "error indirect_replica $_" } qw(db4 db5) ], 'lower tiers must be declared' );

        $cluster->write_config(
            db4 => { multi_tier_slave => 1, ignore_fail => 1, candidate_master => 1 },
            db5 => { multi_tier_slave => 1 }
        );
        $db2->sql('SET GLOBAL read_only = 0');
        has_findings( $cluster, ['error two_masters'], 'and one side read-only' );
        $db2->sql('SET GLOBAL read_only = 1');

        my $manager = $cluster->start_manager;
        my $drawing = sprintf "%s (current master)\n +--%s\n +--%s\n     +--%s\n         +--%s\n",
            map { label( $cluster, "db$_" ) } 1 .. 5;
        like $manager->log, qr/^\Q$drawing/m, 'the drawing';
        spread_replicas($cluster);
        $db1->crash;
        is $manager->finish, 0, 'the co-master is promoted, and not the candidate in the third tier';
        $cluster->is_intact( master => 'db2', replicas => [qw(db3 db4 db5)], sources => \%tiers );
        no_perl_noise($manager);

        $cluster->write_config(
            db1 => undef,
            db4 => { multi_tier_slave => 1, ignore_fail => 1 },
            db5 => { multi_tier_slave => 1 }
        );
        $db4->crash;
        has_findings(
            $cluster,
            [ 'warning server_down db4', 'warning recent_failover' ],
            'a dead tier with ignore_fail is not taken for a master',
            '--ignore_fail_on_start'
        );
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: two instances a host, the manager among them, and a wrong master_binlog_dir" => sub {
        my $cluster = Test::Cluster->new(
            %$combination,
            servers => 4,
            hosts   => { db2     => 'db1', db4 => 'db3' },
            options => { log_bin => 'bin' }
        );
        my ( $db1, $db2, $db3, $db4 ) = $cluster->servers;
        my %config = ( fence => 1, default => { master_binlog_dir => $db1->datadir, repl_password => undef } );
        $cluster->write_config( %config, db2 => { candidate_master => 1 } );
        my $start = sub (@flags) {
            my $manager = $db3->spawn(
                $^X, $cluster->program('masterha_manager'),
                @flags,
                '--conf=' . $cluster->config_file,
                '--global_conf=' . $cluster->global_config_file,
                { log_file => $cluster->log_file }
            );
            $manager->wait_for_log(qr/waiting until MySQL doesn't respond/);
            return $manager;
        };

        my $manager = $start->('--remove_dead_master_conf');
        like $manager->log, qr/no replica's host can confirm/,
            "neither the manager's host nor the master's is a witness";
        $cluster->ledger->write(3);
        $db1->crash;
        is $manager->finish, 0, "the master's neighbour takes over";
        $cluster->is_intact( master => 'db2', replicas => [qw(db3 db4)] );
        ok -e $db1->local_path( $db1->fence_file ) && !-e $db2->local_path( $db2->fence_file ),
            'only the dead instance is fenced';

        # master_binlog_dir now names the first instance's files, whose names are those of the new master's.
        $manager = $start->('--ignore_last_failover');
        $cluster->ledger->write( 3, on => 'db2' );
        $cluster->catch_up(qw(db3 db4));
        $_->stop_io_thread for $db3, $db4;
        $cluster->ledger->write( 3, on => 'db2' );
        $db2->crash;
        is $manager->finish,                        0,           'then the instance on the second port dies';
        is report_line( $manager, 'loss verdict' ), 'none lost', 'its binlog is read from where it said';
        $cluster->is_intact( master => 'db3', replicas => ['db4'] );
        no_perl_noise($manager);
    };
}

# Without GTIDs, a manager needs SSH to the replicas.
for my $combination ( usually( 'mysql-8.4:gtid', { at_most => ['gtid'] } ) ) {
    subtest "$combination->{name}: no SSH at all, and no repl_password" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        $_->stop_sshd for $cluster->servers;

        # The other servers have never seen the account log in, so caching_sha2_password has nothing cached.
        $_->change_source( undef, get_master_public_key => 0 ) for grep { $_->build->is_modern } $db2, $db3;
        $cluster->write_config(
            db3     => { candidate_master => 1 },
            default => { repl_user        => undef, repl_password => undef }
        );
        wait_for 'replication', sub { $db2->is_replicating && $db3->is_replicating };
        has_findings(
            $cluster,
            [ 'warning no_witness', 'warning fence_ineffective db1', map { "warning no_ssh db$_" } 1 .. 3 ],
            'the check only warns'
        );

        my $manager = $cluster->start_manager;
        $cluster->hold('db3')->ledger->write(5);
        $db2->wait_until_received($db1);
        $db1->crash;
        is $manager->finish, 0, 'the candidate catches up from the other replica';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        is report_line( $manager, 'loss verdict' ), 'unknown', 'but nothing proves that it had everything';
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}: binlog servers" => sub {
        my $cluster = Test::Cluster->new( %$combination, options => { log_bin => 'bin' } );
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        my $copies = $db3->path('/var/tmp/copies');
        mkdir $db3->local_path($copies);
        my $copier = $db3->spawn(
            qw(mysqlbinlog --read-from-remote-server --raw --stop-never --user=mha),
            '--host=' . $db1->ip,
            '--port=' . $db1->port,
            "--result-file=$copies/",
            'bin.000001',
            { env => { MYSQL_PWD => $cluster->password('mha') } }
        );
        my $has_all =
            sub () { ( -s $db3->local_path("$copies/bin.000001") // 0 ) == $db1->binlog_position->{position} };
        wait_for 'the copy', $has_all;

        my %good = ( hostname => $db3->hostname, ssh_port => $db3->ssh_port, master_binlog_dir => $copies );
        my %own  = ( hostname => $db2->hostname, ssh_port => $db2->ssh_port, master_binlog_dir => $db2->datadir );
        $cluster->write_config( binlog1 => \%own, binlog2 => \%good );
        my $check = checked($cluster);
        like cause_of( $check, 'binlog_server' ), qr/\A[^\n]*was written by server_id 2[^\n]*\z/,
            "a replica's own binlogs are no copy, whatever their names";
        is $check->{exit}, $combination->{gtid}, 'which is an error in GTID mode';

        spread_replicas($cluster);
        wait_for 'the copy', $has_all;
        $db1->crash->stop_sshd;
        if ( $combination->{gtid} ) {
            $cluster->write_config( binlog1 => \%own );
            my $run = fail_over($cluster);
            like $run->exit . $run->log, qr/\A1.*No binlog server could be read/s,
                'with none that works, the failover stops';
        }
        $cluster->write_config( binlog1 => \%own, binlog2 => \%good );
        my $run = fail_over( $cluster, '--ignore_last_failover' );
        is $run->exit, 0, 'the copy stands in for the master';
        $cluster->is_intact( master => 'db2', replicas => ['db3'] );
        no_perl_noise($run);
        $copier->kill;

        $db2->crash->stop_sshd;
        $cluster->write_config( db1 => undef, binlog1 => \%own );
        is fail_over(
            $cluster,
            '--dead_master_host=' . $db2->hostname,
            '--dead_master_port=' . $db2->port,
            qw(--ignore_last_failover --ignore_binlog_server_error)
        )->exit, 0, '--ignore_binlog_server_error';
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: filters, and a named channel beside another" => sub {
        my $filter  = { replicate_ignore_table => 'app.skip' };
        my $cluster = Test::Cluster->new(
            %$combination,
            servers        => 4,
            channel        => 'main',
            sources        => { db4 => undef },
            server_options => {
                db2 => $filter,
                db3 => $filter,
                db4 => { gtid_domain_id => $combination->{build} eq 'mariadb' ? 4 : undef }
            }
        );
        my ( $db1, $db2, $db3, $db4 ) = $cluster->servers;
        for my $replica ( $db2, $db3 ) {
            local $replica->{channel} = 'side';
            local $replica->{dbh};
            $replica->change_source($db4);
        }
        $db4->sql($_) for 'CREATE DATABASE side', 'SET GLOBAL read_only = 1';
        wait_for 'the other channel', sub {
            !grep { !$_->value(q{SHOW DATABASES LIKE 'side'}) } $db2, $db3;
        };
        $db1->sql('CREATE TABLE app.skip (id INT)');
        $cluster->write_config( db4 => undef, db3 => { candidate_master => 1 } );
        has_findings( $cluster, [], 'the check' );

        spread_replicas($cluster);
        $db1->sql('INSERT INTO app.skip VALUES (1)');
        $cluster->ledger->write(1);
        $db1->crash;
        my $run = fail_over($cluster);
        is $run->exit, 0, 'exit code';
        $cluster->is_intact( master => 'db3', replicas => ['db2'], ignore_tables => ['app.skip'] );
        is $db3->value(q{SHOW TABLES FROM app LIKE 'skip'}), undef, 'the filter held';

        for my $server ( $db2, $db3 ) {
            local $server->{channel} = 'side';
            ok $server->replicates_from($db4) && $server->is_replicating, 'the other channel runs on ' . $server->name;
        }
        no_perl_noise($run);
    };
}

done_testing;
