package MasterHA::Decision::Drift;
use MasterHA::Class;

use List::Util qw(all any);
use MasterHA::Decision::Replica;
use MasterHA::Decision::Retired qw(is_wanted_back);
use MasterHA::Decision::Wanted  qw(has_not_started semi_sync_count);
use Types::Standard             qw(Bool HashRef Int Maybe Str);

# How the cluster differs from what it should be, and which repair is safe for each server. What looks like an operator's
# work is left alone: the checks report it. A rejoin and a reopening bring their own proofs.

# Of every server, the retired ones too.
has survey => ( is => 'ro', isa => 'MasterHA::Decision::Topology', required => 1 );

# As Decision::Wanted and Decision::Retired describe them.
has [qw(wanted retired)] => ( is => 'ro', isa => HashRef, required => 1 );

# By id: those whose rejoin is unfinished, and those whose rebuild is.
has [qw(rejoining rebuilding)] => ( is => 'ro', isa => HashRef, default => sub { {} } );

# Only while the master is read-only: it has restarted, and the monitor is to reopen it; and as Check::OwnWrites gives it.
has is_behind_fence => ( is => 'ro', isa => Bool,    default => 0 );
has is_unwritten    => ( is => 'ro', isa => HashRef, default => sub { {} } );

# The old master's id, if the last promotion was a switchover. It is only needed while a server hangs.
has switched_from => ( is => 'ro', isa => Maybe [Str] );

# The time of the survey.
has time => ( is => 'ro', isa => Int, required => 1 );

# The name of each server's next repair, by id.
sub repairs ($self) {
    my %repairs = map { $_->id => scalar $self->repair_of($_) } @{ $self->survey->snapshots };
    return { %repairs{ grep { $repairs{$_} } keys %repairs } };
}

