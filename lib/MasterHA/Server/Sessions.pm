package MasterHA::Server::Sessions;
use MasterHA::Class;

use MasterHA::Error qw(error_kind);
use Types::Standard qw(Object);

# Other people's sessions on one server.

use constant UNKNOWN_THREAD => 1094;

has server => ( is => 'ro', isa => Object, required => 1 );

sub all ($self) {
    return $self->server->rows('SHOW PROCESSLIST');
}

# Not ours, not replication and not the server's own threads.
sub clients ($self) {
    my $own = $self->server->connection->id;
    return grep {
               $_->{Id} != $own
            && $_->{User}    !~ /\A(?:system user|event_scheduler)\z/
            && $_->{Command} !~ /\A(?:Binlog Dump|Daemon)/
    } $self->all;
}

sub end ( $self, @ids ) {
    for my $id (@ids) {
        next   if eval { $self->server->rows( sprintf 'KILL %d', $id ); 1 };
        die $@ if error_kind($@) ne 'sql' || $@->number != UNKNOWN_THREAD;
    }
    return;
}

sub uptime ($self) {
    my ($row) = $self->server->rows(q{SHOW GLOBAL STATUS LIKE 'Uptime'});
    return $row->{Value};
}

sub is_executing ( $self, $id ) {
    return scalar grep { $_->{Id} == $id && $_->{Command} eq 'Query' } $self->all;
}

# What keeps a session's write from finishing, where that is a lock or a semi-sync wait; else undef.
sub what_blocks ( $self, $id ) {
    my @sessions = $self->all;
    return 'a semi-sync acknowledgement' if grep { ( $_->{State} // q{} ) =~ /semi-sync ACK/i } @sessions;
    my ($session) = grep { $_->{Id} == $id } @sessions;
    return 'a lock' if $session && ( $session->{State} // q{} ) =~ /\AWaiting for .*(?:lock|flush)/i;
    my $row_locks = $self->server->value(
        "(SELECT COUNT(*) FROM information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT' AND trx_mysql_thread_id = $id)"
    );
    return $row_locks ? 'a row lock' : undef;
}

1;
