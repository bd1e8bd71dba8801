package MasterHA::Server::WriteLock;
use MasterHA::Class;

use MasterHA::Error       qw(fail_on);
use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Server::Activity;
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
has _session      => ( is => 'lazy', isa => 'MasterHA::Server', builder => sub ($self) { $self->server->twin } );

# The server ends a session of ours that is idle for too long, and the read lock with it: our host may vanish.
sub prepare ( $self, %seconds ) {
    $self->abandon;
    my $session = $self->_session->connect;
    $session->rows( sprintf 'SET SESSION lock_wait_timeout = %d, wait_timeout = %d',
        map { 1 + ceil $_ } @seconds{qw(wait idle)} );
    _name_lock($session)->take or fail_on( $session->label, 'someone else is blocking its writes', kind => 'busy' );
    return;
}

sub needs_read_lock ($self) {
    return !$self->server->dialect->has_super_read_only;
}

# For the dry run.
sub statements ( $self, $with_read_lock ) {
    return $self->server->read_only_statement, $with_read_lock ? READ_LOCK : ();
}

sub set_read_only ( $self, $seconds ) {
    my $session = $self->_session;
    $session->rows( $session->read_only_statement, $seconds );
    return if $self->needs_read_lock || $session->dialect->is_mysql_since( 8, 0, 14 );

    # Older servers let DDL through that was queued behind our statement.
    my $activity = MasterHA::Server::Activity->new( server => $session );
    wait_until(
        $seconds,
        sub () {
            !grep { $IS_DDL{ $_->{verb} } } $activity->statements;
        }
    ) or fail_on( $session->label, 'a DDL statement is still running', kind => 'timeout' );
    return;
}

sub take_read_lock ( $self, $seconds ) {
    $self->_session->rows( READ_LOCK, $seconds );
    $self->_set_has_read_lock(1);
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

# Dies if the read lock has gone with its session.
sub is_held ($self) {
    return $self->_session->is_on( $self->_variable );
}

# A write that waits for the read lock would commit the moment that it is released, and so would an open
# transaction of an account that read_only does not stop.
sub end_clients ( $self, %which ) {
    my $sessions = $self->server->sessions;
    my $own      = _name_lock( $self->server )->holder // 0;
    my @ids      = map { $_->{Id} } grep { !$which{only_busy} || $_->{Command} ne 'Sleep' } $sessions->clients;
    my %is_ended = map { $_ => 1 } grep  { $_ != $own } @ids;
    $sessions->end( keys %is_ended );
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
    my $lock = _name_lock( $self->server );
    my $id   = $lock->holder;
    $self->server->sessions->end($id) if $id;
    $self->_session->disconnect;
    $self->_set_has_read_lock(0);
    return if !$id || wait_until( END_SECONDS, sub () { !$lock->holder } );
    return fail_on( $self->server->label, "connection $id, which blocks its writes, does not end", kind => 'timeout' );
}

sub _variable ($self) {
    return $self->needs_read_lock ? 'read_only' : 'super_read_only';
}

sub _name_lock ($server) {
    return MasterHA::Server::Lock->new( server => $server, name => NAME );
}

1;
