package MasterHA::Recovery::Binlogs;
use MasterHA::Class;

use List::Util      qw(uniq);
use MasterHA::Error qw(fail);
use Types::Standard qw(Bool Int Maybe Str);

# The dead master's binlogs as a source of events: its own, or a binlog server's copy.

use constant SILENCE_SECONDS => 10;

has host    => ( is => 'rw', isa => 'MasterHA::Host',           required => 1 );
has config  => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1 );
has is_copy => ( is => 'ro', isa => Bool, default => 0 );

# Where the master said that it keeps them. That outranks master_binlog_dir, which is often wrong.
has [qw(dir stem)] => ( is => 'ro', isa => Maybe [Str] );

# The master's server_id, where it is known.
has writer_id => ( is => 'rw', isa => Maybe [Int] );

has why_unreachable => ( is => 'rw', isa => Maybe [Str] );

# People list the master's own host as a binlog server, because MHA reads no binlog otherwise in GTID mode.
sub for_binlog_server ( $class, $host, $master, $record ) {
    my $is_master = $host->config->ip eq $master->ip;
    return $class->new(
        host    => $host,
        config  => $host->config,
        is_copy => 1,
        stem    => $record->{binlog_stem},
        $is_master ? ( dir => $record->{binlog_dir} ) : ()
    );
}

sub label ($self) {
    return 'the binlogs ' . ( $self->is_copy ? 'on ' . $self->config->hostname : 'of ' . $self->config->label );
}

sub logs ($self) {
    return {
        kind      => 'binlog',
        dirs      => [ uniq $self->dir // (), $self->config->binlog_dirs ],
        stem      => $self->stem,
        copy      => $self->is_copy ? 1 : 0,
        own_dir   => $self->dir,
        writer_id => $self->writer_id,
    };
}

sub unpinned_logs ($self) {
    return $self->logs;
}

sub call ( $self, @request ) {
    return $self->ask(@request)->();
}

# Returns a function that waits for the answer.
sub ask ( $self, $name, $arguments, %options ) {
    fail( $self->why_unreachable, kind => 'unreachable' ) if defined $self->why_unreachable;
    my $timeout = delete $options{timeout} // SILENCE_SECONDS;
    my $request = $self->host->ask( $name, $arguments, %options );
    return sub () { $request->result( timeout => $timeout ) };
}

1;
