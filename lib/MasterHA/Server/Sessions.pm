package MasterHA::Server::Sessions;
use MasterHA::Class;

use List::Util      qw(max);
use MasterHA::Error qw(attempt error_kind);

# Other people's sessions on one server.

use constant { UNKNOWN_THREAD => 1094, KILLS_PER_BATCH => 250, SHOW_ALL => 'SHOW PROCESSLIST' };

my $IDLE_APPLIER = qr/has read all relay log|Waiting for (?:an event from Coordinator|work from SQL thread)/;
my $APPLIER_ONLY = qr/$IDLE_APPLIER|dependent transaction|workers? (?:to process|queue)|batch of row changes/i;

has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );

sub all ($self) {
    return $self->server->rows(SHOW_ALL);
}

# Not ours, not replication and not the server's own threads.
sub clients ($self) {
    my @all     = $self->all;
    my %is_ours = map { $_ => 1 } $self->server->connection->id, map { $_->{Id} } $self->_replication_among(@all);
    return
        grep { !$is_ours{ $_->{Id} } && $_->{User} ne 'event_scheduler' && $_->{Command} !~ /\A(?:Binlog Dump|Daemon)/ }
        @all;
}

# The receivers and appliers of all its channels.
sub replication_threads ( $self, $all = [ $self->all ] ) {
    return $self->_replication_among(@$all);
}

# Has an applier a transaction in hand? Takes the rows of SHOW_ALL, if they have been fetched already.
sub is_applying ( $self, @all ) {
    return !!( () = $self->busy_among( $self->replication_threads(@all) ) );
}

# Of replication's threads, the appliers that have a transaction in hand.
sub busy_among ( $self, @threads ) {
    state $receiver = qr/(?:master|source)(?! event)|connect|event to the relay log/i;
    $_->{State} //= q{} for @threads;
    return grep { $_->{Command} ne 'Slave_IO' && $_->{State} !~ /$IDLE_APPLIER|$receiver/ } @threads;
}

# The first word of a statement. The rest may be confidential.
sub verb_of ( $class, $sql ) {
    return $sql =~ m{\A(?:[\s(]|/[*](?!M?!).*?[*]/|/[*]M?!\d*|(?:--\s|[#]).*?\n)*+([A-Za-z]+)}s ? uc $1 : 'a statement';
}

# Under PRIVILEGE_CHECKS_USER an applier shows that account, and looks like a client of the Unix socket.
sub _replication_among ( $self, @sessions ) {
    @sessions = grep { $_->{Command} !~ /\A(?:Daemon|Sleep)\z/ || $_->{User} eq 'system user' } @sessions;
    my @local = grep { $_->{User} ne 'system user' && ( $_->{Host} // q{} ) !~ /:\d+\z/ } @sessions;
    my %is_applier;
    if ( @local && $self->server->dialect->is_mysql_since( 8, 0, 18 ) ) {
        my @listed;
        my $error = attempt { @listed = $self->server->rows( <<~'SQL' ) };
            SELECT processlist_id AS Id FROM performance_schema.threads
            WHERE name LIKE 'thread/sql/slave\_%' OR name LIKE 'thread/sql/replica\_%'
            SQL
        die $error if $error && error_kind($error) ne 'sql';
        my %is_account = map { $_->{User} => 1 } grep { ( $_->{State} // q{} ) =~ $APPLIER_ONLY } @local;
        %is_applier = map { $_->{Id} // 0 => 1 } @listed ? @listed : grep { $is_account{ $_->{User} } } @local;
    }
    return grep { $is_applier{ $_->{Id} } || $_->{User} eq 'system user' && $_->{Command} ne 'Daemon' } @sessions;
}

# In that order. One that has left by itself stops its batch, and as a rule is not the only one.
sub end ( $self, @ids ) {
    while ( my @batch = splice @ids, 0, KILLS_PER_BATCH ) {
        my @ended;
        my $error = attempt {
            $self->server->batch_into( \@ended, [ map { sprintf 'KILL %d', $_ } @batch ] )
        } or next;
        die $error if error_kind($error) ne 'sql' || $error->number != UNKNOWN_THREAD;
        unshift @ids, @batch[ @ended + 1 .. $#batch ];
        my %is_there = map { $_->{Id} => 1 } @ids ? $self->all : ();
        @ids = grep { $is_there{$_} } @ids;
    }
    return;
}

sub uptime ($self) {
    my ($row) = $self->server->rows(q{SHOW GLOBAL STATUS LIKE 'Uptime'});
    return $row->{Value};
}

# In whole seconds, since its COMMIT was sent.
sub longest_semi_sync_wait ($self) {
    return max 0, map { $_->{Time} // 0 } grep { ( $_->{State} // q{} ) =~ /semi-sync ACK/i } $self->all;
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
