use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/$_" } qw(../lib ../../lib ../../node/lib);
use MasterHA::Decision::Election;
use MasterHA::Decision::Health;
use MasterHA::Decision::Holdings;
use MasterHA::Server::ChannelOptions qw(option_clauses options_against_feeder options_for_sibling);
use MasterHA::Server::Dialect;
use Test::More;
use Test::Snapshots qw(uuid channel master dead replica topology MARIADB);

# What is decided from the replicas' options, filters and versions.

sub election_in ($topology) {
    my $holdings = MasterHA::Decision::Holdings->new( replicas => [ $topology->replicas ], uses_gtid => 0 );
    return MasterHA::Decision::Election->new( holdings => $holdings );
}

sub eligible (@replicas) {
    my $topology = topology( dead(1), @replicas );
    my $election = election_in($topology);
    return join ' ', map { $_->config->hostname } grep { !defined $election->objection($_) } $topology->replicas;
}

sub findings ( $code, @servers ) {
    my $topology = topology(@servers);
    return join "\n", map { $_->severity . ' ' . $_->text }
        grep { $_->code eq $code }
        MasterHA::Decision::Health->new( topology => $topology, election => election_in($topology) )->findings;
}

subtest 'a replica that drops what another keeps is not elected' => sub {
    my @alone = (
        (
            map { { status => { "Replicate_$_" => 'a' } } }
            map { ( "${_}_DB", "${_}_Table", "Wild_${_}_Table" ) } qw(Do Ignore)
        ),
        ( map { { status => { "Replicate_$_" => '7' } } } qw(Do_Domain_Ids Ignore_Domain_Ids Ignore_Server_Ids) ),
        { status        => { Replicate_Rewrite_DB             => '(a,b)' } },
        { status        => { Skip_Counter                     => 1 } },
        { variables     => { sql_slave_skip_counter           => 1 } },
        { variables     => { slave_skip_errors                => '1062' } },
        { variables     => { slave_exec_mode                  => 'IDEMPOTENT' } },
        { variables     => { replicate_events_marked_for_skip => 'FILTER_ON_SLAVE' } },
        { binlog_status => { Binlog_Ignore_DB                 => 'a' } },
    );
    for my $filter (@alone) {
        my ($name) = map { keys %$_ } values %$filter;
        my @replicas = ( replica( 2, %$filter ), replica(3) );
        is eligible(@replicas), 'db3', $name;
        like findings( filters_differ => master(1), @replicas ), qr/\Aerror .*$name/, 'and the check names it';
    }
    my @pairs = (
        [ 'the same',         { Ignore_Domain_Ids => '3, 7' },        { Ignore_Domain_Ids => '7,3' },       'db2 db3' ],
        [ 'in two spellings', { Rewrite_DB        => '(a,b),(c,d)' }, { Rewrite_DB        => 'c->d,a->b' }, 'db2 db3' ],
        [ 'other rewrites',   { Rewrite_DB        => '(a,b),(c,d)' }, { Rewrite_DB        => '(a,d),(c,b)' }, q{} ],
        [ 'ignoring more',    { Ignore_DB         => 'a,b' },         { Ignore_DB         => 'a' },           'db3' ],
        [ 'wanting more',     { Do_DB             => 'a,b' },         { Do_DB             => 'a' },           'db2' ],
        [ 'wanting two lists', { Do_Table => 'a.t' }, { Do_Table => 'a.t', Wild_Do_Table => 'b.%' },          'db3' ],
        [ 'each its own part', { Do_DB    => 'a' },   { Do_DB    => 'b' },                                    q{} ],
    );
    for my $pair (@pairs) {
        my ( $name, $expected ) = @$pair[ 0, 3 ];
        my @statuses = map {
            my $filters = $_;
            +{ map { ( "Replicate_$_" => $filters->{$_} ) } keys %$filters }
        } @$pair[ 1, 2 ];
        is eligible( map { replica( $_ + 2, status => $statuses[$_] ) } 0, 1 ), $expected, $name;
    }
    my %lax = ( config => { check_repl_filter => 0 } );
    is eligible( replica( 2, %lax, status => { Replicate_Do_DB => 'a' } ), replica( 3, %lax ) ), 'db2 db3',
        'check_repl_filter=0';
};

