package MasterHA::Operation::Rejoin::PositionProof;
use MasterHA::Class;
extends 'MasterHA::Operation::Rejoin::Part';

use MasterHA::Decision::Coverage qw(is_before);
use MasterHA::Error              qw(attempt error_kind error_text fail);
use MasterHA::Node::Position     qw(position_text);
use MasterHA::Operation::Rejoin::MissingRange;
use MasterHA::Operation::Rejoin::PositionMatch;
use MasterHA::Operation::Rejoin::RecoveryPlan;
use MasterHA::Recovery::KeptLogs;

# Places the server in the line of masters by file and position, and finds its plan from there.

has errant => ( is => 'ro', isa => 'MasterHA::Operation::Rejoin::ErrantTransactions', required => 1 );

has _survivor =>
    ( is => 'lazy', isa => 'MasterHA::Recovery::Replica', builder => sub ($self) { $self->target->survivor } );

# It stands at the end of its own binlog: any channel that it has is from before.
sub is_former_master ($self) {
    return !!0 if $self->target->is_fresh_copy;
    my $move     = $self->target->deposition or return !!0;
    my $executed = $self->channel && $self->channel->executed;
    return !( $executed && $self->lineage->is_since( $move, $self->source_id // q{}, $executed ) );
}

# The first move that it has not followed, as a replica.
sub missed_move ($self) {
    my $executed = $self->channel && $self->channel->executed;
    return $self->target->abandonment
        // ( $executed && $self->lineage->end_of_term( $self->source_id // q{}, $executed ) );
}

sub relay_logs ($self) {
    my $relay_logs = $self->_survivor->relay_logs;
    return MasterHA::Recovery::KeptLogs->new(
        host  => $self->target->host,
        label => $relay_logs->label,
        logs  => $relay_logs->unpinned_logs
    );
}

sub plan ($self) {
    return $self->_route_in_present if $self->target->is_fresh_copy;
    my $journal = $self->target->journal;
    if ( $self->is_former_master ) {
        $self->_unplaced(
            'someone has reset the channel that an earlier run gave it, so nothing shows what it has applied')
            if !$self->target->uses_gtid && ( $journal->get('leg') || $journal->get('was_pointed') );
        return $self->_route_after( $self->target->deposition );
    }
    $self->_unplaced( 'it has no position in the binlog of any master, and the history in '
            . $self->target->state->path
            . ' does not show it as a former master' )
        if !$self->channel || !$self->source_id || !$self->channel->executed;
    $self->_require_unbroken_chain;
    my $move = $self->lineage->end_of_term( $self->source_id, $self->channel->executed );
    return $self->_route_in_present( $self->_as_move ) if $self->_is_lower_tier($move);
    return $move ? $self->_route_through($move) : $self->_route_in_present;
}

# It has missed no move, and replicates from another replica. Any term of that one's as the master is beside the point.
sub _is_lower_tier ( $self, $move ) {
    my $target = $self->target;
    return !!0 if $target->points_at_master || $target->deposition || $target->abandonment;
    return !!0 if $move && $move->{absent} && $move->{absent}{ $target->id };
    my $source = $target->topology->snapshot( $self->source_id );
    return
           $source
        && $source->is_alive
        && $target->topology->channel_to( $source, $self->master )
        && ( $self->channel->is_receiving || $target->journal->get('master') );
}

# As much of a move as it takes to read its source's binlog.
sub _as_move ($self) {
    return { id => $self->target->journal->id, old_master => { id => $self->source_id }, ended_at => 0 };
}

# Its position is in the term that $move ended, or later in the same binlog.
sub _route_through ( $self, $move ) {
    my $end = $move->{commit}{tail_end} // $self->_unplaced('the history does not say where its source ended');
    my ( $from, $reached ) = ( $self->_from, $self->_reached );
    return $self->_route_after( $move, { move => $move, from => $from, to => $end } ) if !is_before( $end, $reached );
    return $self->_route_after( $move, { move => $move, from => $from, to => $reached } )
        if !$self->_has_more( $move, $end );

    # Its source has come back as a replica, and has passed on what later masters wrote.
    my ($next) = grep { $_->{id} gt $move->{id} } $self->lineage->moves_from( $self->source_id );
    return $next ? $self->_route_through($next) : $self->_route_in_present($move);
}

sub _route_in_present ( $self, $move = undef ) {
    my $target = $self->target;
    return MasterHA::Operation::Rejoin::RecoveryPlan->new( target => $target, is_attached => 1 )
        if $target->points_at_master;
    $self->_unplaced(
        'it replicates from ' . $self->channel->source_text . ', which is not the master and has not been one' )
        if !$move;
    my $match =
        MasterHA::Operation::Rejoin::PositionMatch->new( target => $target, move => $move, from => $self->_from );
    $match->check;
    return MasterHA::Operation::Rejoin::RecoveryPlan->new( target => $target, match => $match );
}

sub _route_after ( $self, $move, @first ) {
    my $way = $self->lineage->way_after( $move, $self->master->id )
        // $self->_unplaced( 'the history does not lead from '
            . $move->{old_master}{label} . ' to '
            . $self->master->label
            . ': a master was changed by hand, or from another manager_workdir' );
    return MasterHA::Operation::Rejoin::RecoveryPlan->new(
        target => $self->target,
        ranges => [
            map { MasterHA::Operation::Rejoin::MissingRange->new( target => $self->target, %$_ ) } @first,
            @{ $way->{legs} }
        ],
        is_under_way => @first ? 1 : 0,
        start        => $way->{start},
    );
}

# Has it received transactions from beyond the end of that term? Dies if its source wrote them itself.
sub _has_more ( $self, $move, $end ) {
    my ( $has_more, $is_faulty, @problems );
    my $binlogs = $self->target->binlogs_of( $self->target->old_master_of($move), $move->{record} // {} );
    for my $source ( $binlogs, $self->relay_logs ) {
        my $error = attempt { $has_more = $self->_count_beyond( $move, $source ) };

        # From a binlog that has lost its end, a replica goes on to the next file as if nothing were missing.
        return $has_more if !$error && ( $has_more || !$is_faulty );
        last             if !$error;
        die $error       if error_kind($error) eq 'diverged';
        $is_faulty = error_kind($error) eq 'node';
        push @problems, $source->label . ': ' . error_text($error);
    }
    my ( $reached, $taken_over ) = map { position_text($_) } $self->_reached, $end;
    return $self->_unplaced( "it has received up to $reached, past the $taken_over where the next master took over, "
            . 'and no log shows what lies between ('
            . join( '; ', @problems )
            . ')' );
}

sub _count_beyond ( $self, $move, $source ) {
    my ( $errant, $writer ) = ( $self->errant, $self->_server_id_of($move) );
    my %range = ( from => $move->{commit}{tail_end}, to => $self->_reached );
    my $count = $errant->count( $source, %range ) or return 0;
    return $count if $writer && !$errant->count( $source, %range, written_by => { server_id => $writer } );
    my ( $label, $end ) = ( $move->{old_master}{label}, position_text( $range{from} ) );
    return $errant->report( "it has received what $label wrote after $end, where the next master took over",
        $source, %range );
}

# For one whose source was deposed and later promoted again. Its position may then pass for one of the later term.
sub _require_unbroken_chain ($self) {
    my ( $missed, $channel ) = ( $self->target->abandonment, $self->channel );
    return if !$missed || $missed->{old_master}{id} ne $self->source_id;
    return if !$self->lineage->is_since( $missed, $self->source_id, $self->_reached );
    my $label = $missed->{old_master}{label};
    if ( $self->lineage->was_reset_after($missed) ) {
        return if $channel->is_receiving && $channel->applier_runs;
        return $self->_unplaced("the binlog of $label has been reset since, so its position there means nothing");
    }
    my $source = $self->target->topology->snapshot( $self->source_id );
    return if !$source || !$source->is_alive || $source->logs_replicated_events;
    return $self->errant->diverged(
        "it went on replicating from $label, whose binlog leaves out what other masters wrote meanwhile");
}

sub _server_id_of ( $self, $move ) {
    my $snapshot = $self->target->topology->snapshot( $move->{old_master}{id} );
    return $snapshot && $snapshot->server_id || $self->_survivor->origin->{source_server_id};
}

# Where its relay log cannot be read, it has at least what it has executed, and at most what it has read.
sub _from    ($self) { return $self->_survivor->received // $self->channel->executed }
sub _reached ($self) { return $self->_survivor->received // $self->_survivor->read }

sub _unplaced ( $self, $why ) {
    return $self->target->refuse( "$why. " . $self->errant->how_to_rebuild, kind => 'unplaced' )
        if !$self->target->uses_gtid;
    return fail( $why, kind => 'unplaced' );
}

1;
