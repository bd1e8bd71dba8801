package MasterHA::Operation::Rejoin::CatchUp;
use MasterHA::Class;

use List::Util      qw(max uniq);
use MasterHA::Error qw(attempt error_kind error_text);
use MasterHA::Operation::Rejoin::ErrantTransactions;
use POSIX qw(strftime);

# Feeds the server what former masters wrote and the present one's binlog lacks.

# A delay is waited out only if it is nearly over: while we hold the locks, there can be no switchover.
use constant { PATIENCE_SECONDS => 10, TOO_EARLY => 3 };

has route => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Rejoin::RecoveryPlan',
    required => 1,
    handles  => [qw(scene link)]
);

# Changes nothing on any server. Dies unless every event is in the manager's work dir, and may be applied now.
sub gather ($self) {
    my ( $scene, $route, @busy ) = ( $self->scene, $self->route );
    my $error = attempt {
        @busy = grep { $_->has_transactions } @{ $route->legs }
    };
    die $error if $error && error_kind($error) ne 'hole';
    $scene->refuse( error_text($error)
            . '. Make one of those readable. '
            . MasterHA::Operation::Rejoin::ErrantTransactions->new( scene => $scene )->how_to_rebuild )
        if $error;
    return if !$route->is_under_way;

    my $channel = $scene->channel;
    $scene->refuse( 'its SQL thread stopped with '
            . $channel->applier_error
            . '. Fix that and start the thread, then run this again' )
        if $channel->applier_error;
    return $channel->delay ? $self->_require_due( @busy, $scene->survivor->has_backlog ? $route->legs->[0] : () ) : ();
}

# Returns the route that was taken. Both threads are stopped, unless there was nothing to feed.
sub run ($self) {
    return ref($self)->new( route => $self->route->bridge->build )->run if $self->route->bridge;
    $self->gather;
    $self->_note_own_binlog if @{ $self->route->legs };
    my $is_there = $self->route->is_under_way;
    for my $leg ( @{ $self->route->legs } ) {
        $self->link->point_at( $leg->source, $leg->from ) if !$is_there;
        $self->_feed($leg);
        $is_there = 0;
    }
    return $self->route;
}

# Up to here the proof has found no write of its own.
sub _note_own_binlog ($self) {
    my $scene = $self->scene;
    return if $scene->flavor ne 'mysql' || !$scene->snapshot->has_binlog;
    return $scene->journal->note(
        fed_from => { position => $scene->snapshot->binlog_position, clock => $scene->binlog->clock } );
}

# The journal says whose events a feeder serves: the channel no longer does.
sub _feed ( $self, $leg ) {
    my ( $scene, $tag ) = ( $self->scene->refreshed, $leg->move->{id} );
    my $survivor = $scene->survivor($tag);
    $scene->journal->note(
        leg     => { source_id => $leg->source->id, origin => $survivor->origin },
        tags    => [ uniq @{ $scene->journal->get('tags') // [] }, $tag ],
        globals => $scene->origin_globals,
    );
    my $catch_up = $leg->catch_up_of($survivor);
    return if eval { $catch_up->run; 1 };

    # Stopping an applier can take long, and a failover may be waiting. The next run finds the channel as after a kill.
    my $error = $@;
    die $error                    if error_kind($error) eq 'lock';
    $scene->guard->require_master if error_kind($error) eq 'unreachable';
    $scene->guard->stand_down;
    my $is_back = eval { $catch_up->leave; $survivor->restore_globals('slave_compressed_protocol'); 1 };
    $scene->log->warning( 'Its channel could not be put back; the next run sees to that: ' . error_text($@) )
        if !$is_back;
    die $error;
}

# No event of a term is younger than the move that ended it.
sub _require_due ( $self, @legs ) {
    my $delay = $self->scene->channel->delay;
    my $due   = $delay + max 0, map { $_->move->{ended_at} } @legs;
    return if $due - time <= PATIENCE_SECONDS;
    return $self->scene->refuse(
        sprintf(
            'it is delayed by %d s, and must first apply events of an earlier master that are not due yet. Run this again after %s',
            $delay, strftime( '%F %T', localtime $due )
        ),
        kind      => 'too_early',
        exit_code => TOO_EARLY
    );
}

1;
