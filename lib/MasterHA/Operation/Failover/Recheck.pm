package MasterHA::Operation::Failover::Recheck;
use MasterHA::Class;
extends 'MasterHA::Operation::Failover::Part';

use List::Util                   qw(first);
use MasterHA::Decision::Coverage qw(furthest is_before);
use MasterHA::Decision::Interference;
use MasterHA::Error              qw(attempt fail or_undef);
use MasterHA::Node::Gtid         qw(gtid_set);
use MasterHA::Node::Position     qw(position_text);
use MasterHA::Node::Probe::Knock qw(knock_all);
use MasterHA::Server::Survey     qw(channels_from run_on_all);
use Types::Standard              qw(ArrayRef);

# The manager can be frozen anywhere, for any time, and its clock need not show it. So each step that cannot be undone
# first asks all replicas, at once: are the locks still ours, and do the servers stand as the journal says?

use constant { ANSWER_SECONDS => 3, KNOCK_SECONDS => 0.05 };

# The labels of the servers that someone else had opened for writes, at the last look.
has rivals => ( is => 'rwp', isa => ArrayRef, default => sub { [] } );

# $step is what will not be done if this dies, such as "fencing db1". %more may have a question for a server, by its id; the
# rows of those are returned, also by id.
sub verify_before ( $self, $step, %more ) {
    my $answers =
        $self->guard->ask_holders( sub ($server) { $server->dialect->show_channels, $more{ $server->id } // () } );
    $self->survivors->verify_locks($answers);
    my @seen   = $self->_look($answers);
    my @opened = $self->_opened_below($answers);
    $self->_set_rivals( [ map { $_->label } @opened, grep { $_->is_rival } @seen ] );
    if ( my @contradictions =
        ( ( map { $_->contradiction // () } @seen ), map { $_->label . ' has been made writable' } @opened ) )
    {
        fail( "Stopped before $step, because someone else has changed the servers: " . join( '; ', @contradictions ),
            kind => 'stale' );
    }
    my ($listener) = grep { $self->_has_been_reconnected($_) } @seen;
    return { map { $_ => $answers->{$_}{results}[2] } grep { $answers->{$_} } keys %more } if !$listener;
    fail( "Stopped before $step, because " . $listener->label . ' receives from the old master again',
        kind => 'master_alive' );
}

sub judge ( $self, $config, $channel, $is_writable ) {
    return MasterHA::Decision::Interference->new(
        journal      => $self->journal->data,
        channel      => $channel,
        is_writable  => !!$is_writable,
        is_at_feeder => !!( $channel && $self->topology->may_be_feeder($channel) ),
        no_master    => !!$config->no_master,
        map { $_ => $config->$_ } qw(id label)
    );
}

# A replica that was left out may never have stopped.
sub _has_been_reconnected ( $self, $seen ) {
    return !!0 if $self->journal->get('commit') || !$self->survivors->survivor( $seen->id );
    return $seen->is_at_home && $seen->channel->is_receiving;
}

# The replicas of replicas that have left their source and take writes. We move none of them.
sub _opened_below ( $self, $answers ) {
    my ( $topology, $origins ) = ( $self->topology, $self->journal->get('replicas') );
    return grep {
        my ( $variables, $channels ) = @{ ( $answers->{ $_->id } // {} )->{results} // [] };
        $channels
            && $variables->[0]{read_only} =~ /\A(?:0|OFF)\z/
            && !grep { $_->receiver_runs } channels_from( $self->cluster->server( $_->config ), $channels );
    } grep { !$origins->{ $_->id } && !$_->is_writable && $topology->channel_within($_) } $topology->alive;
}

# $answers are from the servers whose lock we had. The others are asked through new sessions.
sub _look ( $self, $answers ) {
    my @everyone = map  { $_->server } $self->survivors->everyone;
    my @held     = grep { $self->guard->holds($_) } @everyone;
    my @others   = _reach_again( grep { !$self->guard->holds($_) } @everyone );
    my @jobs     = map { [ $_, [ $_->dialect->show_read_only, $_->dialect->show_channels ] ] } @others;
    my %answers  = ( %$answers, %{ run_on_all( ANSWER_SECONDS, @jobs ) } );
    return map { $self->_read( $_, @{ $answers{ $_->id }{results} }[ 0, 1 ] ) }
        grep   { $answers{ $_->id }{results}[1] } @held,
        @others;
}

sub _read ( $self, $server, $variables, $channels ) {
    my $name = $self->journal->get('replicas')->{ $server->id }{channel}{name};
    my ($channel) = grep { $_->name eq $name } channels_from( $server, $channels );
    return $self->judge( $server->config, $channel, $variables->[0]{read_only} =~ /\A(?:0|OFF)\z/ ? 1 : 0 );
}

# Whoever promotes a server may have ended our session there first. One that is down must not hold us up.
sub _reach_again (@servers) {
    return if !@servers;
    my @answers =
        knock_all( map { +{ host => $_->config->ip, port => $_->config->port, timeout => KNOCK_SECONDS } } @servers );
    my @twins = map { $servers[$_]->twin } grep { $answers[$_]{answer} eq 'alive' } keys @servers;
    for my $twin (@twins) {
        attempt { $twin->connect(1) };
    }
    return grep { $_->is_connected } @twins;
}

# Do the servers still stand where an open journal can have left them? If not, it is stale and is never replayed.
sub verify_resumable ($self) {
    $self->_require_holders;
    my $listener       = first { $self->_has_only_restarted($_) } $self->survivors->everyone;
    my @contradictions = (
        $self->_of_new_master,
        map { $self->_of_server($_) } grep { $_ != ( $listener // 0 ) } $self->survivors->everyone
    );
    return $listener && $listener->stop_receiver if !@contradictions;
    fail(
        sprintf(
            'The failover in the journal %s cannot be resumed, because the servers have changed since: %s. '
                . 'Nothing was done. Check the servers by hand, then move that file away',
            $self->journal->path, join '; ', @contradictions
        ),
        kind => 'stale'
    );
}

# As a new failover would, before the commit point.
sub _require_holders ($self) {
    return if $self->journal->get('commit');
    my $origins = $self->journal->get('replicas');
    my $at_hand = furthest( ( map { $_->origin->{read} } $self->survivors->everyone ), $self->_spooled_ends );
    for my $absent ( grep { $origins->{ $_->id } && !$_->is_alive && !$_->config->ignore_fail }
        @{ $self->topology->snapshots } )
    {
        my $read = $self->journal->get('are_stopped') && $origins->{ $absent->id }{read};
        next if $read && $at_hand && !is_before( $at_hand, $read );
        fail(
            sprintf '%s is not available (%s), and may hold commits that no other replica has. '
                . 'Bring it back, or set ignore_fail=1 in its section; then run this again',
            $absent->label, $absent->error
        );
    }
    return;
}

sub _spooled_ends ($self) {
    return map { $_->{end} } @{ $self->tail->spool->pieces };
}

sub _of_new_master ($self) {
    my $commit   = $self->journal->get('commit') or return;
    my $label    = $commit->{new_master}{label};
    my $survivor = $self->survivors->survivor( $commit->{new_master}{id} );
    fail(
        "$label was chosen as the new master and may have taken writes, but it does not answer. Start it and run this "
            . 'command again. If it is lost for good, move '
            . $self->journal->path
            . ' away and take it out of the config',
        kind => 'stale'
    ) if !$survivor;

    my $snapshot = $survivor->snapshot;
    my $position = $snapshot->binlog_position;
    return "$label has lost part of its binlog" if !$position || is_before( $position, $commit->{start_position} );
    return                                      if !$self->survivors->uses_gtid;
    my $lost = gtid_set( $self->survivors->flavor, $commit->{goal_gtids} )->minus( $snapshot->gtids );
    return $lost->is_empty ? () : "$label no longer has " . $lost->text;
}

sub _of_server ( $self, $survivor ) {
    my $seen = $self->judge( $survivor->config, $survivor->channel, $survivor->snapshot->is_writable );
    return $seen->contradiction if defined $seen->contradiction;
    my ($news) = $self->journal->get('commit') ? $self->_has_moved_on($survivor) : () or return;
    return $news if !$self->_is_old_master_unwritten;
    $self->survivors->drop( $survivor, 'it has reconnected to the old master' );
    return;
}

# A new master that restarts before it is detached finds the old one by itself. That changes nothing if the old one is
# read-only and has had nothing to give it. By position, only the new one's binlog shows that nothing came twice.
sub _has_only_restarted ( $self, $survivor ) {
    my ( $commit, $channel, $snapshot ) = ( $self->journal->get('commit'), $survivor->channel, $survivor->snapshot );
    my $seen = $self->judge( $survivor->config, $channel, 0 );
    return !!0 if !$seen->is_new_master || !$seen->is_at_home || !$channel->is_receiving;
    return !!0 if !$self->_is_old_master_unwritten || !or_undef { !$self->_old_server->is_writable(1) };
    return !!1 if $channel->gtid_use;
    return !!0
        if !$snapshot->logs_replicated_events
        || !$channel->executed
        || is_before( $channel->executed, $commit->{tail_end} );
    my $server = $survivor->server;
    return !(
        $server->binlog->has_writes_of_others(
            $server->server_id, $commit->{start_position}, $server->binlog_position
        ) // 1
    );
}

sub _old_server ($self) {
    my $config = $self->cluster->server_config( $self->journal->get('old_master')->{id} );
    return $config && $self->cluster->server($config);
}

# Its restart behind the fence begins a new binlog, which holds no commit.
sub _is_old_master_unwritten ($self) {
    my $server = $self->_old_server                        // return !!0;
    my $end    = $self->journal->get('commit')->{tail_end} // return !!0;
    return !( ( or_undef { $server->connect(1)->binlog->has_writes_since($end) } ) // 1 );
}

# If there are any, the old master has been back, and the journal's positions no longer hold.
sub moved_replicas ($self) {
    return map { $self->_has_moved_on($_) } $self->survivors->everyone;
}

sub _has_moved_on ( $self, $survivor ) {
    my $seen = $self->judge( $survivor->config, $survivor->channel, 0 );
    return if !$self->journal->get('are_stopped') || !$seen->is_at_home || $seen->is_new_master;
    my $read  = $survivor->channel->read or return;
    my @known = map { $_->{read} } values %{ $self->journal->get('replicas') };
    my $known = furthest( @known, $self->_spooled_ends );
    return if !$known || !is_before( $known, $read );
    return sprintf '%s has received more from the old master (up to %s)', $survivor->label, position_text($read);
}

1;
