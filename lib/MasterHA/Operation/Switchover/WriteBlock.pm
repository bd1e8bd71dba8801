package MasterHA::Operation::Switchover::WriteBlock;
use MasterHA::Class;
extends 'MasterHA::Operation::Switchover::Part';

use List::Util            qw(max);
use MasterHA::Error       qw(attempt error_text fail);
use MasterHA::Node::Clock qw(now seconds_left wait_until);
use MasterHA::Server::Activity;
use MasterHA::Server::WriteLock;
use Time::HiRes     ();
use Types::Standard qw(Bool HashRef Maybe Num Str);

# The time in which nobody can write: the block on the old master, and the clock that caps it.

use constant { STILL_SECONDS => 0.2, STATEMENT_SECONDS => 0.2, IDLE_SECONDS => 60, SHORTEST_ALARM => 0.001 };

# The first series of MariaDB that writes XA PREPARE to its binlog.
use constant XA_IS_LOGGED => 10_005;

# For the message at the cap.
has waits_for => ( is => 'rw', isa => Str, default => 'the old master to stop writing' );

# Where the blocked master's binlog ends, as Member->reach takes it.
has tail => ( is => 'rwp', isa => HashRef );

has _lock =>
    ( is => 'lazy', isa => 'MasterHA::Server::WriteLock', handles => [qw(needs_read_lock log_in log_out look)] );
has [qw(_began _ended _deadline)] => ( is => 'rw', isa => Maybe [Num] );
has [qw(_is_capped _is_paused)] => ( is => 'rw', isa => Bool, default => 0 );

sub _build__lock ($self) {
    return MasterHA::Server::WriteLock->new( server => $self->old_master->server );
}

sub cap ($self) {
    return $self->options->{max_write_block};
}

sub takes_read_lock ($self) {
    return $self->needs_read_lock && !$self->options->{skip_lock_all_tables};
}

sub statements ($self) {
    return $self->_lock->statements( !!$self->takes_read_lock );
}

# A flush that waits for a statement makes every other user of that table wait too, even after we have given up.
sub flush_tables ($self) {
    return if !$self->options->{flush_tables};
    my $old      = $self->old_master;
    my $activity = MasterHA::Server::Activity->new( server => $old->server );
    if ( my ($lasting) = $activity->lasting_statements(STATEMENT_SECONDS) ) {
        return $self->log->warning( $old->label
                . ": not flushing tables, since that would wait for the $lasting->{verb} of connection $lasting->{id}."
        );
    }
    $self->log->info( 'Executing ' . $activity->FLUSH . ' on ' . $old->label . '.' );
    return $activity->flush_tables( $self->log_in, $self->cap );
}

sub begin ($self) {
    my $old = $self->old_master;
    $self->members->hold($old);
    $self->_require_stillness if $self->options->{skip_lock_all_tables};
    $self->_lock->prepare( wait => $self->cap, idle => $self->cap + $old->config->hook_timeout + IDLE_SECONDS );
    $self->log->info( 'Blocking writes on ' . $old->label . '.' );
    $self->start_clock;
    $self->waits_for( $old->label . ' to finish the statements that are running' );
    my $seen = $self->_lock->take( $self->cap + 1, !!$self->takes_read_lock );
    return $self->_set_tail( $seen->{end} ) if !$seen->{uses_xa};
    $self->_settle_xa;
    return $self->_set_tail( $old->binlog->end );
}

# MariaDB's read_only refuses XA COMMIT, and since 10.5 the new master has what is prepared.
sub _settle_xa ($self) {
    my $old = $self->old_master;
    my $xa  = $old->server->xa;
    if ( $old->server->dialect->is_mariadb ) {
        my $prepared = join '; ', $xa->prepared or return;
        fail( $old->label . " has prepared XA transactions, which this version does not replicate: $prepared" )
            if $old->server->dialect->series < XA_IS_LOGGED;
        return $self->log->warning(
            "These XA transactions stay prepared. Their clients must end them on the new master: $prepared");
    }
    $self->waits_for( 'the XA transactions on ' . $old->label . ' to end' );
    return $self->log->info(
        sprintf '%s: ended %d client session(s), since read_only does not stop an open XA transaction.',
        $old->label, $self->_lock->end_xa( $self->cap + 1 ) );
}

# The read lock went with the killed run's session. This is no part of the time that is reported.
sub resume ($self) {
    my $old = $self->old_master;
    return if $self->journal->get('old_is_released') || !$old->server->is_connected;
    my $lock = $self->_lock;
    $lock->prepare( wait => $self->cap, idle => $old->config->hook_timeout + IDLE_SECONDS );
    $lock->take( $self->cap + 1, !!$self->takes_read_lock );
    return;
}

