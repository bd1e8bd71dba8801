package MasterHA::Server::Activity;
use MasterHA::Class;

use MasterHA::Error       qw(attempt);
use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Server::Sessions;
use POSIX qw(ceil);

# What clients are doing on one server, as far as it could hold up a switchover.

use constant FLUSH => 'FLUSH NO_WRITE_TO_BINLOG TABLES';

has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );

# Each is { id, user, seconds, verb }. The rest of a statement may be confidential.
sub statements ($self) {
    return map {
        +{
            id      => $_->{Id},
            user    => $_->{User},
            seconds => $_->{Time} // 0,
            verb    => MasterHA::Server::Sessions->verb_of( $_->{Info} )
        }
        }
        grep { defined $_->{Info} && $_->{Command} ne 'Sleep' } $self->server->sessions->clients;
}

# Those that have changed rows, as { id, user, seconds }. InnoDB gives their start in the system's time zone.
sub write_transactions ($self) {
    my @transactions = $self->server->rows( <<~'SQL' ) or return;
        SELECT trx_mysql_thread_id AS id,
            TIMESTAMPDIFF(SECOND, trx_started, CONVERT_TZ(NOW(), @@SESSION.time_zone, 'SYSTEM')) AS seconds
        FROM information_schema.innodb_trx WHERE trx_rows_modified > 0
        SQL
    my %user = map { $_->{Id} => $_->{User} } $self->server->sessions->clients;
    return map { +{ %$_, user => $user{ $_->{id} } } } grep { defined $user{ $_->{id} } } @transactions;
}

# Of the statements that run now, those that still do after that time.
sub lasting_statements ( $self, $seconds ) {
    my @lasting    = $self->statements or return;
    my $have_ended = sub () {
        my %now = map { $_->{id} => $_ } $self->statements;
        @lasting = grep { $now{ $_->{id} } && $now{ $_->{id} }{seconds} >= $_->{seconds} } @lasting;
        return !@lasting;
    };
    wait_until( $seconds, $have_ended );
    return @lasting;
}

# Statements queue up behind a flush that waits, so it does not wait for long. $session is a twin of the server.
sub flush_tables ( $self, $session, $seconds ) {
    my $id = $session->connection->id;
    $session->rows( sprintf 'SET SESSION lock_wait_timeout = %d', ceil $seconds );
    my $error = attempt { $session->rows( FLUSH, $seconds ) } or return;
    $self->server->sessions->end($id);
    die $error;
}

1;