subtest 'a filter that would drop all of a new master' => sub {
    my $with = sub ( $name, $list ) {
        return findings(
            ignores_candidate => master( 1, version => MARIADB ),
            map {
                replica(
                    $_,
                    version   => MARIADB,
                    variables => { gtid_domain_id    => $_ },
                    status    => { "Replicate_$name" => $list }
                )
            } 2,
            3
        );
    };
    like $with->( Ignore_Server_Ids => '2, 9' ), qr/\Aerror db3.*server_id 2 of db2.*\z/,         'by server';
    like $with->( Ignore_Domain_Ids => '3' ),    qr/\Aerror db2.*gtid_domain_id 3 of db3.*\z/,    'by domain';
    like $with->( Do_Domain_Ids     => '1, 2' ), qr/\Aerror db2.*lacks the gtid_domain_id 3.*\z/, 'by a wanted domain';
    is $with->( Ignore_Domain_Ids => '7' ), q{}, "a stranger's domain";
};

subtest 'GTIDs that the replicas make up' => sub {
    my $by_position =
        sub ( $number, $gtids, @extras ) { replica( $number, gtids => $gtids, gtid => 0, extras => {@extras} ) };
    my $column    = 'ASSIGN_GTIDS_TO_ANONYMOUS_TRANSACTIONS_TYPE';
    my $assigning = $by_position->( 2, uuid(2) . ':1', $column => 'LOCAL' );
    ok !topology( dead(1), $assigning )->uses_gtid,                                            'are not used';
    ok topology( dead(1),  $by_position->( 2, uuid(1) . ':1', $column => 'OFF' ) )->uses_gtid, "the master's are";
    ok !topology( dead(1), $by_position->( 2, uuid(2) . ':1' ) )->uses_gtid, 'where we may not look, its GTIDs tell';
    ok topology( dead(1),  $by_position->( 2, uuid(1) . ':1' ) )->uses_gtid, 'either way';
    is eligible( $assigning, replica(3) ), 'db3', 'a replica without GTIDs could not follow it';
};

subtest 'versions' => sub {
    my @servers = ( master( 1, version => '8.4.2' ), replica( 2, version => '8.4.2' ), replica(3) );
    like findings( older_than_source => @servers ),
        qr/\Awarning db3.*runs 8.0.*would be elected, because.*8.4 of db2.*\z/, 'a step back';
    like findings( mixed_versions => master(1), @servers[ 1, 2 ] ), qr/\Anote db3.*would be elected.*\z/,
        'an upgrade under way';
};

subtest 'what a sibling takes over' => sub {
    my $settings = channel(
        status => {
            Master_Bind                 => 'eth1',
            SQL_Delay                   => 5,
            Master_SSL_Allowed          => 'Yes',
            Replicate_Ignore_Server_Ids => '8, 9'
        },
        extras => { GTID_ONLY => 1, TLS_CIPHERSUITES => q{}, PRIVILEGE_CHECKS_USER => q{'o\'b@x'@'%'} }
    )->settings;
    my $for = sub ( $version, %how ) {
        my %sql = option_clauses(
            options_for_sibling( $settings, MasterHA::Server::Dialect->new( version => $version ), %how ) );
        return join ' ', map { "$_=$sql{$_}" } grep { !/VERIFY|COMPRESSION/ } sort keys %sql;
    };
    is $for->( '8.4.2', by_gtid => 1, with_filters => 1 ),
        q{GTID_ONLY=1 IGNORE_SERVER_IDS=(8,9) MASTER_SSL=1 MASTER_TLS_CIPHERSUITES='' PRIVILEGE_CHECKS_USER='o''b@x'@'%'},
        'all but what is its own';
    is $for->('8.0.18'), q{MASTER_SSL=1 PRIVILEGE_CHECKS_USER='o''b@x'@'%'}, 'only what it can have';
    is_deeply + { options_against_feeder($settings) }, { tls => 0, bind => q{} }, 'what a feeder cannot serve';
    $settings = { tls => 1, connection => { tls_ca => '/ca.pem' } };
    is $for->('5.7.20'), q{MASTER_SSL=1 MASTER_SSL_CA='/ca.pem'}, 'from a journal of 1.0';
};

done_testing;
