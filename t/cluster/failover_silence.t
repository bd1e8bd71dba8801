use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use Test::Cluster;
use Test::Cluster::Login qw(try_sql_login);
use Test::Failover       qw(no_perl_noise report_line);
use Test::More;

needs_root 'cutting the network';

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}: the host goes silent while the replicas' threads still say Yes" => sub {
        my $cluster = Test::Cluster->new( %$combination, log_slave_updates => 0 );
        $cluster->write_config( fence => 1, db3 => { candidate_master => 1 } );
        my $manager = $cluster->start_and_arm;
        $cluster->ledger->write(3);
        $cluster->catch_up->hold('db3')->ledger->write(10);
        $cluster->catch_up('db2')->silence('db1');
        is $cluster->server('db2')->replica_status->{Slave_IO_Running}, 'Yes', 'the replica has noticed nothing';

        is $manager->finish, 0, 'the failover completes';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        like $manager->log, qr/Saved 10 transactions .* from the relay logs of db2/,
            "the candidate's gap came from db2";
        is report_line( $manager, 'fenced' ),       'yes',     'its lease has fenced it';
        is report_line( $manager, 'loss verdict' ), 'unknown', 'and nothing proves that it had no more';
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mysql-8.4:position') ) {
    subtest "$combination->{name}: lossless semi-sync, and a master cut off from all but its clients" => sub {
        my $cluster = Test::Cluster->new( %$combination, semi_sync => 1 );
        $cluster->write_config( fence => 1 );
        my $manager = $cluster->start_manager;
        $cluster->ledger->start( writers => 2 )->wait_for_writes(10);
        $cluster->partition( 'db1', [qw(manager db2 db3)] );

        is $manager->finish, 0, 'the failover completes';
        my ($new) = $manager->log =~ /New master is (db\d)/;
        my $master = $cluster->server($new);
        $cluster->ledger->wait_for_writes( 3, on => $new );
        $cluster->is_intact( master => $new, replicas => [ grep { $_ ne $new } qw(db2 db3) ] );
        is report_line( $manager, 'loss verdict' ), 'none lost', 'the verdict';
        my %status = map { $_->{Variable_name} =~ s/Rpl_semi_sync_(?:master|source)_//r => $_->{Value} }
            $master->rows(q{SHOW GLOBAL STATUS LIKE 'Rpl_semi%'});
        is_deeply [ @status{qw(status no_tx)} ], [ 'ON', 0 ], 'every commit on the new master was semi-synchronous';
        ok $status{yes_tx} > 0, 'and there were some';
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: trouble that is no death" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my $master  = $cluster->server('db1');
        $cluster->write_config( fence => 1 );
        my $manager  = $cluster->start_manager;
        my $recovery = sub {
            my $pings = () = $manager->log =~ /succeeded, waiting until/g;
            $_[0]->();
            wait_for 'monitoring to go on', sub { ( () = $manager->log =~ /succeeded, waiting until/g ) > $pings };
        };
        my $failures = sub { scalar( () = $manager->log =~ /Connection failed 4 time/g ) };

        $cluster->partition( 'manager', 'db1' );
        $manager->wait_for_log(qr/there is no failover: it answers db\d/);
        wait_for 'the window to pass', sub { $failures->() == 1 };
        $recovery->( sub { $cluster->heal } );
        unlike $manager->log, qr/Master is down/, 'the manager alone is cut off from the master: the witnesses see it';

        $cluster->silence('manager');
        $manager->wait_for_log(qr/there is no failover: the manager reaches only 0 of 2 replicas/);
        $recovery->( sub { $cluster->heal } );
        unlike $manager->log, qr/Master is down/, 'the manager is cut off from everything: it does nothing';

        $recovery->(
            sub {
                $master->sql("KILL $_")
                    for $master->column(q{SELECT IS_USED_LOCK('MHA_Master_High_Availability_Monitor')});
            }
        );
        ok $master->value(q{SELECT IS_USED_LOCK('MHA_Master_High_Availability_Monitor')}),
            'a killed session is replaced, with the lock';

        $master->sql('SET GLOBAL max_connections = 10');
        my @hogs = map { try_sql_login($master) // () } 1 .. 15;

        wait_for 'the manager to be refused', sub {
            return 1 if $manager->log =~ /The master is alive, but the ping fails: .*Too many connections/;
            $master->end_sessions(q{user = 'mha'});
            push @hogs, try_sql_login($master) // ();
            return 0;
        };
        $_->disconnect for @hogs;
        $master->sql('SET GLOBAL max_connections = 100');

        ok $manager->is_running, 'the manager is still monitoring';
        unlike $manager->log, qr/Master is down/, 'and never held the master dead';
        $cluster->is_intact( master => 'db1', replicas => [qw(db2 db3)] );
        $master->crash;
        is $manager->finish, 0, 'a real death is still handled';
        no_perl_noise($manager);
    };
}

# Without GTIDs, a manager needs SSH to the replicas.
for my $combination ( usually( 'mariadb:gtid', { at_most => ['gtid'] } ) ) {
    subtest "$combination->{name}: with no SSH, a replica that still receives keeps the master alive" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        $cluster->server($_)->stop_sshd for qw(db1 db2 db3);
        my $manager = $cluster->start_manager;
        like $manager->log, qr/no replica's host can confirm/, 'the check warns that there is no witness';
        $cluster->ledger->start;
        $cluster->partition( 'manager', 'db1' );
        $manager->wait_for_log(qr/there is no failover: \S+ still receives from it/);
        $manager->wait_for_log(qr/Connection failed 4 time/);
        $cluster->ledger->wait_for_writes(40);
        unlike $manager->log, qr/Master is down/, 'no failover';
    };
}

done_testing;
