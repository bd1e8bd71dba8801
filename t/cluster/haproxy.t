use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster qw(eventually slurp spew);

use HTTP::Tiny;
use JSON::PP       qw(decode_json);
use Test::Failover qw(no_perl_noise);
use Test::More;
use Test::Peers qw(need_peer);
use Test::Vip   qw(client_reaches client_writes);

# samples/haproxy/haproxy.cfg, with only its addresses changed, between a client and a manager that keeps running.

needs_root "listening on the sample's ports";
my @haproxy = need_peer('haproxy');

for my $combination ( usually('mariadb:gtid') ) {
    my $cluster = Test::Cluster->new(%$combination);
    my $listen  = $cluster->network->address('manager') . ':9306';
    my $get     = sub ($path) {
        HTTP::Tiny->new( timeout => 10, map { $_ => undef } qw(proxy http_proxy) )->get("http://$listen$path");
    };
    $cluster->write_config(
        app     => 'app1',
        fence   => 1,
        default => { http_listen      => $listen },
        db2     => { candidate_master => 1 }
    );
    my $manager = $cluster->start_manager('--keep_running');

    # It starts beside the manager, and HAProxy takes a server out if its very first check times out.
    wait_for 'the HTTP server', sub { $get->('/status/app1')->{success} };

    my $sample = slurp("$FindBin::Bin/../../samples/haproxy/haproxy.cfg");
    $sample =~ s/192\.0\.2\.(\d+)/$cluster->network->address( $1 == 250 ? 'manager' : "db$1" )/ge;
    $sample =~ s{log /dev/log}{log stdout format short} or die 'the sample has no log';
    my $proxy = $cluster->ledger->clients->spawn_on_network( @haproxy, '-db', '-f',
        spew( $cluster->dir . '/haproxy.cfg', $sample ) );

    # The servers that HAProxy holds to be up. All are, until its log says otherwise.
    my $up = sub ($backend) {
        my %state =
            ( ( map { $_ => 'UP' } qw(db1 db2 db3) ), $proxy->stdout =~ m{Server app1_$backend/(db\d) is (UP|DOWN)}g );
        return join q{ }, grep { $state{$_} eq 'UP' } sort keys %state;
    };
    my $routes_to = sub ( $master, $replicas ) {
        eventually( sub { $up->('master') eq $master && $up->('replicas') eq $replicas }, 20 );
        is $up->('master') . ' | ' . $up->('replicas'), "$master | $replicas", "HAProxy has '$master' and '$replicas'"
            or diag $proxy->log;
        return if !$master;
        is client_writes( $cluster, '127.0.0.1' ), $master, "a client writes to $master";
        like client_reaches( $cluster, '127.0.0.1', 3307 ), qr/\A(?:@{[ $replicas =~ tr{ }{|}r ]})\z/,
            'and reads from a replica';
    };
    $routes_to->( 'db1', 'db2 db3' );

    $cluster->server('db1')->crash;
    $routes_to->( 'db2', 'db3' );
    $cluster->server('db1')->start;
    is $cluster->run(qw(masterha_rejoin --host=db1))->exit, 0, 'the old master rejoins';
    $routes_to->( 'db2', 'db1 db3' );

    my $switch = $cluster->run(
        qw(masterha_master_switch --master_state=alive --interactive=0 --pause_manager --new_master_host=db3 --orig_master_is_new_slave)
    );
    is $switch->exit, 0, 'a switchover completes';
    $routes_to->( 'db3', 'db1 db2' );
    my @changes = $proxy->stdout =~ m{app1_master/(db\d is \w+)}g;
    is join( ', ', @changes[ 2 .. $#changes ] ), 'db1 is DOWN, db2 is UP, db2 is DOWN, db3 is UP',
        'HAProxy never had two masters';

    my $status = decode_json( $get->('/status/app1')->{content} );
    is_deeply [ map { "@$_{qw(operation old_master new_master result)}" } @{ $status->{moves} } ],
        [ 'switchover db2:3306 db3:3306 completed', 'failover db1:3306 db2:3306 completed' ],
        'both moves are in the JSON';
    is $status->{moves}[1]{loss}, 'none lost', 'with the verdict';
    like $get->('/')->{content},        qr/open for writes <b>\d+ ms/,                          'on the page';
    like $get->('/metrics')->{content}, qr/^masterha_last_move_exit_code\S*"switchover"\} 0$/m, 'and in the metrics';
    unlike $manager->log,               qr/HTTP server/, "HAProxy's checks leave the log alone";
    no_perl_noise($manager);

    $manager->signal('KILL');
    $routes_to->( q{}, q{} );
}

done_testing;
