package MasterHA::Operation::Rejoin::CatchUp;
use MasterHA::Class;

use List::Util      qw(max uniq);
use MasterHA::Error qw(attempt error_kind error_text fail);
use MasterHA::Operation::Rejoin::ErrantTransactions;
use POSIX qw(strftime);

# Feeds the server what former masters wrote and the present one's binlog lacks.

# A delay is waited out only if it is nearly over: while we hold the locks, there can be no switchover.
use constant { PATIENCE_SECONDS => 10, TOO_EARLY => 3 };

has plan => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Rejoin::RecoveryPlan',
    required => 1,
    handles  => [qw(target new_channel)]
);

# Changes nothing on any server. Dies unless every event is in the manager's work dir, and may be applied now.
sub gather ($self) {
    my ( $target, $plan, @busy ) = ( $self->target, $self->plan );
    my $error = attempt {
        @busy = grep { $_->has_transactions } @{ $plan->ranges }
    };
    die $error if $error && error_kind($error) ne 'hole';
    $target->refuse( error_text($error) . '. Make one of those readable. ' . $self->_how_to_rebuild ) if $error;
    return if !$plan->is_under_way;

    my $channel = $target->channel;
    $target->refuse( 'its SQL thread stopped with '
            . $channel->applier_error
            . '. Fix that and start the thread, then run this again. '
            . $self->_last_resort )
        if $channel->applier_error;
    return $channel->delay
        ? $self->_require_due( @busy, $target->survivor->has_backlog ? $plan->ranges->[0] : () )
        : ();
}

# Returns the plan that was followed. Both threads are stopped, unless there was nothing to feed.
sub run ($self) {
    return ref($self)->new( plan => $self->plan->match->build )->run if $self->plan->match;
    $self->gather;
    $self->_note_own_binlog if @{ $self->plan->ranges };
    my $is_there = $self->plan->is_under_way;
    for my $range ( @{ $self->plan->ranges } ) {
        $self->new_channel->point_at( $range->source, $range->from ) if !$is_there;
        $self->_feed($range);
        $is_there = 0;
    }
    return $self->plan;
}

# Up to here the proof has found no write of its own.
sub _note_own_binlog ($self) {
    my $target = $self->target;
    return if $target->flavor ne 'mysql' || !$target->snapshot->has_binlog;
    return $target->journal->note(
        fed_from => { position => $target->snapshot->binlog_position, clock => $target->binlog->clock } );
}

# The journal says whose events a feeder serves: the channel no longer does.
sub _feed ( $self, $range ) {
    my ( $target, $tag ) = ( $self->target->refreshed, $range->move->{id} );
    my $survivor = $target->survivor($tag);
    $target->journal->note(
        leg     => { source_id => $range->source->id, origin => $survivor->origin },
        tags    => [ uniq @{ $target->journal->get('tags') // [] }, $tag ],
        globals => $target->origin_globals,
    );
    my $catch_up = $range->catch_up_of($survivor);
    return if eval { $catch_up->run; 1 };

    # Stopping an applier can take long, and a failover may be waiting. The next run finds the channel as after a kill.
    my $error = $@;
    die $error                     if error_kind($error) eq 'lock';
    $target->guard->require_master if error_kind($error) eq 'unreachable';
    $target->guard->stand_down;
    my $is_back = eval { $catch_up->leave; $survivor->restore_globals('slave_compressed_protocol'); 1 };
    $target->log->warning( 'Its channel could not be put back; the next run sees to that: ' . error_text($@) )
        if !$is_back;
    die $error if error_kind($error) ne 'applier';
    fail( error_text($error) =~ s/[.]?\z/. /r . $self->_last_resort, kind => 'applier' );
}

# A crash can take what the events build on, such as a prepared XA transaction. Then no further try helps.
sub _last_resort ($self) { return 'It may be beyond repair. ' . $self->_how_to_rebuild }

sub _how_to_rebuild ($self) {
    return MasterHA::Operation::Rejoin::ErrantTransactions->new( target => $self->target )->how_to_rebuild;
}

# No event of a term is younger than the move that ended it.
sub _require_due ( $self, @ranges ) {
    my $delay = $self->target->channel->delay;
    my $due   = $delay + max 0, map { $_->move->{ended_at} } @ranges;
    return if $due - time <= PATIENCE_SECONDS;
    return $self->target->refuse(
        sprintf(
            'it is delayed by %d s, and must first apply events of an earlier master that are not due yet. Run this again after %s',
            $delay, strftime( '%F %T', localtime $due )
        ),
        kind      => 'too_early',
        exit_code => TOO_EARLY
    );
}

1;
