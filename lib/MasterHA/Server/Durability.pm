package MasterHA::Server::Durability;
use MasterHA::Class;

# What on one server a crash can leave half done.

has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );

# How many of the users' tables cannot roll back, and the names of the first.
sub tables_without_rollback ( $self, $limit ) {
    my @names = map { $_->{name} } $self->server->rows( <<~'SQL', 120 );
        SELECT CONCAT(table_schema, '.', table_name) AS name FROM information_schema.tables
        WHERE table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')
            AND engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'NO')
            AND engine NOT IN ('BLACKHOLE', 'FEDERATED', 'MRG_MyISAM')
        ORDER BY 1
        SQL
    my $count = @names;
    return $count, splice @names, 0, $limit;
}

# Does a replica's file position commit together with the rows? MySQL 8.4 has dropped the choice.
sub keeps_position_in_table ($self) {
    my $server = $self->server;
    return !!0 if $server->dialect->is_mariadb;
    my ($repository) = $server->rows(q{SHOW GLOBAL VARIABLES LIKE 'relay_log_info_repository'});
    return !$repository || $repository->{Value} eq 'TABLE';
}

1;
