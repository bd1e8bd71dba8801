package MasterHA::Server::FencedStart;
use MasterHA::Class;

use MasterHA::Server::Quote qw(quote_name quote_text);

# Undoes what a start behind the fence has left in a running server, other than read_only.

has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );

# MariaDB's transactions start out read-only there, the applier's too. A session keeps the setting that it began with,
# so a pool that connected early could never write, not even after a promotion. Our own sessions set their own.
# With $is_rerun, a run that was killed may have changed the setting and not have ended them.
sub allow_transactions ( $self, $is_rerun = !!0 ) {
    my $server = $self->server;
    my $name   = $server->dialect->series >= 11_001 ? 'transaction_read_only' : 'tx_read_only';
    return if !$server->dialect->is_mariadb || !$is_rerun && !$server->is_on($name);
    $server->set_globals( $name => 'OFF' );
    my $sessions = $server->sessions;
    return $sessions->end( map { $_->{Id} } grep { $_->{User} ne $server->config->user } $sessions->clients );
}

# The server writes what it has read from mysqld-auto.cnf back at the next SET PERSIST. Undef is for no value.
sub persist ( $self, %values ) {
    for my $name ( sort keys %values ) {
        $self->server->rows(
            defined $values{$name}
            ? sprintf( 'SET PERSIST_ONLY %s = %s', quote_name($name), quote_text( $values{$name} ) )
            : 'RESET PERSIST IF EXISTS ' . quote_name($name)
        );
    }
    return;
}

1;
