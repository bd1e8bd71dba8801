package MasterHA::Recovery::BringUpToDate;
use MasterHA::Class;

use MasterHA::Decision::Coverage qw(is_before unproved_gtids);
use MasterHA::Error              qw(attempt error_kind error_text fail);
use MasterHA::Node::Position     qw(position_text);
use MasterHA::Recovery::Feed;
use MasterHA::Recovery::HeadStart;

# Brings one survivor to the end of the tail. Each round looks at the server and does only what is missing.

use constant ROUNDS => 4;

has goal     => ( is => 'ro',   isa => 'MasterHA::Recovery::Goal',    required => 1, handles => [qw(tail log)] );
has survivor => ( is => 'ro',   isa => 'MasterHA::Recovery::Replica', required => 1 );
has feed     => ( is => 'lazy', isa => 'MasterHA::Recovery::Feed' );

has _head_start => ( is => 'lazy', isa => 'MasterHA::Recovery::HeadStart', from => [qw(goal survivor)] );

sub _build_feed ($self) {
    return MasterHA::Recovery::Feed->new(
        survivor => $self->survivor,
        spool    => $self->tail->spool,
        app      => $self->goal->app
    );
}

# Ends with both threads stopped, and perhaps with the channel at the feeder: repoint it, or call leave.
# With is_stopped, its receiver was stopped when we last looked, and only a stranger could have started it since.
sub run ( $self, %how ) {
    my ( $error, %known ) = ( undef, is_seen => $how{is_stopped} && $self->_is_drained );
    for ( 1 .. ROUNDS ) {
        my $is_done;
        $error = attempt { $is_done = $self->_round(%known) };
        return if $is_done;
        %known = $error ? () : ( is_seen => 1, is_fed => 1 );
        next if !$error;
        last if !$self->_is_worth_another_round($error);
        $self->log->warning( error_text($error) . '. Trying again.' );
    }
    attempt { $self->leave } if !$error || error_kind($error) ne 'blocked';    # a blocked applier does not stop
    die $error               if $error;
    fail( $self->survivor->label . ': it still lacks events after all of them were fed', kind => 'applier' );
}

# Puts the channel back on the dead master, stopped and with its own settings, if we have taken it elsewhere.
# With is_seen, nothing has been done to it since `run`.
sub leave ( $self, %how ) {
    my $survivor = $self->survivor;
    my $channel  = $how{is_seen} ? $survivor->channel : $survivor->refresh;
    return if $survivor->is_at_home && ( $channel->gtid_use || !$survivor->settings->{gtid} );

    # What a feeder has sent is a copy, so we need not wait for it; and STOP is quick while there is more to apply.
    $survivor->stop_receiver( is_seen => 1 );
    return $survivor->put_back( $survivor->settle ) if $survivor->is_at_home || $survivor->channel->has_read_relay_log;
    if ( $survivor->channel->applier_runs ) {
        $survivor->replication->stop_applier;
        $survivor->refresh;
    }
    return $survivor->put_back( $survivor->channel->executed );
}

# Then the next thing is to stop its applier, which gives us a new look.
sub _is_drained ($self) {
    my $channel = $self->survivor->channel;
    my ( $executed, $read ) = ( $channel->executed, $channel->read );
    return !$channel->receiver_runs && $channel->applier_runs && $executed && !is_before( $executed, $read );
}

# A replay goes on by itself when the manager is killed.
sub finish_earlier_replay ($self) {
    my $survivor = $self->survivor;
    return if !$self->goal->may_have_fed($survivor) || $survivor->refresh->applier_runs;
    my $error = attempt { $self->feed->replay->finish } or return;

    # Without SSH there is no feeding either; and in GTID mode MySQL skips what it has.
    die $error
        if error_kind($error) ne 'unreachable'
        || ( $survivor->flavor eq 'mariadb' && $survivor->config->disable_log_bin );
    return;
}

sub _is_worth_another_round ( $self, $error ) {
    my $kind = error_kind($error);
    return $kind eq 'feeder'
        || $kind eq 'unreachable'
        && $self->survivor->server->is_connected
        && !defined $self->survivor->relay_logs->why_unreachable;
}

# True if there was nothing left to do.
sub _round ( $self, %known ) {
    my $survivor = $self->survivor;
    $self->finish_earlier_replay if !$known{is_fed};
    $survivor->drain( is_seen => $known{is_seen} );
    return $self->_continue_torn if $survivor->half_written_tables;

    my $position = $survivor->stop_applier;
    return $self->_round if $survivor->channel->receiver_runs && $known{is_seen};
    $position //= $self->_position_by_gtid;
    my $part = $self->feed->can_feed && $self->_head_start->first_part_from($position);
    my $route =
        $part || ( $self->goal->uses_gtid ? $self->_route_by_gtid($position) : $self->_route_by_position($position) );
    return !!1 if !$route;
    $self->goal->protect_relay_logs($survivor);
    $self->_require_same_history($route);
    $self->goal->mark_fed($survivor);
    $self->feed->run( $route, $position, $part ? sub () { $self->_next_part } : () );
    return !!0;
}

