use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);
use Test::Cluster;
use Test::Cluster::Login qw(host_of);
use Test::Cluster::Util  qw(cache_dir slurp spew);
use Test::DropIn         qw(checked cause_of);
use Test::Failover       qw(spread_replicas);
use Test::More;

use File::Temp qw(tempdir);
use MasterHA::Config;
use MasterHA::Error qw(attempt);
use MasterHA::Server;
use MasterHA::Server::AtOnce qw(at_once map_at_once);
use MasterHA::Server::Connection;
use MasterHA::Server::Quote  qw(quote_text);
use MasterHA::Server::Survey qw(run_on_all);
use MasterHA::Trips          qw(trips_so_far);

# How our probes and sessions fare on servers that are not set up as they come.

# A mysqld that has given up root cannot reach the cache.
my $plugins = tempdir( DIR => '/dev/shm', CLEANUP => 1 );
chmod 0755, $plugins;
my $ed25519 = slurp( cache_dir() . '/auth_ed25519.so' );
spew( "$plugins/auth_ed25519.so", $ed25519, '755' );

sub config_of ( $cluster, $name ) {
    my $config = MasterHA::Config->load( conf => $cluster->config_file, global_conf => $cluster->global_config_file );
    my ($server) = grep { $_->hostname eq $cluster->server($name)->hostname } $config->resolve->servers;
    return $server;
}

sub session_on ( $cluster, $name ) {
    return MasterHA::Server::Connection->new( config => config_of( $cluster, $name ) )->open(10);
}

sub interrupted_batch ($server) {
    local $SIG{ALRM} = sub (@) { die "a stop signal\n" };
    $server->rows('SET @n = 0');
    ok !eval { alarm 1; $server->batch( [ 'DO 1', 'SET @n = @n + 1', 'DO SLEEP(1.5)' ] ) }, 'a signal ends the wait';
    return cmp_ok $server->value('@n'), '<=', 1, 'and no statement is sent again afterwards';
}

sub batches ( $cluster, $driver ) {
    no warnings qw(once redefine);    ## no critic (ProhibitNoWarnings)
    local *MasterHA::Server::Driver::name = sub { $driver };
    $cluster->write_config;
    my ( $one, $other ) = map { MasterHA::Server->new( config => config_of( $cluster, $_ ) )->connect(10) } qw(db2 db3);
    my ( $text, $trips ) = ( qq{'; SELECT "\xc3\xa9?\\'; -- }, trips_so_far );
    my @batch = (
        'SET @a = ' . quote_text($text),
        'SELECT @a AS a',
        'DO 1',
        'SELECT 1 AS b LIMIT 0',
        'SELECT 2 AS c, 3 AS d'
    );
    is_deeply [ $one->batch( \@batch ) ], [ [], [ { a => $text } ], [], [], [ { c => 2, d => 3 } ] ],
        'each has its rows, and text stays text';
    is trips_so_far() - $trips, $driver eq 'mysql' ? 1 : 5, 'in one round trip, if the driver can';
    like attempt { $one->batch( [ 'SELECT 1', 'DO no_such_column', 'SET @a = 1' ] ) }, qr/: DO failed: .*error 1054/,
        'an error names its statement';
    is $one->value('@a'), $text, 'and nothing runs after it';

    $trips = trips_so_far();
    $one->batch( [ 'DO 1', q{DO 'MASTER_PASSWORD'}, 'DO 2' ] );
    is trips_so_far() - $trips, $driver eq 'mysql' ? 2 : 3, 'a password is never behind another statement';

    my $lock = $one->failover_lock;
    ok $lock->take && $one->twin->connect->batch( [ $lock->assertion, 'DO 1' ] ),
        'a lock that is ours lets a batch go on';
    $one->rows( sprintf 'DO RELEASE_LOCK(%s)', quote_text( $lock->name ) );
    ok attempt { $one->batch( [ $lock->assertion, 'SET @a = 1' ] ) }, 'one that is lost fails it';
    is $one->value('@a'), $text, 'before its next statement';

    $trips = trips_so_far();
    run_on_all( 10, map { [ $_, [ 'DO 1', 'DO 2', 'DO 3' ] ] } $one, $other );
    is trips_so_far() - $trips, $driver eq 'mysql' ? 1 : 3, 'batches for several servers go side by side';

    my ( $watched, $looks ) = ( $one->twin->connect, 0 );
    $watched->batch( [ 'DO 1', q{DO SLEEP(1), 'MASTER_PASSWORD'} ], 10, sub () { $looks++ } );
    ok $looks, 'a late statement that travels by itself is watched';

    $trips = trips_so_far();
    my $answers =
        run_on_all( 1, [ $one, [ 'SELECT 1', 'DO SLEEP(60)' ] ], [ $other, [ 'DO SLEEP(0.1)', 'DO 2' ], 'DO 3' ] );
    like $answers->{ $one->id }{error}, qr/no answer to DO SLEEP in time/,
        'a batch that hangs halfway ends at our deadline';
    is_deeply $answers->{ $other->id }, { results => [ [], [], [] ] }, 'and costs another server no answer';
    return interrupted_batch($other) if $driver ne 'mysql';
    is trips_so_far() - $trips, 2, 'servers that are asked at once count once';

    my $has_rung;
    local $SIG{ALRM} = sub (@) { $has_rung = 1 };
    alarm 1;
    ok attempt { $other->batch( [ 'DO 1', 'DO SLEEP(10)' ], 60 ) }, "the caller's alarm ends it too";
    ok wait_for( 'the alarm', sub { $has_rung } ),                  'and still rings';
    return;
}

