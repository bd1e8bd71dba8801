use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster qw(eventually);

use Test::Failover qw(fail_over no_perl_noise);
use Test::More;
use Test::Peers qw(allow_sudo lend_sudo AS_NOBODY);
use Test::Vip   qw(add_ipv6 client_reaches client_writes holders ip mac_of remembered_mac sudo_rules);

needs_root 'a virtual IP';
lend_sudo();

sub ipv4_of ($cluster) {
    return $cluster->server('db1')->ip =~ s/\d+\z/100/r;
}

sub was_told ( $cluster, $address, $name ) {
    my $mac = mac_of( $cluster->server($name) );
    return ok eventually( sub { remembered_mac( $cluster->ledger->clients, $address ) eq $mac }, 10 ),
        "the client has been told that $name has it";
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: IPv4, with the old master's host up" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2, $db3 ) = my @servers = $cluster->servers;
        my $vip = ipv4_of($cluster);
        $cluster->write_config( fence => 1, default => { master_vip => "$vip/24" }, db2 => { candidate_master => 1 } );

        ip( $db3, "address add $vip/24 dev eth0" );
        my $check    = $cluster->run('masterha_check_repl');
        my ($remove) = $check->log =~ /db3.*is not the master.*Run 'ip (.*?)' there/;
        my ($add)    = $check->log =~ /db1.*does not have the virtual IP.*Run 'ip (.*?)' there/;
        return if !ok( $remove && $add, 'the check finds it on the wrong host, and says what to run' );
        ip( $db3, $remove );
        ip( $db1, $add );
        is client_writes( $cluster, $vip ), 'db1', 'which brings clients to the master';

        $db3->change_source( $db1, master_host => $vip );
        wait_for 'db3 to replicate through the virtual IP', sub { $db3->is_replicating };
        my $manager = $cluster->start_manager;
        is_deeply [ $manager->log =~ /(db\d)\S*: (.*virtual IP),/g ],
            [ $cluster->gtid ? () : ( db3 => 'it replicates through the virtual IP' ) ],
            'which is all that the check now warns of, and only where positions count';
        $cluster->ledger->write(3);
        $db1->crash;

        is $manager->finish,          0,     'the failover completes';
        is holders( $vip, @servers ), 'db2', 'the address has moved';
        was_told( $cluster, $vip, 'db2' );
        is client_writes( $cluster, $vip ), 'db2', 'and writes there at its first try';
        like $manager->log, qr/Invalidated master IP address on db1.*db2\S*: OK: Activated master IP/s,
            'says the report';
        $cluster->is_intact( master => 'db2', replicas => ['db3'] );
        no_perl_noise($manager);

        my $hook   = $cluster->hook->fail('start');
        my %config = ( master_vip => "$vip/24" );
        my @switch =
            qw(masterha_master_switch --master_state=alive --interactive=0 --new_master_host=db3 --orig_master_is_new_slave);
        $cluster->write_config(
            default => \%config,
            db1     => undef,
            db3     => { master_ip_online_change_script => $hook->command }
        );
        is $cluster->run(@switch)->exit, 1,     'a switchover fails after the address has moved';
        is holders( $vip, @servers ),    'db2', 'and brings it back';
        was_told( $cluster, $vip, 'db2' );
        is client_writes( $cluster, $vip ), 'db2', 'and writes where it did';

        $cluster->write_config( default => \%config, db1 => undef );
        my $switch = $cluster->run(@switch);
        is $switch->exit,             0,     'a switchover completes';
        is holders( $vip, @servers ), 'db3', 'the address has moved';
        was_told( $cluster, $vip, 'db3' );
        is client_writes( $cluster, $vip ), 'db3', 'and writes there at its first try';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        no_perl_noise($switch);
    };

    subtest "$combination->{name}: IPv4, with the old master's host silent" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my $vip     = ipv4_of($cluster);
        ip( $cluster->server('db1'), "address add $vip/24 dev eth0" );
        $cluster->write_config( default => { master_vip => "$vip/24" }, db2 => { candidate_master => 1 } );
        my $manager = $cluster->start_manager;
        is client_reaches( $cluster, $vip ), 'db1', 'a client knows the way to the master';

        $cluster->network->drop( 'ether saddr ' . mac_of( $cluster->server('db1') ) );
        is $manager->finish, 0, 'the failover completes';
        was_told( $cluster, $vip, 'db2' );
        is client_writes( $cluster, $vip ), 'db2', 'and writes there at its first try';
        like $manager->log,   qr/db1\S*: WARN: Its host may still have \Q$vip\E/, 'the report says what is left to do';
        unlike $manager->log, qr/Invalidated master IP/,                          'and claims no more than was done';
        no_perl_noise($manager);
    };

    subtest "$combination->{name}: an address that cannot follow" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2 );
        my $vip     = ipv4_of($cluster);
        ip( $cluster->server('db1'), "address add $vip/24 dev eth0" );
        $cluster->write_config( default => { master_vip => "$vip/24" }, db2 => { master_vip_interface => 'eth7' } );
        my $check = $cluster->run('masterha_check_repl');
        is $check->exit, 1, 'the check fails';
        like $check->log, qr/db2.*cannot be moved: there is no interface eth7/, 'with the reason';

        $cluster->server('db1')->crash;
        my $failover = fail_over($cluster);
        is $failover->exit, 10, 'a failover is partial';
        like $failover->log, qr/^ERROR: Cannot add the virtual IP .* eth7/m, 'and its report says why';
        ok $cluster->server('db2')->is_writable, 'but there is a master';
        no_perl_noise($failover);
    };
}

for my $combination ( usually('mysql-8.4:gtid') ) {
    subtest "$combination->{name}: IPv6, as an ordinary user with sudo" => sub {
        my $cluster = Test::Cluster->new(
            %$combination,
            servers => 2,
            options => { bind_address => $combination->{build} eq 'mariadb' ? '*' : '::' }
        );
        my ( $vip, @servers ) = ( 'fd00:77::100', $cluster->servers );
        add_ipv6( @servers, $cluster->ledger->clients );
        system(qw(ip -6 address flush to fd00:77::/64));    # an earlier cluster's bridge would take the traffic
        system( qw(ip address add fd00:77::250/64 nodad dev), $cluster->network->bridge ) == 0 or die 'ip failed';
        ip( $servers[0], "address add $vip/64 dev eth0 nodad preferred_lft 0" );
        allow_sudo( sudo_rules("$vip/64") );
        $cluster->write_config(
            default => {
                master_vip           => "$vip/64",
                master_vip_sudo      => 1,
                master_vip_interface => 'eth0',
                node_command         => join( q{ }, AS_NOBODY, 'masterha_node' ),
            }
        );
        is client_writes( $cluster, $vip ), 'db1', 'a client knows the way to the master';

        my $switch =
            $cluster->run(qw(masterha_master_switch --master_state=alive --interactive=0 --orig_master_is_new_slave));
        is $switch->exit, 0, 'a switchover completes';
        was_told( $cluster, $vip, 'db2' );
        is client_writes( $cluster, $vip ), 'db2', 'and writes there at its first try';

        my $manager = $cluster->start_manager;
        unlike $manager->log, qr/virtual IP/, 'the check is content';
        $servers[1]->crash;
        is $manager->finish,          0,     'a failover completes';
        is holders( $vip, @servers ), 'db1', 'the address has moved';
        was_told( $cluster, $vip, 'db1' );
        is client_writes( $cluster, $vip ), 'db1', 'and writes there at its first try';
        no_perl_noise($manager);
    };
}

done_testing;
