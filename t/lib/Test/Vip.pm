package Test::Vip;
use v5.26;
use warnings;
use experimental 'signatures';

# Looks at addresses from outside the product, and plays a client that knows only one address.

use Exporter 'import';

our @EXPORT_OK = qw(ip holders add_ipv6 mac_of remembered_mac sudo_rules client_reaches client_writes);

sub ip ( $host, $words ) {
    return $host->run( 'ip', split q{ }, $words )->check->stdout;
}

# The names of those hosts that have the address.
sub holders ( $address, @hosts ) {
    return join q{ }, map { $_->name } grep { ip( $_, '-o address' ) =~ m{ \Q$address\E/} } @hosts;
}

# Gives each host fd00:77::N, after the last byte of its IPv4 address.
sub add_ipv6 (@hosts) {
    ip( $_, 'address add fd00:77::' . $_->ip =~ s/.*[.]//r . '/64 dev eth0 nodad' ) for @hosts;
    return;
}

sub mac_of ($host) {
    return ( ip( $host, '-o link show eth0' ) =~ m{link/ether (\S+)} )[0];
}

sub remembered_mac ( $host, $address ) {
    return ( ip( $host, "neighbour show $address" ) =~ /lladdr (\S+)/ )[0] // q{};
}

# As docs/traffic.md gives them.
sub sudo_rules ($vip) {
    my ($address) = split m{/}, $vip;
    return "/usr/sbin/ip address del $vip dev eth0",
        $vip =~ /:/
        ? (
        "/usr/sbin/ip address add $vip dev eth0 nodad preferred_lft 0",
        "/usr/bin/masterha_node announce $address eth0"
        )
        : ( "/usr/sbin/ip address add $vip dev eth0", "/usr/bin/arping -U -c 1 -I eth0 $address" );
}

# The name of the server that answers there at the first try, or the error.
sub client_reaches ( $cluster, $address, $port = 3306 ) {
    return _client( $cluster, $address, $port, 'DO 1' );
}

# The same, once it has taken a write.
sub client_writes ( $cluster, $address, $port = 3306 ) {
    return _client( $cluster, $address, $port, 'DELETE FROM app.marker WHERE id = -1' );
}

sub _client ( $cluster, @arguments ) {
    my $program = <<~'PERL';
        my ( $address, $port, $statement ) = @ARGV;
        $address = "[$address]" if $address =~ /:/;
        my $source = "dbi:mysql:host=$address;port=$port;mysql_connect_timeout=3;mysql_read_timeout=3";
        my $dbh = DBI->connect( $source, 'app', $ENV{PASSWORD}, { RaiseError => 1, PrintError => 0 } );
        $dbh->do($statement);
        print 'db', $dbh->selectrow_array('SELECT @@server_id');
        PERL
    my $client = $cluster->ledger->clients->spawn_on_network( $^X, '-MDBI', '-e', $program, @arguments,
        { env => { PASSWORD => $cluster->password('app') } } );
    $client->finish;
    return $client->log;
}

1;
