use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Cluster::ProcessTable qw(descendants);
use Test::Cluster::Util         qw(slurp spew);
use Test::Interrupt;
use Test::More;
use Test::Rebuild    qw(configure finish_rebuild leftovers rebuild rebuilds rebuilds_in_history start_rebuild);
use Test::Rejoin     qw(crash_and_fail_over refuses);
use Test::Switchover qw(start_statement wait_for_session);

sub is_refused ( $cluster, $name, $says, $title, @flags ) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return refuses( $cluster, $name, exit => 1, says => $says, title => $title, flags => [ '--rebuild', @flags ] );
}

sub saved_ids ( $cluster, $path ) {
    my $reader = $cluster->run( $cluster->server('db1')->build->program('mysqlbinlog'), '--no-defaults', '-vv', $path );
    my %ids    = map { $_ => 1 } $reader->check->stdout =~ /^###\s+\@1=(\d+)/mg;
    return [ sort { $a <=> $b } keys %ids ];
}

# MySQL 5.7 has no clone plugin; xt/rebuild.t gives it a script.
for my $combination ( usually( qw(mariadb:position mysql-8.4:gtid), { at_most => [qw(mariadb mysql-8.0+)] } ) ) {
    subtest $combination->{name} => sub {
        my $cluster =
            Test::Cluster->new( %$combination, semi_sync => $ENV{MASTERHA_TEST_SEMI_SYNC} // !$combination->{gtid} );
        my ( $ledger, $db1, $db2, $db3 ) = ( $cluster->ledger, $cluster->servers );
        my $datadir = $db1->local_path( $db1->datadir );
        configure($cluster);
        is_refused( $cluster, db1 => qr/it is the master/, 'the master is refused', '--interactive=0' );

        $ledger->write(2);
        $cluster->catch_up;
        $db1->sql( 'SET GLOBAL rpl_semi_sync_' . ( $db1->is_mariadb ? 'master' : 'source' ) . '_enabled = 0' )
            if $db1->options->{semi_sync};
        $cluster->hold(qw(db2 db3));
        my @lost = $ledger->write(3);
        crash_and_fail_over( $cluster, db1 => 'db2', qw(--skip_save_master_binlog --remove_dead_master_conf) );
        $cluster->heal;
        $ledger->forgive(@lost);
        $db1->start;
        spew( "$datadir/notes.txt", 'mine' );

        $db1->sql('SET GLOBAL read_only = 0');
        is_refused( $cluster, db1 => qr/it is writable/, 'so is a writable server', '--interactive=0' );
        $db1->sql('SET GLOBAL read_only = 1');
        $db2->sql('CREATE TABLE app.plain (id INT) ENGINE=MyISAM');
        $cluster->catch_up('db3');
        if ( !$db1->is_mariadb ) {
            is_refused( $cluster, db1 => qr/lose the rows of app[.]plain/, 'and a clone of MyISAM', '--interactive=0' );
            $db2->sql('DROP TABLE app.plain');
            $cluster->catch_up('db3');
        }
        my $asked = is_refused( $cluster, db1 => qr/not confirmed/, 'without a yes nothing happens' );
        like $asked->stdout, qr/from \Q${\ $db3->hostname }\E\(.*\b3 extra transactions.*Delete its old data.*yes\/NO/s,
            'the question shows the plan, with a replica as the donor';
        is_deeply [ leftovers( $cluster, 'db1' ) ], [], 'and leaves nothing behind';

        $ledger->start( on => ['db2'], writers => 2, interval => 0.005 );
        my ( %listed, $admin );
        my $reader = $db3->connect('app');
        $db3->sql('SET GLOBAL super_read_only = 1') if !$db3->is_mariadb;
        my $look = sub () {
            $listed{ slurp("/proc/$_/cmdline") } = 1 for descendants($$);
            return                         if $db3->is_mariadb;
            $admin = $db3->connect('root') if !$admin || !$admin->ping;
            eval { $admin->do('CREATE DATABASE IF NOT EXISTS intruder') } for 1 .. 20;
        };
        my $kill = Test::Interrupt::env( class => 'MasterHA::Operation::Rebuild', step => 'point' );
        my $run  = finish_rebuild( $cluster, start_rebuild( $cluster, 'db1', { env => $kill } ), $look );
        is $run->exit, 137, 'a rebuild is killed once it has started mysqld' or diag $run->stderr;
        note $run->stderr;
        ok !$db3->rows(q{SHOW DATABASES LIKE 'intruder'}), 'no privileged account could write on the donor';
        ok $reader->ping,                                  'whose other clients are left alone';
        is_deeply [ map { $db3->value("SELECT \@\@GLOBAL.$_") } qw(super_read_only transaction_read_only) ], [ 1, 0 ],
            'and whose settings are back'
            if !$db3->is_mariadb;
        ok !$db1->is_writable, 'which is read-only, although its own options do not say so';
        is_deeply [ leftovers( $cluster, 'db1' ) ], [qw(old rebuild)], 'the old data is still there';
        ok(
            ( grep { /masterha_rejoin/ } keys %listed )
                && !( grep { index( $_, $cluster->password('mha') ) >= 0 } keys %listed ),
            'no process has shown the password'
        );
        refuses(
            $cluster, 'db1',
            exit  => 1,
            says  => qr/Finish that with --rebuild/,
            title => 'a plain rejoin refuses'
        ) if $db1->is_mariadb;

        $run = finish_rebuild( $cluster, $cluster->spawn( qw(masterha_ctl rejoin --rebuild --yes), $db1->hostname ) );
        ok(
            $run->exit == 0 && $run->stderr !~ / at \S+ line \d+/,
            'the next run finishes it, also through masterha_ctl'
        ) or diag $run->stderr;
        like $cluster->run(qw(masterha_ctl history))->stdout, qr/rebuild of \S+ completed\n +from .*\n +saved: /,
            'which lists it';
        $cluster->is_intact( master => 'db2', replicas => [qw(db1 db3)] );
        is_deeply [ leftovers( $cluster, 'db1' ) ], [], 'the old data is gone';
        is slurp("$datadir/notes.txt"), 'mine', "but not an operator's file";
        like slurp( $cluster->config_file ), qr/^\[server1\]/m, 'its section is back';
        my ($entry) = rebuilds_in_history($cluster);
        is_deeply [ $entry->{outcome}, saved_ids( $cluster, $entry->{saved}[0] ) ], [ { exit_code => 0 }, \@lost ],
            'the history names the file that has its extra transactions';
        is $db1->row(q{SHOW STATUS WHERE Variable_name RLIKE 'semi_sync_(slave|replica)_status'})->{Value}, 'ON',
            'it acknowledges'
            if $db1->options->{semi_sync};

        crash_and_fail_over( $cluster, db2 => 'db1' );
        $cluster->is_intact( master => 'db1', replicas => ['db3'], name => 'and it can be promoted' );
    };
}

# As above.
for my $combination ( usually( 'mariadb:position', { at_most => [qw(mariadb mysql-8.0+)] } ) ) {
    subtest "$combination->{name}: a master whose commits wait for semi-sync" => sub {
        my $cluster = Test::Cluster->new( %$combination, semi_sync => 1 );
        my $db1     = $cluster->server('db1');
        configure($cluster);
        $cluster->server($_)->stop_io_thread for qw(db2 db3);
        my $client = start_statement( $db1->connect, 'INSERT INTO app.marker VALUES (1)' );
        wait_for_session( $db1, q{state LIKE '%semi-sync ACK%'} );
        is_refused( $cluster, db2 => qr/wait for semi-sync, and so would a copy/, 'is no donor', '--interactive=0' );
        $cluster->server('db3')->start_io_thread;
        $client->mysql_async_result;
    };
}

# As above.
for my $combination ( usually( 'mariadb:position', { at_most => [qw(mariadb mysql-8.0+)] } ) ) {
    subtest "$combination->{name}: a lock on the rebuilt server" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        configure( $cluster, db3 => { apply_stall_timeout => 5 } );
        my $kill = Test::Interrupt::env( class => 'MasterHA::Operation::Rebuild', step => 'catch_up' );
        is rebuild( $cluster, 'db3', { env => $kill } )->exit, 137, 'a rebuild is killed before it catches up';
        my $blocker = $cluster->server('db3')->connect('root');
        $blocker->do('LOCK TABLES app.marker READ');
        $cluster->server('db1')->sql('INSERT INTO app.marker VALUES (1)');

        my $run = rebuild( $cluster, 'db3' );
        is $run->exit, 1, 'the next one does not wait for ever';
        like $run->stderr, qr/catching up has made no progress.*lock on app[.]marker.*again to go on/s, 'and says why';
        is_deeply [ leftovers( $cluster, 'db3' ) ], [qw(old rebuild)], 'the old data is kept';
        $blocker->disconnect;
        rebuilds( $cluster, 'db3', 'without the lock it is finished' );
        $cluster->is_intact( master => 'db1', replicas => [qw(db2 db3)] );
    };
}

done_testing;
