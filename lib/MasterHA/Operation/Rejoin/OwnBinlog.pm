package MasterHA::Operation::Rejoin::OwnBinlog;
use MasterHA::Class;
extends 'MasterHA::Operation::Rejoin::Part';

use MasterHA::Decision::BinlogReach qw(binlog_reach);
use MasterHA::Error                 qw(attempt);
use MasterHA::Node::Position        qw(position_text);

# What the server's own binlog proves: that it has written nothing since the cluster went on without it, and that
# nothing is missing from its end.

has crash  => ( is => 'ro', isa => 'MasterHA::Operation::Rejoin::Crash',              required => 1 );
has errant => ( is => 'ro', isa => 'MasterHA::Operation::Rejoin::ErrantTransactions', required => 1 );

# A former master without GTIDs: its binlog must end where the next master's data began.
sub require_final ($self) {
    my $end = $self->deposition->{commit}{tail_end}
        // $self->refuse( 'the history does not say where its binlog ended', kind => 'unplaced' );
    my $reach = $self->_reach($end);
    my $text  = position_text($end);
    $self->refuse( "its binlogs from $text on have been purged, so what it wrote after that is unknown. "
            . $self->errant->how_to_rebuild )
        if $reach eq 'purged';
    if ( $reach ne 'held' ) {
        my $why =
            "its binlog no longer reaches $text, as it did when it was the master, so it does not show what its tables hold";
        return $reach eq 'short'
            ? $self->errant->report( $why, $self->own_binlogs, written_by => $self->_writer( after => $end ) )
            : $self->errant->diverged($why);
    }

    # SQL can show that there is nothing, also without SSH and in an encrypted binlog.
    $self->errant->require_none( "its binlog goes on after $text, where the next master took over",
        $self->own_binlogs, from => $end )
        if $self->target->binlog->has_writes_since($end) // 1;
    return $self->crash->judge_former_master;
}

# A former master with GTIDs. One that has lost the end of its binlog gives the same GTIDs to new transactions.
sub require_true_gtids ($self) {
    my $end   = $self->deposition->{commit}{tail_end} or return $self->crash->judge_former_master;
    my $reach = $self->_reach($end);
    return $self->crash->judge_former_master if $reach eq 'held';
    return                                   if $reach ne 'short';
    $self->errant->require_none(
        'its binlog has lost its end, and it has since written other transactions under the same GTIDs',
        $self->own_binlogs, written_by => $self->_writer( after => $end ) );
    return $self->crash->judge_former_master('tables');
}

# A MariaDB replica that missed a move. Its source, rebuilt and promoted again, gives the numbers of transactions that
# were lost to new ones, and serves a replica that holds the lost ones without a word. Only their age tells them apart.
sub require_no_reused_gtids ( $self, $missed ) {
    my ( $target, $ended ) = ( $self->target, $missed->{commit}{start_gtids} );
    my $return = $target->lineage->return_after($missed);
    return if !$return || !defined $ended || !$target->snapshot->logs_replicated_events;

    my $oldest;
    if ( my $error = attempt { $oldest = $self->errant->oldest( $self->own_binlogs, without => $ended ) } ) {
        $self->errant->refuse_unread( $self->own_binlogs, $error );
    }
    return if !$oldest || $oldest->{time} >= $return->{started_at} + $target->clock_offset( $target->master ) - 1;
    return if !grep { ( $_->{source_server_id} // -1 ) == $oldest->{server_id} } values %{ $missed->{replicas} };
    return $self->errant->report(
        "from $oldest->{gtid} on it holds what $missed->{old_master}{label} wrote before it was replaced, "
            . 'under GTIDs that the cluster has used again. Not all of the transactions below are extra',
        $self->own_binlogs,
        without => $ended
    );
}

# A server that replicates without GTIDs: nothing has begun on it since it missed that move.
sub require_no_writes ( $self, $missed ) {
    my $target = $self->target;
    my $move   = $self->deposition // $missed // return;
    return if !$target->snapshot->has_binlog;
    my ($end) = grep { $_ && $self->_reach($_) eq 'held' }
        map { $_->{commit}{tail_end} } reverse $target->lineage->moves_from( $target->id );
    my $is_exact = $self->deposition && $end && $end == $self->deposition->{commit}{tail_end};
    my $since    = $is_exact ? 0 : $move->{started_at} + $target->clock_offset;

    # MySQL logs a replay through mysqlbinlog as its own writes, but with the times of the originals.
    my $fed = $target->journal->get('fed_from');
    ( $end, $since ) = ( $fed->{position}, $fed->{clock} + 1 ) if $fed && $self->_reach( $fed->{position} ) eq 'held';
    return $self->errant->require_none(
        'it has taken writes of its own since ' . $move->{commit}{new_master}{label} . ' became the master',
        $self->own_binlogs, written_by => $self->_writer( since => $since, after => $end ) );
}

sub _writer ( $self, %limits ) {
    return { server_id => $self->target->snapshot->server_id, %limits };
}

sub _reach ( $self, $position ) {
    return binlog_reach( $position, $self->target->binlog->file_ends );
}

1;
