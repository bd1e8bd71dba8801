use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../$_" } qw(t/lib lib node/lib);
use Test::Cluster qw(eventually slurp spew);

use POSIX          qw(mkfifo);
use Test::Daemon   qw(ctl monitors soon wait_for_view);
use Test::Failover qw(no_perl_noise);
use Test::Healing  qw(crash_master has_semi_sync is_whole repairs_of restart start_command wait_until_whole writers);
use Test::More;

# Three masters crash in turn under load, with the default ping_interval, and each is started again. Then every server
# is restarted, the master last. Nobody helps. MASTERHA_TEST_SEMI_SYNC=0 or 1 picks one half of the runs.

use constant WHOLE_SECONDS => 15;

# InnoDB lists its pages in a file as it shuts down, and waits if that is a pipe. Returns what lets it finish.
sub shut_down_slowly ($server) {
    my $pipe = $server->local_path( $server->datadir . '/ib_buffer_pool.incomplete' );
    mkfifo( $pipe, 0 ) and chmod oct 666, $pipe or die "$pipe: $!";
    $server->shutdown( wait => 0 );
    return sub () {
        open my $reader, '+<', $pipe or die "$pipe: $!";
        wait_for 'the end of the shutdown', sub { !$server->is_running };
        close $reader or die "$pipe: $!";
        return unlink $pipe, $pipe =~ s/[.]incomplete\z//r;
    };
}

for my $combination ( usually(qw(mariadb mysql-8.4)) ) {
    for my $semi_sync ( $ENV{MASTERHA_TEST_SEMI_SYNC} // ( 0, 1 ) ) {
        subtest "$combination->{name}, semi-sync $semi_sync" => sub {
            my $cluster = Test::Cluster->new( %$combination, semi_sync => $semi_sync );
            $cluster->write_config( fence => 1, default => { ping_interval => undef } );
            my $manager = $cluster->start_manager('--keep_running');
            my $master  = $cluster->server('db1');
            for my $round ( 1 .. 3 ) {
                ( $master, my $seconds ) = crash_master( $cluster, $master );
                cmp_ok $seconds, '<', WHOLE_SECONDS, sprintf 'whole %.1f s after the start of the old master', $seconds;
                is_whole( $cluster, $master, "nothing is lost in crash $round" );
                is !!has_semi_sync($master), !!$semi_sync, 'semi-sync is as it was';
            }

            ctl( $cluster, 'ack' )->check;
            $cluster->ledger->start->wait_for_writes(5);
            restart($_) for grep { $_ != $master } $cluster->servers;
            wait_until_whole( $cluster, $master );

            # One that takes longer than three pings is replaced, and the fence ends a start that is under way.
            my $old = $master->shutdown;
            $master = wait_for 'a writer', sub {
                $old->start( wait => 0 ) if !$old->is_running;
                my $name = writers($cluster);
                $name && $cluster->server($name);
            };
            $old->start if !$old->is_running;
            is_whole( $cluster, $master, 'a rolling restart leaves one writer' );
            is !!has_semi_sync($master), !!$semi_sync, 'and semi-sync as it was';
            no_perl_noise($manager);
        };
    }
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}, two servers" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2, semi_sync => 1 );
        $cluster->write_config( fence => 1, default => { ping_interval => undef } );
        my $manager = $cluster->start_manager('--keep_running');
        my $master  = $cluster->server('db1');
        for my $round ( 1, 2 ) {
            ($master) = crash_master( $cluster, $master );
            is_whole( $cluster, $master, "nothing is lost in crash $round" );
            ok soon( sub { has_semi_sync($master) } ), 'semi-sync comes back with the replica';

            # As if the next crash came before any check had seen the cluster whole.
            spew( $cluster->workdir . '/app.failover.complete', q{} );
        }
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}, replicas that miss a failover" => sub {
        my $switch = 'rpl_semi_sync_' . ( $combination->{build} =~ /mariadb|5[.]7/ ? 'slave' : 'replica' ) . '_enabled';
        my $cluster = Test::Cluster->new(
            %$combination,
            servers        => 4,
            semi_sync      => 1,
            server_options => { db3 => { $switch => 0 } }
        );
        my ( $db1, $db2, $db3, $db4 ) = $cluster->servers;
        $db3->sql("SET GLOBAL $switch = 1");
        $db4->stop_replica;
        $db4->change_source( undef, master_delay => 3600 );
        $cluster->write_config( fence => 1, db2 => { candidate_master => 1 } );
        my $manager = $cluster->start_manager('--keep_running');
        restart($db3);
        ok soon( sub { $db3->value("SELECT \@\@$switch") } ), 'a restart does not end its part in semi-sync';

        $db3->shutdown;
        $db4->stop_sql_thread;
        $cluster->ledger->write(3);
        $db4->wait_until_received($db1);
        $db1->crash;
        $manager->wait_for_log(qr/Not monitoring/);
        $_->start for $db3, $db1;
        ok soon( sub { repairs_of( $cluster, $db3 ) =~ /rejoin\z/ && repairs_of( $cluster, $db1 ) eq 'rejoin' } ),
            'one that was down is rejoined, beside the old master';
        $cluster->is_intact( master => 'db2', replicas => [qw(db1 db3)] );
        ok soon( sub { has_semi_sync($db2) } ), 'and semi-sync is back';
        is $db4->value('SELECT COUNT(*) FROM app.ledger'), 0,    'a delayed one applies nothing early';
        is $db4->replica_status->{Slave_SQL_Running},      'No', 'and its stopped SQL thread stays so';
        ok wait_for_view(
            $cluster,
            'the alarm',
            sub {
                grep { $_->{text} =~ /on purpose/ } @{ $_->{alarms} };
            }
            ),
            'which is an alarm';
        no_perl_noise($manager);
    };
}

