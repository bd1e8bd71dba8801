package Test::Cluster::Network;
use v5.26;
use Moo;
use experimental 'signatures';

# Hands out addresses and ports and, inside the sandbox, owns the bridge and drops packets on it.

use IO::Socket::INET;
use Test::Cluster::Process;
use Test::Cluster::Sandbox;
use Test::Cluster::Util qw(checkout give_up spew);

has dir         => ( is => 'ro', required => 1 );
has is_isolated => ( is => 'ro', default  => sub { Test::Cluster::Sandbox::is_active() } );
has is_frugal   => ( is => 'ro', default  => 1 );
has round_trip  => ( is => 'ro', default  => 0 );
has number      => ( is => 'ro', default  => sub { state $count = 0; $count++ } );

use constant SOCKET_TABLE => '/proc/sys/net/ipv4/tcp_child_ehash_entries';

sub bridge ($self) { return 'br' . $self->number }

sub BUILD ( $self, $ ) {
    give_up('A round_trip needs root and namespaces') if $self->round_trip && !$self->is_isolated;
    return                                            if !$self->is_isolated;
    my $bridge = $self->bridge;
    my $ip     = $self->address('manager');

    # Hosts that share the machine's table of sockets walk all of it whenever they read /proc/net/tcp.
    spew( SOCKET_TABLE, $self->is_frugal ? 1024 : 0 ) if -w SOCKET_TABLE;

    # Without an address of its own, a bridge changes it as ports join.
    $self->_batch( 'ip -batch -', <<~"END" );
        link add name $bridge address 02:00:00:00:00:01 type bridge
        address add $ip/24 dev $bridge
        link set $bridge up
        END
    return;
}

sub address ( $self, $name ) {
    my $byte = { manager => 250, clients => 251 }->{$name} // ( $name =~ /\Adb(\d+)\z/ ? 10 + $1 : undef );
    give_up("There is no host '$name'") if !$byte;
    return "127.0.0.$byte"              if !$self->is_isolated;
    return join '.', 10, 77 + int( $self->number / 256 ), $self->number % 256, $byte;
}

sub publish_names ( $self, @names ) {
    return if !$self->is_isolated;
    spew( '/dev/shm/hosts', join '', "127.0.0.1 localhost\n", map { $self->address($_) . " $_\n" } @names );
    return;
}

# On loopback, a free port below those that the kernel gives to outgoing connections.
sub port ( $self, $ip, $usual ) {
    return $usual if $self->is_isolated;
    state $next = $$ * 20;
    for ( 1 .. 1000 ) {
        my $port = 20_000 + $next++ % 10_000;
        return $port if IO::Socket::INET->new( LocalAddr => $ip, LocalPort => $port, Listen => 1 );
    }
    return give_up("No free port on $ip: $!");
}

sub plug_in ( $self, $name, $pid ) {
    my ( $bridge, $ip ) = ( $self->bridge, $self->address($name) );
    my $cable = "link add name $bridge$name type veth peer name eth0 netns $pid";
    if ( $self->round_trip && $name ne 'clients' ) {
        $self->_start_delay_line( "$bridge$name", "$bridge${name}far" );
        $cable = "link set $bridge${name}far netns $pid name eth0";
    }
    $self->_batch( 'ip -batch -',                             "$cable\nlink set $bridge$name master $bridge up\n" );
    $self->_batch( "nsenter --target $pid --net ip -batch -", <<~"END" );
        link set lo up
        address add $ip/24 dev eth0
        link set eth0 up
        END
    return;
}

# The manager sits on the bridge, so a frame between two hosts passes two of these.
sub _start_delay_line ( $self, @ends ) {
    my @perl = ( $^X, '-I' . checkout() . '/t/lib', '-MTest::Cluster::DelayLine' );
    my @call = ( '-e', 'Test::Cluster::DelayLine::main(@ARGV)', $self->round_trip / 2, @ends );
    my $line = Test::Cluster::Process->new( dir => $self->dir, command => [ @perl, @call ] );
    push $self->{delay_lines}->@*, $line;
    return $line->wait_for_log(qr/^ready$/m);
}

sub unplug ($self) {
    $_->kill for ( delete $self->{delay_lines} // [] )->@*;
    return;
}

# Each match is an nftables expression. Hosts' packets enter through prerouting, the manager's through output.
sub drop ( $self, @matches ) {
    my $rules  = join '', map { "$_ drop\n" } @matches;
    my @chains = map { "chain $_ {\ntype filter hook $_ priority 0\n$rules}\n" } qw(prerouting output);
    $self->_batch( 'nft -f -', 'table bridge ' . $self->bridge . " {\n@chains}\n" );
    return;
}

sub heal ($self) {
    my $table = 'table bridge ' . $self->bridge;
    $self->_batch( 'nft -f -', "add $table\ndelete $table\n" ) if $self->is_isolated;
    return;
}

sub _batch ( $self, $command, $input ) {
    return Test::Cluster::Process->new( dir => $self->dir, command => [ split ' ', $command ], stdin => $input )->check;
}

1;
