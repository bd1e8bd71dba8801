package MasterHA::Decision::Health;
use MasterHA::Class;

use List::Util                  qw(all max uniq);
use MasterHA::Decision::Address qw(is_side_network);
use MasterHA::Decision::Finding qw(finding findings_that_apply);
use MasterHA::Decision::Fitness qw(why_ignored);
use Types::Standard             qw(Bool Maybe Num);

# What the servers' own answers say about the cluster's health: every finding at once.

has topology => ( is => 'ro', isa => 'MasterHA::Decision::Topology', required => 1 );
has election => ( is => 'ro', isa => 'MasterHA::Decision::Election', required => 1 );

# The hosts' answers, where they were asked.
has hosts => ( is => 'ro', isa => 'MasterHA::Decision::HostHealth' );

# Whether ignore_fail=1 excuses a server that is down.
has excuses_ignore_fail => ( is => 'ro', isa => Bool, default => 1 );

# With a limit, stopped threads and lag are errors.
has max_lag => ( is => 'ro', isa => Maybe [Num] );

sub findings ($self) {
    my $topology = $self->topology;
    my @findings = ( ( map { $self->_absence($_) } $topology->absent ), $topology->problems, $self->_of_tls );
    return @findings if !$topology->master;
    return (
        @findings,
        $self->_of_master,
        (
            map {
                (
                    $self->_of_threads($_), $self->_of_settings($_), $self->_of_version($_), $self->_of_channel($_),
                    $self->_of_address($_)
                )
            } $topology->replicas
        ),
        $self->_of_filters,
        $self->_of_shared_filters,
        $self->_of_ignored_masters,
        $self->_of_server_ids,
        $self->_of_election,
    );
}

sub _absence ( $self, $snapshot ) {
    my $is_excused = $snapshot->config->ignore_fail && $self->excuses_ignore_fail;
    my $severity   = $is_excused ? 'warning' : 'error';
    return _refusing( $severity, $snapshot ) if !$snapshot->is_dead;
    my $remedy =
          $is_excused                    ? 'A failover would leave it behind'
        : $snapshot->config->ignore_fail ? 'Start it, or give --ignore_fail_on_start'
        :                                  'Start it, or set ignore_fail=1 in its section';
    return finding( $severity, 'server_down', $snapshot, 'it is down: ' . $snapshot->error, $remedy,
        effect => 'degrades' );
}

sub _refusing ( $severity, $snapshot, %more ) {
    my $remedy =
          $snapshot->has_no_connections_left ? 'It has no connections left: end idle sessions, or raise max_connections'
        : $snapshot->is_too_old              ? 'Upgrade it'
        :                                      'Check its user, password, privileges and TLS settings in the config';
    return finding( $severity, 'server_refuses', $snapshot, $snapshot->error, $remedy, effect => 'degrades', %more );
}

