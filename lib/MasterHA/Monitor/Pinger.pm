package MasterHA::Monitor::Pinger;
use MasterHA::Class;

use List::Util            qw(max);
use MasterHA::Error       qw(attempt error_cause error_kind error_text fail);
use MasterHA::Node::Clock qw(now);
use MasterHA::Server::Lock;
use MasterHA::Server::Ping;
use MasterHA::Server::Sessions;
use POSIX           qw(ceil);
use Types::Standard qw(Bool Maybe Str);

# The kept session on the master: it holds the monitor lock, carries the pings, and drops the moment mysqld dies.

use constant LOCK_INTERVALS => 4;

has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1, handles => ['config'] );
has log => ( is => 'ro', isa => 'MasterHA::Report::Log', required => 1 );

# An INSERT ping must not write to a master that is read-only.
has may_write => ( is => 'rw', isa => Bool, default => 1 );

# True after each new session: the server may have been restarted.
has has_reconnected => ( is => 'rw', isa => Bool, default => 0 );

has _ping                   => ( is => 'lazy', isa => 'MasterHA::Server::Ping' );
has _lock                   => ( is => 'lazy', isa => 'MasterHA::Server::Lock' );
has _complaint              => ( is => 'rw',   isa => Maybe [Str] );
has [qw(_locked_at _stall)] => ( is => 'rw' );

sub interval ($self) { return $self->config->ping_interval }

sub _build__ping ($self) {
    return MasterHA::Server::Ping->new( server => $self->server, writes => $self->config->ping_type eq 'INSERT' );
}

sub _build__lock ($self) {
    return MasterHA::Server::Lock->new( server => $self->server, name => MasterHA::Server::Lock->MONITOR );
}

# For select between pings.
sub fd ($self) {
    return $self->server->is_connected ? $self->server->connection->fd : undef;
}

# Returns why the master did not answer within one interval, or undef. An error is an answer too.
sub ping ($self) {
    my $is_late;
    my $error = attempt {
        $self->_keep_session;
        $self->server->twin->connect( $self->interval )->disconnect if $self->config->ping_type eq 'CONNECT';
        $self->_stall(undef);
        $self->_ping->start( $self->may_write );
        $is_late = !$self->server->connection->is_readable( $self->interval );
        $self->_ping->finish if !$is_late;
    };
    die $error                                          if $error && error_kind($error) =~ /\A(?:busy|bug)\z/;
    return 'no answer within ' . $self->interval . ' s' if $is_late;
    return error_cause($error)                          if $error && error_kind($error) ne 'sql';

    my $complaint = $error && error_text($error);
    $self->log->warning("The master is alive, but the ping fails: $complaint")
        if $complaint && $complaint ne ( $self->_complaint // q{} );
    $self->_complaint( $complaint || undef );
    return undef;
}

# Between pings the server has nothing to say, unless it is hanging up.
sub has_dropped ($self) {
    return !!0 if !$self->server->is_connected || !$self->server->connection->is_readable;
    $self->server->disconnect;
    return !!1;
}

# Has a late ping been answered after all?
sub has_answered ($self) {
    return !!0 if !$self->_is_waiting || !$self->server->connection->is_readable;
    my $error = attempt { $self->_ping->finish };
    return !$error || error_kind($error) eq 'sql';
}

sub is_writing ($self) {
    return $self->_is_waiting && $self->_ping->writes && $self->may_write;
}

# As Decision::Death takes it. A second session looks at what the write is waiting for, twice an interval.
sub write_state ( $self, $server_greets ) {
    return 'none'    if !$self->is_writing;
    return 'pending' if !$server_greets;
    my $stall = $self->_stall;
    return $stall->{state} if $stall && now() - $stall->{at} < $self->interval / 2;

    my $state = 'pending';
    attempt { $state = $self->_look_at_write };
    if ( $state eq 'none' ) {
        $self->server->disconnect;
        return $state;
    }

    # A write that was held up in the network until just now has not stalled.
    my $since = $state eq 'stalled' ? $stall && $stall->{since} || now() : undef;
    $state = 'pending' if $since && now() - $since < $self->interval;
    $self->_stall( { state => $state, at => now(), since => $since } );
    return $state;
}

# 'none' if the server is not at work on it: the statement or its answer was lost on the way.
sub _look_at_write ($self) {
    my $sessions = MasterHA::Server::Sessions->new( server => $self->server->twin->connect(1) );
    my $id       = $self->server->connection->id;
    return !$sessions->is_executing($id) ? 'none' : defined $sessions->what_blocks($id) ? 'blocked' : 'stalled';
}

sub stop ($self) {
    attempt { $self->_lock->release } if $self->server->is_connected && !$self->_is_waiting;
    $self->server->disconnect;
    $self->_locked_at(undef);
    return;
}

sub _is_waiting ($self) {
    return $self->server->is_connected && $self->server->connection->is_busy;
}

sub _keep_session ($self) {
    my ( $server, $lock ) = ( $self->server, $self->_lock );
    my $before = $server->is_connected && $server->connection;
    $server->connect( $self->interval );
    return
        if $before && $before == $server->connection && $self->_locked_at && ( $lock->session_id // -1 ) == $before->id;

    $self->_ping->expire_after( ceil max( 30, 10 * $self->interval ) );
    $self->_end_own_old_session;
    if ( !$lock->take( ceil LOCK_INTERVALS * $self->interval ) ) {
        fail(
            sprintf(
                'Another manager is monitoring %s: %s holds the lock %s. Stop one of the two',
                $server->label, $lock->holder_text, $lock->name
            ),
            kind => 'busy'
        );
    }
    $self->has_reconnected(1) if $self->_locked_at;
    $self->_locked_at( now() );
    return;
}

# After a network cut the server may not know that our last session is gone. A restart would reuse its id.
sub _end_own_old_session ($self) {
    my $lock = $self->_lock;
    return if !$self->_locked_at || !$lock->is_ours || $lock->session_id == $self->server->connection->id;
    my $sessions = MasterHA::Server::Sessions->new( server => $self->server );
    return if $sessions->uptime + 1 < now() - $self->_locked_at;
    return $sessions->end( $lock->session_id );
}

1;
