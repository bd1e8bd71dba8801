use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster qw(eventually spew);

use File::Temp qw(tempdir);
use JSON::PP   qw(decode_json encode_json);
use Test::More;
use Test::Peers qw(allow_sudo lend_sudo AS_NOBODY);
use Test::Vip   qw(add_ipv6 holders ip mac_of remembered_mac sudo_rules);

# The node's side of the virtual IP, on three hosts that run nothing else.

needs_root 'a virtual IP';
lend_sudo();

my $network = Test::Cluster::Network->new( dir => tempdir( DIR => '/dev/shm' ) );
my ( $db1, $db2, $client ) = my @hosts =
    map { Test::Cluster::Host->new( name => $_, network => $network, ssh => undef ) } qw(db1 db2 clients);
$_->plug_in for @hosts;
add_ipv6(@hosts);

# Returns the answer, or { error }.
sub ask ( $host, $request, $vip, %more ) {
    my @user = delete $more{as_nobody} ? AS_NOBODY : ();
    my ( $address, $prefix ) = split m{/}, $vip;
    my $program = <<~'PERL';
        my $request = MasterHA::Node::Vip::Requests->can( $ARGV[0] );
        print encode_json( eval { $request->( decode_json( $ARGV[1] ), undef ) } // { error => $@ } );
        PERL
    my $run = $host->run(
        @user,
        $^X,
        qw(-I/usr/libexec/masterha/lib -MJSON::PP -MMasterHA::Node::Vip::Requests -e),
        $program,
        $request,
        encode_json( { address => $address, prefix => $prefix, mysql_port => 3306, %more } ),
        { env => { PERL5LIB => undef } }
    );
    fail( 'the node is quiet: ' . $run->stderr ) if length $run->stderr;
    return decode_json( $run->stdout );
}

# One datagram makes the client ask who has the address. From then on it trusts its memory.
sub client_learns ( $address, $host ) {
    ip( $client, "neighbour flush $address" );
    $client->run( $^X, '-MIO::Socket::IP', '-e',
        'IO::Socket::IP->new( PeerHost => shift, PeerPort => 9, Proto => "udp" )->send(1)', $address )->check;
    return client_believes( $address, $host ) || BAIL_OUT("the client cannot find $address");
}

sub client_believes ( $address, $host ) {
    my $mac = mac_of($host);
    return eventually( sub { remembered_mac( $client, $address ) eq $mac }, 10 );
}

my @cases = (
    [ 'IPv4',                '10.77.0.100/24' ],
    [ 'IPv6',                'fd00:77::100/64' ],
    [ 'IPv4 through sudo',   '10.77.0.101/24',  sudo => 1, as_nobody => 1 ],
    [ 'IPv6 through sudo',   'fd00:77::101/64', sudo => 1, as_nobody => 1 ],
    [ 'a lone IPv4 address', '10.77.0.102/32' ],
);
for my $case (@cases) {
    my ( $name, $vip, %how ) = @$case;
    my ($address) = split m{/}, $vip;
    subtest $name => sub {
        allow_sudo( sudo_rules($vip) );
        my $check = ask( $db2, check_vip => $vip, %how );
        is_deeply [ @$check{qw(is_here interface immovable unannounced error)} ], [ 0, 'eth0', (undef) x 3 ],
            'the check finds the interface, and nothing wrong';
        is holders( $address, @hosts ), q{}, 'and changes nothing';

        my $add = "address add $vip dev eth0" . ( $vip =~ /:/ ? ' nodad' : q{} );
        ip( $db1, $add );
        client_learns( $address, $db1 );
        is_deeply ask( $db1, remove_vip => $vip, %how ), { was_there => 1 }, 'it is removed';
        is_deeply ask( $db1, remove_vip => $vip, %how ), { was_there => 0 }, 'and a second time does no harm';

        ip( $db2, $_ ) for $add, "address del $vip dev eth0";
        is remembered_mac( $client, $address ), mac_of($db1), 'a move without an announcement passes the client by';

        is_deeply ask( $db2, add_vip => $vip, %how ), { interface => 'eth0', was_there => 0, unannounced => undef },
            'it is added';
        ok client_believes( $address, $db2 ), 'the client has been told';
        is ask( $db2, add_vip => $vip, %how )->{was_there}, 1,     'a second time does no harm';
        is holders( $address, @hosts ),                     'db2', 'one host has it';
        unlike ip( $db2, 'route get ' . ( $vip =~ /:/ ? 'fd00:77::251' : $client->ip ) ), qr/src \Q$address\E /,
            "the host's own connections do not start from it";
        ask( $db2, remove_vip => $vip );
    };
}

subtest 'a lost announcement is repeated' => sub {
    ip( $db1, 'address add 10.77.0.103/24 dev eth0' );
    client_learns( '10.77.0.103', $db1 );
    $network->drop('arp saddr ip 10.77.0.103');
    ask( $db2, add_vip => '10.77.0.103/24' );
    is remembered_mac( $client, '10.77.0.103' ), mac_of($db1), 'the first is lost';
    $network->heal;
    ok client_believes( '10.77.0.103', $db2 ), 'a later one wins, although the old host still has the address';
};

subtest 'without the rights' => sub {
    my $vip = '10.77.0.104/24';
    like ask( $db1, check_vip => $vip, as_nobody => 1 )->{immovable}, qr/log in as root, or set master_vip_sudo=1/,
        'an ordinary user is told what to do';
    like ask( $db1, add_vip => $vip, as_nobody => 1 )->{error}, qr/Operation not permitted/, 'and cannot add it';

    my %how = ( as_nobody => 1, sudo => 1 );
    allow_sudo( grep { !/ del / } sudo_rules($vip) );
    like ask( $db1, check_vip => $vip, %how )->{immovable},
        qr{sudo does not allow '\S+ip address del \Q$vip\E dev eth0'},
        'the check names the command that sudo lacks';

    allow_sudo( grep { !/arping/ } sudo_rules($vip) );
    like ask( $db1, $_ => $vip, %how )->{unannounced}, qr/sudo does not allow '\S+arping/, "$_ says why nobody is told"
        for qw(check_vip add_vip);
    is holders( '10.77.0.104', @hosts ), 'db1', 'the address has moved all the same';

    my $false_claim = $db2->run(qw(masterha_node announce 10.77.0.104 eth0));
    is_deeply [ $false_claim->exit, $false_claim->stderr ], [ 1, "masterha_node: 10.77.0.104 is not on eth0\n" ],
        'a host does not announce what it lacks';
};

subtest 'the interface' => sub {
    my $vip = '10.88.0.100/24';
    like ask( $db1, check_vip => $vip )->{immovable}, qr/no interface has a subnet .* set master_vip_interface/,
        'no subnet holds it';
    like ask( $db1, add_vip => $vip, interface => 'eth7' )->{error}, qr/there is no interface eth7/, 'a wrong name';

    ip( $db1, 'link add name eth1 type veth peer name eth2' );
    like ask( $db1, add_vip => $vip, interface => 'eth1' )->{error}, qr/eth1 is down/, 'one that is down';
    ip( $db1, "link set $_ up" ) for qw(eth1 eth2);
    is ask( $db1, add_vip => $vip, interface => 'eth1' )->{interface}, 'eth1', 'the one that is named';
    like ip( $db1, '-o address show eth1' ), qr{ \Q$vip\E }, 'has it';

    ip( $db1, 'address add 10.88.0.1/24 dev eth1' );
    my $promote = sub ($value) {
        $db1->run( 'sh', '-ec',
            "for name in all eth1; do echo $value >/proc/sys/net/ipv4/conf/\$name/promote_secondaries; done" )->check;
    };
    $promote->(0);
    like ask( $db1, remove_vip => $vip )->{error}, qr/would also remove 10.88.0.1 from eth1/,
        "it is not removed if the host's own address would go with it";
    $promote->(1);
    is ask( $db1, remove_vip => $vip )->{was_there}, 1,     'but is once the kernel keeps that';
    is holders( '10.88.0.1', $db1 ),                 'db1', 'as it does';

    ip( $db1, 'address add 10.88.0.2/24 dev eth2' );
    like ask( $db1, add_vip => $vip )->{error}, qr/eth\d and eth\d each have a subnet/,
        'of two that fit, none is guessed';

    ip( $db1, 'address add 10.88.0.100/32 dev eth2 label eth2:1' );
    ask( $db1, remove_vip => $vip, interface => 'eth1' );
    is holders( '10.88.0.100', $db1 ), q{}, 'it is removed from wherever an old script has put it';
};

subtest 'a mysqld that would not answer there' => sub {
    my $listener = $db1->spawn( $^X, '-MIO::Socket::IP', '-e',
        'my $kept = IO::Socket::IP->new( LocalHost => "0.0.0.0", LocalPort => 3306, Listen => 1 ) or die; warn "up\n"; sleep 60'
    );
    $listener->wait_for_log(qr/up/);
    is ask( $db1, check_vip => '10.77.0.105/24' )->{bound_to}, undef, '0.0.0.0 serves IPv4';
    is_deeply ask( $db1, check_vip => 'fd00:77::105/64' )->{bound_to}, ['0.0.0.0'], 'but not IPv6';
};

subtest 'the sample master_ip_failover, through sudo' => sub {
    my ( $address, $vip ) = ( '10.77.0.107', '10.77.0.107/24' );
    spew( '/dev/shm/bin/ssh', "#!/bin/sh\nfor last do :; done\nexec @{[ AS_NOBODY ]} sh -c \"\$last\"\n", '755' );
    my $sample = sub ( $host, $command, @more ) {
        my $run = $host->run(
            "$FindBin::Bin/../../samples/scripts/master_ip_failover",
            "--vip=$vip",
            '--interface=eth0',
            "--command=$command",
            '--orig_master_host=db1',
            ( map { "--${_}_master_ip=" . $host->ip } qw(orig new) ),
            @more,
            { env => { PATH => "/dev/shm/bin:$ENV{PATH}" } }
        );
        return $run->exit . q{ } . $run->stderr;
    };
    allow_sudo( sudo_rules($vip) );
    like $sample->( $db1, 'status' ),          qr/\A1 log in as root, or give --sudo/, 'its check wants the rights';
    like $sample->( $db1, qw(status --sudo) ), qr/\A1 sudo does not allow: arping -U -c 3/, 'and names what is missing';
    like $sample->( $db1, qw(start) ),         qr/\A10 .*not permitted/, 'a failure does not abort a failover';
    like $sample->( $db1, qw(stop) ),          qr/\A10 .*db1 is out of reach, and may keep/, 'nor does a silent host';
    like $sample->( $db1, stopssh => '--vip=10.77.0.11/24' ), qr/\A1 .*own address/,
        "a server's own address is refused";
    like $sample->( $db1, status => '--interface=eth0;id' ), qr/\A1 .*give --interface/, 'and so is a bad name';

    allow_sudo( map { s/-c 1/-c 3/r } sudo_rules($vip) );
    is $sample->( $db1, $_, '--sudo' ), '0 ', $_ for qw(status start start);
    client_learns( $address, $db1 );
    is $sample->( $db1, qw(stopssh --sudo) ), '0 ', 'stopssh' for 1, 2;
    is $sample->( $db2, qw(start --sudo) ), '0 ', 'start elsewhere';
    is holders( $address, @hosts ), 'db2', 'it has moved';
    ok client_believes( $address, $db2 ), 'and the client has been told';
};

like ask( $db1, add_vip => '-h/24' )->{error},          qr/not an IP address/, 'only an address reaches ip';
like ask( $db1, add_vip => '10.77.0.106/33' )->{error}, qr/prefix length/,     'with a prefix that fits it';

done_testing;