sub _of_tls ($self) {
    return map {
        finding(
            warning => 'tls_unused',
            $_,
            $_->ssl_mode eq 'disabled'
            ? (
                'ssl_ca or ssl_cert is set, but ssl_mode is disabled, so the manager connects in plain text',
                'Set ssl_mode'
                )
            : ( 'ssl_ca is set, but ssl_mode is preferred, so no certificate is checked', 'Set ssl_mode=verify_ca' )
        )
        }
        grep {
        $_->ssl_mode eq 'disabled' ? defined( $_->ssl_ca // $_->ssl_cert ) : $_->ssl_mode eq 'preferred'
            && defined $_->ssl_ca
        }
        map { $_->config } @{ $self->topology->snapshots };
}

sub _of_master ($self) {
    my $master = $self->topology->master;
    return _refusing( error => $master, is_alarm => 1 ) if $master->state eq 'refusing';
    return finding(
        defined $self->max_lag ? 'error' : 'warning',
        'master_down',
        $master,
        $master->has_stalled
        ? ( 'the master lets us in, and then hangs: ' . $master->error, 'Find what holds it up' )
        : ( 'the master is down: ' . $master->error, 'Start it, or fail over' ),
        effect => 'none'
    ) if $master->is_dead;
    return finding( error => 'no_binlog', $master, 'log_bin is off on the master', 'Turn it on' )
        if !$master->has_binlog;
    return if $master->is_writable;
    return finding(
        warning => 'master_read_only',
        $master, 'the master is read-only', 'If it should take writes, set read_only=0', is_alarm => 1
    );
}

sub _of_threads ( $self, $replica ) {
    my $channel  = $replica->channel;
    my $severity = defined $self->max_lag ? 'error' : 'warning';
    my @findings;
    if ( my $error = $channel->applier_error ) {
        push @findings,
            finding(
            $replica->config->ignore_fail ? $severity : 'error',
            'applier_error', $replica,
            "its SQL thread stopped with $error",
            'Fix that and start it; a failover would leave this replica behind',
            effect => 'degrades'
            );
    }
    elsif ( !$channel->applier_runs ) {
        push @findings,
            finding(
            $severity, 'applier_stopped', $replica,
            'its SQL thread is stopped',
            'Start it; until then it is elected only if no other can be',
            effect => 'degrades'
            );
    }
    if ( !$channel->is_receiving && $self->topology->master->is_alive ) {
        my $why = $channel->receiver_error;
        push @findings,
            finding(
            $severity, 'receiver_stopped', $replica,
            'its IO thread is not receiving' . ( $why ? " ($why)" : q{} ),
            'Start it, or fix its connection',
            effect => 'degrades'
            );
    }
    my $lag = ( $channel->lag // 0 ) - $channel->delay;
    push @findings,
        finding(
        error => 'lag',
        $replica, sprintf( 'it is %d s behind, more than %d', $lag, max( 1, $self->max_lag ) ),
        'Let it catch up, or raise --seconds_behind_master', effect => 'degrades'
        ) if defined $self->max_lag && $lag > max( 1, $self->max_lag );
    return @findings;
}

sub _of_settings ( $self, $replica ) {
    my ( $snapshot, $master ) = ( $replica->snapshot, $self->topology->master );
    my $errant = $self->election->holdings->errant_gtids($replica);
    my $purges =
        $snapshot->is_on('relay_log_purge') && !( $self->topology->uses_gtid && $snapshot->logs_replicated_events );
    my $lacks_semi_sync =
        $master->is_on('rpl_semi_sync_master_enabled') && !defined $snapshot->variable('rpl_semi_sync_master_enabled');
    return findings_that_apply(
        $replica,
        [
            $snapshot->is_writable,
            warning => 'replica_writable',
            'read_only=1 is not set', 'Set it, so that no client writes there'
        ],
        [
            !$snapshot->has_binlog && !$replica->config->no_master,
            warning => 'no_binlog',
            'log_bin is off, so it cannot become master', 'Turn it on, or set no_master=1'
        ],
        [
            $purges,
            warning => 'relay_log_purge',
            'relay_log_purge=1 deletes events that another replica may still need',
            'Set it to 0, and run purge_relay_logs from cron'
        ],
        [
            !$errant->is_empty,
            warning => 'errant_transactions',
            'it has errant transactions (' . $errant->text . '), so it is never elected',
            $self->_errant_remedy($replica)
        ],
        [
            $lacks_semi_sync && !$replica->config->no_master,
            warning => 'no_semi_sync_plugin',
            'as master it could not use semi-sync', 'Install the source plugin there',
            effect => $self->_is_winner($replica) ? 'degrades' : 'none'
        ],
        [
            $replica->channel->delay,
            note => 'delayed',
            sprintf( 'it is delayed by %d s, so it is never elected', $replica->channel->delay ),
            'A failover keeps the delay, and may leave it for masterha_rejoin'
        ],
    );
}

# Empty transactions make the GTIDs agree, and leave the rows as they are.
sub _errant_remedy ( $self, $replica ) {
    my $found   = $self->hosts ? $self->hosts->answer( $replica, 'summarize_extra' ) : {};
    my $changes = join ', ', map { tr/\x00-\x1f\x7f/ /r } @{ $found->{changes} // [] };
    my $what =
          !length $changes      ? 'Read with mysqlbinlog -vv what they changed'
        : $found->{is_complete} ? "They changed $changes"
        :                         "They changed $changes, and mysqlbinlog -vv may show more";
    return "$what. Rebuild it; or first make that the same as on the master, with sql_log_bin=0, and only then "
        . 'commit those GTIDs as empty transactions on the master, which hides them but undoes nothing';
}

# Replication is safe only from an older series to a newer one, so the oldest replica is the one that is elected.
sub _of_version ( $self, $replica ) {
    my ( $master, $own ) = ( $self->topology->master, $replica->dialect );
    my ($newer) = grep { $_->flavor eq $own->flavor && $_->dialect->series > $own->series } $self->topology->replicas;
    my $elected =
        !$self->_is_winner($replica) ? q{}
        : $newer                     ? sprintf(
        '. It would be elected, because it could not follow the %s of %s',
        $newer->dialect->series_name,
        $newer->label
        )
        : '. It would be elected';
    my $is_older = $master->is_alive && $master->flavor eq $own->flavor && $master->dialect->series > $own->series;
    return finding(
        warning => 'older_than_source',
        $replica,
        sprintf(
            "it runs %s, and replicating from the master's %s may fail at any time%s",
            $own->series_name, $master->dialect->series_name, $elected
        ),
        'Upgrade it next'
    ) if $is_older;
    return if !$newer;
    return finding(
        note => 'mixed_versions',
        $replica, 'it runs ' . $own->series_name . ", so no newer replica is elected$elected", 'Upgrade it next'
    );
}

sub _of_channel ( $self, $replica ) {
    my $channel = $replica->channel;
    return findings_that_apply(
        $replica,
        [
            $channel->settings->{auto_failover},
            warning => 'auto_failover',
            'with SOURCE_CONNECTION_AUTO_FAILOVER=1 it chooses a source by itself, and if it has moved to another replica a failover is refused',
            "Turn that off, or list only the master's addresses"
        ],
        [
            ( $channel->settings->{assign_gtids} // 'OFF' ) ne 'OFF',
            note => 'assigns_gtids',
            'it makes up its own GTIDs (ASSIGN_GTIDS_TO_ANONYMOUS_TRANSACTIONS), so a failover goes by position',
            'The old master can follow it only once it has GTIDs too'
        ],
    );
}

sub _of_address ( $self, $replica ) {
    my ( $topology, $used ) = ( $self->topology, $replica->channel->source_host );
    return
        if !is_side_network(
        used     => $used,
        resolved => $topology->addresses->{$used},
        old      => $topology->master->config
        );
    return if all { $_->no_master || defined $_->repl_host } map { $_->config } $topology->replicas;
    return finding(
        note => 'other_address',
        $replica, "it knows the master as $used, which is not in the config",
        "It will get the new master's address on that subnet if there is one; repl_host names another"
    );
}

sub _of_filters ($self) {
    my $topology = $self->topology;
    return if !$topology->snapshots->[0]->config->check_repl_filter;
    my @replicas = $topology->replicas;
    my @loggers  = grep { $_->has_binlog } $topology->master, map { $_->snapshot } @replicas;
    my @findings = (
        _differences( map { [ $_, $_->filters ] } @replicas ),
        _differences( map { [ $_, $_->binlog_filters ] } @loggers ),
    );
    for my $replica (@replicas) {
        my ( $applied, $logged ) = ( $replica->channel->filters, $replica->snapshot->binlog_filters );
        push @findings, map { _filter_finding( $replica, "its Replicate_$_ and Binlog_$_ differ" ) }
            grep {
                   $applied->{"Replicate_$_"}
                && $logged->{"Binlog_$_"}
                && $applied->{"Replicate_$_"} ne $logged->{"Binlog_$_"}
            } qw(Do_DB Ignore_DB);
    }
    return @findings;
}

sub _of_shared_filters ($self) {
    my $winner  = $self->election->winner or return;
    my $filters = $winner->filters;
    return if !%$filters;
    return finding(
        note => 'winner_filters',
        $winner,
        'it would be elected, and lacks what these drop: '
            . join( ', ', map { "$_=$filters->{$_}" } sort keys %$filters ),
        'The loss verdict does not count that'
    );
}

# Such a replica would look healthy under the new master, and apply nothing.
sub _of_ignored_masters ($self) {
    my @replicas = $self->topology->replicas;
    my @findings;
    for my $source ( grep { !$_->config->no_master && $_->snapshot->has_binlog } @replicas ) {
        for my $follower ( grep { $_ != $source } @replicas ) {
            my $why = why_ignored( $source, $follower ) // next;
            push @findings,
                finding(
                error => 'ignores_candidate',
                $follower, "its $why of " . $source->label . ', so it would drop all that this writes as master',
                'Correct that list, or set no_master=1 for that server',
                effect => $self->_is_winner($source) ? 'degrades' : 'none'
                );
        }
    }
    return @findings;
}

# Each argument is [server, filters]; all are compared with the first.
sub _differences ( $first = undef, @others ) {
    my @findings;
    for my $other (@others) {
        for my $name ( sort( uniq( map { keys %{ $_->[1] } } $first, $other ) ) ) {
            my ( $theirs, $ours ) = map { $_->[1]{$name} // q{} } $first, $other;
            push @findings,
                _filter_finding( $other->[0],
                "its $name is '$ours', but that of " . $first->[0]->label . " is '$theirs'" )
                if $ours ne $theirs;
        }
    }
    return @findings;
}

sub _filter_finding ( $server, $cause ) {
    return finding(
        error => 'filters_differ',
        $server, $cause, 'Make them the same, or set check_repl_filter=0', effect => 'degrades'
    );
}

sub _of_server_ids ($self) {
    my ( %first, @findings );
    for my $snapshot ( $self->topology->alive ) {
        my $twin = $first{ $snapshot->server_id } //= $snapshot;
        next if $twin == $snapshot;
        push @findings,
            finding(
            error => 'same_server_id',
            $snapshot, 'it has the server_id of ' . $twin->label . ", so each would drop the other's writes",
            'Give each server its own', effect => 'degrades'
            );
    }
    return @findings;
}

sub _is_winner ( $self, $replica ) {
    my $winner = $self->election->winner;
    return $winner && $winner->id eq $replica->id;
}

sub _of_election ($self) {
    return if $self->election->winner;
    return finding(
        error => 'no_candidate',
        undef, 'no replica could become master (' . $self->election->why_nobody . ')',
        'Make at least one of them eligible'
    );
}

1;
