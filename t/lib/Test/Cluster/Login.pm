package Test::Cluster::Login;
use v5.26;
use warnings;
use experimental 'signatures';

use DBI;
use Exporter 'import';

use MasterHA::Host;
use MasterHA::Host::Address;

our @EXPORT_OK = qw(host_of try_sql_login);

# A MasterHA::Host for the host of one of the cluster's servers. Any ssh_options come before the cluster's own.
sub host_of ( $cluster, $name, %settings ) {
    my $server = $cluster->server($name);
    return MasterHA::Host->new(
        config => MasterHA::Host::Address->new(
            ssh_host               => $server->hostname,
            ssh_ip                 => $server->ip,
            ssh_port               => $server->ssh_port,
            ssh_user               => $cluster->ssh->user,
            ssh_connection_timeout => 20,
            %settings,
            ssh_options => join( ' ', $settings{ssh_options} // (), $cluster->ssh->options ),
        )
    );
}

# A session as root, or undef: for where a refusal is expected, and so should not bring out the cluster's logs.
sub try_sql_login ($server) {
    my $dsn = 'dbi:mysql:mysql_connect_timeout=10;mysql_socket=' . $server->local_path( $server->socket );
    return DBI->connect( $dsn, 'root', '', { PrintError => 0 } );
}

1;
