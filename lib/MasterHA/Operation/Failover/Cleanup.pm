package MasterHA::Operation::Failover::Cleanup;
use MasterHA::Class;
extends 'MasterHA::Operation::Failover::Part';

use List::Util      qw(all);
use MasterHA::Error qw(attempt error_text fail);
use MasterHA::Operation::Failover::WritableReplicas;
use MasterHA::Server::PendingAlter;

# Gives back what a failover borrowed: after it has finished, or when it is given up before the commit point.
# One server's failure here is reported and stops nothing.

# Returns the relay logs that stay pinned, as { id, logs }, or undef.
sub after_success ( $self, $new_master ) {
    my $survivors = $self->survivors;
    my @left_out  = grep { $survivors->dropped->{ $_->id } && $_->is_at_home } $survivors->everyone;
    my @needy     = grep {
        !eval { $survivors->can_supply( $new_master, $_ ) }
    } @left_out;
    my $unsafe = attempt { $survivors->spool_for(@needy) };
    $self->log->error( 'Cannot save the events that the replicas left behind need: ' . error_text($unsafe) ) if $unsafe;

    # Nobody knows how far back an absent replica's needs go.
    my $must_keep =
        $unsafe || $survivors->absent && !( $survivors->uses_gtid && $new_master->snapshot->logs_replicated_events );
    my $kept = $must_keep && $new_master->relay_logs->is_pinned ? $new_master : undef;
    for my $survivor ( $survivors->everyone ) {

        # One whose lock we have lost may be a master by now.
        my $is_follower = $survivor != $new_master && $survivors->guard->holds( $survivor->server );
        my @globals     = $is_follower ? 'rpl_semi_sync_master_enabled' : ();
        $self->_each( $survivor, sub () { $self->_release( $survivor, 'relay_log_purge', @globals ) } );
        $survivor->relay_logs->unpin if !$unsafe && !( $kept && $survivor == $kept );
    }
    $self->_reopen( grep { $_ != $new_master } $survivors->everyone );
    $self->_end_pending_alters($new_master);
    return $kept && { id => $kept->id, logs => $kept->relay_logs->logs };
}

# Returns, by id, how far each replica has now received. Dies if one cannot be put back: started where it stands,
# it could apply events twice, so the journal must stay open for it.
sub undo ( $self, $master_is_alive ) {
    my $survivors = $self->survivors;
    my %is_stuck  = map { $_->id => !$self->_bring_home($_) && $survivors->may_have_fed($_) } $survivors->everyone;

    my $unsafe  = $master_is_alive ? undef : $self->_why_logs_are_needed;
    my @stuck   = grep { $is_stuck{ $_->id } } $survivors->everyone;
    my @globals = ( 'rpl_semi_sync_master_enabled', $unsafe ? () : 'relay_log_purge' );
    for my $survivor ( grep { !$is_stuck{ $_->id } } $survivors->everyone ) {
        $self->_each( $survivor,
            sub () { $self->_restart( $survivor, $master_is_alive ); $self->_release( $survivor, @globals ) } );
        $survivor->relay_logs->unpin if !$unsafe && !@stuck;
    }
    $self->_reopen( $survivors->everyone );
    $self->log->warning( 'Relay logs that may be the only copy stay on the replicas, as *.masterha-'
            . $self->journal->id
            . ", and relay_log_purge stays off there: $unsafe." )
        if $unsafe;
    fail( join( ', ', map { $_->label } @stuck ) . ' must not be started as it is' ) if @stuck;
    return { map { $_->id => $_->channel->read } $survivors->everyone };
}

# With the master gone, what one replica lacks may exist only in another's relay logs, whether we have fed any or not.
# Returns undef once the spool holds all of that. The next failover inherits it.
sub _why_logs_are_needed ($self) {
    my $survivors = $self->survivors;
    my @everyone  = grep { $_->channel } $survivors->everyone;
    my $has_fed   = grep { $survivors->may_have_fed($_) } @everyone;
    return undef if !$self->journal->get('are_stopped');
    return undef if !$has_fed && $survivors->uses_gtid && all { $_->snapshot->logs_replicated_events } @everyone;
    return 'no replica knows its position' if !$survivors->tail->end;
    my $error = attempt {
        $survivors->tail->route_from($_) for map { $_->received // $_->channel->executed // () } @everyone;
    };
    return $error && error_text($error);
}

sub _reopen ( $self, @survivors ) {
    return MasterHA::Operation::Failover::WritableReplicas->new( survivors => $self->survivors )->reopen(@survivors);
}

# Also on the replicas of replicas, and on those that were not waited for: their appliers have not been stopped since.
sub _end_pending_alters ( $self, $new_master ) {
    my $survivors = $self->survivors;
    for my $snapshot ( grep { $_->is_on('slave_parallel_threads') } $self->topology->alive ) {
        next if $snapshot->id eq $new_master->id || $survivors->dropped->{ $snapshot->id };
        my $server = $survivors->cluster->server( $snapshot->config );
        for my $replication ( map { $server->replication( $_->name ) } grep { $_->is_in_use } @{ $snapshot->channels } )
        {
            my $error = attempt { MasterHA::Server::PendingAlter->new( replication => $replication )->roll_back }
                or next;
            $self->log->warning( 'Could not roll back a pending two-phase ALTER: ' . error_text($error) );
        }
    }
    return;
}

sub _bring_home ( $self, $survivor ) {
    my $catch_up = $self->survivors->catch_up_of($survivor);
    return $self->_each( $survivor, sub () { $catch_up->finish_earlier_replay; $catch_up->leave } );
}

sub _release ( $self, $survivor, @globals ) {
    $survivor->restore_globals( 'slave_compressed_protocol', @globals );
    return if !$self->survivors->may_have_fed($survivor) && !$self->survivors->dropped->{ $survivor->id };

    # The feeder holds its port for as long as a channel points there.
    my $channel = $survivor->replication->find;
    return if $channel && $self->topology->may_be_feeder($channel) && !$channel->points_at( $survivor->settings );
    return $self->survivors->catch_up_of($survivor)->feed->clear;
}

sub _restart ( $self, $survivor, $master_is_alive ) {
    my ( $channel, $origin ) = ( $survivor->refresh, $survivor->origin );
    return if !$survivor->is_at_home || $channel->applier_error;
    return $self->log->warning( $survivor->label
            . ': it stays stopped, because MariaDB deletes an unapplied relay log at START SLAVE. Start it once the master is back.'
        )
        if !$master_is_alive && ( $origin->{applier_ran} || $origin->{receiver_ran} ) && _would_drop_backlog($survivor);
    $survivor->replication->start_applier  if $origin->{applier_ran}  && !$channel->applier_runs;
    $survivor->replication->start_receiver if $origin->{receiver_ran} && !$channel->receiver_runs;
    return;
}

sub _would_drop_backlog ($survivor) {
    my $channel = $survivor->channel;
    return !!0 if $survivor->flavor ne 'mariadb' || !$channel->gtid_use;
    return !$channel->applier_runs && !$channel->receiver_runs && $survivor->has_backlog;
}

sub _each ( $self, $survivor, $step ) {
    my $error = attempt { $survivor->server->connect(1) if !$survivor->server->is_connected; $step->() } or return !!1;
    $self->log->warning(
        $survivor->label . ': could not put its settings back (they are in the journal): ' . error_text($error) );
    return !!0;
}

1;
