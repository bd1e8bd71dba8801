use v5.26;
use warnings;
use experimental 'signatures';

# samples/pacemaker on real Pacemaker and Corosync. As root: xt/setup_pacemaker && prove xt/pacemaker.t
# Words after "::" pick subtests. The fence agent, and the agent of mysqld, are stand-ins.

use FindBin;
use lib "$FindBin::Bin/lib", "$FindBin::Bin/../t/lib";
use Test::Cluster;
use Test::Cluster::Util qw(checkout now slurp spew);
use Test::Failover      qw(spread_replicas);
use Test::More;
use Test::Pacemaker;

needs_root 'Pacemaker';
plan skip_all => 'Run xt/setup_pacemaker first' if !-d Test::Pacemaker::packages();

my $AGENT    = '/usr/lib/ocf/resource.d/masterha/manager';
my $RESOURCE = 'masterha-app1';

sub sample ($name) {
    return slurp( checkout() . "/samples/pacemaker/$name" );
}

# Each node has its own work dir and log. The key belongs to hacluster, who runs alerts; root may use it too.
sub config_for ( $cluster, %sections ) {
    my $keys = $cluster->dir . '/hacluster';
    spew( "$keys/$_", slurp( $cluster->dir . "/ssh/$_" ) =~ s{/ssh/(?=user|known)}{/hacluster/}gr, '600' )
        for qw(config user known_hosts);
    chown Test::Pacemaker::HACLUSTER, -1, glob "$keys/*";
    my %default = (
        mirror_state    => 1,
        ping_interval   => 1,
        manager_workdir => '/var/lib/masterha',
        manager_log     => '/var/log/masterha/app1.log',
        ssh_options     => "-F $keys/config",
        %{ delete $sections{default} // {} }
    );
    return slurp(
        $cluster->write_config( fence => 1, default => \%default, db3 => { candidate_master => 1 }, %sections ) );
}

sub scenario ( $name, $code ) {
    return if @ARGV && !grep { index( $name, $_ ) >= 0 } @ARGV;
    return subtest $name => sub {
        my ( $cluster, $pacemaker ) = ( Test::Cluster->new( build => 'mariadb' ) );
        my $boot = sub ( $names, %sections ) {
            $pacemaker = Test::Pacemaker->new(
                cluster => $cluster,
                names   => $names,
                config  => config_for( $cluster, %sections )
            );
        };
        ok eval { $code->( $cluster, $boot ); 1 }, 'it ran to its end' or diag $@;
        return                       if !$pacemaker;
        diag $pacemaker->diagnostics if !Test::More->builder->is_passing;
        $pacemaker->stop;
    };
}

sub start_manager ($pacemaker) {
    $pacemaker->start->configure( resources => sample('manager.xml') );
    my $active = wait_for 'the manager to start', sub { $pacemaker->where($RESOURCE) };
    return $active, $active eq 'mgr1' ? 'mgr2' : 'mgr1';
}

sub wait_for_log ( $pacemaker, $name, $pattern ) {
    return wait_for "$pattern on $name", sub { $pacemaker->manager_log($name) =~ $pattern }, 90;
}

sub start_alerts ($pacemaker) {
    $pacemaker->start->configure( resources => <<~'END' );
        <clone id="servers">
          <primitive id="mysqld" class="ocf" provider="masterha" type="mysqld_port">
            <operations><op id="mysqld-monitor" name="monitor" interval="1s" timeout="20s" on-fail="stop"/></operations>
          </primitive>
        </clone>
        END
    $pacemaker->tool( qw(cibadmin -M -c -o configuration -p), { stdin => sample('alert.xml') } )->check;
    return wait_for 'Pacemaker to watch the servers', sub { $pacemaker->where('mysqld') eq 'db1 db2 db3' }, 60;
}

my $DONE = qr/Master failover to db3\S+ completed successfully/;

scenario 'ocf-tester' => sub ( $, $boot ) {
    my $node = $boot->( ['mgr1'] )->node('mgr1');
    for my $user (qw(root hacluster)) {
        $node->run( 'sh', '-c', 'rm -rf /var/lib/masterha/* /var/log/masterha/*' )->check;
        my $tester = $node->run( qw(ocf-tester -n app1 -o config=/etc/masterha/app1.cnf),
            $user eq 'root' ? () : ( '-o', "user=$user" ), $AGENT );
        like $tester->log, qr/passed all tests/, "the agent passes, with the manager as $user";
        is $node->run(qw(stat -c %U /var/lib/masterha/app1.state))->stdout, "$user\n", 'who did run it';
    }
};

scenario 'the standby takes over, and then handles a crash' => sub ( $cluster, $boot ) {
    my $pacemaker = $boot->( [qw(mgr1 mgr2)] );
    my ( $active, $standby ) = start_manager($pacemaker);
    wait_for_log( $pacemaker, $active, qr/Ping\(SELECT\) succeeded/ );

    my $lost_at = now();
    $pacemaker->node($active)->lose;
    wait_for_log( $pacemaker, $standby, qr/Ping\(SELECT\) succeeded/ );
    note sprintf 'The standby was monitoring %.1f s after the loss', now() - $lost_at;
    like $pacemaker->manager_log($standby), qr/the manager before this one holds \w+_Monitor/,
        "it ended the lost manager's lock";

    spread_replicas($cluster);
    $cluster->server('db1')->crash;
    wait_for_log( $pacemaker, $standby, qr/$DONE.*Pinging db3/s );
    $cluster->is_intact( master => 'db3', replicas => ['db2'] );
    is $pacemaker->where($RESOURCE),                                       $standby, 'it is still running';
    is scalar( () = $pacemaker->manager_log($standby) =~ /is starting/g ), 1,        'and was never restarted';
};

scenario 'the standby finishes a failover, and the flap guard holds' => sub ( $cluster, $boot ) {
    my $hook      = $cluster->hook('failover');
    my $pacemaker = $boot->( [qw(mgr1 mgr2 mgr3)], default => { master_ip_failover_script => $hook->command } );
    my ($active)  = start_manager($pacemaker);
    $hook->block('start');
    spread_replicas($cluster);
    $cluster->server('db1')->crash;
    $hook->wait_for_call('start');
    $pacemaker->node($active)->lose;
    $hook->succeed('start');

    my $second = wait_for 'a standby', sub { my $at = $pacemaker->where($RESOURCE); $at ne $active && $at }, 90;
    wait_for_log( $pacemaker, $second, qr/Resuming the failover.*$DONE.*Pinging db3/s );
    $cluster->is_intact( master => 'db3', replicas => ['db2'] );

    my ($third) = grep { $_ ne $active && $_ ne $second } qw(mgr1 mgr2 mgr3);
    $pacemaker->tool( qw(crm_resource --move --resource), $RESOURCE, '--node', $third )->check;
    wait_for_log( $pacemaker, $third, qr/Pinging db3.*Ping\(SELECT\) succeeded/s );
    $cluster->server('db3')->crash;
    ok wait_for_log( $pacemaker, $third, qr/Master is down.*Last failover was done at/s ),
        'a third manager refuses another failover';
    ok !$cluster->server('db2')->is_writable, 'and promotes nobody';
};

scenario 'an alert: mysqld fails' => sub ( $cluster, $boot ) {
    my $pacemaker = $boot->( [qw(db1 db2 db3)] );
    start_alerts($pacemaker);
    spread_replicas($cluster);
    $cluster->server('db1')->crash;
    wait_for_log( $pacemaker, 'db1', $DONE );
    $cluster->is_intact( master => 'db3', replicas => ['db2'] );
};

scenario "an alert: the master's host is lost" => sub ( $cluster, $boot ) {
    my $pacemaker = $boot->( [qw(db1 db2 db3)] );
    start_alerts($pacemaker);
    $cluster->ledger->write(10);
    $cluster->catch_up;
    $pacemaker->node('db1')->lose;
    $cluster->server('db1')->crash;

    my $logs = sub {
        join q{}, map { $pacemaker->manager_log($_) } qw(db2 db3);
    };
    ok wait_for( 'both nodes to have their say',
        sub { $logs->() =~ $DONE && $logs->() =~ /has already been replaced/ }, 90 ),
        'both nodes call the hook';
    is scalar( () = $logs->() =~ /New master is/g ), 1, 'one fails over';
    $cluster->is_intact( master => 'db3', replicas => ['db2'] );
};

scenario 'an alert: the node that fails over is lost' => sub ( $cluster, $boot ) {
    my $hook      = $cluster->hook('failover');
    my $pacemaker = $boot->( [qw(db1 db2 db3)], default => { master_ip_failover_script => $hook->command } );
    chmod oct 777, $hook->dir;    # hacluster records its calls there
    start_alerts($pacemaker);
    $hook->block('start');
    spread_replicas($cluster);
    $cluster->server('db1')->crash;
    $hook->wait_for_call('start');
    $pacemaker->node('db1')->lose;
    $hook->succeed('start');

    my $logs = sub {
        join q{}, map { $pacemaker->manager_log($_) } qw(db2 db3);
    };
    wait_for 'another node to finish it', sub { $logs->() =~ $DONE }, 90;
    like $logs->(), qr/by which the node db1 holds \w+_Failover/, "the fenced node's locks are ended";
    $cluster->is_intact( master => 'db3', replicas => ['db2'] );
};

done_testing;
