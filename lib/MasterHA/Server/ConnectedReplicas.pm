package MasterHA::Server::ConnectedReplicas;
use MasterHA::Class;

use List::Util                      qw(uniq);
use MasterHA::Error                 qw(attempt error_kind);
use MasterHA::Node::Probe::Resolver qw(name_of);

# The replicas that a master itself reports, in the config or not. One that has vanished stays on the list until the
# master fails to send it something.

use constant RESOLVE_SECONDS => 0.5;

has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );

# By server_id: the host that it reports, which may be empty. Undef if our account may not ask.
sub hosts ($self) {
    return $self->hosts_in( $self->_rows_if_allowed( $self->server->dialect->show_replicas ) // return undef );
}

# Each as { server_id, host, port, uuid }. Undef if our account may not ask.
sub list ($self) {
    my $rows = $self->_rows_if_allowed( $self->server->dialect->show_replicas ) // return undef;
    return [
        map {
            +{
                server_id => $_->{Server_id} // $_->{Server_Id},
                host      => $_->{Host},
                port      => $_->{Port},
                uuid      => $_->{Slave_UUID} // $_->{Replica_UUID}
            }
        } @$rows
    ];
}

# Each as { host, uuid }. A MySQL replica leaves its UUID in a variable of the session.
sub dump_threads ($self) {
    my $rows = $self->server->dialect->is_mariadb ? [] : $self->_rows_if_allowed( <<~'SQL' );
        SELECT processlist_id AS id, variable_value AS uuid
        FROM performance_schema.threads JOIN performance_schema.user_variables_by_thread USING (thread_id)
        WHERE processlist_command LIKE 'Binlog Dump%' AND variable_name IN ('slave_uuid', 'replica_uuid')
        SQL
    my %uuid = map { $_->{id} => $_->{uuid} } @{ $rows // [] };
    return map { +{ host => $_->{host}, uuid => $uuid{ $_->{id} } } } $self->_dumps;
}

sub hosts_in ( $class, $rows ) {
    return { map { ( $_->{Server_id} // $_->{Server_Id} ) => $_->{Host} } @$rows };
}

# Those that are not in the config, each as a phrase such as "db4 (10.0.0.4, server_id 4)". $server_ids are by config id.
sub unlisted ( $self, $configs, $server_ids, $hosts = $self->hosts // {} ) {
    my %is_listed = map  { ( $server_ids->{ $_->id } // q{} ) => 1 } @$configs;
    my @ids       = sort { $a <=> $b } grep { !$is_listed{$_} } keys %$hosts;

    # A server that has never answered us may be any of them.
    return if @ids <= grep { !defined $server_ids->{ $_->id } } @$configs;
    my @strangers = $self->_strange_hosts($configs);
    return map { _phrase( $_, length $hosts->{$_} ? $hosts->{$_} : @strangers ) } @ids;
}

# MySQL gives a host only for a replica that has report_host.
sub _strange_hosts ( $self, $configs ) {
    my %is_known = map { lc() => 1 } map { ( $_->hostname, $_->ip, $_->repl_host // () ) } @$configs;
    return uniq grep { !$is_known{ lc() } } map { $_->{host} } $self->_dumps;
}

sub _dumps ($self) {
    return
        map { +{ %$_, host => $_->{host} =~ s/:\d+\z//r } }
        $self->server->rows(
        q{SELECT id AS id, host AS host FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'});
}

sub _rows_if_allowed ( $self, $sql ) {
    my @rows;
    my $error = attempt { @rows = $self->server->rows($sql) };
    die $error if $error && error_kind($error) ne 'sql';
    return $error ? undef : \@rows;
}

sub _phrase ( $id, @hosts ) {
    return "the server with server_id $id" . ( @hosts ? ' (one of ' . join( ', ', @hosts ) . ')' : q{} ) if @hosts != 1;
    state %names;
    my $name = $names{ $hosts[0] } //= name_of( $hosts[0], RESOLVE_SECONDS ) // q{};
    return length $name ? "$name ($hosts[0], server_id $id)" : "$hosts[0] (server_id $id)";
}

1;
