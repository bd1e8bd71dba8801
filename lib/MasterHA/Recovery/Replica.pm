package MasterHA::Recovery::Replica;
use MasterHA::Class;

use MasterHA::Cluster::Applier;
use MasterHA::Decision::Coverage qw(furthest is_before);
use MasterHA::Decision::Replica;
use MasterHA::Error          qw(attempt error_text fail);
use MasterHA::Node::Gtid     qw(is_in_binlog_state);
use MasterHA::Node::Position qw(log_stem);
use MasterHA::Recovery::RelayLogs;
use MasterHA::Server::ChannelOptions qw(options_against_feeder);
use Types::Standard                  qw(Bool HashRef InstanceOf Maybe Str);

# One replica of the dead master. Its positions are in that master's binlog, also while a feeder stands in for it.

use constant { MARKS_SECONDS => 1, NO_SUCH_FILE => '.9999999999' };

has server   => ( is => 'rwp', isa => 'MasterHA::Server',           required => 1, handles => [qw(id label config)] );
has snapshot => ( is => 'ro',  isa => 'MasterHA::Server::Snapshot', required => 1, handles => ['flavor'] );
has host     => ( is => 'ro',  isa => 'MasterHA::Host',             required => 1 );
has log      => ( is => 'ro',  isa => 'MasterHA::Report::Log',      required => 1 );
has guard    => ( is => 'ro',  isa => 'MasterHA::Cluster::Locks',   required => 1 );

# How we found it, as Cluster::Origin has it.
has origin => ( is => 'ro', isa => HashRef, required => 1 );

# Names our files on its host.
has tag => ( is => 'ro', isa => Str, required => 1 );

# As last seen.
has channel => ( is => 'rwp', isa => Maybe [ InstanceOf ['MasterHA::Server::Channel'] ] );

has relay_logs => ( is => 'lazy', isa => 'MasterHA::Recovery::RelayLogs', from => [qw(host snapshot tag origin)] );
has _boundary => ( is => 'lazy', isa => Maybe [HashRef], clearer => 1, writer => '_set_boundary' );

# We found that it had not heard from the master since it started, or since a CHANGE MASTER. Its positions may be stale.
has has_restarted => ( is => 'rwp', isa => Bool );
has _is_as_found  => ( is => 'rw',  isa => Bool );

sub BUILD ( $self, $ ) {
    $self->_set_channel( $self->snapshot->channel_named( $self->settings->{name} ) );
    $self->_is_as_found( !!( $self->channel && $self->is_at_home ) );
    $self->_set_has_restarted( $self->_is_as_found && !$self->channel->source_server_id );
    return;
}

# On MariaDB.
sub has_logged ( $self, $gtid ) {
    return is_in_binlog_state( $self->server->value('@@GLOBAL.gtid_binlog_state'), $gtid );
}

sub settings    ($self) { return $self->origin->{channel} }
sub replication ($self) { return $self->server->replication( $self->settings->{name} ) }
sub is_at_home  ($self) { return $self->channel->points_at( $self->settings ) }

# Takes the rows of its status, if they have come with other statements.
sub refresh ( $self, @rows ) {
    $self->_note_channel( $self->replication->channel(@rows) );
    return $self->channel;
}

# While its receiver ran, its relay log may have grown past the boundary that we know, whoever has stopped it since.
sub _note_channel ( $self, $channel ) {
    $self->_clear_boundary if $self->channel && $self->channel->receiver_runs;
    return $self->_set_channel($channel);
}

sub as_replica ($self) {
    return MasterHA::Decision::Replica->new(
        snapshot            => $self->snapshot,
        channel             => $self->channel,
        applier_was_running => $self->origin->{applier_ran},
        source_uuid         => $self->origin->{source_uuid} // $self->channel->source_uuid,
    );
}

sub applier ($self) {
    return MasterHA::Cluster::Applier->new( map { $_ => $self->$_ } qw(replication snapshot log guard) );
}

