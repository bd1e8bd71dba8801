use v5.26;
use warnings;
use experimental 'signatures';

# What the HTTP server's answers cost with a hundred clusters, and that pages do not hold up role checks. Run with prove -v.

use FindBin;
use lib map { "$FindBin::Bin/../$_" } qw(lib node/lib t/lib);
use MasterHA::Node::Clock             qw(now);
use POSIX                             ();
use Test::Files                       qw(read_file);
use Test::Http                        qw(get move_facts start_http write_move write_view);
use Test::More;

my @apps = map { "app$_" } 100 .. 199;
for my $app (@apps) {
    write_view($app);
    write_move( $app, failover => move_facts() ) for 1 .. 3;
}
my $http = start_http( \@apps );

sub measure ( $name, $path, $count ) {
    my ( @ms, $failures );
    for ( 1 .. $count ) {
        my $start = now();
        $failures++ if !get( $http, $path )->{success};
        push @ms, 1000 * ( now() - $start );
    }
    @ms = sort { $a <=> $b } @ms;
    return ok !$failures, sprintf '%s: median %.1f ms, slowest of %d %.1f ms', $name, $ms[ @ms / 2 ], $count, $ms[-1];
}

get( $http, '/' );
measure( $_,             $_,                   11 ) for qw(/ /status /metrics);
measure( 'a role check', '/master/app150/db1', 500 );

my @readers;
for ( 1 .. 8 ) {
    my $pid = fork // die "fork: $!";
    if ( !$pid ) { get( $http, '/' ) for 1 .. 100; POSIX::_exit(0) }
    push @readers, $pid;
}
measure( 'a role check while 8 clients reload the page', '/master/app150/db1', 500 );
kill KILL => @readers;
waitpid $_, 0 for @readers;
note 'Memory of the server: ', read_file( '/proc/' . $http->pid . '/status' ) =~ /VmHWM:\s*(.*)/;

done_testing;
