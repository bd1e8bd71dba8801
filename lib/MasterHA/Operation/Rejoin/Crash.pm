package MasterHA::Operation::Rejoin::Crash;
use MasterHA::Class;
extends 'MasterHA::Operation::Rejoin::Part';

use MasterHA::Decision::CrashDamage qw(crash_damage);
use MasterHA::Error                 qw(attempt error_text);
use MasterHA::Node::Gtid            qw(gtid_set);
use MasterHA::Node::Position        qw(log_number);
use MasterHA::Server::Durability;

# What a crash may have left on the server that no log shows. Every other proof reads logs.

use constant { LISTED => 20, START_OF_FILE => 4 };

has errant => ( is => 'ro', isa => 'MasterHA::Operation::Rejoin::ErrantTransactions', required => 1 );
has _durability => ( is => 'lazy', isa => 'MasterHA::Server::Durability' );

# A switchover has synced the tables of its old master. $proved_by is the record on which the proof rests.
sub judge_former_master ( $self, $proved_by = 'binlog' ) {
    my $move = $self->target->deposition;
    return if $move->{operation} ne 'failover';
    $self->_name_prepared_xa;
    my ( $record, $end, $now ) = ( $move->{record} // {}, $move->{commit}{tail_end}, $self->snapshot->binlog_position );
    my $file = $end && $self->_last_file_served( $end, $record->{position} );
    return if $file && $now && $now->{file} eq $file;

    my %seen = $self->_look( $file ? ( from_file => $file ) : $self->_since($move) );

    # The process and the settings that came after a crash say nothing about it.
    my $earlier = $record->{before_restart};
    my $process = !$earlier && $self->_inspect( $record->{identity} );
    %seen = ( crashed => $seen{crashed} // !$process->{binlog_closed}, %$process{same_boot} ) if $process;
    return $self->_judge( %seen, record => $proved_by, %{ $earlier // $record }{qw(flush_log sync_binlog)} );
}

# Comes after the search for extra transactions, which saves them.
sub judge_unlogged ($self) {
    my $move = $self->target->deposition;
    return if !$move || $move->{operation} ne 'failover' || $self->target->is_rebuilt;
    $self->_require_binlog_to_the_end($move);
    return $self->_require_same_prepared_xa($move);
}

# For a replica that the move has left behind.
sub judge_replica ( $self, $move ) {
    return if time - $self->snapshot->variable('uptime') < $move->{started_at} - 1;
    return $self->_judge( $self->_look( $self->_since($move) ), record => $self->_record_of_replica );
}

# It may have restarted before the failover read its binlog, which then ends in a file that is newer than the crash. So
# go back to the file with its last transaction, and to that in which a manager last saw it healthy.
sub _last_file_served ( $self, $end, $healthy_at ) {
    my $binlog = $self->target->binlog;
    my @ends   = grep { log_number( $_->{file} ) <= log_number( $end->{file} ) } $binlog->file_ends;
    return $end->{file} if !@ends || $ends[-1]{file} ne $end->{file};
    $ends[-1] = $end    if $end->{pos} < $ends[-1]{pos};
    pop @ends while @ends > 1 && $healthy_at && log_number( $ends[-1]{file} ) > log_number( $healthy_at->{file} );
    pop @ends
        while @ends > 1 && !( $binlog->has_writes_since( { %{ $ends[-1] }, pos => START_OF_FILE }, $ends[-1] ) // 1 );
    return $ends[-1]{file};
}

sub _since ( $self, $move ) {
    return since => $move->{started_at} + $self->target->clock_offset - 1;
}

sub _judge ( $self, %facts ) {
    my %now = ( flush_log => 'innodb_flush_log_at_trx_commit', sync_binlog => 'sync_binlog' );
    $facts{$_} = [ grep { defined } $facts{$_}, $self->snapshot->variable( $now{$_} ) ] for keys %now;
    if ( my $damage = crash_damage(%facts) ) {
        $self->errant->diverged("it has crashed, so rows may be missing or doubled: $damage->{why}")
            if $damage->{is_known};
        $self->target->refuse( "nothing shows how it stopped ($facts{problem}), and $damage->{why}. "
                . 'Make its binlogs readable over SSH; or, if you know that it stopped cleanly, attach it by hand' );
    }
    return $facts{crashed} // 1 ? $self->_name_tables_without_rollback( $facts{crashed} ) : ();
}

# A statement is logged once it is whole, so the part that such a table has kept is in no log.
sub _name_tables_without_rollback ( $self, $has_crashed ) {
    my ( $count, @names ) = $self->_durability->tables_without_rollback(LISTED);
    return if !$count;
    return $self->_warn(
        sprintf
            '%s %s, and these tables cannot roll back, so a statement that was running may be half done there: %s%s. '
            . 'Once it has caught up, compare them with those of %s (CHECKSUM TABLE), and rebuild it if they differ.',
        $self->label,
        $has_crashed ? 'has crashed' : 'may have crashed',
        join( ', ', @names ),
        $count > @names ? ' and ' . ( $count - @names ) . ' more' : q{},
        $self->target->master->label
    );
}

# A server that cannot create its next binlog may go on without one. Its last then ends by naming that file.
sub _require_binlog_to_the_end ( $self, $move ) {
    my ( $record, $end ) = ( $move->{record} // {}, $move->{commit}{tail_end} );
    my $break = ( $record->{progress} // {} )->{break};
    $self->errant->diverged('it had stopped writing its binlog, so no log shows what it committed afterwards')
        if $break && $break->{kind} eq 'off';
    return if ( $self->snapshot->variable('binlog_error_action') // q{} ) eq 'ABORT_SERVER';
    return if !$end || $end->{pos} > START_OF_FILE || ( $move->{commit}{loss}{verdict} // q{} ) eq 'none lost';
    return $self->errant->diverged("it may have failed to create $end->{file}, and committed without a binlog");
}

# An XA statement reaches the binlog and InnoDB apart, and most servers do not make that good after a crash. At the end of
# its binlog, the same transactions must be prepared as were on its successor. With a channel, it may be past that.
sub _require_same_prepared_xa ( $self, $move ) {
    my ( $target, $inherited, @found ) = ( $self->target, $move->{prepared_xa} );
    return if !$inherited || $target->journal->get('master') || @{ $self->snapshot->channels };
    return if attempt { @found = $target->server->xa->prepared };
    my ( $here, $there ) = map { join( '; ', @$_ ) || 'none' } \@found, $inherited;
    return if $here eq $there;
    return $self->errant->diverged( 'its tables do not match its binlog, as after a crash within an XA statement: '
            . "the prepared XA transactions are $here, but should be $there" );
}

# On MySQL, XA COMMIT passes super_read_only.
sub _name_prepared_xa ($self) {
    my ( $master, @prepared ) = $self->target->master;
    my $error = attempt { @prepared = $self->target->server->xa->prepared };
    return $self->_warn( error_text($error) . '.' ) if $error;
    return                                          if !@prepared;
    return $self->_warn(
        sprintf '%s has prepared XA transactions: %s. End them on %s %s: an XA COMMIT on this server may be '
            . 'acknowledged although it is read-only, and never reaches the master.',
        $self->label,
        join( '; ', @prepared ),
        $master->label,
        $master->logs_end_of_inherited_xa ? 'only' : 'first'
    );
}

sub _record_of_replica ($self) {
    my $snapshot = $self->snapshot;
    return $self->_durability->keeps_position_in_table ? 'tables' : 'file' if !$self->target->uses_gtid;
    return 'tables'                                                        if !$snapshot->logs_replicated_events;
    return 'binlog'                                                        if $snapshot->flavor eq 'mysql';
    my ( $applied, $logged ) =
        map { gtid_set( mariadb => $snapshot->variable($_) ) } qw(gtid_slave_pos gtid_binlog_pos);
    return $applied->contains($logged) ? 'tables' : 'binlog';
}

# crashed and same_boot, or the problem.
sub _look ( $self, %where ) {
    return ( problem => 'it keeps no binlog' ) if !$self->snapshot->has_binlog;
    my ( $logs, $found ) = ( $self->own_binlogs );
    my $error = attempt { $found = $logs->call( find_crash => { logs => $logs->logs, %where } ) };
    return $error ? ( problem => error_text($error) ) : %$found;
}

# The boot id that a manager has recorded needs no clock, and no binlog that can be read.
sub _inspect ( $self, $identity ) {
    my ( $logs, $found ) = ( $self->own_binlogs );
    attempt { $found = $logs->call( inspect => { identity => $identity, logs => $logs->logs } ) } if $identity;
    return $found;
}

# Once, before the journal is opened.
sub _warn ( $self, $text ) {
    return $self->target->journal->get('master') ? () : $self->target->log->warning($text);
}

sub _build__durability ($self) {
    return MasterHA::Server::Durability->new( server => $self->target->server );
}

1;
