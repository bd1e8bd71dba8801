package MasterHA::Server;
use MasterHA::Class;

use List::Util            qw(min);
use MasterHA::Error       qw(attempt fail_on);
use MasterHA::Node::Clock qw(now seconds_left);
use MasterHA::Node::Gtid  qw(gtid_set);
use MasterHA::Server::Accounts;
use MasterHA::Server::AtOnce qw(gather is_gathering);
use MasterHA::Server::Binlog;
use MasterHA::Server::Blockers;
use MasterHA::Server::Connection;
use MasterHA::Server::Dialect;
use MasterHA::Server::Events;
use MasterHA::Server::Lock;
use MasterHA::Server::Quote qw(quote_text);
use MasterHA::Server::Replication;
use MasterHA::Server::SemiSync;
use MasterHA::Server::Sessions;
use MasterHA::Server::Survey qw(take_snapshots);
use MasterHA::Server::Xa;
use Types::Standard qw(Bool CodeRef HashRef InstanceOf Int Maybe);

# One configured server and our session with it.

use constant { CONNECT_SECONDS => 3, LATE_SECONDS => 0.3, BINLOG_SECONDS => 1 };

# A longer list of sessions costs more than the round trip that it may save to fetch it just in case.
use constant FEW_SESSIONS => 300;

# One setting under two names. An applier that starts while it is on fails.
use constant READ_ONLY_TRANSACTIONS => qw(transaction_read_only tx_read_only);

# Beside read_only, each of these keeps clients from writing.
use constant CLOSING_SWITCHES => ( 'offline_mode', READ_ONLY_TRANSACTIONS );

has config    => ( is => 'rw',  isa => 'MasterHA::Config::Server', required => 1, handles => [qw(id label)] );
has dialect   => ( is => 'rwp', isa => Maybe [ InstanceOf ['MasterHA::Server::Dialect'] ] );
has server_id => ( is => 'rwp', isa => Maybe [Int] );
has _spelling => ( is => 'rw',  isa => HashRef, default => sub { {} } );
has _session  => ( is => 'rw',  isa => Maybe [ InstanceOf ['MasterHA::Server::Connection'] ] );

# As of its last snapshot.
has has_few_sessions => ( is => 'rwp', isa => Bool, default => 0 );

# Called again and again while something here keeps us waiting, with the seconds so far, and with the cause if that is
# known. It may die to end the wait.
has on_wait => ( is => 'rw', isa => Maybe [CodeRef] );

# Called with each new Server::Connection, a twin's too.
has on_login => ( is => 'ro', isa => Maybe [CodeRef] );

has _binlog_probe => ( is => 'rw', isa => Maybe [ InstanceOf ['MasterHA::Server'] ] );

sub is_connected ($self) {
    return $self->_session && $self->_session->is_open;
}

# Keeps a session that is in good order. Locks notice a new one by its id.
sub connect ( $self, $timeout = CONNECT_SECONDS ) {
    my $session = $self->_session;
    return $self if $self->is_connected && !$session->is_busy && !$session->is_readable;
    $self->disconnect;
    $session = MasterHA::Server::Connection->new( config => $self->config )->open($timeout);
    $self->on_login->($session) if $self->on_login;
    $self->_set_dialect( MasterHA::Server::Dialect->new( version => $session->version ) );
    $self->_session($session);
    return $self;
}

sub disconnect ($self) {
    $self->_session->close if $self->_session;
    $self->_session(undef);
    return;
}

# The same server through a session of its own, for a forked child or a second opinion.
sub twin ($self) {
    return ref($self)->new( map { $_ => $self->$_ } qw(config server_id has_few_sessions _spelling on_login) );
}

sub connection ($self) {
    return $self->_session // fail_on( $self->label, 'there is no SQL connection', kind => 'unreachable' );
}

sub learn ( $self, %facts ) {
    $self->_set_server_id( $facts{server_id} );
    $self->_spelling( $facts{spelling} );
    return;
}

