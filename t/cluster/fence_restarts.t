use v5.26;
use warnings;
use experimental 'signatures';

# However a master comes to restart, and with nothing about a fence in the config, there is one writer.

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use Test::Cluster;
use Test::Cluster::Login qw(try_sql_login);
use Test::Cluster::Util  qw(eventually slurp spew);
use Test::Daemon         qw(wait_for_two_pings);
use Test::Failover       qw(no_perl_noise report_line);
use Test::Healing        qw(has_semi_sync);
use Test::More;
use Test::Rejoin     qw(crash_and_fail_over refuses rejoins);
use Test::Switchover qw(switches_to);
use Test::Vip        qw(client_writes ip);

# A restart fits into the window.
my %PATIENT = ( default => { ping_interval => 3 }, db2 => { candidate_master => 1 } );

sub role_of ( $server, $path = $server->fence_file ) {
    my $text = -e $server->local_path($path) ? slurp( $server->local_path($path) ) : return 'none';
    return $text =~ /is watching it/ ? 'armed' : $text =~ /failed over/ ? 'fenced' : 'replica';
}

sub soon ($condition) {
    return eventually( $condition, 15 );
}

# A refusal for any other reason would prove nothing.
sub root_can_write ($server) {
    my $root = try_sql_login($server);
    $root->do('SET sql_log_bin = 0');
    return 1 if $root->do('CREATE TABLE app.probe (id INT)') && $root->do('DROP TABLE app.probe');
    return $root->errstr =~ /read-only option|READ ONLY transaction/ ? 0 : die $root->errstr;
}

# Until its clients have been turned away for a while.
sub refuses_clients ( $cluster, $old, $new ) {
    $cluster->ledger->wait_for_writes( 25, on => $new );
    return is_deeply [ $old->is_writable, $cluster->ledger->verdict($new)->{overlaps} ], [ 0, 0 ],
        'it is read-only, and has acknowledged nothing beside the new master';
}

