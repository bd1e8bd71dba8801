package MasterHA::Server::BinlogFiles;
use MasterHA::Class;

use Types::Standard qw(Object);

# What one server says of its binary log.

has server => ( is => 'ro', isa => Object, required => 1 );

# The position at which each file ends, oldest first.
sub ends ($self) {
    return if !$self->server->value('@@GLOBAL.log_bin');
    return map { { file => $_->{Log_name}, pos => 0 + $_->{File_size} } } $self->server->rows('SHOW BINARY LOGS');
}

# Do the tables and the binlog agree after a power cut?
sub is_crash_safe ($self) {
    return !!$self->server->value('@@GLOBAL.sync_binlog = 1 AND @@GLOBAL.innodb_flush_log_at_trx_commit IN (1, 3)');
}

# The time that an event would get now.
sub clock ($self) {
    return 0 + $self->server->value('UNIX_TIMESTAMP()');
}

1;
