package MasterHA::Cluster::Applier;
use MasterHA::Class;

use MasterHA::Decision::Coverage qw(is_before);
use MasterHA::Error              qw(fail);
use MasterHA::Node::Clock        qw(now);
use MasterHA::Node::Position     qw(position_text);
use MasterHA::Process::Progress;
use MasterHA::Server::PendingAlter;

# Waits for one replica's SQL thread to get somewhere.

has replication => ( is => 'ro', isa => 'MasterHA::Server::Replication', required => 1 );
has snapshot    => ( is => 'ro', isa => 'MasterHA::Server::Snapshot',    required => 1 );
has log         => ( is => 'ro', isa => 'MasterHA::Report::Log',         required => 1 );
has guard       => ( is => 'ro', isa => 'MasterHA::Cluster::Locks',      required => 1 );

# The channel as `reach` last saw it.
has channel => ( is => 'rwp', isa => 'MasterHA::Server::Channel' );

# The goal is a position, a GTID set or both. Returns true once it is reached. Options:
#   may_stop  the relay log ends at the goal, on a transaction boundary, so the applier may be left stopped
#   may_idle  nothing more will arrive: return false when the applier has run out of work short of the goal
#   watch     called with the channel at each look, to die if waiting has become pointless
#   left      gives the bytes to go from a position
sub reach ( $self, $what, %goal ) {
    my ( $reached, $idle_since, $has_tried, $channel );
    my $progress = MasterHA::Process::Progress->new(
        log           => $self->log,
        guard         => $self->guard,
        what          => $self->snapshot->label . ": $what",
        stall_seconds => $self->snapshot->config->apply_stall_timeout,
        why_still     => sub ($seconds) { $self->_why_still( $channel, $seconds ) },
    );
    my $look = sub () {
        ( $channel, my @sessions ) = $self->_look( \%goal );
        $self->_set_channel($channel);
        return { done => $reached = 1 } if _has_reached( $channel, \%goal );
        $self->_require_running($channel);
        $goal{watch}->($channel) if $goal{watch};

        my $was_idle = defined $idle_since;
        $idle_since = $self->_is_idle( $channel, \%goal, @sessions ) ? $idle_since // now() : undef;
        return _whereabouts( $channel, \%goal ) if !defined $idle_since;

        # A look can be from just before the applier woke, and a STOP would then hang behind any lock that it meets.
        # So it takes two such looks while events may just have arrived, and for the one further try.
        my $is_sure = $was_idle || !$has_tried && !$channel->receiver_runs;
        if ( $goal{may_stop} && $self->snapshot->has_parallel_applier && $is_sure ) {
            return { done => $reached = 1 } if $self->_checkpoint( \%goal );
            delete $goal{may_stop}          if $has_tried++;
            undef $idle_since;
        }
        elsif ( $goal{may_idle} && now() - $idle_since > $self->_publishing_seconds ) { return { done => 1 } }
        return _whereabouts( $channel, \%goal );
    };
    $progress->wait($look);
    $self->_end_pending_alter($channel);
    return $reached;
}

sub _look ( $self, $goal ) {
    my $replication = $self->replication;
    my $may_need    = $goal->{may_stop} && $self->snapshot->has_parallel_applier;
    return $may_need
        && $replication->server->has_few_sessions ? $replication->channel_and_sessions : $replication->channel;
}

# With nothing left to apply here, whatever works is another channel.
sub _why_still ( $self, $channel, $seconds ) {
    my $server = $self->replication->server;
    my $cause  = $server->blockers->of_applier;
    my $kind   = $cause ? $cause->{kind} : q{};
    return undef if $kind eq 'table'   && $self->_end_pending_alter($channel);
    undef $cause if $kind eq 'working' && !_has_backlog($channel);
    $server->has_waited( $seconds, $cause );
    return $cause;
}

# A replica that follows a new master can get the START ALTER of a dead one. Where the receiver is stopped, our STOP is near.
sub _end_pending_alter ( $self, $channel ) {
    return !!0 if !$self->snapshot->is_on('slave_parallel_threads') || !$channel->receiver_runs;
    return !!0 if !MasterHA::Server::PendingAlter->new( replication => $self->replication )->roll_back;
    $self->log->info( $self->snapshot->label . ': rolled back a two-phase ALTER that had not been committed.' );
    return !!1;
}

sub _has_backlog ($channel) {
    return !!1 if $channel->gtid_use && !$channel->executed_gtids->contains( $channel->retrieved_gtids );
    return $channel->read && ( !$channel->executed || is_before( $channel->executed, $channel->read ) );
}

sub _has_reached ( $channel, $goal ) {
    return !!0 if $goal->{gtids} && !$channel->executed_gtids->contains( $goal->{gtids} );
    return !$goal->{position} || ( $channel->executed && !is_before( $channel->executed, $goal->{position} ) );
}

sub _require_running ( $self, $channel ) {
    return if $channel->applier_runs;
    my $why = $channel->applier_error;
    fail( $self->snapshot->label . ': its SQL thread ' . ( $why ? "stopped with $why" : 'was stopped by someone else' ),
        kind => 'applier' );
}

sub _is_idle ( $self, $channel, $goal, @sessions ) {
    return !!0 if !$channel->has_read_relay_log || !( $goal->{may_stop} || $goal->{may_idle} );
    return !!0 if !$goal->{may_idle} && is_before( $channel->read, $goal->{position} );
    return $self->replication->workers_are_idle(@sessions);
}

# MySQL's parallel applier publishes its position only every 300 ms, or when it stops.
sub _checkpoint ( $self, $goal ) {
    $self->_set_channel( $self->replication->run_and_look( STOP => 'SQL_THREAD' ) );
    return !!1 if _has_reached( $self->channel, $goal );
    $self->replication->start_applier;
    return !!0;
}

sub _publishing_seconds ($self) {
    return 1 + ( $self->snapshot->variable('slave_checkpoint_period') // 0 ) / 1000;
}

sub _whereabouts ( $channel, $goal ) {
    my ( $at, $to ) = ( $channel->executed, $goal->{position} );
    return { mark => $channel->executed_gtids->text } if !$at || ( !$to && !$goal->{left} );
    my $in_one_file = $to && $to->{file} eq $at->{file};
    return {
        mark => position_text($at),
        left => $in_one_file ? $to->{pos} - $at->{pos} : $goal->{left} && $goal->{left}->($at)
    };
}

1;