# Takes what `look` has returned.
sub verify ( $self, $seen ) {
    my $old = $self->old_master;
    fail( $old->label . ': someone has made it writable again' ) if !$seen->{is_held};
    return if !( $old->binlog->has_writes_since( $self->tail->{position}, $seen->{position} ) // 1 );
    fail(     $old->label
            . ' has logged a transaction although it is read-only. Stop what writes there'
            . ( $self->options->{skip_lock_all_tables} ? ', or leave out --skip_lock_all_tables' : q{} ) );
}

# It costs no round trip.
sub require_session ($self) {
    return if $self->_lock->has_session;
    fail( $self->old_master->label . ': the session that blocks its writes has ended', kind => 'unreachable' );
}

# The alarm reaches into any wait: a statement, a hook or the disk.
sub start_clock ( $self, $since = now() ) {
    return if defined $self->_began;
    $self->_began($since);
    $self->_is_capped(1);
    $SIG{ALRM} = sub (@) { $self->_run_out if $self->_is_capped };    ## no critic (RequireLocalizedPunctuationVars)
    return $self->_is_paused ? () : $self->_set_alarm( $since + $self->cap );
}

# A hook has hook_timeout. Its time counts only towards a cap that the operator has chosen.
sub while_hook_runs ( $self, $call ) {
    return $call->() if $self->options->{cap_counts_hooks};
    my $remaining = $self->_is_capped ? seconds_left( $self->_deadline ) : $self->cap;
    Time::HiRes::alarm(0);
    $self->_is_paused(1);
    $call->();
    $self->_set_alarm( now() + $remaining ) if $self->_is_capped;
    $self->_is_paused(0);
    return;
}

sub _set_alarm ( $self, $deadline ) {
    $self->_deadline($deadline);
    Time::HiRes::alarm( max SHORTEST_ALARM, seconds_left($deadline) );
    return;
}

# In case some eval has swallowed the alarm's exception.
sub check ($self) {
    return $self->_is_capped && !$self->_is_paused && now() > $self->_deadline ? $self->_run_out : ();
}

sub lift_cap ($self) {
    $self->_is_capped(0);
    Time::HiRes::alarm(0);
    return;
}

# One of the two masters takes writes.
sub end ($self) {
    $self->lift_cap;
    $self->_ended( $self->_ended // now() );
    return;
}

# After a new master that a hook had opened is closed again.
sub go_on ($self) {
    $self->_ended(undef);
    return;
}

sub milliseconds ($self) {
    return $self->journal->get('blocked_ms') if !defined $self->_began || !defined $self->_ended;
    return 0 + sprintf '%.1f', 1000 * ( $self->_ended - $self->_began );
}

sub summary ($self) {
    my $milliseconds = $self->milliseconds;
    return "Writes were blocked for $milliseconds ms." if defined $milliseconds;
    return 'Writes may still be blocked.'              if defined $self->_began;
    return 'Writes were not blocked.'                  if !$self->journal->is_resumed;
    return defined $self->_ended ? 'How long the interrupted run blocked writes is not known.' : ();
}

# Only where the read lock is held: elsewhere the server itself turns every writer away.
sub end_clients ( $self, %which ) {
    return if !$self->_lock->has_read_lock;
    my $count;
    my $error = attempt { $self->old_master->server->connect; $count = $self->_lock->end_clients(%which) };
    return $self->log->warning( error_text($error) )                                          if $error;
    return $self->log->info( $self->old_master->label . ": ended $count client session(s)." ) if $count;
    return;
}

# The old master stays read-only.
sub release ($self) {
    $self->end_clients;
    return $self->abandon;
}

# If someone has ended our lock, the old master may be the master again, and its clients are not ours to end.
sub release_in_haste ($self) {
    return if !$self->_lock->has_session;
    return eval { $self->guard->signal(undef); $self->release; 1 };
}

# Leaves queued writes to go on: for a master that stays the master.
sub abandon ($self) {
    return $self->_lock->abandon;
}

sub _require_stillness ($self) {
    my $binlog = $self->old_master->binlog;
    my $start  = $binlog->end->{position};
    return if !wait_until( STILL_SECONDS, sub () { $binlog->has_writes_since($start) // 1 } );
    fail( $self->old_master->label . ' is still taking writes. Stop them, or leave out --skip_lock_all_tables' );
}

sub _run_out ($self) {
    fail(
        sprintf(
            'Writes have been blocked for %g s (--max_write_block) while waiting for %s',
            $self->cap, $self->waits_for
        ),
        kind => 'signal'
    );
}

1;