# As Cluster::Applier's, and keeps the last look at the channel.
sub reach ( $self, @goal ) {
    my $applier = $self->applier;
    my $reached = $applier->reach(@goal);
    $self->_note_channel( $applier->channel );
    return $reached;
}

# A forked child must not talk through its parent's SQL session.
sub use_own_session ($self) {
    $self->_set_server( $self->server->twin->connect );
    return;
}

sub restore_globals ( $self, @names ) {
    my $globals = $self->origin->{globals};
    return $self->server->set_globals( %$globals{ grep { exists $globals->{$_} } @names } );
}

# How far it has received. Leaving GTID mode to save its relay log makes MariaDB forget that.
sub read ($self) {
    my $has_left_gtid = $self->is_at_home && $self->settings->{gtid} && !$self->channel->gtid_use;
    return furthest(
        $self->channel->read,
        $has_left_gtid     ? $self->origin->{read} : (),
        $self->_may_replay ? $self->received       : ()
    );
}

# Only its applier can show how much it holds.
sub may_hold_more_than_read ($self) {
    return $self->_may_replay && !$self->_boundary;
}

# Did it have nothing beyond the position at which we found it? MariaDB with GTIDs goes back to the start of a file
# whenever it connects, so that takes a transaction in its relay log from before that position.
sub was_placed ($self) {
    my ( $marks, $read ) = ( $self->relay_logs->marks_within(MARKS_SECONDS), $self->origin->{read} );
    my $mark  = $marks && $marks->{current}[-1];
    my $event = $mark  && $mark->{events}[-1];
    return !!( $event && $read && !$self->has_restarted && !is_before( $read, { %$mark, pos => $event->{end} } ) );
}

sub is_placed ($self) {
    return $self->_is_as_found && $self->was_placed;
}

# After a restart these start afresh from what they have applied. The others go on through their relay logs.
sub _has_dropped_relay_log ($self) {
    return
           $self->has_restarted
        && $self->_is_as_found
        && ( $self->snapshot->is_on('relay_log_recovery') || $self->flavor eq 'mariadb' && $self->settings->{gtid} );
}

sub _may_replay ($self) {
    return $self->has_restarted && $self->_is_as_found && !$self->_has_dropped_relay_log;
}

# Where the last whole transaction in its relay log ends; undef if only its applier can find that out.
sub received ($self) {
    return $self->_boundary && $self->_boundary->{position};
}

