package MasterHA::Server::WriteLock;
use MasterHA::Class;

use MasterHA::Error       qw(attempt fail_on);
use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Server::Activity;
use MasterHA::Server::AtOnce qw(at_once);
use MasterHA::Server::Lock;
use POSIX           qw(ceil);
use Types::Standard qw(Bool);

# Stops all writes on one server: by super_read_only, or where there is none by read_only and the global read lock.
# It has a session of its own, which another can end while it waits. A named lock shows which session that is.

use constant {
    NAME             => 'MasterHA_Write_Block',
    READ_LOCK        => 'FLUSH TABLES WITH READ LOCK',
    END_SECONDS      => 5,
    XA_QUIET_SECONDS => 0.05
};

my %IS_DDL = map { $_ => 1 } qw(ALTER ANALYZE CREATE DROP GRANT OPTIMIZE RENAME REPAIR REVOKE TRUNCATE);

has server        => ( is => 'ro',   isa => 'MasterHA::Server', required => 1 );
has has_read_lock => ( is => 'rwp',  isa => Bool, default => 0 );
has _is_prepared  => ( is => 'rw',   isa => Bool, default => 0 );
has _session      => ( is => 'lazy', isa => 'MasterHA::Server', builder => sub ($self) { $self->server->twin } );

# Its session, which may serve for other things until `prepare`.
sub log_in ($self) {
    return $self->_session->connect;
}

sub log_out ($self) {
    $self->_session->disconnect;
    $self->_is_prepared(0);
    $self->_set_has_read_lock(0);
    return;
}

# The server ends a session of ours that is idle for too long, and the read lock with it: our host may vanish.
sub prepare ( $self, %seconds ) {
    my $limits = sprintf 'SET SESSION lock_wait_timeout = %d, wait_timeout = %d',
        map { 1 + ceil $_ } @seconds{qw(wait idle)};
    my $claim = sub () {
        my $session = $self->log_in;
        my ($is_taken) = at_once( sub () { $session->rows($limits) }, sub () { _name_lock($session)->take } );
        return $is_taken;
    };
    if ( !$claim->() ) {
        $self->abandon;
        $claim->() or fail_on( $self->server->label, 'someone else is blocking its writes', kind => 'busy' );
    }
    $self->_is_prepared(1);
    return;
}

sub needs_read_lock ($self) {
    return !$self->server->dialect->has_super_read_only;
}

# For the dry run.
sub statements ( $self, $with_read_lock ) {
    return $self->server->read_only_statement, $with_read_lock ? READ_LOCK : ();
}

# Returns { end, uses_xa }: where its binlog ends then, and whether a client has ever begun an XA transaction.
# These questions travel behind the last statement of the block.
sub take ( $self, $seconds, $with_read_lock ) {
    my ( $session, @statements ) = ( $self->_session, $self->statements($with_read_lock) );
    my @last = $self->_lets_ddl_through ? () : pop @statements;
    $session->rows( $_, $seconds ) for @statements;
    $self->_wait_for_ddl($seconds) if $self->_lets_ddl_through;
    my %seen = at_once(
        sub () { $session->rows( $_, $seconds ) for @last; return },
        sub () { end     => $session->binlog->end },
        sub () { uses_xa => $session->xa->is_in_use },
    );
    $self->_set_has_read_lock( !!$with_read_lock );
    return \%seen;
}

# DDL that was queued behind our statement.
sub _lets_ddl_through ($self) {
    return !$self->needs_read_lock && !$self->server->dialect->is_mysql_since( 8, 0, 14 );
}

sub _wait_for_ddl ( $self, $seconds ) {
    my $session  = $self->_session;
    my $activity = MasterHA::Server::Activity->new( server => $session );
    wait_until(
        $seconds,
        sub () {
            !grep { $IS_DDL{ $_->{verb} } } $activity->statements;
        }
    ) or fail_on( $session->label, 'a DDL statement is still running', kind => 'timeout' );
    return;
}

sub has_session ($self) {
    return $self->_session->is_connected && !$self->_session->connection->is_readable;
}

# MySQL lets a transaction that is open pass super_read_only by XA PREPARE and XA COMMIT, and no cheap query shows
# whose session has one. So those under way may finish, and then all sessions end. Returns how many.
sub end_xa ( $self, $seconds ) {
    my $xa       = $self->server->xa;
    my $is_busy  = sub () { scalar( () = $xa->prepared ) };
    my $is_quiet = sub () { !wait_until( XA_QUIET_SECONDS, $is_busy ) };
    my $count    = wait_until( $seconds, $is_quiet ) ? $self->end_clients : undef;
    return $count if defined $count && wait_until( $seconds, sub () { !$is_busy->() } );
    return fail_on(
        $self->server->label,
        'XA transactions are still prepared: ' . join( '; ', $xa->prepared ),
        kind => 'timeout'
    );
}

# { is_held, position }, the second of its binlog. Dies if the read lock has gone with its session.
sub look ($self) {
    my $session = $self->_session;
    my %seen    = at_once( sub () { is_held => $session->is_on( $self->_variable ) },
        sub () { position => $session->binlog_position } );
    return \%seen;
}

# A write that waits for the read lock would commit the moment that it is released, and so would an open
# transaction of an account that read_only does not stop.
sub end_clients ( $self, %which ) {
    my $sessions = $self->server->sessions;
    my ( $own, @clients ) =
        at_once( sub () { _name_lock( $self->server )->holder // 0 }, sub () { $sessions->clients } );
    my @ids = grep     { $_ != $own } map { $_->{Id} } grep { !$which{only_busy} || $_->{Command} ne 'Sleep' } @clients;
    my %is_ended = map { $_ => 1 } @ids;
    $sessions->end(@ids);    # in the server's order, in which it also searches for each
    my $none_waits = sub () {
        !grep { ( $_->{State} // q{} ) =~ /lock/i || ( $_->{Info} // q{} ) =~ /\bXA\s/i }
            grep { $is_ended{ $_->{Id} } } $sessions->all;
    };
    wait_until( END_SECONDS, $none_waits ) if %is_ended;
    return scalar keys %is_ended;
}

# Releases the read lock, also that of an earlier run, and ends a statement that is still waiting to block.
# The server stays read-only.
sub abandon ($self) {
    return $self->log_out if $self->_has_unlocked;
    my $lock = _name_lock( $self->server );
    my $id   = $lock->holder;
    $self->server->sessions->end($id) if $id;
    $self->log_out;
    return if !$id || wait_until( END_SECONDS, sub () { !$lock->holder } );
    return fail_on( $self->server->label, "connection $id, which blocks its writes, does not end", kind => 'timeout' );
}

# While our session has the name, there is no other to end.
sub _has_unlocked ($self) {
    my $session = $self->_session;
    return !!0 if !$self->_is_prepared || !$self->has_session || $session->connection->is_busy;
    return !$self->needs_read_lock || !attempt { $session->rows( 'UNLOCK TABLES', END_SECONDS ) };
}

sub _variable ($self) {
    return $self->needs_read_lock ? 'read_only' : 'super_read_only';
}

sub _name_lock ($server) {
    return MasterHA::Server::Lock->new( server => $server, name => NAME );
}

1;
