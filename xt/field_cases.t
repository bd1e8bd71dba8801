use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../t/lib";
use Test::Cluster  qw(slurp spew);
use Test::DropIn   qw(label checked findings_of has_findings cause_of add_address);
use Test::Failover qw(spread_replicas fail_over no_perl_noise report_line block_applier);
use Test::More;

# Set-ups that are rarer than those of t/cluster/topologies.t.

needs_root 'a network for each host';

sub source_host ($server) {
    return $server->replica_status->{Master_Host};
}

# CHANGE MASTER to another host forgets the position.
sub call_master ( $cluster, $replica, $address ) {
    my $master = $cluster->server('db1');
    $replica->wait_until_applied($master)->change_source( $master, master_host => $address );
    return wait_for $replica->name . ' to replicate', sub { $replica->is_replicating };
}

sub crash_under_manager ( $cluster, $manager = $cluster->start_manager ) {
    my ( $master, @replicas ) = $cluster->servers;
    $cluster->ledger->write(3);
    $_->wait_until_applied($master)->stop_io_thread for @replicas;
    $cluster->ledger->write(3);
    $master->crash;
    is $manager->finish, 0, 'the failover completes';
    no_perl_noise($manager);
    return $manager;
}

for my $combination ( combinations('mysql-8.0:position') ) {
    subtest 'MySQL 8.0 and 8.4 in mid-upgrade' => sub {
        my $cluster = Test::Cluster->new( %$combination, builds => { db2 => 'mysql-8.4' } );
        $cluster->write_config( db2 => { candidate_master => 1 } );
        like checked($cluster)->{if_master_died}{not_elected}[0]{reason}, qr/8[.]4 is newer than the 8[.]0/,
            'the newer candidate is passed over';
        crash_under_manager($cluster);
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
    };
}

