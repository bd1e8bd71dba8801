use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::More;

BEGIN {
    plan skip_all => 'HTTP needs Mojolicious' if !$ENV{CI} && !grep { -f "$_/Mojolicious.pm" } @INC;
}

use Fcntl qw(F_SETFD);
use IO::Socket::IP;
use MasterHA::Error     qw(attempt error_kind);
use POSIX               ();
use Test::Cluster::Util qw(eventually);
use Test::Files         qw(read_file scratch);
use Test::Http          qw(free_port get get_json start_http write_view);

# The life of the server's process.

sub apps ($http) {
    return join q{ }, map { $_->{app} } @{ get_json( $http, '/status' )->{clusters} };
}

sub client_of ($listen) {
    return IO::Socket::IP->new( PeerAddr => $listen );
}

write_view('shop');
open my $inherited, '<', $0 or die "$0: $!";
fcntl $inherited, F_SETFD, 0;    # as a driver's socket
my $http = start_http( ['shop'] );

is get( $http, '/master/shop/db1' )->{status}, 200, 'the first client is served, however early it comes';
is_deeply [ grep { /\AMojo/ } keys %INC ], [], 'the parent loads no Mojolicious';
is_deeply [ grep { ( readlink() // q{} ) =~ /http_process/ } glob '/proc/' . $http->pid . '/fd/*' ], [],
    "the child keeps none of the parent's descriptors";

subtest 'a port that is taken' => sub {
    my $error = attempt { start_http( [], $http->listen ) };
    like $error, qr/\ACannot serve HTTP on \Q${\ $http->listen }\E: Address already in use. Stop what has/, 'is named';
    is error_kind($error), 'http', 'with a kind of its own';
};

subtest 'a new list of clusters' => sub {
    my $pid = $http->pid;
    for my $apps ( [], [ map { "app$_" } 100 .. 299 ], ['shop'] ) {
        $http->serve( [ map { +{ app => $_, workdir => scratch('work') } } @$apps ] );
        ok eventually( sub { apps($http) eq "@$apps" }, 10 ), @$apps . ' are served';
        is get( $http, $_ )->{status}, 200, $_ for qw(/ /metrics);
    }
    is $http->pid, $pid, 'by the same process';
};

subtest 'clients that stall, leave or talk nonsense' => sub {
    my @clients = map { client_of( $http->listen ) } 1 .. 60;
    print {$_} "GET /status HTTP/1.1\r\nHost:" for @clients[ 0 .. 19 ];
    print {$_} "GET / HTTP/1.1\r\n\r\n" for splice @clients, 20, 39;
    print { $clients[-1] } "hello\r\n\r\n";
    like readline $clients[-1], qr/ 400 /, 'nonsense is refused';
    is get( $http, '/master/shop/db1' )->{status}, 200, 'others are served';
    ok eventually( sub { get( $http, '/' )->{status} == 200 }, 10 ), 'pages too';
    $http->keep_alive;
    unlike read_file( scratch('http.log') ), qr/warning/, "and the manager's log stays quiet";
};

subtest 'signals and forks that concern the parent' => sub {
    kill $_, $http->pid for qw(HUP INT USR1);
    my $child = fork // die "fork: $!";
    if ( !$child ) { undef $http; POSIX::_exit(0) }
    waitpid $child, 0;
    is apps($http), 'shop', 'leave it alone';
};

subtest 'a child that dies' => sub {
    my $pid = $http->pid;
    kill KILL => $pid;
    ok eventually( sub { $http->keep_alive; ( $http->pid // $pid ) != $pid }, 10 ), 'is replaced';
    is apps($http), 'shop', 'with the same clusters';
    like read_file( scratch('http.log') ), qr/HTTP server had ended/, 'and the log says so';
};

subtest 'it ends with its parent' => sub {
    my $listen = $http->listen;
    undef $http;
    ok !client_of($listen), 'that lets go of it';

    pipe my $until_done, my $done or die "pipe: $!";
    my $parent = fork // die "fork: $!";
    if ( !$parent ) {
        undef $done;
        my $kept = start_http( ['shop'], $listen );
        fork;    # a worker that outlives it
        readline $until_done;
        POSIX::_exit(0);
    }
    ok eventually( sub { get( $listen, '/status' )->{success} }, 10 ), 'or, having served,';
    kill KILL => $parent;
    waitpid $parent, 0;
    ok eventually( sub { !client_of($listen) }, 10 ), 'is killed';
};

SKIP: {
    skip 'there is no IPv6 loopback', 1 if !IO::Socket::IP->new( LocalHost => '::1', Listen => 1 );
    my $six = start_http( ['shop'], '[::1]:' . free_port() );
    is apps($six), 'shop', 'IPv6';
}

done_testing;