sub note_sessions ( $self, $count ) {
    return $self->_set_has_few_sessions( defined $count && $count <= FEW_SESSIONS );
}

sub snapshot ($self) {
    my ($snapshot) = take_snapshots($self);
    return $snapshot if $snapshot->is_alive;
    return fail_on( $self->label, $snapshot->error, kind => $snapshot->is_dead ? 'unreachable' : 'sql' );
}

sub accounts  ($self) { return MasterHA::Server::Accounts->new( server => $self ) }
sub binlog    ($self) { return MasterHA::Server::Binlog->new( server => $self ) }
sub blockers  ($self) { return MasterHA::Server::Blockers->new( server => $self ) }
sub events    ($self) { return MasterHA::Server::Events->new( server => $self ) }
sub semi_sync ($self) { return MasterHA::Server::SemiSync->new( server => $self ) }
sub sessions  ($self) { return MasterHA::Server::Sessions->new( server => $self ) }
sub xa        ($self) { return MasterHA::Server::Xa->new( server => $self ) }

sub failover_lock ($self) {
    return MasterHA::Server::Lock->new( server => $self, name => MasterHA::Server::Lock->FAILOVER );
}

sub replication ( $self, $channel_name ) {
    return MasterHA::Server::Replication->new( server => $self, name => $channel_name );
}

# For the classes under Server/.
sub rows ( $self, $sql, @timeout ) {
    return $self->on_wait
        || is_gathering() ? $self->rows_while( $sql, @timeout ) : $self->connection->rows( $sql, @timeout );
}

# As rows, and calls $meanwhile while the answer is late.
sub rows_while ( $self, $sql, @how ) {
    return @{ ( $self->batch( [$sql], @how ) )[0] };
}

# Statements that take one round trip together. Returns the rows of each, or dies at the first that fails: the server
# runs none after that one. Only the first of a packet is watched while it is late, and a wait that is ended takes
# the session with it.
sub batch ( $self, $statements, @how ) {
    $self->batch_into( \my @results, $statements, @how );
    return @results;
}

# For a caller who must know how far a batch had got when it failed.
sub batch_into (
    $self, $results, $statements,
    $timeout = MasterHA::Server::Connection->STATEMENT_SECONDS,
    $meanwhile = sub () { }
    )
{
    return gather( $self, $results, $statements, $timeout ) if is_gathering();
    $self->_await_packet( $results, $_, $timeout, $meanwhile ) for $self->connection->packets(@$statements);
    return;
}

sub _await_packet ( $self, $results, $packet, $timeout, $meanwhile ) {
    my ( $connection, $start ) = ( $self->connection, now() );
    $connection->start(@$packet);
    while ( now() - $start < $timeout && !$connection->is_readable( min LATE_SECONDS, $timeout ) ) {
        my $error = attempt { $meanwhile->(); $self->has_waited( now() - $start ) } or next;
        $connection->close;
        die $error;
    }
    return $connection->collect( $results, seconds_left( $start + $timeout ) );
}

sub has_waited ( $self, @wait ) {
    return $self->on_wait ? $self->on_wait->(@wait) : ();
}

sub value ( $self, $expression, @timeout ) {
    my ($row) = $self->rows( "SELECT $expression AS answer", @timeout );
    return $row->{answer};
}

# Variables go by their old names; a snapshot has taught us this server's spelling.
sub set_statement ( $self, %values ) {
    my @clauses = map {
        sprintf 'GLOBAL %s = %s', $self->_spelling->{$_} // $_, $values{$_} =~ /\A(?:\d+|ON|OFF)\z/a
            ? $values{$_}
            : quote_text( $values{$_} )
    } sort keys %values;
    return 'SET ' . join ', ', @clauses;
}

sub set_globals ( $self, %values ) {
    $self->rows( $self->set_statement(%values) ) if %values;
    return;
}

sub is_on ( $self, $variable, @timeout ) {
    return $self->value( "\@\@GLOBAL.$variable", @timeout ) !~ /\A(?:0|OFF)\z/;
}

