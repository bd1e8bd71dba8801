use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);
use Test::Cluster;

use Test::Daemon   qw(ctl soon);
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

        # Again and again, since each file that the manager replaces leaves a little room.
        my $status;
        soon(
            sub {
                system "cat /dev/zero >>$disk/filler 2>/dev/null";
                ( $status = ctl( $cluster, 'status' ) )->stdout =~ /ALARM|no manager/;
            }
        );
        like $status->stdout, qr/PING_OK.*ALARM.*No space left/s, 'the manager runs, and has an alarm';
        is $status->exit, 3, 'so its status fails';
        is get( $http, "/$_->[0]/app/$_->[1]" )->{status}, 200, "the $_->[0] keeps its traffic"
            for [qw(master db1)], [qw(replica db2)];

        $manager->signal('TERM')->finish;
        system "cat /dev/zero >>$disk/filler 2>/dev/null";
        $manager = $cluster->start_manager('--keep_running');
        ok soon( sub { get( $http, '/master/app/db1' )->{status} == 200 } ),
            'also from a manager that starts meanwhile';

        unlink "$disk/filler";
        ok soon( sub { ctl( $cluster, 'status' )->exit == 0 } ), 'with room, all is well again';
        $manager->signal('TERM')->finish;
        is_deeply [ glob '/dev/shm/masterha-*.state' ], [], 'and nothing is left in memory';
        no_perl_noise($manager);
        system 'umount', '-l', $disk;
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