sub has_backlog ($self) {
    my $executed = $self->channel->executed;
    return $executed && is_before( $executed, $self->received // $self->read );
}

# Its host looks while we do something else. Only a parallel applier is likely to stand still that long.
sub ask_for_boundary ($self) {
    my $channel = $self->channel;
    return if $self->has_restarted || !$self->snapshot->has_parallel_applier || !$channel->executed;
    return is_before( $channel->executed, $self->read ) && $self->relay_logs->ask_for_boundary( $channel, $self->read );
}

sub _build__boundary ($self) {
    my $executed = $self->channel->executed or return undef;
    return { position => $executed }                 if $self->_has_dropped_relay_log;
    return $self->_boundary_after_restart($executed) if $self->_may_replay;
    my $read = $self->read;
    return { position => $executed } if !is_before( $executed, $read );
    my $boundary;
    my $error = attempt { $boundary = $self->relay_logs->boundary( $self->channel, $read ) };
    $self->log->warning( $self->label . ': cannot read its relay logs: ' . error_text($error) ) if $error;
    return $boundary;
}

# MySQL saves its read position only now and then, so the relay log may go on past it.
sub _boundary_after_restart ( $self, $executed ) {
    my ( $relay_logs, $end ) = ( $self->relay_logs );
    my $error = attempt { ($end) = $relay_logs->ends( $relay_logs->unpinned_logs ) };
    $error //= $end && $end->{problem};
    if ($error) {
        $self->log->warning( $self->label . ': cannot read its relay logs: ' . error_text($error) );
        my $is_at_rest = !$self->channel->applier_runs && !is_before( $executed, $self->channel->read );
        return $is_at_rest ? { position => $executed } : undef;
    }
    return { position => $executed } if !$end || $end->{position} && is_before( $end->{position}, $executed );
    return { position => $end->{position} // $executed, torn => $end->{torn} };
}

# With is_seen, here and in drain, the last look at its channel still holds.
sub stop_receiver ( $self, %how ) {
    return if !( $how{is_seen} ? $self->channel : $self->refresh )->receiver_runs;
    return $self->_run( STOP => 'IO_THREAD' );
}

sub _run ( $self, @words ) {
    $self->_note_channel( $self->replication->run_and_look(@words) );
    return;
}

# With both threads stopped in GTID mode, MariaDB would answer any START by deleting the unapplied relay log.
sub start_applier ($self) {
    my $channel = $self->channel;
    return if $channel->applier_runs;
    fail( $self->label . ': its SQL thread stopped with ' . $channel->applier_error, kind => 'applier' )
        if $channel->applier_error;
    if ( $self->flavor eq 'mariadb' && $channel->gtid_use && !$channel->receiver_runs ) {
        fail(
            $self->label
                . ': its parallel applier was stopped with several GTID domains, so its relay log position is not exact',
            kind => 'applier'
            )
            if $self->snapshot->is_on('slave_parallel_threads')
            && $channel->retrieved_gtids->minus( $channel->executed_gtids )->origins > 1;
        $self->relay_logs->is_pinned;
        $self->replication->change(
            gtid           => 0,
            position       => $channel->executed,
            relay_position => $channel->executed_relay
        );
    }
    return $self->_run( START => 'SQL_THREAD' );
}

# Lets it apply every whole transaction in its relay log. The applier may be left running, inside a torn one.
sub drain ( $self, %how ) {
    $self->stop_receiver(%how);
    my ( $channel, $boundary ) = ( $self->channel, $self->_boundary );
    my %goal = (
        position => $self->received // $self->read,
        $channel->gtid_use ? ( gtids => $channel->retrieved_gtids ) : ()
    );
    my $is_open_ended = $self->may_hold_more_than_read && $goal{position} && !$goal{gtids};
    $goal{position} = { file => log_stem( $goal{position}{file} ) . NO_SUCH_FILE, pos => 0 } if $is_open_ended;
    return if $self->_has_dropped_relay_log;
    return
           if !$is_open_ended
        && !$self->has_backlog
        && !( $goal{gtids} && !$channel->executed_gtids->contains( $goal{gtids} ) );

    # MariaDB would have to leave GTID mode to keep its relay log. What that holds is in the tail, and is fed instead.
    return if $self->flavor eq 'mariadb' && $self->settings->{requires_gtid} && !$channel->applier_runs && $boundary;

    $self->start_applier;
    my $reached = $self->reach(
        'applying its relay log', %goal,
        may_idle => 1,
        may_stop => $boundary && !$boundary->{torn}
    );
    my $executed = $self->channel->executed;

    # Its applier has shown what its relay log could not. Short of the end, the rest may be half a transaction.
    $self->_set_boundary(
        {
            position => $executed,
            torn     => $reached ? undef : $boundary && $boundary->{torn} || { statements => 1, tables => [] }
        }
    ) if !$boundary || !$reached;
    return;
}

# The tables to which a torn transaction may have written for good. Running it again would repeat those rows.
sub half_written_tables ($self) {
    my $torn = $self->_boundary && $self->_boundary->{torn};
    return                                        if !$torn || $torn->{transactional} || !$self->channel->applier_runs;
    return $self->server->nontransactional_tables if $torn->{statements};
    return @{ $torn->{tables} } ? $self->server->nontransactional_tables( @{ $torn->{tables} } ) : ();
}

# After drain. Returns the position from which it needs events, where that is known.
sub stop_applier ($self) {
    return $self->channel->executed if !$self->channel->applier_runs;
    my $is_torn = $self->_boundary && $self->_boundary->{torn};
    if ( $is_torn && $self->snapshot->has_parallel_applier ) {
        $self->replication->stop_torn_applier;
        return $self->refresh->executed;
    }
    $self->_run( STOP => 'SQL_THREAD' );
    return $self->channel->executed;
}

# Drains it and stops both threads on a transaction boundary.
sub settle ($self) {
    $self->drain;
    my @tables = $self->half_written_tables;
    fail( $self->label . ": its relay log ends inside a write that cannot be rolled back (@tables). Rebuild it",
        kind => 'applier' )
        if @tables;
    return $self->stop_applier;
}

# This deletes its relay logs, unless its applier is left running.
sub change ( $self, %changes ) {
    return $self->_change_then( \%changes );
}

sub change_and_start ( $self, %changes ) {
    return $self->_change_then( \%changes, $self->replication->statement('START') );
}

sub _change_then ( $self, $changes, @statements ) {
    my ( $replication, @results ) = ( $self->replication );
    my %changes = ( $self->_heartbeat, %$changes );
    my $change  = sub (@check) {
        my $error = attempt {
            $replication->change_in_batch(
                \@results, \%changes,
                before => \@check,
                after  => [ @statements, $replication->question ]
            )
        };
        if ( @results > @check ) {
            $self->_is_as_found(0);
            $self->_clear_boundary;
        }
        return $error ? die $error : ();
    };
    $self->before_deleting_relay_logs($change);
    $self->refresh( $results[-1] );
    return;
}

sub before_deleting_relay_logs ( $self, $work ) {
    return $self->guard->before_deleting_relay_logs( $self->server, $self->channel, $work );
}

# A CHANGE would reset it, and the server need not be asked for it.
sub _heartbeat ($self) {
    return heartbeat => $self->settings->{heartbeat};
}

# The settings that a feeder cannot serve, each with the value that it needs; or with the replica's own value.
sub feeding_settings ($self) {

    # A login that only START REPLICA gave went with the IO thread, which does not start without a user.
    return options_against_feeder( $self->settings ),
        length $self->channel->user ? () : ( user => $self->origin->{user} || 'feeder' );
}

sub own_settings ($self) {
    my %changed = options_against_feeder( $self->settings );
    return %{ $self->settings }{ keys %changed };
}

# The changes by which it starts on a new master: its GTIDs where it or the cluster uses them, else that position.
sub start_at ( $self, $uses_gtid, $position ) {
    my $gtid = $self->settings->{gtid} || $uses_gtid;
    return $gtid ? ( gtid => $gtid ) : ( position => $position );
}

# The changes that put its channel at a position. One that needs its GTIDs keeps them; MySQL then takes no position.
sub placed_at ( $self, $position ) {
    my $settings = $self->settings;
    return ( position => $position, gtid => 0 ) if !$settings->{requires_gtid};
    return $self->flavor eq 'mariadb' ? ( position => $position, gtid => $settings->{gtid} ) : ();
}

# Back on the dead master, stopped, with its own settings and at $position. Both threads are stopped.
sub put_back ( $self, $position ) {
    my $settings    = $self->settings;
    my %home        = ( %$settings{qw(host port)}, $self->own_settings );
    my %placed      = $position ? $self->placed_at($position) : ();
    my %by_gtid     = ( gtid => $settings->{gtid}, $self->flavor eq 'mariadb' ? $self->_heartbeat : () );
    my $must_return = $settings->{gtid} && !( $placed{gtid} // $self->channel->gtid_use );
    return $self->_change_then( { %home, %placed }, $self->replication->change_statement(%by_gtid) )
        if $must_return && %placed;
    $self->change( %home, %placed );
    return $must_return ? $self->change(%by_gtid) : ();
}

1;
