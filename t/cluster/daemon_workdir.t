use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);
use Test::Cluster;

use Test::Daemon   qw(ctl monitors says soon);
use Test::Failover qw(no_perl_noise spread_replicas);
use Test::Http     qw(free_port get);
use Test::More;

# What the manager keeps in its work dir.

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: a full disk" => sub {
        needs_root 'mounting a small disk';
        my $cluster = Test::Cluster->new( %$combination, servers => 2 );
        my ( $disk, $http ) = ( $cluster->dir . '/small', '127.0.0.1:' . free_port() );
        mkdir $disk and system( qw(mount -t tmpfs -o size=256k tmpfs), $disk ) == 0 or die "Cannot mount $disk";
        $cluster->write_config( default => { ping_interval => 0.1, manager_workdir => $disk, http_listen => $http } );
        my $manager = $cluster->start_manager('--keep_running');
        ok soon( sub { get( $http, '/master/app/db1' )->{status} == 200 } ), 'the master gets its traffic';

        # It also takes the room that each replaced file leaves.
        my $filler = $cluster->spawn(
            $^X,
            '-e',
            'open F, ">>", shift; for ( 1 .. 30_000 ) { 1 while syswrite F, "x" x 4096; select undef, undef, undef, 0.001 }',
            "$disk/filler"
        );
        my ( $status, %answers );
        soon(
            sub {
                $answers{ get( $http, '/master/app/db1' )->{status} }++;
                ( $status = ctl( $cluster, 'status' ) )->stdout =~ /ALARM|no manager/;
            }
        );
        like $status->stdout, qr/PING_OK.*ALARM.*No space left/s, 'the manager runs, and has an alarm';
        is $status->exit, 3, 'so its status fails';
        $answers{ get( $http, $_ )->{status} }++ for qw(/master/app/db1 /replica/app/db2) x 20;
        is_deeply [ keys %answers ], [200], 'the servers keep their traffic';

        $manager->signal('TERM')->finish;
        $manager = $cluster->start_manager('--keep_running');
        ok soon( sub { get( $http, '/master/app/db1' )->{status} == 200 } ),
            'also from a manager that starts meanwhile';

        $filler->signal('TERM')->finish;
        unlink "$disk/filler";
        ok soon( sub { ctl( $cluster, 'status' )->exit == 0 } ), 'with room, all is well again';
        $manager->signal('TERM')->finish;
        is_deeply [ glob '/dev/shm/masterha-*.state' ], [], 'and nothing is left in memory';
        no_perl_noise($manager);
        system 'umount', '-l', $disk;
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: an alarm that cannot be saved at first" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $alarms ) = ( $cluster->server('db1'), $cluster->dir . '/manager/app.state/alarms.json' );
        $cluster->write_config(
            default => { ping_interval    => 0.1, fence => 'off', auto_rejoin => 0 },
            db2     => { candidate_master => 1 }
        );
        my $manager = $cluster->start_manager('--keep_running');
        $db1->crash;
        ok monitors( $cluster, $cluster->server('db2') ), 'the master is failed over';

        mkdir $alarms or die "Cannot make $alarms: $!";
        my $return = sub { $db1->start };    # writable, since it has no fence
        ok says( $cluster, qr/ALARM: .*came back writable.*alarms[.]json/s, $return ), 'the log has it, and the error';
        rmdir $alarms;
        ok soon( sub { ctl( $cluster, 'status' )->stdout =~ /ALARM.*came back writable/s } ),
            'the status has it once it can be saved';
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mysql-9.6:position') ) {
    subtest "$combination->{name}: names outside ASCII, and a manager that is killed" => sub {
        my $cluster = Test::Cluster->new(
            %$combination,
            channel        => "kan\xC3\xA1l",
            server_options => { db1 => { log_bin => "caf\xC3\xA9-bin" } }
        );
        my $hook = $cluster->hook;
        $cluster->write_config(
            default => { master_ip_failover_script => $hook->command },
            db3     => { candidate_master          => 1 }
        );
        my $manager = $cluster->start_manager;
        spread_replicas($cluster);
        $hook->block('stopssh');
        $cluster->server('db1')->crash;
        $hook->wait_for_call('stopssh');
        $manager->kill;
        $hook->release('stopssh');

        my $rerun = $cluster->run('masterha_manager');
        is $rerun->exit, 0, 'the next one finishes the failover';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
    };
}

done_testing;
