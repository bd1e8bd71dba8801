package MasterHA::Operation::Rejoin::OwnBinlog;
use MasterHA::Class;

use MasterHA::Decision::BinlogReach qw(binlog_reach);
use MasterHA::Error                 qw(attempt);
use MasterHA::Node::Position        qw(position_text);
use Types::Standard                 qw(InstanceOf Object);

# What the server's own binlog proves: that it has written nothing since the cluster went on without it, and that
# nothing is missing from its end.

has scene => (
    is       => 'ro',
    isa      => InstanceOf ['MasterHA::Operation::Rejoin::ServerState'],
    required => 1,
    handles  => [qw(deposition refuse)]
);
has extras => ( is => 'ro', isa => Object, required => 1 );

# A former master without GTIDs: its binlog must end where the next master's data began.
sub require_final ($self) {
    my $end = $self->deposition->{commit}{tail_end}
        // $self->refuse( 'the history does not say where its binlog ended', kind => 'unplaced' );
    my $reach = $self->_reach($end);
    my $text  = position_text($end);
    $self->refuse( "its binlogs from $text on have been purged, so what it wrote after that is unknown. "
            . $self->extras->how_to_rebuild )
        if $reach eq 'purged';
    if ( $reach ne 'held' ) {
        my $why =
            "its binlog no longer reaches $text, as it did when it was the master, so it does not show what its tables hold";
        return $reach eq 'short'
            ? $self->extras->report( $why, $self->_logs, written_by => $self->_writer( after => $end ) )
            : $self->extras->diverged($why);
    }

    # SQL can show that there is nothing, also without SSH and in an encrypted binlog.
    $self->extras->require_none( "its binlog goes on after $text, where the next master took over",
        $self->_logs, from => $end )
        if $self->scene->binlog->has_writes_since($end) // 1;
    return $self->_require_surviving_host;
}

# A former master with GTIDs. One that has lost the end of its binlog gives the same GTIDs to new transactions.
sub require_true_gtids ($self) {
    my $end   = $self->deposition->{commit}{tail_end} or return;
    my $reach = $self->_reach($end);
    return $self->_require_surviving_host if $reach eq 'held';
    return                                if $reach ne 'short';
    return $self->extras->require_none(
        'its binlog has lost its end, and it has since written other transactions under the same GTIDs',
        $self->_logs, written_by => $self->_writer( after => $end ) );
}

# A server that replicates without GTIDs: nothing has begun on it since it missed that move.
sub require_no_writes ( $self, $missed ) {
    my $scene = $self->scene;
    my $move  = $self->deposition // $missed // return;
    return if !$scene->snapshot->has_binlog;
    my ($end) = grep { $_ && $self->_reach($_) eq 'held' }
        map { $_->{commit}{tail_end} } reverse $scene->lineage->moves_from( $scene->id );
    my $is_exact = $self->deposition && $end && $end == $self->deposition->{commit}{tail_end};
    my $since    = $is_exact ? 0 : $move->{started_at} + $self->_clock_offset;
    return $self->extras->require_none(
        'it has taken writes of its own since ' . $move->{commit}{new_master}{label} . ' became the master',
        $self->_logs, written_by => $self->_writer( since => $since, after => $end ) );
}

# After a power cut the tables may hold more than the binlog, or less, unless each commit synced both.
sub _require_surviving_host ($self) {
    my ( $scene, $move ) = ( $self->scene, $self->deposition );
    return if $move->{operation} ne 'failover';
    return if ( $move->{record}{sync_binlog} // 1 ) == 1 && $scene->binlog->is_crash_safe;
    my ( $identity, $seen ) = ( $move->{record}{identity} );
    attempt { $seen = $self->_logs->call( inspect => { identity => $identity, logs => $self->_logs->logs } ) }
    if $identity;
    return if $seen && ( $seen->{same_boot} || $seen->{binlog_closed} );

    my $risk = 'without sync_binlog=1 and innodb_flush_log_at_trx_commit=1 its binlog need not match its tables';
    return $self->extras->diverged("its host has restarted since it crashed, and $risk") if $seen;

    $scene->log->warning( $scene->label . ": if its host lost power, rebuild it instead: $risk." )
        if !$scene->journal->get('master');    # said once, before the journal is opened
    return;
}

# Both clocks count whole seconds, so a difference of one may be none.
sub _clock_offset ($self) {
    my $offset = $self->scene->binlog->clock - time;
    return abs $offset > 1 ? $offset : 0;
}

sub _writer ( $self, %limits ) {
    return { server_id => $self->scene->snapshot->server_id, %limits };
}

sub _reach ( $self, $position ) {
    return binlog_reach( $position, $self->scene->binlog->file_ends );
}

sub _logs ($self) {
    return $self->scene->binlogs_of( $self->scene->config );
}

1;
