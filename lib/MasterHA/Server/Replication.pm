package MasterHA::Server::Replication;
use MasterHA::Class;

use MasterHA::Error                  qw(attempt error_kind fail_on);
use MasterHA::Node::Clock            qw(wait_until);
use MasterHA::Server::AtOnce         qw(at_once);
use MasterHA::Server::ChannelOptions qw(option_clauses);
use MasterHA::Server::Quote          qw(quote_text);
use MasterHA::Server::Stop           qw(stop_with_applier);
use MasterHA::Server::Survey         qw(channels_from correct_gtid_slave_pos);
use Types::Standard                  qw(Str);

# The statements that act on one channel of one server, and on no other channel.

# A STOP waits for the running statement, and for up to a minute inside an unfinished transaction.
use constant { STOP_SECONDS => 90, HAS_GAPS => 1802 };

has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );
has name => ( is => 'ro', isa => Str, required => 1 );

# These two take the rows of `question`, if that has gone with other statements.
sub find ( $self, $rows = [ $self->server->rows( $self->question ) ] ) {
    my $server = $self->server;
    my $own    = $server->server_id;
    if ( grep { ( $_->{Gtid_Slave_Pos} // q{} ) =~ /-$own-/ } @$rows ) {
        correct_gtid_slave_pos( $rows, $self->_gtid_slave_pos );
    }
    my ($channel) = grep { $_->name eq $self->name } channels_from( $server, $rows );
    return $channel;
}

sub channel ( $self, @rows ) {
    return $self->find(@rows)
        // fail_on( $self->server->label, 'its replication channel is gone. Someone else has reset it' );
}

# For a job of at_once: all that the channel shows is read in the first round trip, before what later jobs ask.
sub channel_at_once ($self) {
    my ($channel) =
        at_once( sub () { $self->channel }, sub () { $self->server->dialect->is_mariadb && $self->_gtid_slave_pos } );
    return $channel;
}

sub _gtid_slave_pos ($self) {
    return $self->server->value('@@GLOBAL.gtid_slave_pos');
}

sub question ($self) {
    return $self->server->dialect->show_channels;
}

# Returns the channel as it is afterwards, from the same round trip.
sub run_and_look ( $self, $verb, $thread ) {
    my @batch         = ( $self->statement( $verb, $thread ), $self->question );
    my $stops_applier = $verb eq 'STOP' && $thread ne 'IO_THREAD';
    my ( undef, $rows ) =
        $stops_applier
        ? stop_with_applier( $self, \@batch, STOP_SECONDS )
        : $self->server->batch( \@batch, STOP_SECONDS );
    return $self->channel($rows);
}

sub statement ( $self, $verb, $detail = undef ) {
    return $self->server->dialect->replica_statement( $verb, $detail, $self->_quoted_name );
}

sub start          ($self) { return $self->_run('START') }
sub stop           ($self) { return $self->_stop }
sub start_applier  ($self) { return $self->_run( START => 'SQL_THREAD' ) }
sub stop_applier   ($self) { return $self->_stop('SQL_THREAD') }
sub start_receiver ($self) { return $self->_run( START => 'IO_THREAD' ) }
sub stop_receiver  ($self) { return $self->_run( STOP  => 'IO_THREAD' ) }

sub restart_receiver ($self) {
    $self->stop_receiver;
    return $self->start_receiver;
}

# This deletes the relay logs too.
sub remove ($self) { return $self->_run( RESET => 'ALL' ) }

# Takes the channel, unless it is one that we have only just made.
sub stop_and_remove ( $self, $channel = undef ) {
    if ( $channel && $channel->has_huge_relay_logs ) {
        $self->stop;
        return $self->remove;
    }
    stop_with_applier( $self, [ $self->statement('STOP'), $self->statement( RESET => 'ALL' ) ], STOP_SECONDS );
    return;
}

# With both threads stopped this deletes the relay logs, whatever relay_log_purge says, unless relay_position is given.
sub change ( $self, %changes ) {
    return $self->change_in_batch( [], \%changes );
}

# The same between other statements, `before` and `after`. The rows of each are added to @$results.
sub change_in_batch ( $self, $results, $changes, %around ) {
    my @batch = ( @{ $around{before} // [] }, $self->change_statement(%$changes), @{ $around{after} // [] } );
    my $error = attempt { $self->server->batch_into( $results, \@batch, STOP_SECONDS ) } or return;
    die $error if !$changes->{gtid} || error_kind($error) ne 'sql' || $error->number != HAS_GAPS;

    # MySQL 5.7's parallel applier was killed, and must first apply what it had passed over.
    # Only GTIDs keep the new source from sending that again.
    $self->_run( START => 'SQL_THREAD UNTIL SQL_AFTER_MTS_GAPS' );
    wait_until( STOP_SECONDS, sub { !$self->channel->applier_runs } );
    @$results = ();
    return $self->server->batch_into( $results, \@batch, STOP_SECONDS );
}

# Takes the keys of ChannelOptions, and gtid.
sub change_statement ( $self, %changes ) {
    my @options = option_clauses( %changes, heartbeat => $changes{heartbeat} // $self->_heartbeat_at_risk(%changes) );
    push @options, $self->_gtid_option( $changes{gtid} ) if defined $changes{gtid};
    return $self->server->dialect->change_source( \@options, $self->_quoted_name );
}

# MySQL's parallel applier takes a minute to obey STOP inside an unfinished transaction, but a KILL of its
# coordinator rolls that back at once. The workers must have finished all that came before.
sub stop_torn_applier ($self) {
    my $id = $self->_coordinator_id // return $self->stop_applier;
    eval { $self->server->rows("KILL $id"); 1 } or error_kind($@) eq 'sql' or die $@;    # STOP works too, slowly
    wait_until( 2, sub { !$self->channel->applier_runs } );
    return $self->stop_applier;
}

# "Has read all relay log" is also shown while a worker is still busy. Another channel's work counts as ours here.
sub workers_are_idle ( $self, @sessions ) {
    return !$self->server->sessions->is_applying(@sessions);
}

# The channel, and the sessions for workers_are_idle, from one round trip.
sub channel_and_sessions ($self) {
    my ( $rows, $sessions ) = $self->server->batch( [ $self->question, $self->server->sessions->SHOW_ALL ] );
    return $self->channel($rows), $sessions;
}

# Transactions that were replayed as SQL did not move it.
sub set_gtid_slave_pos ( $self, $gtids ) {
    return $self->server->set_globals( gtid_slave_pos => $gtids->text );
}

sub _coordinator_id ($self) {
    my $server   = $self->server;
    my @idle     = grep { ( $_->{State} // q{} ) =~ /has read all relay log/ } $server->sessions->replication_threads;
    my @channels = $server->rows( $server->dialect->show_channels );
    return $idle[0]{Id} if @channels == 1 && @idle == 1;

    my ($thread) = eval { $server->rows( sprintf <<~'SQL', quote_text( $self->name ) ) };
        SELECT processlist_id AS id FROM performance_schema.threads
        JOIN performance_schema.replication_applier_status_by_coordinator USING (thread_id) WHERE channel_name = %s
        SQL
    return $thread && $thread->{id};
}

sub _gtid_option ( $self, $use ) {
    my $dialect = $self->server->dialect;
    return ( MASTER_USE_GTID => !$use ? 'no' : $use eq 'current_pos' ? 'current_pos' : 'slave_pos' )
        if $dialect->is_mariadb;
    return ( MASTER_AUTO_POSITION => $use ? 1 : 0 );
}

# The one option that a CHANGE does not keep: MySQL resets it with the address, MariaDB every time.
sub _heartbeat_at_risk ( $self, %changes ) {
    my ( $server, $dialect ) = ( $self->server, $self->server->dialect );
    if ( $dialect->is_mariadb ) {
        my $channel = $self->find;
        return $channel && $channel->settings->{heartbeat};
    }
    my $sql = ( grep { defined } @changes{qw(host port)} ) && $dialect->select_channel_settings or return undef;
    my @rows;
    eval { @rows = $server->rows($sql); 1 } or error_kind($@) eq 'sql' or die $@;    # the check names the grant
    my ($row) = grep { $_->{CHANNEL_NAME} eq $self->name } @rows;
    return $row && $row->{HEARTBEAT_INTERVAL};
}

sub _quoted_name ($self) {
    return length $self->name ? quote_text( $self->name ) : undef;
}

sub _stop ( $self, @thread ) {
    stop_with_applier( $self, [ $self->statement( STOP => @thread ) ], STOP_SECONDS );
    return;
}

sub _run ( $self, @words ) {
    $self->server->rows( $self->statement(@words), STOP_SECONDS );
    return;
}

1;