# Everything on its host ends at once, and nobody is told.
sub lose_power ( $cluster, $server ) {
    $cluster->silence( $server->name );
    my $namespace = readlink '/proc/' . $server->pid . '/ns/pid';
    kill KILL => grep { ( readlink("/proc/$_/ns/pid") // q{} ) eq $namespace && runs_node($_) }
        map { m{(\d+)\z} } glob '/proc/[0-9]*';
    $server->stop_sshd;
    return $server->crash;
}

sub runs_node ($pid) {
    return ( eval { slurp("/proc/$pid/cmdline") } // q{} ) =~ /masterha_node/;
}

sub boot ( $cluster, $server ) {
    $server->start_sshd;
    $server->start;
    return $cluster->heal;
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: restarts, a crash, a rejoin and switchovers" => sub {
        my $cluster = Test::Cluster->new( %$combination, semi_sync => 1 );
        my ( $db1, $db2 ) = map { $cluster->server($_) } qw(db1 db2);
        $db1->sql('SET GLOBAL event_scheduler = ON');
        $cluster->write_config(%PATIENT);
        my $check = $cluster->run('masterha_check_repl');
        like $check->stdout, qr/yes +fence: /, 'the check finds a place';
        is role_of($db1), 'none', 'and arms nothing';

        my $manager = $cluster->start_and_arm;
        is role_of($db1), 'armed', 'a manager does';
        $manager->signal('STOP');
        $db1->shutdown( drop_replicas => 1 )->start;
        is_deeply [ $db1->is_writable, root_can_write($db1) ], [ 0, 0 ], 'a restart is read-only, for root too';
        my $early = $db1->connect('app');
        $manager->signal('CONT');
        ok soon( sub { $db1->is_writable } ), 'until the manager reopens it' or diag $manager->log;
        $manager->wait_for_log(qr/has restarted, and nobody was promoted/);
        is $db1->value('SELECT @@event_scheduler'), 'ON', 'with its events';
        my $side = $db1->build->is_modern ? 'source' : 'master';
        is $db1->value("SELECT \@\@rpl_semi_sync_${side}_enabled"), 1, 'and semi-sync';
        ok !$early->ping, 'a session whose transactions would stay read-only is ended' if $db1->is_mariadb;
        $cluster->ledger->write(1);

        # Until its lease is renewed after the failed pings, the host would keep the master armed.
        wait_for_two_pings($cluster);
        is scalar( grep { $_->{Command} =~ /\ABinlog Dump/ } $db1->rows('SHOW PROCESSLIST') ), 2,
            'both replicas are back';
        $manager->kill;
        ok soon( sub { role_of($db1) eq 'none' } ), 'a manager that is killed leaves it as it was';

        # A login that has failed is tried again after a ping, so these come quickly.
        $cluster->write_config( %PATIENT, default => { ping_interval => 0.5 } );
        $manager = $cluster->start_manager;
        $cluster->run( 'masterha_ctl', 'pause' )->check;
        ok soon( sub { role_of($db1) eq 'none' } ), 'so does one that is paused';
        $cluster->run( 'masterha_ctl', 'resume' )->check;
        ok soon( sub { role_of($db1) eq 'armed' } ), 'until it is resumed';
        $db1->stop_sshd;
        ok soon( sub { role_of($db1) eq 'none' } ), 'the end of its SSH session looks the same';
        $db1->start_sshd;
        ok soon( sub { role_of($db1) eq 'armed' } ), 'so the next session arms it again';
        $manager->signal('TERM')->finish;

        $cluster->write_config(%PATIENT);
        $manager = $cluster->start_manager;
        $cluster->ledger->start->wait_for_writes(5);
        $db1->crash->start( wait => 0 );
        is $manager->finish, 0, 'a crash is failed over';
        like $manager->log, qr/its process is gone without having closed its binlog/, 'without waiting';
        is report_line( $manager, 'fenced' ), 'yes', 'behind the fence';
        no_perl_noise($manager);
        $db1->is_running ? $db1->wait_until_up : $db1->start;
        refuses_clients( $cluster, $db1, 'db2' );
        ok !root_can_write($db1), 'nor can root write';

        rejoins( $cluster, 'db1' );
        $db1->shutdown->start;
        ok soon( sub { $db1->is_replicating } ), 'after a restart it replicates by itself';
        refuses_clients( $cluster, $db1, 'db2' );

        switches_to( $cluster, 'db1', '--running_updates_limit=10' );
        is_deeply [ map { role_of($_) } $db1, $db2 ], [qw(none none)],
            'promoted again, it loses its file; a server with read_only of its own gets none';
        switches_to( $cluster, 'db2', '--running_updates_limit=10' );
        $db1->shutdown( drop_replicas => 1 )->start;
        refuses_clients( $cluster, $db1, 'db2' );
        $cluster->is_intact( master => 'db2', replicas => [qw(db1 db3)] );
    };
}

for my $combination ( usually('mysql-8.4:position') ) {
    subtest "$combination->{name}: the master's host loses power, and boots" => sub {
        needs_root 'a host that goes silent';
        my $cluster = Test::Cluster->new(%$combination);
        my $db1     = $cluster->server('db1');

        # Without an included directory, MySQL's persisted variables are the place.
        my $options = $db1->local_path( $db1->conf_dir . '/my.cnf' );
        if ( $db1->build->is_modern ) {
            spew( $options, slurp($options) =~ s/^!includedir.*//mr );
            $db1->sql('SET PERSIST read_only = OFF, max_connections = 77');
        }
        my $vip = $db1->ip =~ s/\d+\z/100/r;
        ip( $db1, "address add $vip/24 dev eth0" );
        $cluster->write_config( %PATIENT, default => { ping_interval => 3, master_vip => "$vip/24" } );
        my $manager = $cluster->start_and_arm;
        lose_power( $cluster, $db1 );
        ip( $db1, "address del $vip/24 dev eth0" );
        $manager->kill;
        boot( $cluster, $db1 );
        ok !$db1->is_writable, 'with the manager gone too, it boots read-only';
        like $cluster->run('masterha_check_repl')->stdout, qr/restarted behind its fence.*reopens it/s,
            'the check says why';

        $cluster->server($_)->stop_io_thread->start_io_thread for qw(db2 db3);
        $manager = $cluster->start_manager;
        ok soon( sub { $db1->is_writable } ), 'the next manager reopens it' or diag $manager->log;
        is client_writes( $cluster, $vip ), 'db1', 'with its address';
        $manager->signal('TERM');
        $manager->finish;
        no_perl_noise($manager);
        if ( $db1->build->is_modern ) {
            $db1->sql('SET PERSIST max_connections = 78');
            my $persisted = slurp( $db1->local_path( $db1->datadir . '/mysqld-auto.cnf' ) );
            like $persisted, qr/"read_only": *\{"Value": *"OFF"/, 'and puts its persisted variables back when it stops';
            unlike $persisted, qr/masterha-fence|"ON"/,           'for good';
        }
        else { is role_of($db1), 'none', 'and disarms it when it stops' }

        $cluster->write_config( db2 => { candidate_master => 1 } );
        $manager = $cluster->start_and_arm;
        $cluster->ledger->start->wait_for_writes(5);
        lose_power( $cluster, $db1 );
        is $manager->finish, 0, 'a manager that is left fails over';
        boot( $cluster, $db1 );
        refuses_clients( $cluster, $db1, 'db2' );
        ok !root_can_write($db1), 'nor can root write';
        $cluster->is_intact( master => 'db2', replicas => ['db3'], allow_loss => 1 );
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: a master that is replaced after its restart passes on its semi-sync" => sub {
        my $cluster = Test::Cluster->new( %$combination, semi_sync => 1 );
        my ( $db1, $db2 ) = $cluster->servers;
        $db1->sql('SET GLOBAL innodb_flush_log_at_trx_commit = 0');
        $cluster->write_config(%PATIENT);
        my $manager = $cluster->catch_up->start_and_arm;
        $manager->signal('STOP');
        $db1->crash->start;
        ok !has_semi_sync($db1), 'the restart has lost it';
        $manager->signal('CONT');
        is $manager->finish, 0, 'the failover completes';
        ok has_semi_sync($db2), 'and the new master has it';
    };

    subtest "$combination->{name}: a master whose crash has taken commits from its tables" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2 );
        my ( $db1, $db2 ) = $cluster->servers;
        $db1->sql('SET GLOBAL innodb_flush_log_at_trx_commit = 0, GLOBAL innodb_flush_log_at_timeout = 2000');
        $cluster->write_config( default => { ping_interval => 0.2 } );
        my $manager = $cluster->start_and_arm;
        $cluster->ledger->write(3);
        $cluster->catch_up;
        $manager->signal('STOP');
        $db1->crash;
        $db1->start;
        $manager->signal('CONT');
        is $manager->finish, 0, 'is failed over, although it has restarted';
        like $manager->log, qr/Master is down!.*innodb_flush_log_at_trx_commit=0/, 'with the reason';
        $cluster->is_intact( master => 'db2', replicas => [] );
        no_perl_noise($manager);
        $db1->start if !$db1->is_running;
        refuses(
            $cluster, 'db1',
            exit  => 2,
            says  => qr/has crashed, so rows may be missing/,
            title => 'and not rejoined'
        );
    };

    subtest "$combination->{name}: manual failovers with no record" => sub {
        needs_root 'option files in their usual place';
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2 ) = map { $cluster->server($_) } qw(db1 db2);
        $cluster->ledger->write(3);
        my $run = crash_and_fail_over( $cluster, 'db1', 'db2' );
        like $run->log, qr/^Fence file on the old master: \Q${\ $db1->fence_file }/m, 'the place is found all the same';
        ok !$db1->start->is_writable, 'so it restarts read-only';

        $db1->change_source($db2);
        $cluster->is_intact( master => 'db2', replicas => [qw(db1 db3)], name => 'it can be made a replica by hand' );
        like $cluster->run('masterha_check_repl')->stdout, qr/zz-masterha.cnf is still there/,
            'the check sees the file';
        rejoins( $cluster, 'db1' );
        is role_of($db1), 'replica', 'which a rejoin changes';

        my $options     = $db2->local_path( $db2->conf_dir . '/my.cnf' );
        my $unpersisted = $db2->build->is_modern ? "persisted_globals_load = OFF\n" : q{};
        spew( $options, slurp($options) =~ s/^(?:!includedir|read_only).*//mgr . $unpersisted );
        my $check = $cluster->run('masterha_check_repl');
        like $check->stdout, qr/the fence would not hold: .*'!include \S+'/s, 'with no place, it says what to add';
        $cluster->write_config( default => { fence => 'off' } );
        unlike $cluster->run('masterha_check_repl')->stdout, qr/would not hold|read as 0/,
            'unless the fence is refused';

        crash_and_fail_over( $cluster, 'db2', 'db1' );
        is role_of($db1), 'none', 'a failover takes the file from the server that it promotes';
    };
}

done_testing;