sub is_writable ( $self, @timeout ) {
    return !$self->is_on( 'read_only', @timeout );
}

sub make_writable ($self) {
    return $self->set_globals( read_only => 'OFF' );    # clears super_read_only too
}

# What it takes before its applier can be started again: nothing, as a rule. read_only still keeps clients out.
sub statements_for_applier ( $self, $snapshot ) {
    my ($name) = grep { $snapshot->is_on($_) } READ_ONLY_TRANSACTIONS or return;
    return $self->set_statement( $name => 'OFF' );
}

sub prepare_for_applier ( $self, $snapshot ) {
    $self->rows($_) for $self->statements_for_applier($snapshot);
    return;
}

sub make_read_only ($self) {
    $self->rows( $self->read_only_statement );
    return;
}

# The request waits behind a write that is under way, and an applier behind the request.
sub make_read_only_within ( $self, $seconds ) {
    my $session = $self->twin->connect;
    $session->rows($_) for $self->read_only_statements_within($seconds);
    return;
}

sub read_only_statements_within ( $self, $seconds ) {
    return "SET SESSION lock_wait_timeout = $seconds", $self->set_statement( read_only => 'ON' );
}

# It never weakens a setting that is stricter already.
sub read_only_statement ($self) {
    my $dialect = $self->dialect;
    return q{SET GLOBAL read_only = IF(@@GLOBAL.read_only = 'OFF', 'ON', @@GLOBAL.read_only)}
        if $dialect->has_read_only_levels;
    return $self->set_statement( ( $dialect->has_super_read_only ? 'super_read_only' : 'read_only' ) => 'ON' );
}

# The rows of SHOW MASTER STATUS, or undef if it hangs, as it does behind a commit that waits for disk space. Such a
# session can neither be ended nor release a lock, so it is one of its own, and is kept until it has been answered.
sub binlog_status_aside ($self) {
    return undef if $self->_binlog_probe && !$self->_binlog_probe->connection->is_readable;
    $self->_binlog_probe(undef);
    my $probe = $self->twin->connect;
    $probe->connection->start( $self->dialect->show_binlog_status );
    return [ $probe->connection->finish ] if $probe->connection->is_readable(BINLOG_SECONDS);
    $self->_binlog_probe($probe);
    return undef;
}

sub binlog_position ($self) {
    return $self->binlog_end->{position};
}

# { position, gtids }, from one statement. Only MySQL's has the GTIDs.
sub binlog_end ( $self, $rows = [ $self->rows( $self->dialect->show_binlog_status ) ] ) {
    my ($status) = @$rows;
    return fail_on( $self->label, 'it keeps no binary log. Start it with log_bin' ) if !$status;
    return {
        position => { file => $status->{File}, pos => 0 + $status->{Position} },
        gtids    => $status->{Executed_Gtid_Set}
    };
}

# The GTIDs that its binlog can no longer serve.
sub purged_gtids ($self) {
    return gtid_set( mysql => $self->value('@@GLOBAL.gtid_purged') ) if !$self->dialect->is_mariadb;
    my ($oldest) = $self->rows('SHOW BINARY LOGS');
    return gtid_set( mariadb => $self->value( sprintf 'BINLOG_GTID_POS(%s, 4)', quote_text( $oldest->{Log_name} ) ) );
}

# Of the given [database, table] pairs, or of all users' tables when there are none: those that cannot roll back.
sub nontransactional_tables ( $self, @tables ) {
    my @matches = map {
        sprintf '(table_schema = %s AND table_name = %s)',
            map { quote_text($_) }
            @$_
    } @tables;
    my $which =
        @matches
        ? join( ' OR ', @matches )
        : q{table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')};
    return map { $_->{name} } $self->rows( <<~"SQL" );
        SELECT CONCAT(table_schema, '.', table_name) AS name FROM information_schema.tables
        WHERE ($which) AND engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'NO') LIMIT 5
        SQL
}

1;
