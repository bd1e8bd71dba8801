package MasterHA::Cluster::Discovery::Refusal;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use IO::Socket::IP;
use MasterHA::Error              qw(fail);
use MasterHA::Node::Probe::Knock qw(knock);
use MasterHA::Report::Paste      qw(paste_lines);
use MasterHA::Server::Accounts;
use MasterHA::Server::Dialect;
use MasterHA::Server::Quote qw(quote_text);

our @EXPORT_OK = qw(refuse_login refuse_without_grants);

# Why discovery cannot go on at a Discovery::Address, with the SQL that would let it.

use constant KNOCK_SECONDS => 3;

# What an unknown account is told. MySQL plays a plugin for it, which may be one that it or our client has not loaded.
my %MAY_BE_UNKNOWN = map { $_ => 1 } 1045, 1130, 1251, 1524, 1698, 2059, 2061;

sub refuse_login ( $place, $preface = q{} ) {
    my ( $snapshot, $config ) = ( $place->snapshot, $place->config );
    my $cause = $preface . $place->label . ': ' . $snapshot->error;
    fail("$cause.\nCheck its name and port, its bind_address, and the firewall.") if $snapshot->is_dead;
    fail("$cause.") if !$MAY_BE_UNKNOWN{ $snapshot->error_number // 0 };

    # The refusal may say how the server sees us, and the greeting which privileges it knows.
    my ($us)      = $snapshot->error =~ /(?:'@|Host )'([^']+)'/;
    my $greeting  = knock( host => $config->ip, port => $config->port, timeout => KNOCK_SECONDS )->{detail};
    my ($version) = $greeting =~ /\Agreeting from (\d+[.]\d+[.]\d+\S*)/a;
    my $account   = quote_text( $config->user ) . '@' . quote_text( $us // _our_address($config) // '%' );
    my @grants =
        $version
        ? MasterHA::Server::Accounts->usual_grants( MasterHA::Server::Dialect->new( version => $version ) )
        : ();
    return _fail_with_sql(
        "$cause.\nCheck the password. If there is no such account yet, make it:",
        "CREATE USER $account IDENTIFIED BY <a password>;",
        map { "GRANT $_ TO $account;" } @grants
    );
}

# Returns if no grant is missing.
sub refuse_without_grants ( $place, $cause ) {
    my $accounts = $place->server->accounts;
    my @grants   = $accounts->missing_grants( has_answered => $place->is_alive, uses_semi_sync => 1 ) or return;
    return _fail_with_sql(
        $place->label
            . ": $cause. The account "
            . $place->config->user
            . ' lacks privileges'
            . ( $accounts->has_idle_role ? ', or its role is not the default one (SET DEFAULT ROLE):' : ':' ),
        $accounts->grant_statements(@grants)
    );
}

# The kernel chooses it, and no packet is sent.
sub _our_address ($config) {
    my $socket = IO::Socket::IP->new( PeerHost => $config->ip, PeerPort => $config->port, Proto => 'udp' );
    return $socket && $socket->sockhost;
}

sub _fail_with_sql ( $text, @lines ) {
    fail( join "\n    ", $text, paste_lines( { into => 'sql', on => 'the master', lines => \@lines } ) );
}

1;
