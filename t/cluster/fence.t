#!/usr/bin/env perl
use v5.26;
use warnings;
use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);

use Test::Cluster;
use Test::Cluster::Login qw(host_of try_sql_login);
use Test::Cluster::Util  qw(slurp spew);
use Test::More;

use JSON::PP;
use POSIX                   ();
use MasterHA::Node::Clock   qw(now);
use MasterHA::Node::Process qw(process_status);

# The names of a test's world, so that each step reads as what is asked of the node.
my ( $cluster, $server, $host, $identity );

sub set_up {
    my ( $name, %settings ) = @_;
    undef $_ for $host, $server, $cluster;
    $cluster = Test::Cluster->new(%settings);
    $server  = $cluster->server($name);
    $host    = host_of( $cluster, $name );
    return identify();
}

# As the manager does, it keeps the identity in JSON.
sub identify {
    my $answer = $host->call( identify => { map { $_ => $server->$_ } qw(pid_file port datadir) } );
    $identity = decode_json( encode_json( $answer->{identity} // die $answer->{why} ) );
    return $identity;
}

sub node {
    my ( $request, %more ) = @_;
    my $logs = { kind => 'binlog', dirs => [ $server->datadir ], stem => $server->name . '-bin' };
    return $host->call( $request,
        { identity => $identity, option_file => $server->fence_file, logs => $logs, timeout => 20, %more } );
}

sub state_is {
    my ( $process, $binlog_closed, $name ) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $expected = { same_boot => 1, process => $process, binlog_closed => $binlog_closed };
    return is_deeply node('inspect'), $expected, $name;
}

sub fence {
    my (@more) = @_;
    return { node( fence => @more )->%{qw(confirmed killed)} };
}

sub problems { return join "\n", node('check_fence')->{problems}->@* }

sub restart_unfenced {
    my (@arguments) = @_;
    node('unfence');
    wait_for 'mysqld to end', sub { !$server->is_running };
    return $server->start( arguments => \@arguments );
}

for my $combination (one_per_flavor) {
    subtest "the fence on $combination->{name}" => sub {
        set_up( db1 => %$combination, servers => 1, options => { event_scheduler => 'ON' } );
        $server->sql(q{CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = 1, MASTER_USER = 'nobody'})
            if $combination->{build} =~ /mariadb|5.7/;
        $server->sql(q{CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = 1, SOURCE_USER = 'nobody'})
            if $combination->{build} !~ /mariadb|5.7/;
        is_deeply node('check_fence'),
            { effective => 1, problems => [], present => 0, starts_read_only => 0, file => $server->fence_file },
            'would work';
        is_deeply [ glob $server->local_path( $server->conf_dir ) . '/conf.d/*' ], [], 'the check leaves nothing';
        state_is running => 0, 'a healthy server';

        $server->sql('FLUSH BINARY LOGS');
        $server->crash;
        state_is gone => 0, 'a crash';
        like node( fence => is_off => 1 )->{why}, qr/could restart writable/, 'is no fence by itself';

        $server->start;
        state_is gone => 0, 'a crash, although recovery has closed the binlog since';
        isnt $server->replica_status->{Slave_IO_Running}, 'No', 'unfenced, a restart replicates';
        my $answer = node('fence');
        is_deeply [ $answer->{confirmed}, scalar $answer->{killed}->@* ], [ 1, 1 ],
            'a restart before the file is killed';
        wait_for 'mysqld to end', sub { !$server->is_running };
        is( ( stat $server->local_path( $server->fence_file ) )[2] & oct 777, oct 644, 'anyone may read the file' );

        $server->start;
        ok !$server->is_writable, 'the next start is read-only';
        is $server->value('SELECT @@super_read_only'), 1,     'for administrators too' if !$server->is_mariadb;
        is $server->value('SELECT @@event_scheduler'), 'OFF', 'without events';
        is_deeply [ $server->replica_status->@{qw(Slave_IO_Running Slave_SQL_Running)} ], [qw(No No)], 'or replication';
        is_deeply fence(), { confirmed => 1, killed => [] }, 'and a repeated fence leaves it alone';
        is_deeply [ node('check_fence')->@{qw(present starts_read_only)} ], [ 1, 0 ], 'the file is not its own option';

        identify();
        if ( $server->build->is_modern ) {
            $server->sql('SET PERSIST_ONLY read_only = OFF');
            is problems(), '', 'a persisted variable would win, and is no obstacle';
            $server->crash;
            is node('fence')->{confirmed}, 1, 'to a fence';
            ok !$server->start->is_writable, 'which overrules it';
            identify();
        }
        $server->shutdown;
        state_is gone => 1, 'a clean shutdown';
        is_deeply [ map { node('unfence')->{removed} } 1, 2 ], [ 1, 0 ], 'the file is removed once';
        $server->start;
        state_is gone => 1, 'a clean restart';
        ok $server->is_writable, 'which is writable again';
    };
}

# Persisted variables came with MySQL 8.0.
for my $combination ( usually( 'mysql-9.6:gtid', { at_most => ['mysql-8.0+'] } ) ) {
    subtest "places other than an included directory, on $combination->{name}" => sub {
        set_up( db1 => %$combination, servers => 1 );
        my ( $options, $persisted ) =
            map { $server->local_path($_) } $server->conf_dir . '/my.cnf', $server->datadir . '/mysqld-auto.cnf';
        spew( $options, slurp($options) =~ s/^!includedir.*//mr );
        $server->crash;
        is node( fence => option_file => undef )->{confirmed}, 1, 'the persisted variables';
        is $server->start->value('SELECT @@super_read_only'),  1, 'start it read-only';
        $server->crash;
        node( unfence => option_file => undef );
        ok $server->start->is_writable, 'until they are lifted';
        return if !$cluster->can_partition;    # the rest needs an /etc/mysql of the host's own

        $server->crash;
        unlink $persisted;
        node( fence => option_file => undef, identity => undef, port => $server->port );
        ok !$server->start->is_writable, 'also if only its port is known, and not its version';

        node( unfence => option_file => undef );
        rename $options, "$options.extra";
        $identity->{launch}{defaults} = { 'defaults-extra-file' => '/etc/mysql/my.cnf.extra' };
        $identity->@{qw(pid start_time)} =
            $host->call( identify => { port => $server->port } )->{identity}->@{qw(pid start_time)};
        is node( check_fence => option_file => undef )->{file}, '/etc/mysql/my.cnf',
            'a default file that does not exist';
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: two instances on a host" => sub {
        set_up( db1 => %$combination, servers => 2, hosts => { db2 => 'db1' } );
        my $neighbour = $cluster->server('db2');
        $neighbour->stop_replica;    # a replica that happens to connect holds up MySQL's shutdown for 10 s or more
        is $host->call( identify => { port => $server->port } )->{identity}{pid}, $identity->{pid},
            'the port is enough';
        like $host->call( identify => { port => $server->port, map { $_ => $neighbour->$_ } qw(datadir pid_file) } )
            ->{why},
            qr/is not a mysqld with the data directory/, "the neighbour's pid file misleads nobody";
        like $host->call( identify => { port => $server->ssh_port } )->{why}, qr/is not a mysqld/, 'sshd is no server';

        my $options = $neighbour->local_path( $neighbour->conf_dir . '/my.cnf' );
        my $own     = slurp($options);
        spew( $options, $own . '!includedir ' . $server->conf_dir . "/conf.d\n" );
        like problems(), qr/another mysqld .* would read/, 'a shared conf.d is a problem';
        spew( $options, $own );

        $server->freeze;
        state_is running => 0, 'a frozen server';
        is_deeply fence(), { confirmed => 1, killed => [ $identity->{pid} ] }, 'is killed';
        $server->thaw;

        # A pipe among its option files holds a start after it has read the others, before it has a pid file or a port.
        node('unfence');
        wait_for 'mysqld to end', sub { !$server->is_running };
        my $gate = $server->conf_dir . '/conf.d/zzz.cnf';
        POSIX::mkfifo( $server->local_path($gate), oct 644 ) or die "mkfifo: $!";
        $server->start( wait => 0 );
        wait_for 'the restart to stand still', sub {
            my $status = process_status( $server->pid // return ) // return;
            return $status->{name} =~ /mysqld|mariadbd/ && $status->{state} eq 'S' && $status->{threads} == 1;
        };
        my $answer = node('fence');
        is_deeply [ $answer->{confirmed}, scalar $answer->{killed}->@* ], [ 1, 1 ],
            'so is one that is still reading options';
        unlink $server->local_path($gate);

        restart_unfenced( '--read-only=0', '--report-password=secret' );
        unlike encode_json( identify() ), qr/secret/,                               'an identity holds no password';
        like problems(),                  qr/the command line sets read_only to 0/, 'the command line would win';
        like node('fence')->{why},        qr/could restart writable/,               'so that fence is not confirmed';

        restart_unfenced();
        identify();
        $server->shutdown( wait => 0 );
        wait_for 'the port to close',
            sub { $host->call( knock => { host => $server->ip, port => $server->port, timeout => 1 } )->{refused} };
        is_deeply fence(), { confirmed => 1, killed => [] }, 'a clean shutdown may finish' or diag $server->error_log;
        wait_for 'its end', sub { !$server->is_running };
        state_is gone => 1, 'and does';

        restart_unfenced();
        my $rebooted = { %{ identify() }, boot_id => 'earlier' };
        like node( fence => identity => { %$rebooted, hostname => 'elsewhere' } )->{why}, qr/not the machine/,
            'another machine';
        ok $server->is_running && !node('check_fence')->{present}, 'is not touched';
        is node( inspect => identity => $rebooted )->{same_boot}, 0, 'a reboot is seen';
        is_deeply fence( identity => $rebooted ), { confirmed => 1, killed => [ $identity->{pid} ] },
            'and its server ended';

        is $neighbour->value('SELECT 1'), 1, 'the neighbour lived through it all';
        ( $server, $neighbour ) = ( $neighbour, $server );
        identify();
        is node( check_fence => option_file => undef )->{starts_read_only}, 1, 'its own options start it read-only';
        like node( fence => is_off => 1 )->{why}, qr/is still there/, 'which is no fence while it runs';
        $server->crash;
        is_deeply fence( is_off => 1 ), { confirmed => 1, killed => [] }, 'but is one after a crash';
    };

    subtest "$combination->{name}: a supervisor that restarts mysqld at once" => sub {
        set_up( db1 => %$combination, servers => 1 );
        $server->crash;
        my $seed = $ENV{MASTERHA_TEST_SEED} // time;
        note "MASTERHA_TEST_SEED=$seed";
        srand $seed;
        my @mysqld     = ( $server->build->program('mysqld'), '--defaults-file=' . $server->conf_dir . '/my.cnf' );
        my $supervisor = $server->spawn( 'sh', '-c', 'for i in $(seq 500); do "$@"; done', 'supervisor', @mysqld );
        my $login      = sub {
            try_sql_login($server);
        };
        for my $round ( 1 .. $ENV{MASTERHA_TEST_ROUNDS} // 5 ) {
            wait_for 'mysqld', $login;
            identify();
            node('unfence');
            $server->kill_process( $identity->{pid} );
            my $moment = now() + rand()**3 * 0.3;    # before, while and after it reads its options
            wait_for 'the moment', sub { now() > $moment };
            my $answer = node('fence');
            is_deeply [ $answer->{confirmed}, wait_for( 'mysqld', $login )->selectrow_array('SELECT @@read_only') ],
                [ 1, 1 ], "round $round ends read-only"
                or diag explain $answer;
        }
        $supervisor->kill;
    };
}

undef $_ for $host, $server, $cluster;
done_testing;
