package MasterHA::Server::SourceList;
use MasterHA::Class;

use List::Util              qw(max);
use MasterHA::Server::Quote qw(quote_text);
use Types::Standard         qw(Str);

# The sources among which a MySQL channel with SOURCE_CONNECTION_AUTO_FAILOVER chooses by itself.

has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );
has channel => ( is => 'ro', isa => Str, required => 1 );

# Each is { host, port, namespace, weight }. There are none while the channel does not use its list.
sub entries ($self) {
    return if !$self->server->dialect->is_mysql_since( 8, 0, 23 );
    return $self->server->rows( sprintf <<~'SQL', quote_text( $self->channel ) );
        SELECT listed.host AS host, listed.port AS port, listed.network_namespace AS namespace, listed.weight AS weight
        FROM performance_schema.replication_asynchronous_connection_failover AS listed
        JOIN performance_schema.replication_connection_configuration USING (channel_name)
        WHERE channel_name = %s AND source_connection_auto_failover = '1' AND managed_name = ''
        SQL
}

# Puts one { host, port } in the place of those entries, with the greatest of their weights. The server writes these
# tables under super_read_only too, and logs nothing.
sub replace ( $self, $address, @entries ) {
    my $new = { %$address, namespace => $entries[0]{namespace} };
    if ( !grep { $_->{host} eq $new->{host} && $_->{port} == $new->{port} } $self->entries ) {
        $self->_call( add => $new, max map { $_->{weight} } @entries );
    }
    $self->_call( delete => $_ ) for @entries;
    return;
}

sub _call ( $self, $verb, $entry, @weight ) {
    my @arguments = (
        ( map { quote_text($_) } $self->channel, $entry->{host} ),
        int $entry->{port},
        quote_text( $entry->{namespace} // q{} ), @weight
    );
    return $self->server->value( "asynchronous_connection_failover_${verb}_source(" . join( ', ', @arguments ) . ')' );
}

1;