sub shared_trips ($cluster) {
    $cluster->write_config;
    my @servers = map { MasterHA::Server->new( config => config_of( $cluster, $_ ) )->connect(10) } qw(db2 db3);
    my ( $one, $trips ) = ( $servers[0], trips_so_far );
    my @sums = map_at_once {
        my $server = $_;
        my ( $id, $ten ) = at_once( sub () { $server->value('@@server_id') }, sub () { $server->value(10) } );
        $server->value("$id + $ten");
    }
    @servers;
    is "@sums",                 '12 13', 'jobs get their own answers, in their order';
    is trips_so_far() - $trips, 2,       'in as many round trips as the longest needs';

    my ( $error, $count, $again, $other ) = at_once(
        sub () {
            attempt { $one->value('no_such_column') }
        },
        sub () { $one->value('@n := IFNULL(@n, 0) + 1') + $one->value(0) },
        sub () { $one->value('@n') },
        sub () { $servers[1]->value(3) },
    );
    like $error, qr/error 1054/, 'a job that catches every error gets only the real one';
    is "$count $again $other", '1 1 3', "which costs no other its answer; and a job's statement runs once";
    like attempt {
        at_once( sub () { $one->value('nor_this') } )
    }, qr/nor_this/, 'one that is not caught ends all';

    my $db2     = $cluster->server('db2');
    my @clients = map { $db2->connect('app') } 1 .. 40;
    my @ids     = map { $_->{mysql_thread_id} } @clients;
    $trips = trips_so_far();
    $one->sessions->end( @ids[ 0 .. 9 ], 1e9, @ids[ 10 .. 19 ], 1e9 + 1, @ids[ 20 .. 38 ] );
    is trips_so_far() - $trips, 3, 'sessions are ended together, also where some have gone';
    my $left = sub () {
        $db2->column( 'SELECT id FROM information_schema.processlist WHERE id IN (' . join( ',', @ids ) . ')' );
    };
    wait_for 'them to end', sub { ( () = $left->() ) <= 1 };
    return is_deeply [ $left->() ], [ $ids[-1] ], 'and no others';
}

sub handshake_errors ($server) {
    return $server->value('SELECT COALESCE(SUM(COUNT_HANDSHAKE_ERRORS), 0) FROM performance_schema.host_cache');
}