sub repair_of ( $self, $server ) {
    my ( $master, $config ) = ( $self->master, $server->config );
    return undef if !$master || $self->rebuilding->{ $server->id };
    if ( $server == $master ) {
        return $config->auto_repair ? $self->_of_master() : undef;
    }
    return undef  if $config->downtime || !$config->auto_repair;
    return 'thaw' if $server->is_mute && $config->fence && $server->id eq ( $self->switched_from // q{} );
    my $entry = $self->retired->{ $server->id };
    return $entry ? $self->_of_retired( $server, $entry ) : $self->_of_replica($server);
}

# The one that should take the writes, if it answers.
sub master ($self) {
    my $master = $self->survey->snapshot( ( $self->wanted->{master} // {} )->{id} // q{} );
    return $master && $master->is_alive && !$self->retired->{ $master->id } ? $master : undef;
}

# Has the failover from $old_id to $new_id been made good? The new master may have died since, so it is not asked.
sub is_whole ( $self, $old_id, $new_id ) {
    my $survey = $self->survey;
    return !!0 if !$survey->snapshot($old_id);
    return all { $self->_is_in_place( $_, $new_id ) }
        grep { $_->id eq $old_id || !$_->config->downtime && ( $_->is_alive || !$_->config->ignore_fail ) }
        grep { $_->id ne $new_id } @{ $survey->snapshots };
}

# Its SQL thread may have been stopped to keep it from a mistake, and a rejoin would start that. A restart stops it too.
sub is_stopped_on_purpose ( $self, $server ) {
    my $entry = $self->retired->{ $server->id };
    return !!0 if !$entry || !$entry->{was_replica} || $self->rejoining->{ $server->id } || !$server->is_alive;
    my $channel = $self->survey->channel_within($server);
    return !!0 if !$channel || $channel->applier_runs || $channel->applier_error;
    return !!( $channel->delay || $entry->{was_absent} && !$self->_has_restarted_since( $server, $entry->{since} ) );
}

sub _of_master ($self) {
    my ( $master, $wanted ) = ( $self->master, $self->wanted->{master} );
    if ( $self->_master_has_restarted ) {
        return 'reopen' if $master->is_writable;

        # Clients may have been sent to the other. If that only restarted too, it is closed first.
        return undef if ( $wanted->{was_open} // q{} ) eq $master->variable('start_mark');
        return ( any { $_->is_writable } $self->survey->alive ) ? undef : 'reopen';
    }

    # Commits would wait for a replica that is behind.
    my $needed = semi_sync_count( $wanted->{semi_sync_due} ) or return undef;
    my @ready  = grep { $_->snapshot->acknowledges && $_->channel->is_receiving && _has_read_all( $_, $master ) }
        $self->_followers($master);
    return $master->is_writable && @ready >= $needed ? 'restore_semi_sync' : undef;
}

sub _of_retired ( $self, $server, $entry ) {
    my $config = $server->config;
    return undef if !$self->master->is_writable || $entry->{is_temporary};
    if ( !is_wanted_back($entry) ) {
        return
               $server->is_alive
            && $server->is_writable
            && $self->_has_restarted_since( $server, $entry->{since} )
            && !$self->_own_followers($server) ? 'make_read_only' : undef;
    }
    return !$entry->{was_replica} && defined $config->mysqld_start_command ? 'start_mysqld' : undef if $server->is_dead;
    return undef if !$server->is_alive;
    if ( $server->is_writable ) {
        return $entry->{was_replica} && !$self->_own_followers($server) ? 'make_read_only' : undef;
    }
    return $config->auto_rejoin && !$self->is_stopped_on_purpose($server) ? 'rejoin' : undef;
}

sub _of_replica ( $self, $server ) {
    return undef if !$server->is_alive;
    my ( $config, $channel ) = ( $server->config, $self->survey->channel_within($server) );
    return $channel && $self->_may_close( $server, $channel ) ? 'make_read_only' : undef if $server->is_writable;
    return undef                                                                         if !$self->master->is_writable;
    return 'rejoin'              if $config->auto_rejoin && $self->rejoining->{ $server->id };
    return 'restore_replication' if $channel             && $self->_is_left_stopped( $server, $channel );
    return undef                 if !$channel || !$channel->receiver_runs || !$channel->applier_runs;
    return 'move_up'             if $config->auto_rejoin && $self->_may_move_up( $server, $channel );

    my $known = $self->wanted->{replicas}{ $server->id };
    return
           $self->_has_restarted($server)
        && $known->{acknowledges} && !$server->is_on('rpl_semi_sync_slave_enabled')
        ? 'restore_acknowledging'
        : undef;
}

# A promotion by hand stops the replica, closes the master, or moves others to it. A restart does none of that.
sub _may_close ( $self, $server, $channel ) {
    my ( $master, @followers ) = ( $self->master, $self->_own_followers($server) );
    return $master->is_writable && $channel->receiver_runs && !@followers if !$self->_has_restarted($server);
    return !!0                                                            if any { $_->id ne $master->id } @followers;
    return !( @followers && $self->_master_has_restarted )                if $master->is_writable;
    return !!0                                                            if @followers;
    return $self->_master_has_restarted                                   if $channel->receiver_runs;
    return ( $self->_master_has_restarted || $self->is_behind_fence ) && $self->_is_unused( $server, $channel );
}

# A start can leave its threads stopped. One that was stopped after it had missed the master still shows that error.
sub _is_unused ( $self, $server, $channel ) {
    return $self->is_unwritten->{ $server->id } && !$channel->receiver_errno;
}

# A source that delays or filters may be there for just that; and a writable one may be about to take over.
sub _may_move_up ( $self, $server, $channel ) {
    my $source = $self->survey->source_of($channel);
    return !!0 if $source == $self->master               || $server->config->multi_tier_slave;
    return !!0 if $self->survey->may_be_feeder($channel) || $self->rebuilding->{ $source->id };
    return !!1 if !$source->is_alive;
    my $above = $self->survey->channel_within($source);
    return !$source->is_writable && !( $above && ( $above->delay || %{ $above->filters } ) ) && !%{ $source->filters };
}

sub _is_in_place ( $self, $server, $master_id ) {
    return !!0 if !$server->is_alive || $self->rebuilding->{ $server->id };
    return !!0 if $server->is_writable && $server->config->auto_repair;
    my $channel = $self->survey->channel_within($server) or return !!0;
    return !!1 if $channel->delay;    # it may have to wait hours for its rejoin, and would never be elected
    return !!0 if !$channel->receiver_runs || !$channel->applier_runs;
    return $self->survey->source_of($channel)->id eq $master_id || $server->config->multi_tier_slave;
}

sub _followers ( $self, $source ) {
    my $survey = $self->survey;
    return map {
        my $channel = $survey->channel_to( $_, $source );
        $channel ? MasterHA::Decision::Replica->new( snapshot => $_, channel => $channel ) : ();
    } $survey->alive;
}

# Those that make it look like a master: not its configured tier, nor those that were left behind with it.
sub _own_followers ( $self, $source ) {
    return grep { !$_->config->multi_tier_slave && !$self->retired->{ $_->id } } $self->_followers($source);
}

sub _master_has_restarted ($self) {
    my $wanted = $self->wanted->{master};
    return $wanted->{facts}{is_writable} && $wanted->{start_mark} ne $self->master->variable('start_mark');
}

sub _is_left_stopped ( $self, $server, $channel ) {
    return
           $self->_has_restarted($server)
        && $self->wanted->{replicas}{ $server->id }{was_applying}
        && has_not_started( $server, $channel );
}

sub _has_restarted ( $self, $server ) {
    my $known = $self->wanted->{replicas}{ $server->id };
    return $known && $known->{start_mark} ne $server->variable('start_mark');
}

sub _has_restarted_since ( $self, $server, $time ) {
    return $self->time - $server->variable('uptime') >= $time - 1;
}

# Nearly: the two were not asked at the same moment.
sub _has_read_all ( $replica, $master ) {
    my ( $read, $end ) = ( $replica->channel->read, $master->binlog_position );
    return $read && $end && $read->{file} eq $end->{file} && $end->{pos} - $read->{pos} < 2**24;
}

1;