sub _next_part ($self) {
    my $part = $self->_head_start->next_part // return undef;
    $self->_require_same_history($part);
    return $part;
}

# A replica that has not heard from the master yet knows no position.
sub _position_by_gtid ($self) {
    my ( $goal, $held ) = ( $self->goal, $self->survivor->channel->executed_gtids );
    return undef if !$goal->uses_gtid || !$self->tail->end || $held->reaches( $goal->goal_gtids );
    return $self->tail->start_for($held);
}

sub _require_same_history ( $self, $route ) {
    my $survivor = $self->survivor;
    my $why = $self->tail->history->why_foreign( $survivor->id, $survivor->relay_logs->marks, @{ $route->{pieces} } )
        // return;
    fail( $survivor->label . ": it has diverged, because $why. Rebuild it", kind => 'applier' );
}

sub _route_by_position ( $self, $position ) {
    my ( $label, $end ) = ( $self->survivor->label, $self->tail->end );
    fail( "$label: it does not know its position in the old master's binlog", kind => 'hole' ) if !$position;
    fail(
        sprintf(
            '%s: it has diverged: it has executed to %s, past the %s of the new master',
            $label, position_text($position),
            position_text($end)
        ),
        kind => 'applier'
    ) if is_before( $end, $position );
    my $route = $self->_route_from($position);
    return $route if $route->{last_commit};
    my $missing = $self->goal->held_without_position( $self->survivor );
    return $missing->is_empty ? undef : $self->_fail_to_find($missing);
}

sub _route_by_gtid ( $self, $position ) {
    my $survivor = $self->survivor;

    # Whatever the logs hold past its position joins the goal, also if no replica that is left has it.
    $self->goal->spool_for($survivor) if !$self->goal->is_goal_fixed;
    my ( $goal, $held ) = ( $self->goal->goal_gtids, $survivor->channel->executed_gtids );
    return $self->_route_on_mariadb( $position, $goal, $held ) if $survivor->flavor eq 'mariadb';
    return undef                                               if $held->contains($goal);

    my $route   = $position && $self->tail->end ? $self->_route_from($position) : { pieces => [] };
    my $missing = unproved_gtids( $survivor->flavor, $goal, $held, @{ $route->{pieces} } );
    return $route if $missing->is_empty && $route->{last_commit};
    return $self->_fail_to_find( $goal->minus($held) );
}

# Its sequence numbers need not rise, so the position says what it lacks. The GTIDs stand in where that is lost or stale.
sub _route_on_mariadb ( $self, $position, $goal, $held ) {
    my ( $survivor, $end, $seems_done ) = ( $self->survivor, $self->tail->end, $held->reaches($goal) );
    return $self->_fail_to_find($goal) if !$seems_done && !( $position && $end );
    if ( $position && $end && is_before( $position, $end ) && ( !$seems_done || $survivor->is_placed ) ) {
        my $route;
        my $error = attempt { $route = $self->_route_from($position) };
        die $error    if $error && !( $seems_done && error_kind($error) eq 'hole' );
        return $route if $route && $route->{last_commit};
    }
    my $missing = $self->goal->check_at_end($survivor);
    return $missing->is_empty ? undef : $self->_fail_to_find($missing);
}

sub _fail_to_find ( $self, $gtids ) {
    fail( $self->survivor->label . ': no log that we can read holds ' . $gtids->text, kind => 'hole' );
}

sub _route_from ( $self, $position ) {
    my $route;
    my $error = attempt { $route = $self->tail->route_from($position) } or return $route;
    die $error if error_kind($error) ne 'hole';
    fail( $self->survivor->label . ': ' . error_text($error), kind => 'hole' );
}

sub _continue_torn ($self) {
    my $survivor     = $self->survivor;
    my $can_continue = $survivor->flavor eq 'mysql' && !$survivor->channel->gtid_use && !$survivor->has_restarted;
    my $route        = $can_continue && $self->_route_from( $survivor->received );
    return $survivor->settle if !$route || !$route->{last_commit};    # which says why not

    $self->goal->protect_relay_logs($survivor);
    $self->_require_same_history($route);
    $self->goal->mark_fed($survivor);
    $self->feed->continue_torn( $route, $survivor->received );
    return !!0;
}

1;
