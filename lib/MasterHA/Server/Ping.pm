package MasterHA::Server::Ping;
use MasterHA::Class;

use MasterHA::Error qw(error_kind);
use Types::Standard qw(Bool);

# The statement that asks the master how it is, on the kept session.

use constant { UNKNOWN_DATABASE => 1049, UNKNOWN_TABLE => 1146 };

my $WRITE =
    'INSERT INTO infra.chk_masterha VALUES (1, UNIX_TIMESTAMP()) ON DUPLICATE KEY UPDATE val = UNIX_TIMESTAMP()';
my @CREATE = (
    'CREATE DATABASE IF NOT EXISTS infra',
    'CREATE TABLE IF NOT EXISTS infra.chk_masterha '
        . q{(`key` tinyint NOT NULL PRIMARY KEY, `val` int unsigned NOT NULL DEFAULT '0')},
);

has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );
has writes => ( is => 'ro', isa => Bool, default => 0 );

sub start ( $self, $may_write = 1 ) {
    return $self->server->connection->start_routine( $self->writes && $may_write ? $WRITE : 'SELECT 1' );
}

sub finish ($self) {
    return if eval { $self->server->connection->finish(0); 1 };
    my $error = $@;
    die $error if error_kind($error) ne 'sql' || !grep { $error->number == $_ } UNKNOWN_DATABASE, UNKNOWN_TABLE;
    $self->server->rows($_) for @CREATE, $WRITE;
    return;
}

# Ends the kept session on the server if we vanish, so that its lock does not shut out the next manager for hours.
sub expire_after ( $self, $seconds ) {
    $self->server->rows( sprintf 'SET SESSION wait_timeout = %d', $seconds );
    return;
}

1;
