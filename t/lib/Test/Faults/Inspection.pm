package Test::Faults::Inspection;
use v5.26;
use warnings;
use experimental 'signatures';

# Asks the servers what they are and what they hold. Any of them may be down, frozen or starting.

use Exporter            qw(import);
use List::Util          qw(first);
use Test::Cluster::Util qw(times_given_up);

our @EXPORT_OK = qw(contents_of follows has_semi_sync options_of roles_of source_of try_on);

# Undef if the server does not answer or refuses. An error of the run itself is not hidden.
sub try_on ( $server, $code ) {
    return undef if !$server->is_running || $server->is_frozen;
    my ( $before, $result ) = times_given_up();
    return $result if eval { $result = $code->($server); 1 };
    return times_given_up() > $before ? undef : die $@;
}

sub source_of ( $stage, $server ) {
    my $status = try_on( $server, sub ($) { $server->replica_status } ) or return undef;
    return first {
        $status->{Master_Port} == $_->port && grep { $status->{Master_Host} eq $_ } $_->name, $_->ip
    } $stage->servers;
}

sub follows ( $stage, $server, $master ) {
    my %relay_of = $stage->setup->tier;
    my $source   = source_of( $stage, $server ) or return 0;
    return 0 if $source != $master && $source->name ne ( $relay_of{ $server->name } // q{} );
    return try_on( $server, sub ($) { $server->is_replicating && !$server->is_writable } );
}

# The master is the only writable server, and strays are those that do not follow it.
sub roles_of ($stage) {
    my @writable = grep {
        try_on( $_, sub ($server) { $server->is_writable } )
    } $stage->servers;
    my $master = @writable == 1 ? $writable[0] : undef;
    my @strays = grep { !$master || $_ != $master && !follows( $stage, $_, $master ) } $stage->servers;
    return { writable => \@writable, master => $master, strays => \@strays };
}

sub has_semi_sync ($server) {
    my $query =
        q{SHOW GLOBAL VARIABLES WHERE Variable_name RLIKE '^rpl_semi_sync_(master|source)_enabled' AND Value = 'ON'};
    return !!try_on( $server, sub ($) { $server->value($query) } );
}

# As Test::Faults::Judge takes them.
sub contents_of ($server) {
    my @transactions = $server->rows( <<~'END' );
        SELECT id, COUNT(*) AS stored_rows, COUNT(DISTINCT part) AS found, MAX(parts) AS parts, SUM(CRC32(payload)) AS sum
        FROM app.ledger GROUP BY id
        END
    my @tables = map {
        /\Addl_(\d+)\z/
            ? { id => $1, sum => 0, map { $_ => 1 } qw(stored_rows found parts) }
            : ()
    } $server->column('SHOW TABLES FROM app');
    return { map { $_->{id} => $_ } @transactions, @tables };
}

# Those of its channel that a set-up chooses.
sub options_of ($server) {
    my %status = ( $server->replica_status // {} )->%*;
    my $more =
        !$server->is_mariadb && $server->row('SELECT * FROM performance_schema.replication_connection_configuration');
    return {
        name          => $status{Connection_name} // $status{Channel_Name},
        connect_retry => $status{Connect_Retry},
        tls           => $server->tls && $status{Master_SSL_Allowed},
        heartbeat     => $more ? $more->{HEARTBEAT_INTERVAL} : $status{Slave_heartbeat_period},
        gtid_only     => $more && $more->{GTID_ONLY},
    };
}

1;
