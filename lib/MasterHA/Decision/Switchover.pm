package MasterHA::Decision::Switchover;
use MasterHA::Class;

use List::Util qw(first max uniq);
use MasterHA::Decision::Election;
use MasterHA::Decision::Finding qw(finding findings_that_apply);
use MasterHA::Decision::Health;
use Types::Standard qw(ArrayRef HashRef Str);

# May the master's role move now, to whom, and what becomes of the old master?

use constant WAIT_COUNT => 'rpl_semi_sync_master_wait_for_slave_count';

# Findings of the health check that matter only to a failover, or that we word ourselves.
my %IS_IRRELEVANT = map { $_ => 1 } qw(server_down relay_log_purge no_semi_sync_plugin);

has topology => ( is => 'ro', isa => 'MasterHA::Decision::Topology', required => 1, handles => ['master'] );

# The command's flags; requested is the id of the server that the operator named.
has options    => ( is => 'ro',   isa => HashRef, required => 1 );
has xa_damaged => ( is => 'ro',   isa => ArrayRef [Str], default => sub { [] } );
has election   => ( is => 'lazy', isa => 'MasterHA::Decision::Election', handles => { successor => 'winner' } );

sub is_moot ($self) {
    my $master = $self->master;
    return $master && $master->is_alive && $master->id eq ( $self->options->{requested} // q{} );
}

sub moot_text ($self) {
    my $master = $self->master;
    return
          $master->label
        . ' is already the master'
        . ( $master->is_writable ? q{} : ', though read-only' )
        . '. Nothing was done.';
}

sub followers ($self) {
    return grep { $_->id ne $self->successor->id } $self->topology->replicas;
}

# The old master's channel within the cluster, if it has one; it may be one that was reset.
sub old_channel ($self) {
    my $master = $self->master;
    return $self->topology->channel_within($master)
        // first { length $_->source_host && $self->topology->source_of($_) } @{ $master->channels };
}

sub old_channel_name ($self) {
    my $channel = $self->old_channel;
    return $channel ? $channel->name : $self->master->config->repl_channel // $self->successor->channel->name;
}

sub is_master_master ($self) {
    my $channel = $self->old_channel;
    return
           $channel
        && $channel->is_receiving
        && $channel->applier_runs
        && $self->topology->source_of($channel)->id eq $self->successor->id;
}

sub old_master_follows ($self) {
    return $self->options->{orig_master_is_new_slave} || $self->is_master_master;
}

# Undef if the new master will not wait for acknowledgements. Otherwise: the snapshot whose settings it will have, its
# wait count, and how many acknowledgers it lacks. MariaDB has no such count.
sub semi_sync ($self) {
    my $new      = $self->successor->snapshot;
    my $model    = ( first { $_->is_on('rpl_semi_sync_master_enabled') } $self->master, $new ) // return undef;
    my $count    = $new->variable(WAIT_COUNT) && $model->variable(WAIT_COUNT) || 1;
    my $attached = grep { $_->channel->is_receiving && $_->snapshot->acknowledges } $self->topology->replicas_of($new);
    return { model => $model, wait_count => 0 + $count, to_attach => max( 0, $count - $attached ) };
}

sub cluster_findings ($self) {
    my $health = MasterHA::Decision::Health->new(
        excuses_ignore_fail => 0,
        max_lag             => $self->options->{seconds_behind_master},
        map { $_ => $self->$_ } qw(topology election)
    );
    return (
        map {
            finding( error => 'server_down', $_, 'it is down: ' . $_->error, 'Start it, or take it out of the config' )
            }
            grep { $_->is_dead } $self->topology->absent
        ),
        grep { !$IS_IRRELEVANT{ $_->code } } $health->findings;
}

# Needs a live master and a successor. The facts are lists as Server::Activity gives them (old_statements,
# old_transactions, new_statements), names (old_events that are enabled, new_events), the servers' words if our
# account may not alter those (old_events_denied, new_events_denied), events_are_hidden and old_filters;
# and of the old master the ids in prepared_xa, xa_is_hidden, and phrases for its unlisted_replicas.
# instance_locks are by id, as Server::Blockers gives them.
sub findings ( $self, %facts ) {
    return $self->_of_activity(%facts), $self->_of_hidden_events(%facts), $self->_of_events(%facts),
        $self->_of_denied_events(%facts), $self->_of_xa(%facts), $self->_of_unlisted_replicas(%facts),
        $self->_of_locks(%facts), $self->_of_semi_sync, $self->_of_other_sources,
        $self->_of_demotion(%facts);
}

sub filter_findings ( $class, $old, $own, $wanted ) {
    return if !$old->config->check_repl_filter;
    return map {
        finding(
            error => 'filters_differ',
            $old, sprintf( "as a replica its %s would be '%s', not '%s'", $_, $own->{$_} // q{}, $wanted->{$_} // q{} ),
            'Make them the same, or set check_repl_filter=0'
        )
    } grep { ( /Table/ || $own->{$_} ) && ( $own->{$_} // q{} ) ne ( $wanted->{$_} // q{} ) }
        sort( uniq( keys %$own, keys %$wanted ) );
}

sub _of_activity ( $self, %facts ) {
    my ( $updates, $seconds ) = @{ $self->options }{qw(running_updates_limit running_seconds_limit)};
    my @writes   = grep { $_->{seconds} > $updates && $_->{verb} !~ /\A(?:SELECT|SHOW)\z/ } @{ $facts{old_statements} };
    my %is_named = map  { $_->{id} => 1 } @writes;
    my @transactions = grep { $_->{seconds} > $updates && !$is_named{ $_->{id} } } @{ $facts{old_transactions} };
    return ( map { _too_long( $self->master, $_, 'running_updates_limit' ) } @writes, @transactions ),
        map { _too_long( $self->successor, $_, 'running_seconds_limit' ) }
        grep { $_->{seconds} >= $seconds } @{ $facts{new_statements} };
}

sub _too_long ( $server, $work, $flag ) {
    my $what = $work->{verb} ? "has been running $work->{verb}" : 'has had a write transaction open';
    return finding(
        error => 'long_statement',
        $server, "connection $work->{id} ($work->{user}) $what for $work->{seconds} s",
        "Wait for it, end it, or raise --$flag"
    );
}

# Under one, a server cannot change its source. Whoever has stopped the writes by hand may hold the master's.
sub _of_locks ( $self, %facts ) {
    my @findings;
    for my $server ( $self->master, $self->topology->replicas ) {
        my $may_be_global = $server->id eq $self->master->id && $self->options->{skip_lock_all_tables};
        push @findings, map {
            finding(
                error => 'instance_locked',
                $server, "it is under $_->{text}", 'Wait for the backup, or end that session'
            )
        } grep { !$may_be_global || $_->{kind} ne 'global' } @{ $facts{instance_locks}{ $server->id } // [] };
    }
    return @findings;
}

sub _of_xa ( $self, %facts ) {
    my ( $prepared, $user ) = ( join( '; ', @{ $facts{prepared_xa} // [] } ), $self->master->config->user );
    return findings_that_apply(
        $self->master,
        [
            length $prepared,
            error => 'prepared_xa',
            "these XA transactions are prepared, and have not ended within --max_write_block: $prepared",
            'Have their clients commit them or roll them back'
        ],
        [
            $facts{xa_is_hidden},
            error => 'xa_hidden',
            "clients use XA there, and the account $user cannot list the prepared transactions",
            'Grant it XA_RECOVER_ADMIN ON *.*'
        ],
    );
}

# No refusal: a program that reads the binlog registers as a replica too, and cannot be put into the config.
sub _of_unlisted_replicas ( $self, %facts ) {
    my $is_relayed = $self->old_master_follows && $self->master->logs_replicated_events;
    my $fate = $is_relayed ? "get the new master's writes only through it" : "get none of the new master's writes";
    return map {
        finding(
            warning => 'unlisted_replica',
            $self->master,
            "$_ replicates from it and is not in the config, so it will stay there and $fate",
            'Add it to the config, or repoint it yourself'
        )
    } @{ $facts{unlisted_replicas} // [] };
}

sub _of_hidden_events ( $self, %facts ) {
    return if !$facts{events_are_hidden};
    my $user = $self->master->config->user;
    return finding(
        warning => 'events_hidden',
        $self->master, "the account $user lacks EVENT ON *.*, so events that it cannot see will not move", 'Grant that'
    );
}

sub _of_events ( $self, %facts ) {
    my ( $old, $new ) = ( $self->master, $self->successor );
    my %is_there = map  { $_ => 1 } @{ $facts{new_events} };
    my @missing  = grep { !$is_there{$_} } @{ $facts{old_events} };
    return finding(
        error => 'event_missing',
        $new, 'it does not have the event(s) ' . join( ', ', @missing ),
        'Create them there, or disable them on the master'
    ) if @missing;
    my ( $old_scheduler, $new_scheduler ) = map { $_->variable('event_scheduler') // q{} } $old, $new->snapshot;
    return if !@{ $facts{old_events} } || $old_scheduler ne 'ON' || $new_scheduler ne 'DISABLED';
    return finding(
        error => 'no_event_scheduler',
        $new, "event_scheduler is DISABLED, so the master's events could not run there", 'Restart it with OFF or ON'
    );
}

sub _of_denied_events ( $self, %facts ) {
    my %server = ( old_events_denied => $self->master, new_events_denied => $self->successor );
    return map {
        finding(
            error => 'events_denied',
            $server{$_}, 'the account ' . $server{$_}->config->user . " could not move the events: $facts{$_}",
            'Grant that, or disable them on the master'
        )
    } grep { defined $facts{$_} } qw(old_events_denied new_events_denied);
}

sub _of_semi_sync ($self) {
    my ( $semi_sync, $new ) = ( $self->semi_sync, $self->successor );
    return if !$semi_sync;
    return finding(
        error => 'no_semi_sync_plugin',
        $new, 'it could not use semi-sync, as the master does', 'Install the source plugin there'
    ) if !defined $new->snapshot->variable('rpl_semi_sync_master_enabled');

    my $able = grep { $_->snapshot->is_on('rpl_semi_sync_slave_enabled') && !$_->channel->delay } $self->followers;
    my $old_is_able = defined $self->master->variable('rpl_semi_sync_slave_enabled');
    $able++ if $old_is_able && $self->old_master_follows;
    return  if $able >= $semi_sync->{to_attach};
    return finding(
        error => 'too_few_acknowledgers',
        $new,
        sprintf(
            'as master it would wait for %d semi-sync replica(s) but have %d, so commits would hang',
            $semi_sync->{wait_count},
            $semi_sync->{wait_count} - $semi_sync->{to_attach} + $able
        ),
        ( $old_is_able && !$self->old_master_follows ? 'Give --orig_master_is_new_slave, enable' : 'Enable' )
            . ' semi-sync on more replicas, or lower the demand on the master'
    );
}

# An applier is not stopped by read_only, and its source would not move with the master's role.
sub _of_other_sources ($self) {
    my $ours = $self->old_channel;
    return map {
        finding(
            error => 'other_source',
            $self->master,
            'it replicates from ' . $_->source_text . ', outside the cluster, and that would go on writing there',
            'Stop that channel first, and set it up on the new master afterwards'
        )
    } grep { $_->applier_runs && !( $ours && $_ == $ours ) } @{ $self->master->channels };
}

sub _of_demotion ( $self, %facts ) {
    return if !$self->old_master_follows;
    my ( $old, $new, $channel ) = ( $self->master, $self->successor, $self->old_channel );
    my $namesake = !$channel && $old->channel_named( $self->old_channel_name );
    my $filters  = $channel ? $channel->filters : $facts{old_filters};
    return ( $filters ? $self->filter_findings( $old, $filters, $new->channel->filters ) : () ),
        findings_that_apply(
        $old,
        [
            !$channel && !defined $new->config->repl_password,
            error => 'no_repl_password',
            'it has no stored replication login', 'Set repl_password, which --orig_master_is_new_slave needs'
        ],
        [
            $namesake && length $namesake->source_host,
            error => 'channel_in_use',
            'the channel that it would replicate through is set up for a source outside the cluster',
            'Reset that channel, or name another with repl_channel'
        ],
        [
            $old->dialect->series < $new->dialect->series,
            warning => 'older_than_source',
            'it will replicate from a newer version, which may fail at any time', 'Upgrade it next'
        ],
        );
}

sub _build_election ($self) {
    return MasterHA::Decision::Election->under_live_master(
        $self->topology,
        requested  => $self->options->{requested},
        xa_damaged => $self->xa_damaged
    );
}

1;