for my $combination ( usually(qw(mariadb:position mysql-8.0:gtid)) ) {
    my $is_mariadb = $combination->{build} eq 'mariadb';
    my $cluster    = Test::Cluster->new(
        %$combination,
        options => {
            skip_name_resolve  => undef,
            performance_schema => 'ON',
            max_connect_errors => 3,
            $is_mariadb ? ( plugin_dir => $plugins ) : ()
        }
    );
    my ( $db1, $db2, $db3 ) = $cluster->servers;

    subtest "$combination->{name}: knocks are no handshake errors" => sub {
        needs_root 'a host that the server keeps a count for';
        plan skip_all => 'there is no ed25519 plugin: run t/setup' if $is_mariadb && !$ed25519 && !$ENV{CI};
        my $witness = host_of( $cluster, 'db2' );
        my $knock   = sub ($timeout) {
            return $witness->call( knock => { host => $db1->ip, port => $db1->port, timeout => $timeout } )->{detail};
        };

        # Which account's plugin MariaDB plays for an unknown user depends on how many accounts there are.
        $db1->sql_unlogged(q{INSTALL SONAME 'auth_ed25519'}) if $is_mariadb;
        for my $number ( 1 .. 12 ) {
            $db1->sql_unlogged("CREATE USER ed$number IDENTIFIED VIA ed25519 USING PASSWORD('x')") if $is_mariadb;
            $knock->(10);
        }
        is handshake_errors($db1), 0, "whatever the accounts' plugins";

        my $refused = sub () { ( $db1->row(q{SHOW GLOBAL STATUS LIKE 'Aborted_connects'}) )->{Value} };
        my $before  = $refused->();
        $db1->freeze;
        like $knock->(0.05), qr/no greeting/, 'frozen' for 1 .. 5;
        $db1->thaw;
        wait_for 'the queued knocks to be refused', sub { $refused->() >= $before + 5 };
        is handshake_errors($db1), 0, 'nor are those that waited for a thaw';
        like $knock->(10), qr/\Agreeting/, 'the host is not blocked';
    };

    subtest "$combination->{name}: the check names the line and the witness" => sub {
        $cluster->write_config( db2 => { password => 'secret # ours' } );
        like checked($cluster)->{servers}[1]{error}, qr/Access denied.* line \d+: what looks like a comment/,
            'password';

        my $command = $cluster->program('masterha_secondary_check') . ' -s ' . $db1->ip;
        $cluster->write_config( default => { secondary_check_script => $command } );
        like cause_of( checked($cluster), 'own_witness' ), qr/would veto the failover/, 'the master as its own witness';
        }
        if runs_on( $combination, 'mariadb:position' );

    subtest
        "$combination->{name}: statements that travel together, through DBD::$_" => \&batches,
        $cluster, $_
        for grep {
        eval { DBI->install_driver($_) }
        } qw(mysql MariaDB);

    subtest "$combination->{name}: jobs that share their round trips" => \&shared_trips, $cluster;

    subtest "$combination->{name}: limits that are meant for applications" => sub {
        my @limits = (
            'sql_select_limit = 1',
            'max_join_size = 1',
            'sql_safe_updates = 1',
            $is_mariadb
            ? ( 'max_statement_time = 0.02', 'tx_read_only = 1' )
            : ( 'max_execution_time = 20', 'transaction_read_only = 1' )
        );
        $cluster->write_config( fence => 1, db3 => { candidate_master => 1 } );
        spread_replicas($cluster);
        $db2->sql( 'SET ' . join ', ', map { "GLOBAL $_" } @limits );
        my $session = session_on( $cluster, 'db2' );
        is( ( $session->rows('SELECT SLEEP(0.1) AS cut') )[0]{cut}, 0, 'no statement is cut short' );
        ok $session->rows('SELECT 1 FROM mysql.user a, mysql.user b') > 1, 'no result either';
        is attempt { $session->rows($_) for 'SET sql_log_bin = 0', 'DELETE FROM app.marker WHERE RAND() < 0' }, undef,
            'and no write is refused';
        $db2->sql( 'SET GLOBAL ' . $limits[-1] =~ s/1/0/r );

        # No replica could connect to a master with the other limits.
        $_->sql( 'SET ' . join ', ', map { "GLOBAL $_" } @limits[ 0, 2 ] ) for $db1, $db3;
        my $manager = $cluster->start_manager;
        $db1->crash;
        is $manager->finish, 0, 'a failover works';
        $_->sql( 'SET ' . join ', ', map { "GLOBAL $_" =~ s/=.*/= DEFAULT/r } @limits ) for $db2, $db3;
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
    };

    subtest "$combination->{name}: a lost host is not its own witness" => sub {
        needs_root 'one SSH port for all hosts';
        $db1->stop_sshd;
        my $ask = sub (@witnesses) {
            my @login  = ( '--user=' . $cluster->ssh->user, '--options=' . $cluster->ssh->options );
            my @master = ( '--master_host=db1', '--master_ip=' . $db1->ip );
            return $cluster->run( 'masterha_secondary_check', @login, @master, map { ( '-s', $_ ) } @witnesses )->exit;
        };
        is $ask->(qw(db1 db2)), 0, 'the others decide';
        is $ask->('db1'),       2, 'but somebody has to';
        }
        if runs_on( $combination, 'mariadb:position' );
}

# The TLS of the MySQL 5.7 build is too old for current client libraries.
for my $combination ( usually( 'mariadb:gtid', { at_most => [qw(mariadb mysql-8.0+)] } ) ) {
    subtest "$combination->{name}: a TLS error is no answer" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 1, tls => 1 );
        my $db1     = $cluster->server('db1');
        $cluster->write_config( default => { ssl_mode => 'required' } );
        my $session = session_on( $cluster, 'db1' );
        $session->start('SELECT SLEEP(60)');

        $cluster->write_config( default => { ssl_mode => 'verify_ca', ssl_ca => $cluster->dir . '/gone.pem' } );
        is checked($cluster)->{servers}[0]{state}, 'refusing', 'a live server is not dead for our own error';
        $db1->crash;
        is checked($cluster)->{servers}[0]{state}, 'dead', 'nor is a dead one alive';
        is( ( attempt { $session->finish } )->kind, 'unreachable', 'a session that is broken off is lost' );
    };
}

done_testing;
