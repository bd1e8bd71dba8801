use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);

use IO::Socket::IP;
use MasterHA::Cluster;
use MasterHA::Cluster::Probes qw(probe_all);
use MasterHA::Cluster::Sources;
use MasterHA::Config;
use MasterHA::Config::Server;
use MasterHA::Daemon::Requests;
use MasterHA::Report::Board;
use MasterHA::Report::Log;
use MasterHA::Report::StatusFile;
use Socket      qw(inet_aton pack_sockaddr_in);
use Test::Files qw(scratch write_file);
use Test::More;
use Test::Snapshots qw(channel dead master snapshot topology);

# Names that move, and packets that are lost.

no warnings qw(redefine once);    ## no critic (ProhibitNoWarnings)

subtest q{the name of a replica's source} => sub {
    my ( $sources, $address ) = MasterHA::Cluster::Sources->new;
    local *MasterHA::Cluster::Sources::seconds_left = sub ($) { 0 };
    local *MasterHA::Node::Probe::Resolver::resolve =
        sub (@) { +{ addr => pack_sockaddr_in( 3306, inet_aton( $address // die ) ) } };

    for my $step (
        [ undef,      1, 0, q{},        'does not resolve at first' ],
        [ '10.0.0.1', 1, 0, '10.0.0.1', 'is looked up again' ],
        [ '10.0.0.2', 1, 0, '10.0.0.1', 'is kept while the replica is connected there' ],
        [ '10.0.0.2', 2, 1, '10.0.0.1', 'holds up no failover' ],
        [ undef,      2, 0, '10.0.0.1', 'outlasts a failure of DNS' ],
        [ '10.0.0.2', 2, 0, '10.0.0.2', 'follows the replica to another server' ],
        )
    {
        ( $address, my ( $server_id, $is_hurried, $expected, $name ) ) = @$step;
        $sources->update(
            configs    => [],
            channels   => [ channel( source => $server_id, status => { Master_Host => 'writer' } ) ],
            server_ids => { map { ( "10.0.0.$_:3306" => $_ ) } 1, 2 },
            is_hurried => $is_hurried
        );
        is "@{ $sources->addresses->{writer} }", $expected, $name;
    }
};

subtest q{the name of a configured server} => sub {
    my %dns = map { ( "db$_" => "10.0.0.$_" ) } 1 .. 3;
    local *MasterHA::Config::resolve_names          = sub ( $, @names ) { +{ %dns{@names} } };
    local *MasterHA::Daemon::Requests::seconds_left = sub ($) { 0 };
    write_file( scratch('app.cnf'), join q{}, map { "[server$_]\nhostname=db$_\n" } 1 .. 3 );
    my $cluster = MasterHA::Cluster->new(
        config => MasterHA::Config->load( conf => scratch('app.cnf'), global_conf => '/dev/null' )->resolve,
        log    => MasterHA::Report::Log->new( file => scratch('log') ),
    );
    local *MasterHA::Cluster::last_survey = sub ($) { topology( master(1), snapshot(2), dead(3) ) };
    my $board = MasterHA::Report::Board->new(
        cluster => $cluster,
        status  => MasterHA::Report::StatusFile->new( workdir => scratch('work'), app => 'app' )
    );
    $board->show_servers( $cluster->config->first, undef );
    my $requests = MasterHA::Daemon::Requests->new( cluster => $cluster, board => $board );

    for my $step (
        [ { db1 => '10.0.0.7' }, '1 2 3', 'is kept while the server answers' ],
        [ { db3 => '10.0.0.9' }, '1 2 3', 'also if one that is down has moved too' ],
        [ { db1 => '10.0.0.1' }, '1 2 9', 'is followed when the server is down' ],
        )
    {
        my ( $change, $expected, $name ) = @$step;
        %dns = ( %dns, %$change );
        $requests->follow_names;
        is join( q{ }, map { $_->ip =~ /(\d+)\z/ } $cluster->config->servers ), $expected, $name;
    }
    ok $requests->has_new_config, 'and monitoring starts afresh';
};

subtest 'a probe whose first packet is lost' => sub {
    my $listener = IO::Socket::IP->new( LocalHost => '127.0.0.1', Listen => 1 ) or die "listen: $!";
    my $config   = MasterHA::Config::Server->new(
        section => 'server1',
        own     => { hostname => '127.0.0.1', ip => '127.0.0.1', port => $listener->sockport }
    );

    # The kernel drops what does not fit the queue.
    my @queued = map { IO::Socket::IP->new( PeerHost => '127.0.0.1', PeerPort => $listener->sockport ) } 1, 2;
    my ( $start, $tries ) = ( \&MasterHA::Node::Probe::Knock::start, 0 );
    local *MasterHA::Node::Probe::Knock::start = sub (@arguments) {
        return $start->(@arguments) if !$tries++;
        $listener->accept for splice @queued;
        my $try = $start->(@arguments);
        syswrite scalar $listener->accept, "\x07\0\0\0\xff\x10\x04busy";
        return $try;
    };
    is( ( probe_all( [ $config, 0.9 ] ) )[0]{answer}, 'alive', 'is answered before TCP repeats it' );
    is $tries, 2, 'by its second try';
};

done_testing;
