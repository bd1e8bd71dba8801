package MasterHA::Server::Snapshot;
use MasterHA::Class;

use MasterHA::Node::Gtid      qw(gtid_set);
use MasterHA::Node::Position  qw(log_stem);
use MasterHA::Server::Filters qw(filters_in);
use MasterHA::Server::Dialect;
use Types::Standard qw(ArrayRef Bool Enum HashRef InstanceOf Int Maybe Str);

# What one server said at one moment. Decisions read these and never touch a server.

use constant TOO_MANY_CONNECTIONS => 1040;

has config => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1, handles => ['label'] );

# refusing: it answered, but with an error (a wrong password, too many connections), so it is not dead.
has state        => ( is => 'ro', isa => Enum [qw(alive refusing dead)], default => 'alive' );
has error        => ( is => 'ro', isa => Maybe [Str] );
has error_number => ( is => 'ro', isa => Maybe [Int] );

# It counts as dead, but had answered our first questions.
has has_stalled => ( is => 'ro', isa => Bool, default => 0 );

has dialect => ( is => 'ro', isa => 'MasterHA::Server::Dialect', handles => [qw(flavor version)] );
has channels => ( is => 'ro', isa => ArrayRef [ InstanceOf ['MasterHA::Server::Channel'] ], default => sub { [] } );

# Global variables under their old names, and the row of SHOW MASTER STATUS.
has [qw(variables binlog_status)] => ( is => 'ro', isa => HashRef, default => sub { {} } );

sub id       ($self) { return $self->{config}->id }
sub is_alive ($self) { return $self->state eq 'alive' }
sub is_dead  ($self) { return $self->state eq 'dead' }

# Its host takes connections for it, as for a process that is stopped.
sub is_mute ($self) {
    return $self->is_dead && ( $self->error // q{} ) =~ /no greeting|initial communication packet/;
}

# Its host is up, and nothing listens on its port.
sub is_not_running ($self) {
    return $self->is_dead && ( $self->error // q{} ) =~ /Connection refused|\(111\)/;
}

sub has_no_connections_left ($self) {
    return ( $self->error_number // 0 ) == TOO_MANY_CONNECTIONS;
}

sub is_too_old ($self) {
    return ( $self->error_number // 0 ) == MasterHA::Server::Dialect::NOT_SUPPORTED;
}

sub variable ( $self, $name ) {
    return $self->variables->{$name};
}

sub is_on ( $self, $name ) {
    my $value = $self->variable($name);
    return defined $value && $value !~ /\A(?:OFF|0|)\z/;
}

sub server_id   ($self) { return $self->variable('server_id') }
sub is_writable ($self) { return !$self->is_on('read_only') }
sub has_binlog  ($self) { return $self->is_on('log_bin') }

sub logs_replicated_events ($self) {
    return $self->has_binlog && $self->is_on('log_slave_updates');
}

# MySQL logs the end of an XA transaction only if it has logged its beginning.
sub logs_end_of_inherited_xa ($self) {
    return $self->flavor ne 'mysql' || $self->logs_replicated_events;
}

# A restart or a copy then rolls back the replicated ones that are prepared, and loses the GTID of every XA PREPARE.
sub forgets_xa ($self) {
    return $self->dialect->is_mysql_since( 8, 0, 30 ) && $self->has_binlog && !$self->logs_replicated_events;
}

# A sample of the GTIDs that it skips among those that it has not logged, and that $source has. That outlasts a restart
# with log_slave_updates.
sub unlogged_holes ( $self, $source ) {
    my $holes = gtid_set( mysql => $self->variable('gtid_purged') )->first_holes;
    return $holes->minus( $holes->minus( $source->gtids ) );
}

# Since its start, from a client or by replication.
sub has_seen_xa ($self) { return $self->is_on('com_xa_start') }

# The setting alone does not count until the IO thread has been restarted; the status does.
sub acknowledges ($self) {
    return $self->is_on('rpl_semi_sync_slave_status');
}

sub has_parallel_applier ($self) {
    return $self->flavor eq 'mysql' && $self->is_on('slave_parallel_workers');
}

sub channel_named ( $self, $name ) {
    my ($channel) = grep { $_->name eq $name } @{ $self->channels };
    return $channel;
}

sub binlog_position ($self) {
    my $status = $self->binlog_status;
    return $status->{File} ? { file => $status->{File}, pos => 0 + $status->{Position} } : undef;
}

# Those that hold for all its channels and do not show in their status.
sub filters ($self) {
    return filters_in( $self->variables );
}

sub binlog_filters ($self) {
    my $status = $self->binlog_status;
    my @names  = grep { length $status->{$_} } qw(Binlog_Do_DB Binlog_Ignore_DB);
    return { map { $_ => join ',', sort split /,/, $status->{$_} } @names };
}

# Everything that it has executed, whoever wrote it.
sub gtids ($self) {
    my @names = $self->flavor eq 'mysql' ? 'gtid_executed' : qw(gtid_slave_pos gtid_binlog_pos);
    return gtid_set( $self->flavor, join ',', map { $self->variable($_) // q{} } @names );
}

sub binlog_dir ($self) {
    return $self->_directory_of('log_bin_basename');
}

sub binlog_stem ($self) {
    my $position = $self->binlog_position;
    return $position && log_stem( $position->{file} );
}

sub relay_dir ($self) {
    return $self->_directory_of('relay_log_basename');
}

sub _directory_of ( $self, $name ) {
    my $datadir = $self->variable('datadir') =~ s{/+\z}{}r;
    my ($directory) = ( $self->variable($name) // q{} ) =~ m{\A(.*)/} or return $datadir;
    return $directory =~ m{\A/} ? $directory : "$datadir/$directory";
}

1;
