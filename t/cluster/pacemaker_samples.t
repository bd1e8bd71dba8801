use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Cluster::Util qw(checkout slurp spew);
use Test::Failover      qw(spread_replicas);
use Test::More;

# samples/pacemaker, called as Pacemaker calls them. xt/pacemaker.t has the real one.

my $SAMPLES = checkout() . '/samples/pacemaker';

for my $combination ( usually('mariadb:gtid') ) {
    my $cluster = Test::Cluster->new(%$combination);
    my $config =
        $cluster->write_config( fence => 1, default => { mirror_state => 1 }, db3 => { candidate_master => 1 } );
    my $bindir = $cluster->program('masterha_manager') =~ s{/[^/]+\z}{}r;
    my ( $db1, $db2 ) = $cluster->servers;

    subtest "$combination->{name}: the resource agent" => sub {
        my $pid_file = $cluster->dir . '/run/masterha-app.pid';
        my $agent    = sub ( $action, %parameters ) {
            %parameters =
                ( config => $config, global_config => $cluster->global_config_file, bindir => $bindir, %parameters );
            my %env = map { ( "OCF_RESKEY_$_" => $parameters{$_} ) } keys %parameters;
            return $cluster->run( "$SAMPLES/manager", $action,
                { env => { %env, OCF_RESOURCE_INSTANCE => 'app', HA_RSCTMP => $cluster->dir . '/run' } } );
        };
        my $missing = $cluster->dir . '/missing.cnf';
        is $agent->( 'validate-all', config => 'app.cnf' )->exit, 6, 'a bad parameter is wrong on every node';
        is $agent->( start => config => $missing )->exit,         5, 'a missing file, on this one';
        is $agent->( monitor => config => $missing )->exit,       7, 'where a probe finds it stopped';
        is $agent->('promote')->exit,                             3, 'an unknown action';

        my $broken = $agent->(
            start => config => spew( $cluster->dir . '/broken.cnf', "[server1]\nhostname=127.0.0.1\nport=x\n" ) );
        is $broken->exit, 1, 'a manager that ends is a failed start';
        like $broken->stderr, qr/^ocf-exit-reason:the manager has ended: .*port/m, 'with its reason';

        spew( $pid_file, "$$ 1\n" );
        is $agent->('monitor')->exit, 7, 'another process with its pid is not the manager';
        is $agent->('stop')->exit,    0, 'and is left alone';

        is $agent->('start')->exit, 0, 'start';
        my ($pid) = split ' ', slurp($pid_file);
        like $cluster->run('masterha_check_status')->stdout, qr/pid:$pid\) is running\(0:PING_OK/,
            'returns once it monitors';
        is $agent->( monitor => config => $missing )->exit, 0, 'a config that has gone since is no failure';

        kill STOP => $pid;
        utime 1, 1, $cluster->workdir . '/app.master_status.health';
        is $agent->('monitor')->exit,                          1, 'a hung manager is';
        is $agent->( stop => CRM_meta_timeout => 5000 )->exit, 0, 'and is killed before the stop times out';
        like $cluster->run('masterha_check_status')->stdout, qr/NOT_RUNNING/, 'for good';
    };

    subtest "$combination->{name}: the hook" => sub {
        my $syslog = $cluster->dir . '/syslog';
        spew( $cluster->dir . '/stubs/logger',   qq{#!/bin/sh\necho "\$*" >>'$syslog'\n}, '755' );
        spew( $cluster->dir . '/stubs/crm_node', "#!/bin/sh\necho here\n",                '755' );
        my %path   = ( PATH => $cluster->dir . "/stubs:$bindir:$ENV{PATH}" );
        my $global = '--global_conf=' . $cluster->global_config_file;
        my $call   = sub ( $host, @flags ) {
            $cluster->spawn( "$SAMPLES/masterha_alert", $config, $host, $global, @flags, { conf => 0, env => \%path } );
        };
        my $alert = sub (%event) {
            %event = ( recipient => $config, node => $db1->hostname, %event );
            my %env = (
                %path,
                masterha_resource => 'mysqld',
                masterha_options  => $global,
                map { ( "CRM_alert_$_" => $event{$_} ) } keys %event
            );
            return $cluster->spawn( "$SAMPLES/masterha_alert", { conf => 0, env => \%env } );
        };
        is $call->( $db1->hostname )->finish, 2, 'a live master stays';
        $db2->shutdown;
        is $call->( $db2->hostname )->finish, 0, 'a dead replica is no matter';
        $db2->start->start_replica;

        spread_replicas($cluster);
        $db1->crash;
        my %failure = (
            kind      => 'resource',
            rsc       => 'mysqld',
            task      => 'monitor',
            interval  => 1000,
            status    => 0,
            rc        => 7,
            target_rc => 0
        );
        my %no_death = (
            'a probe'             => { %failure, interval => 0 },
            'a good monitor'      => { %failure, rc       => 0 },
            'a cancelled one'     => { %failure, status   => 1 },
            'another resource'    => { %failure, rsc      => 'backup' },
            'a node that is lost' => { kind => 'node',    desc => 'lost' },
            'a failed fencing'    => { kind => 'fencing', rc   => -62 },
            'an unfencing'        => { kind => 'fencing', rc   => 0, desc => 'Operation on of db1 by db2 for x: OK' },
        );

        for my $name ( sort keys %no_death ) {
            my $run = $alert->( %{ $no_death{$name} } );
            is $run->finish . $run->log, '0', "$name starts nothing";
        }

        my @both = ( $alert->(%failure), $call->( $db1->hostname, '--workdir=' . $cluster->dir . '/other' ) );
        is_deeply [ map { $_->finish } @both ], [ 0, 0 ], 'two calls at once, from two work dirs, succeed';
        is scalar( grep { $_->stderr =~ /nothing to do: .*already been replaced/ } @both ), 1,
            'and one has nothing to do';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );

        ok unlink( $cluster->workdir . '/app.failover.complete' ), 'both know of the failover';
        my $db3 = $cluster->server('db3');
        $call->( $db3->hostname )->finish;
        unlike slurp( $db2->local_path( $db2->path('/var/tmp') . '/masterha-app-' . $db2->port . '.state/state' ) )
            || 'marker/',
            qr{marker/}, 'a call for the live master spreads the removal of the flap guard';

        is $call->('quorum-node')->finish, 0, 'a node that is no database server is no matter';
        like slurp($syslog), qr/\A-t masterha_alert -- [^\n]*replaced[^\n]*\n\z/, 'only the alert has told syslog';
    };
}

done_testing;
