use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);
use Test::Cluster qw(spew);

use HTTP::Tiny;
use JSON::PP                    qw(decode_json);
use Test::Cluster::ProcessTable qw(is_alive);
use Test::Daemon                qw(id_of soon view_of wait_for_view);
use Test::Failover              qw(no_perl_noise);
use Test::More;

# By address, because the names db1 and db2 lead to the newest cluster.
sub new_cluster ( $combination, $app, %default ) {
    my $cluster = Test::Cluster->new( %$combination, servers => 2 );
    my ( $master, $replica ) = $cluster->servers;
    $replica->stop_replica;
    $replica->change_source( $master, master_host => $master->ip );
    wait_for 'replication', sub { $replica->is_replicating };
    $cluster->write_config(
        app     => $app,
        fence   => 1,
        default => { master_ip_failover_script => $cluster->hook->command, %default },
        map { $_->name => { hostname => $_->ip } } $cluster->servers
    );
    return $cluster;
}

sub monitored ( $cluster, $app, $not_by = 0 ) {
    my $is_well = sub { $_->{status} eq 'PING_OK' && $_->{is_running} && $_->{pid} != $not_by };
    return wait_for_view( $cluster, "the monitoring of $app", $is_well, $app )->{pid};
}

for my $combination ( usually('mariadb:position') ) {
    my $shop = new_cluster( $combination, 'shop', manager_log => undef );
    my $blog = new_cluster( $combination, 'blog' );
    my $dir  = $shop->dir . '/conf';
    spew( "$dir/broken.cnf", "[server1]\nport=many\n" );
    symlink $shop->config_file, "$dir/shop.cnf" or die "Cannot link: $!";

    my @flags = ( "--conf_dir=$dir", '--global_conf=' . $shop->global_config_file );
    my $port  = $shop->network->port( '127.0.0.1', 9306 );
    my $start = sub { $shop->spawn( 'masterha_manager', @flags, "--http_listen=$port", { conf => 0 } ) };
    my $boss  = $start->();

    subtest "$combination->{name}: starting and restarting" => sub {
        my $pid = monitored( $shop, 'shop' );
        ok $boss->wait_for_log(qr/broken: .*port must be.*broken: its manager ended with code 1/s), 'a broken config';
        like $boss->log, qr/\[info\] shop: Pinging/, 'troubles no other; a shared log names the cluster';
        is $shop->run('masterha_check_status')->exit, 0, 'masterha_check_status knows the manager';

        kill KILL => $pid;
        ok monitored( $shop, 'shop', $pid ), 'a killed manager is started again';

        unlink "$dir/broken.cnf";
        symlink $blog->config_file, "$dir/blog.cnf" or die "Cannot link: $!";
        is $shop->run('masterha_stop')->exit, 0, 'masterha_stop';
        ok $boss->wait_for_log(qr/shop: its manager was stopped/), 'is respected';
        $boss->signal('USR1');
        ok monitored( $shop, 'shop' ), 'until SIGUSR1';
        ok monitored( $blog, 'blog' ), 'which also finds a new config';
        like $boss->log, qr/broken: its config is gone/, 'and misses an old one';

        my $status = $shop->run( 'masterha_ctl', 'status', @flags, '--format=json', { conf => 0 } );
        is_deeply [ $status->exit, map { $_->{app} } @{ decode_json( $status->stdout ) } ], [qw(0 blog shop)],
            'masterha_ctl shows them all';
        my $http = HTTP::Tiny->new( timeout => 10, no_proxy => '127.0.0.1' );
        ok soon( sub { $http->get("http://127.0.0.1:$port/metrics")->{content} =~ /"blog".*"shop"/s } ),
            'and so does one HTTP port';
    };

    subtest "$combination->{name}: a killed supervisor" => sub {
        my @pids = ( monitored( $shop, 'shop' ), monitored( $blog, 'blog' ) );
        $boss->kill;
        ok soon(
            sub {
                !grep { is_alive($_) } @pids;
            }
            ),
            'leaves no manager behind';
        no_perl_noise($boss);
        $boss = $start->();
        ok monitored( $shop, 'shop' ) && monitored( $blog, 'blog' ), 'and the next one takes over';
    };

    subtest "$combination->{name}: two crashes" => sub {
        $_->ledger->write(3) for $shop, $blog;
        $blog->hook->block('start');
        $blog->server('db1')->crash;
        $blog->hook->wait_for_call('start');
        $shop->server('db1')->crash;
        wait_for_view( $shop, 'the failover', sub { ( $_->{writer} // q{} ) eq id_of( $shop->server('db2') ) },
            'shop' );
        is view_of( $blog, 'blog' )->{status}, 'FAILOVER_RUNNING', 'a failover that hangs holds up no other';

        $boss->signal('TERM');
        wait_for 'the signal to be passed on', sub { $blog->log =~ /stopping once the failover has ended/ };
        ok $boss->is_running, 'the supervisor waits for it';
        $blog->hook->release('start');
        is $boss->finish, 0, 'and then ends';
        $_->is_intact( master => 'db2', replicas => [] ) for $shop, $blog;
        no_perl_noise($boss);
    };
}

done_testing;