for my $combination ( usually(qw(mariadb:gtid mysql-8.4:gtid)) ) {
    subtest "$combination->{name}, a slow shutdown" => sub {
        my $cluster = Test::Cluster->new( %$combination, options => { innodb_buffer_pool_dump_at_shutdown => 1 } );
        my ( $db1, $db2 ) = $cluster->servers;
        $cluster->write_config( fence => 1, db2 => { candidate_master => 1 } );
        my $manager = $cluster->start_manager('--keep_running');
        $cluster->ledger->start->wait_for_writes(5);
        my $idle   = $db1->connect('app');
        my $finish = shut_down_slowly($db1);
        monitors( $cluster, $db2 );
        ok !eventually( sub { !$db1->is_running || $db1->is_frozen }, 3 ),
            'the master is replaced, and goes on with it';
        $finish->();
        like $db1->error_log, qr/Shutdown complete/, 'to its end';
        $db1->start;
        is_whole( $cluster, $db2, 'then it is rejoined' );

        ctl( $cluster, 'ack' )->check;
        wait_for_view( $cluster, 'readiness', sub { $_->{can_fail_over} } );
        $cluster->write_config( fence => 1, default => { ping_interval => 2 } );
        $manager->signal('USR1')->wait_for_log(qr/every 2 s.*waiting until MySQL/s);
        $manager->signal('STOP');
        $finish = shut_down_slowly($db2);
        ok soon( sub { $db2->is_frozen || $db2->run( 'ps', 'ax' )->stdout =~ /lease ran out/ } ), 'a lease runs out';
        ok !$db2->is_frozen, 'and stops no shutdown';
        $finish->();
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}, SET GLOBAL read_only between two checks" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2 ) = $cluster->servers;
        $cluster->write_config( fence => 1, default => { ping_interval => undef } );
        my $manager = $cluster->start_manager('--keep_running');
        $db1->sql('SET GLOBAL read_only = 1');
        ok eventually( sub { ctl( $cluster, 'status' )->exit == 3 }, 8 ), 'a closed master shows after the next ping';
        $db1->sql('SET GLOBAL read_only = 0');
        ok eventually( sub { ctl( $cluster, 'status' )->exit == 0 }, 8 ), 'as does its opening';
        $db2->sql('SET GLOBAL read_only = 0');
        ok eventually( sub { writers($cluster) eq 'db1' }, 8 ), 'and a replica that is opened is closed';
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}, an old master that would start writable" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2 ) = $cluster->servers;
        $cluster->write_config(
            fence => 1,
            db1   => { mysqld_start_command => start_command($db1) },
            db2   => { candidate_master     => 1 }
        );
        my $manager = $cluster->start_manager('--keep_running');
        my $options = $db1->local_path( $db1->conf_dir . '/my.cnf' );
        spew( $options, slurp($options) . "\n[mysqld]\nread_only = 0\n", '644' );
        $db1->crash;
        monitors( $cluster, $db2 );
        ok -e $db1->local_path( $db1->fence_file ), 'its fence is there, but overridden';
        ok soon( sub { $manager->log =~ /ALARM.*was not started: it could start writable/ } ), 'so it is not started';
        is repairs_of( $cluster, $db1 ), q{}, 'nor repaired';
        no_perl_noise($manager);
    };
}

done_testing;
