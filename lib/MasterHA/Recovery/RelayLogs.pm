package MasterHA::Recovery::RelayLogs;
use MasterHA::Class;

use Cpanel::JSON::XS      ();
use MasterHA::Error       qw(attempt error_code error_kind error_text fail);
use MasterHA::Node::Clock qw(now wait_until);
use Types::Standard       qw(Bool HashRef Maybe Str);

# One survivor's relay logs as a source of events. Hard links pin them, because CHANGE MASTER deletes them
# whatever relay_log_purge says.

use constant { SILENCE_SECONDS => 10, FRESH_SECONDS => 1 };

my $JSON = Cpanel::JSON::XS->new->canonical;

has host     => ( is => 'rw', isa => 'MasterHA::Host',             required => 1 );
has snapshot => ( is => 'ro', isa => 'MasterHA::Server::Snapshot', required => 1 );
has origin   => ( is => 'ro', isa => HashRef, required => 1 );
has tag      => ( is => 'ro', isa => Str,     required => 1 );

# Set once its host has failed us, so that we wait for it only once.
has why_unreachable => ( is => 'rw', isa => Maybe [Str] );

has is_pinned => ( is => 'lazy', isa => Bool );
has _pinning  => ( is => 'rw' );
has _asked    => ( is => 'ro', isa => HashRef, default => sub { {} } );

# What they say of the master's binlog, as Node::Log::History has it. Known once pinning has been answered.
has marks => ( is => 'rwp', isa => Maybe [HashRef] );

sub label ($self) {
    return 'the relay logs of ' . $self->snapshot->label;
}

# $origin says how we found the replica.
sub describe ( $class, $snapshot, $origin ) {
    return {
        kind             => 'relay',
        dir              => $snapshot->relay_dir,
        stem             => $origin->{relay_stem},
        server_id        => $snapshot->server_id,
        master_server_id => $origin->{source_server_id},
        master_file      => $origin->{read} && $origin->{read}{file},
    };
}

# After the IO thread has stopped, or the last file may be missed.
sub start_pinning ($self) {
    return if defined $self->why_unreachable;
    attempt { $self->_pinning( $self->_ask_to_pin ) };
    return;
}

# After a restart its status may name an earlier file of the master's than its relay logs are from.
sub _ask_to_pin ($self) {
    my ( $logs, $channel ) = ( $self->unpinned_logs, $self->snapshot->channel_named( $self->origin->{channel}{name} ) );
    $logs->{master_file} = undef if !$channel || !$channel->source_server_id;
    return $self->host->ask( pin => { logs => $logs, tag => $self->tag, with_marks => 1 } );
}

# A host that is slower than that must not hold up the failover.
sub marks_within ( $self, $seconds ) {
    my $pinning = $self->_pinning;
    $self->is_pinned if $pinning && wait_until( $seconds, sub () { $pinning->is_ready } );
    return $self->marks;
}

sub _build_is_pinned ($self) {
    my ( $pinning, $answer ) = ( $self->_pinning );
    $self->_pinning(undef);
    attempt {
        $answer = $self->_guarded(
            sub () {
                $pinning //= $self->_ask_to_pin;
                $pinning->result( timeout => SILENCE_SECONDS );
            }
        );
    };
    $self->_set_marks( $answer && $answer->{marks} );
    return $answer && $answer->{pinned} ? 1 : 0;
}

# Before a fork: a login that still hangs is left to the child that needs it.
sub finish_pinning ($self) {
    $_->{request}->is_ready for values %{ $self->_asked };    # an unread answer would cost the child a new login
    my $pinning = $self->_pinning or return;
    return $self->is_pinned if $pinning->is_ready;
    $self->_pinning(undef);
    return $self->host->close;
}

# Can it be asked without waiting for a login?
sub is_at_hand ($self) {
    return !defined $self->why_unreachable && $self->host->is_open && ( !$self->_pinning || $self->_pinning->is_ready );
}

# These do not wait. The same question takes the answer later, while it is fresh.
sub ask_for_free_bytes ( $self, $dir ) {
    return $self->_ask_ahead( free_space => { dir => $dir } );
}

sub ask_for_boundary ( $self, @where ) {
    return $self->_ask_ahead( $self->_boundary_question(@where) );
}

sub ask_for_ends ($self) {
    return $self->is_at_hand && $self->_ask_now( relay_ends => { logs => $self->logs } );
}

sub free_bytes ( $self, $dir ) {
    return $self->_answer( free_space => { dir => $dir } )->{free_bytes};
}

sub unpin ($self) {
    attempt { $self->call( unpin => { logs => $self->unpinned_logs, tag => $self->tag } ) };
    return;
}

sub boundary ( $self, @where ) {
    return $self->_answer( $self->_boundary_question(@where) );
}

sub _boundary_question ( $self, $channel, $read ) {
    my $logs = { %{ $self->unpinned_logs }, master_file => $read->{file}, master_server_id => undef };
    return received => { logs => $logs, read => $read, executed => $channel->executed };
}

sub _ask_ahead ( $self, @question ) {
    return !defined $self->why_unreachable && $self->_pinning && $self->_ask_now(@question);
}

sub _ask_now ( $self, @question ) {
    attempt { $self->_asked->{ $JSON->encode( \@question ) } = { at => now(), request => $self->host->ask(@question) } };
    return;
}

sub _answer ( $self, @question ) {
    my $asked = delete $self->_asked->{ $JSON->encode( \@question ) };
    return $self->call(@question) if !$asked || now() - $asked->{at} > FRESH_SECONDS;
    my $answer;
    attempt {
        $answer = $self->_guarded( sub () { $asked->{request}->result( timeout => SILENCE_SECONDS ) } )
    };
    return $answer // $self->call(@question);
}

# How each of the replica's lives ends in them, newest first: { position, torn, problem, last_file }.
sub ends ( $self, $logs ) {
    return @{ $self->_answer( relay_ends => { logs => $logs } )->{ends} };
}

sub start ($self) {
    return $self->call( relay_start => { logs => $self->logs } )->{position};
}

sub logs ($self) {
    return { %{ $self->unpinned_logs }, pin => $self->is_pinned ? $self->tag : undef };
}

sub call ( $self, @request ) {
    return $self->ask(@request)->();
}

# Returns a function that waits for the answer.
sub ask ( $self, $name, $arguments, %options ) {
    my $timeout = delete $options{timeout} // SILENCE_SECONDS;
    my $request = $self->_guarded( sub () { $self->host->ask( $name, $arguments, %options ) } );
    return sub () {
        $self->_guarded( sub () { $request->result( timeout => $timeout ) } );
    };
}

# A session that dies once is opened again; a login that fails is not tried again.
sub _guarded ( $self, $request ) {
    fail( $self->why_unreachable, kind => 'unreachable' ) if defined $self->why_unreachable;
    my $answer;
    my $error = attempt { $answer = $request->() } or return $answer;
    $self->why_unreachable( error_text($error) )
        if error_kind($error) eq 'timeout' || error_code($error) eq 'no_login';
    die $error;
}

sub unpinned_logs ($self) {
    return $self->describe( $self->snapshot, $self->origin );
}

1;
