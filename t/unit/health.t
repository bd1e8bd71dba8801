use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/$_" } qw(../lib ../../lib ../../node/lib);
use MasterHA::Decision::Address qw(source_address);
use MasterHA::Decision::Election;
use MasterHA::Decision::Health;
use MasterHA::Decision::Holdings;
use MasterHA::Decision::HostHealth;
use MasterHA::Decision::Rehearsal;
use MasterHA::Server::Dialect;
use MasterHA::Server::PasswordHash qw(hash_matches);
use Test::More;
use Test::Snapshots qw(uuid server_config channel master dead replica topology);

sub summary (@findings) {
    return join ', ', sort map { join ' ', $_->severity, $_->code, $_->host ? $_->host =~ s/[(].*//r : () } @findings;
}

sub health ( $rules, @servers ) {
    my $topology = topology(@servers);
    my $holdings =
        MasterHA::Decision::Holdings->new( replicas => [ $topology->replicas ], uses_gtid => $topology->uses_gtid );
    my $election = MasterHA::Decision::Election->new( holdings => $holdings, master_is_alive => 1 );
    return summary(
        MasterHA::Decision::Health->new( %$rules, topology => $topology, election => $election )->findings );
}

# Three hosts that answer as they should, but for the changes: by server number and request.
sub hosts ( $topology, %changes ) {
    my %good = (
        check_logs  => { dir       => '/logs' },
        check_place => { feeder    => 1, free_bytes => 1e9 },
        knock       => { answer    => 'alive' },
        identify    => { identity  => {} },
        check_fence => { effective => 1 },
    );
    my %answers = map { ( "server$_" => { %good, hello => { machine => "db$_" }, %{ $changes{$_} // {} } } ) } 1 .. 3;
    return MasterHA::Decision::HostHealth->new( topology => $topology, answers => \%answers, machine => 'manager' );
}

subtest 'what fails the check, and what stops the manager from starting' => sub {
    my $broken = { Slave_SQL_Running => 'No', Last_SQL_Errno => 1062, Last_SQL_Error => 'Duplicate' };
    my @cases  = (
        [ 'all is well', {}, q{}, q{} ],
        [
            'a stopped SQL thread',
            { status => { Slave_SQL_Running => 'No' } },
            'error applier_stopped db3',
            'warning applier_stopped db3'
        ],
        [
            'a stopped IO thread',
            { status => { Slave_IO_Running => 'No' } },
            'error receiver_stopped db3',
            'warning receiver_stopped db3'
        ],
        [ 'an SQL error', { status => $broken }, ('error applier_error db3') x 2 ],
        [
            'one with ignore_fail',
            { status => $broken, config => { ignore_fail => 1 } },
            'error applier_error db3',
            'warning applier_error db3'
        ],
        [ 'lag at the limit', { status => { Seconds_Behind_Master => 30 } }, q{},             q{} ],
        [ 'lag beyond it',    { status => { Seconds_Behind_Master => 31 } }, 'error lag db3', q{} ],
        [
            'a delay is no lag',
            { status => { Seconds_Behind_Master => 620, SQL_Delay => 600 } },
            ('note delayed db3') x 2
        ],
        [ 'no binlog',             { variables => { log_bin   => 'OFF' } }, ('warning no_binlog db3') x 2 ],
        [ 'no binlog, on purpose', { variables => { log_bin   => 'OFF' }, config => { no_master => 1 } }, q{}, q{} ],
        [ 'a twin',                { variables => { server_id => 2 } }, ('error same_server_id db3') x 2 ],
        [
            'a filter on the last replica alone',
            { status => { Replicate_Wild_Do_Table => 'a.%' } },
            ('error filters_differ db3') x 2
        ],
        [ 'a binlog filter', { binlog_status => { Binlog_Do_DB => 'a' } }, ('error filters_differ db3') x 2 ],
    );
    for my $case (@cases) {
        my ( $name, $options, @expected ) = @$case;
        is_deeply [ map { health( $_, master(1), replica(2), replica( 3, %$options ) ) } { max_lag => 30 }, {} ],
            \@expected, $name;
    }
    is health(
        {}, master(1),
        replica( 2, status => { Replicate_Do_DB => 'a,b' } ),
        replica( 3, status => { Replicate_Do_DB => 'b,a' } )
        ),
        'note winner_filters db2', 'filters are sets';
    is health( {}, master(1), replica( 2, config => { no_master => 1 } ) ), 'error no_candidate', 'nobody to promote';
    is health( { max_lag => 0 }, master(1), replica( 2, status => { Seconds_Behind_Master => 1 } ) ), q{},
        'a limit of 0 acts as 1';
};

subtest 'a tier that is down' => sub {
    my %lower = ( source => 3, config => { multi_tier_slave => 1 } );
    my $lost  = dead( 3, config => { ignore_fail => 1 } );
    is topology( master(1), replica(2), $lost, replica( 4, %lower ) )->master->server_id, 1, 'is no master';
    is topology( dead(1), replica(2), $lost, replica( 4, %lower ) )->master->config->hostname, 'db1',
        'also when the master is down too';
    ok !topology( master(1), replica(2), dead(3), replica( 4, %lower ) )->master, 'but only with ignore_fail';
    ok !topology( master(1), replica(2), $lost,   replica( 4, source => 3 ) )->master, 'and declared lower tiers';
    ok !topology( dead(1),   replica( 2, config => { multi_tier_slave => 1 } ), $lost, replica( 4, %lower ) )->master,
        'and not when every server is declared so';
    is_deeply [ map { $_->config->hostname } topology( master(1), replica(2), $lost, replica( 4, %lower ) )->strays ],
        [qw(db3 db4)], 'both are drawn apart';
};

subtest 'what the hosts say' => sub {
    my $by_position = topology( master(1), replica(2), replica(3) );
    my $by_gtid = topology( master( 1, gtids => uuid(1) . ':1' ), map { replica( $_, gtids => uuid(1) . ':1' ) } 2, 3 );
    my $failure = { error => 'it failed' };
    my @cases   = (
        [ 'all is well', {}, q{}, q{} ],
        [
            'no SSH to the master',
            { 1 => { hello => $failure } },
            ('warning fence_ineffective db1, warning no_ssh db1') x 2
        ],
        [
            'no place for the fence',
            { 1 => { check_fence => { problems => ['no place'] } } },
            ('warning fence_ineffective db1') x 2
        ],
        [
            'an armed master and a former one',
            {
                1 => { check_fence => { effective => 1, present => 1,    found => '/f', role => 'armed' } },
                2 => { check_fence => { present   => 1, found   => '/f', role  => 'replica' } }
            },
            q{}, q{}
        ],
        [
            'a replica behind a fence',
            { 2 => { check_fence => { present => 1, found => '/f', role => 'fenced' } } },
            ('warning fence_file_present db2') x 2
        ],
        [ 'no SSH to a replica', { 2 => { hello => $failure } }, 'error no_ssh db2', 'warning no_ssh db2' ],
        [
            'an unreadable binlog',
            { 1 => { check_logs => $failure } },
            'error binlog_unreadable db1',
            'warning binlog_unreadable db1'
        ],
        [
            'an encrypted relay log',
            { 2 => { check_logs => { error => 'it is encrypted', is_encrypted => 1 } } },
            ('warning relay_log_unreadable db2') x 2
        ],
        [
            'an unreadable one on a volume of that name',
            { 2 => { check_logs => { error => 'cannot list /encrypted/mysql' } } },
            'error relay_log_unreadable db2',
            'warning relay_log_unreadable db2'
        ],
        [
            'a disk that is nearly full',
            { 2 => { check_place => { feeder => 1, free_bytes => 1e6 } } },
            ('warning low_disk db2') x 2
        ],
        [
            'a host that cannot see the master',
            { 2 => { knock => { answer => 'unknown', detail => 'no such name' } } },
            ('note not_a_witness db2') x 2
        ],
        [
            "the manager's host and the master's",
            { 2 => { hello => { machine => 'manager' } }, 3 => { hello => { machine => 'db1' } } },
            ('note not_a_witness db3, warning no_witness') x 2
        ],
    );
    for my $case (@cases) {
        my ( $name, $changes, @expected ) = @$case;
        is_deeply [ map { summary( hosts( $_, %$changes )->findings ) } $by_position, $by_gtid ], \@expected, $name;
    }
};

subtest 'protections' => sub {
    my $in_place = sub ( $master, $timeout = undef, %changes ) {
        my $topology = topology( $master, replica(2), replica(3) );
        my %settings = map { ( "rpl_semi_sync_master_$_->[0]" => $_->[1] ) } [ timeout => $timeout ],
            [ wait_point => 'AFTER_SYNC' ], [ wait_no_slave => 'ON' ];
        my $rehearsal = MasterHA::Decision::Rehearsal->new(
            topology  => $topology,
            hosts     => hosts( $topology, 1 => { check_fence => {} }, %changes ),
            semi_sync => $timeout && { is_active => 1, acknowledgers => 2, settings => \%settings }
        );
        return join ' ', map { $_->{name} } grep { $_->{available} } $rehearsal->protections;
    };
    is $in_place->( master(1) ), 'binlog_rescue sync_binlog witnesses', 'asynchronous';
    is $in_place->( master(1), 10_000 ), 'binlog_rescue sync_binlog witnesses', 'semi-sync that soon gives up';
    is $in_place->( master(1), 3_600_000 ), 'binlog_rescue sync_binlog lossless_semi_sync cut_off_master witnesses',
        'lossless';
    my %fence = ( identify => { identity => {} }, check_fence => { effective => 1 } );
    is $in_place->(
        master( 1, config => { fence_option_file => '/f.cnf' }, variables => { sync_binlog => 0 } ),
        undef, 1 => \%fence
        ),
        'binlog_rescue fence witnesses', 'a fence';
};

subtest 'a replica gets an address of the kind that it used' => sub {
    my @interfaces = map { { address => $_, prefix => /:/ ? 64 : 24 } } qw(127.0.0.1 10.0.0.2 192.168.5.2 fd00::2);
    my $address    = sub ( $used, $resolved = undef, %new ) {
        return source_address(
            used       => $used,
            resolved   => $resolved,
            old        => server_config(1),
            new        => server_config( 2, %new ),
            interfaces => \@interfaces
        );
    };
    is $address->('db1'),                                 'db2',         'a name';
    is $address->('10.0.0.1'),                            '10.0.0.2',    'an address';
    is $address->('192.168.5.1'),                         '192.168.5.2', 'a side network';
    is $address->('fd00::1'),                             'fd00::2',     'one of IPv6';
    is $address->( 'db1-repl', ['192.168.5.1'] ),         '192.168.5.2', 'a name on it';
    is $address->( 'primary', ['10.0.0.100'] ),           'db2',         'the name of a virtual IP';
    is $address->('127.0.0.1'),                           '10.0.0.2',    'never loopback';
    is $address->( 'db1', undef, repl_host => 'chosen' ), 'chosen',      'repl_host';
};

subtest 'versions as vendors write them' => sub {
    my %meaning = (
        '5.7.22-ndb-7.6.6-log'                 => 'mysql 5.7 SHOW SLAVE STATUS',
        '8.0.36-28'                            => 'mysql 8.0 SHOW REPLICA STATUS',
        '8.0.21-0ubuntu0.20.04.4'              => 'mysql 8.0 SHOW SLAVE STATUS',
        '10.6.16-MariaDB-0ubuntu0.22.04.1-log' => 'mariadb 10.6 SHOW ALL SLAVES STATUS',
        '5.5.5-10.11.6-MariaDB'                => 'mariadb 10.11 SHOW ALL SLAVES STATUS',
    );
    for my $version ( sort keys %meaning ) {
        my $dialect = MasterHA::Server::Dialect->new( version => $version );
        is join( ' ', map { $dialect->$_ } qw(flavor series_name show_channels) ), $meaning{$version}, $version;
    }
};

# caching_sha2_password is checked against real servers, in t/cluster/check_repl.t.
subtest 'password hashes' => sub {
    my $native = '*2470C0C06DEE42FD1618BB99005ADCA2EC9D1E19';
    is hash_matches( $native, 'password' ), 1, 'the right password';
    is hash_matches( $native, 'Password' ), 0, 'a wrong one';
    is hash_matches( $_,      'password' ), undef, "'$_' proves nothing"
        for q{}, 'ZIgUREUg5PVgQ6LskhXmO+eZLS0nC8be6HPjYWR4YJY';
};

subtest 'a failure to connect has its cause' => sub {
    my $bare = q{error connecting to master 'repl@db1:3306' - retry-time: 1  retries: 1};
    my $said = sub ( $number, $text ) {
        return channel( status => { Last_IO_Errno => $number, Last_IO_Error => $text } )->receiver_error;
    };
    is $said->( 1045, $bare ),                 "$bare, error 1045: Access denied", 'which MySQL 5.7 leaves out';
    is $said->( 1862, $bare ),                 "$bare, error 1862",                'or at least its number';
    is $said->( 1045, "$bare message: Nope" ), "$bare message: Nope",              'and others give';
};

done_testing;