for my $combination ( combinations('mysql-8.4:position') ) {
    subtest 'servers with GTIDs that replicate by position, and use_gtid_auto_pos=0' => sub {
        my $cluster =
            Test::Cluster->new( %$combination, options => { gtid_mode => 'ON', enforce_gtid_consistency => 'ON' } );
        $cluster->write_config( default => { use_gtid_auto_pos => 0 } );
        is_deeply [ crash_under_manager($cluster)->log =~ /GTID failover mode = (\d)/g ], [ 2, 2 ], 'mode 2';
        $cluster->is_intact( master => 'db2', replicas => ['db3'] );
        is $cluster->server('db3')->replica_status->{Auto_Position}, 0, 'the replica stays on positions';
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest
        "$combination->{name}: replicas that know the master on a side network, by IP, by an alias and by a virtual IP"
        => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 6 );
        my ( $db1, $db2, @others ) = $cluster->servers;
        my $vip = $db1->ip =~ s/\d+\z/100/r;
        add_address( $_,   '192.168.77.' . $_->id . '/24' ) for $cluster->servers;
        add_address( $db1, "$vip/24" );
        spew( '/dev/shm/hosts', slurp('/dev/shm/hosts') . $db1->ip . " primary\n" );
        my @addresses = ( '192.168.77.1', $db1->ip, 'primary', $vip );
        call_master( $cluster, $others[$_], $addresses[$_] ) for keys @others;
        has_findings( $cluster, [], 'the check' );

        crash_under_manager($cluster);
        is_deeply [ map { source_host($_) } @others ], [ '192.168.77.2', $db2->ip, 'db2', $db2->ip ],
            'each gets an address of its kind';
        ok $others[0]->wait_until_applied($db2)->is_replicating, 'the side network works';
        $cluster->is_intact( master => 'db2', replicas => [qw(db4 db5 db6)] );
        };

    subtest "$combination->{name}: the master is known only on a side network, and dies while no manager runs" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        add_address( $_, '192.168.77.' . $_->id . '/24' ) for $cluster->servers;
        call_master( $cluster, $_, '192.168.77.1' ) for $db2, $db3;
        $cluster->start_manager->signal('TERM')->finish;
        $db1->crash;
        is $cluster->run('masterha_manager')->exit, 0,              'the next manager remembers who it was';
        is source_host($db3),                       '192.168.77.2', 'the replica stays on that network';
    };

    subtest "$combination->{name}: IPv6" => sub {
        my $cluster = Test::Cluster->new( %$combination, options => { bind_address => '*' } );
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        my $prefix = 'fd77:' . ( 1 + $cluster->network->number );
        $cluster->run(
            Test::Cluster::Util::find_program('ip'), qw(address add), "${prefix}::250/64",
            dev => $cluster->network->bridge,
            'nodad'
        )->check;
        add_address( $_, "${prefix}::" . $_->id . '/64' ) for $cluster->servers;
        call_master( $cluster, $_, "${prefix}::1" ) for $db2, $db3;
        $cluster->write_config(
            fence => 1,
            map { $_->name => { hostname => "${prefix}::" . $_->id, ssh_host => $_->hostname } } $cluster->servers
        );
        has_findings( $cluster, [], 'the check' );
        is report_line( crash_under_manager($cluster), 'loss verdict' ), 'none lost', 'nothing is lost';
        is source_host($db3), "${prefix}::2",                                         'the replica follows over IPv6';
        ok $db3->wait_until_applied($db2)->is_replicating, 'and replicates';
    };

    subtest
        "$combination->{name}: SSH on another port, with a banner, a noisy shell and no root; a manager under nohup" =>
        sub {
        my $cluster = Test::Cluster->new(%$combination);
        my $dir     = $cluster->dir . '/logins';
        my ( $uid, $gid ) = ( getpwnam 'nobody' )[ 2, 3 ];
        spew( "$dir/shell",
            qq{#!/bin/sh\necho Welcome; echo 'You have mail' >&2; printf 'no newline'\nexec /bin/sh "\$@"\n}, '755' );
        spew( "$dir/passwd",
            slurp('/etc/passwd') . "dba:*:$uid:$gid\::/:$dir/shell\nguest:*:4242:4242::/:$dir/shell\n" );
        spew( "$dir/banner", "Authorised use only\n" );
        spew( "$dir/keys",   slurp( $cluster->dir . '/ssh/user.pub' ) );
        for my $server ( $cluster->servers ) {
            $server->run( qw(mount --no-mtab --bind), "$dir/passwd", '/etc/passwd' )->check;
            my $config = "Banner $dir/banner\nAuthorizedKeysFile $dir/keys\nPidFile /run/other.pid\n"
                . $cluster->ssh->server_config( $server->host ) =~ s/:22$/:2222/mr;
            $server->stop_sshd;
            $server->spawn( $cluster->ssh->sshd, qw(-D -e -f), spew( "$dir/" . $server->name, $config ) )
                ->wait_for_log(qr/listening/);
        }
        $cluster->write_config( default => { ssh_port => 2222, ssh_user => 'guest' } );
        my $check = checked($cluster);
        like cause_of( $check, $_ ), qr{/var/lib/mysql.*Permission denied}, "a user who may not read the logs: $_"
            for qw(binlog_unreadable relay_log_unreadable);

        my %login = ( default => { ssh_port => 2222, ssh_user => 'dba' } );
        $cluster->write_config( %login, fence => 1 );
        has_findings( $cluster, ['warning fence_ineffective db1'], 'a fence that such a user cannot hold' );
        $cluster->write_config( %login, fence => 'off' );
        has_findings( $cluster, [], "mysqld's own user" );
        my $manager = $cluster->spawn(
            Test::Cluster::Util::find_program('nohup'), $cluster->program('masterha_manager'),
            '--conf=' . $cluster->config_file,          '--global_conf=' . $cluster->global_config_file
        );
        $manager->wait_for_log(qr/waiting until MySQL doesn't respond/);
        crash_under_manager( $cluster, $manager->signal('HUP') );
        unlike $manager->log, qr/through mysqlbinlog/, 'by the feeder';
        $cluster->is_intact( master => 'db2', replicas => ['db3'] );
        };
}

for my $combination ( usually( 'mariadb:gtid', { at_most => ['gtid'] } ) ) {
    subtest "$combination->{name}: an errant and a delayed replica are flagged while all is well" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 4 );
        $cluster->server('db2')->sql('CREATE DATABASE errant');
        my $db3 = $cluster->server('db3')->change_source( undef, master_delay => 3600 );
        wait_for 'db3 to replicate', sub { $db3->is_replicating };
        my $check = has_findings( $cluster, ['warning errant_transactions db2'], 'the check' );
        ok scalar( grep { $_ eq 'note delayed db3' } findings_of( $cluster, $check ) ), 'the delay is noted';
        is $check->{if_master_died}{new_master}, label( $cluster, 'db4' ), 'neither would be elected';
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest
        "$combination->{name}: ignore_fail, settings of the new master, and a config that is edited while monitoring"
        => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 5 );
        my ( $db1, $db2, $db3, $db4, $db5 ) = $cluster->servers;
        my ( $shared, $own ) = map { $cluster->hook($_) } qw(shared own);
        my %config = (
            default => { master_ip_failover_script => $shared->command },
            map { $_ => { ignore_fail => 1 } } qw(db4 db5)
        );
        $db4->stop_sshd;
        $db5->sql_unlogged('DROP USER mha');
        $cluster->write_config(%config);
        my $manager = $cluster->start_manager('--ignore_fail_on_start');

        $cluster->write_config( %config,
            db3 => { candidate_master => 1, skip_reset_slave => 1, master_ip_failover_script => $own->command } );
        $db4->stop_io_thread;
        spread_replicas($cluster);
        $db1->crash;
        is $manager->finish, 10, 'exit code';
        my @behind = $combination->{gtid} ? 'db5' : qw(db4 db5);
        is_deeply [ $manager->log =~ /^(db\d)\S+ ERROR: Left behind/mg ], \@behind,
            'one refuses the login, and one without SSH cannot be fed';
        is_deeply [ [ $shared->commands ], [ $own->commands ] ], [ [qw(status stopssh)], ['start'] ],
            "start runs the new master's script";
        ok $db3->replicates_from($db1) && $db3->replica_status->{Slave_SQL_Running} eq 'No',
            'skip_reset_slave keeps its channel, stopped';
        $cluster->is_intact( master => 'db3', replicas => [ 'db2', $combination->{gtid} ? 'db4' : () ] );
        };
}

for my $combination ( usually( 'mariadb:gtid', { at_most => ['gtid'] } ) ) {
    subtest "$combination->{name}: --wait_until_gtid_in_sync=0" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my $db3     = $cluster->server('db3');
        $db3->stop_io_thread;
        my $lock = block_applier($db3);
        $cluster->ledger->write(3);
        $cluster->server('db1')->crash;
        is fail_over( $cluster, '--wait_until_gtid_in_sync=0', '--ssh_reachable=1', { timeout => 20 } )->exit, 0,
            'does not wait for a blocked replica';
        $lock->disconnect;
        $cluster->is_intact( master => 'db2', replicas => ['db3'] );
    };
}

done_testing;
