package MasterHA::Operation::Switchover::Promotion;
use MasterHA::Class;
extends 'MasterHA::Operation::Switchover::Part';

use List::Util            qw(max min);
use MasterHA::Error       qw(fail);
use MasterHA::Node::Clock qw(now);
use Types::Standard       qw(HashRef);

# What happens to the new master: it catches up, is chosen for good, opens, and forgets its source.

use constant { QUICK_SECONDS => 0.01, DRAIN_ROUNDS => 20 };

has block => ( is => 'ro', isa => 'MasterHA::Operation::Switchover::WriteBlock', required => 1 );

# Where the blocked master's binlog ends.
has _tail => ( is => 'rw', isa => HashRef );

# From now on, a new master that is writable is one that has been opened.
sub prepare ($self) {
    my $new = $self->new_master;
    $new->server->set_globals( read_only => 'ON' ) if !$new->was_on('read_only');
    $self->members->has_closed_new_master(1);
    for my $name ( $new->closing_switches ) {
        $self->log->warning( $new->label . ": turning $name off, so that clients can write." );
        $new->server->set_globals( $name => 'OFF' );
    }
    return $new->hurry;
}

# What they have left to apply in the block is what the old master writes during one round of this.
sub drain_lag ( $self, @others ) {
    my ( $limit, $best, $took ) = ( max( 1, $self->options->{seconds_behind_master} ), 9**9**9 );
    for ( 1 .. DRAIN_ROUNDS ) {
        my ( $start, $end ) = ( now(), $self->old_master->binlog->end );
        for my $member ( $self->new_master, @others ) {
            my $watch = sub ($channel) {
                return if ( $channel->lag // 0 ) <= $limit;
                fail( $member->label . " has fallen more than $limit s behind (--seconds_behind_master)" );
            };
            $member->reach( 'draining its lag', $end, $watch );
        }
        $took = now() - $start;
        last if $took < QUICK_SECONDS || $took > $best && $took < $self->block->cap / 10;
        $best = min( $best, $took );
    }
    return if $took < max( QUICK_SECONDS, $self->block->cap );
    fail( sprintf '%s stays %.2f s behind, which is more than --max_write_block. Wait for less load',
        $self->new_master->label, $took );
}

sub catch_up ($self) {
    my ( $binlog, $new ) = ( $self->old_master->binlog, $self->new_master );
    $self->block->waits_for( $new->label . ' to catch up' );
    my $tail = $self->_tail( $binlog->end );
    $new->reach( 'catching up', $tail, sub ($) { $self->block->check } );
    return if !( $binlog->has_writes_since( $tail->{position} ) // 1 );
    fail(     $self->old_master->label
            . ' has logged a transaction although it is read-only. Stop what writes there'
            . ( $self->options->{skip_lock_all_tables} ? ', or leave out --skip_lock_all_tables' : q{} ) );
}

sub commit ($self) {
    my ( $new, $tail, $journal ) = ( $self->new_master, $self->_tail, $self->journal );
    $self->block->waits_for('the journal');
    $self->block->verify;
    $self->members->hold($new);
    my $start = $new->binlog->end;
    return $journal->note(
        commit => {
            new_master     => { map { $_ => $new->config->$_ } qw(id label hostname ip port) },
            tail_end       => $tail->{position},
            tail_gtids     => $tail->{gtids},
            goal_gtids     => $journal->get('uses_gtid') ? $tail->{gtids} : undef,
            start_position => $start->{position},
            start_gtids    => $new->snapshot->flavor eq 'mariadb' ? $new->binlog->current_gtids : $start->{gtids},
            addresses      => $journal->get('addresses'),
        }
    );
}

sub announce ($self) {
    my $journal = $self->journal;
    $self->log->info( 'New master is ' . $self->new_master->label );
    return $self->log->info(
        $self->attach->hint( $self->members->commit->{start_position}, map { $journal->get($_) } qw(uses_gtid flavor) )
    );
}

# For a new master that has taken writes. An old master that was restarted, or reopened by hand, may be writable too.
sub require_no_rival ($self) {
    my ( $old, $new ) = ( $self->old_master, $self->new_master );
    $self->members->hold($new);
    return                   if !eval { $old->server->connect(1) };
    $self->_require_unforked if !$self->journal->get('is_open') && !$new->is_writable;
    return                   if !$old->is_writable;
    fail(
        sprintf(
            '%s is writable again, but %s has been the master and may hold writes that it lacks. '
                . 'Make the first read-only, and run this again',
            $old->label, $new->label
        ),
        kind => 'stale'
    ) if !$new->is_writable;
    $self->log->warning( $old->label . ' is writable again. Making it read-only.' );
    return $old->server->make_read_only;
}

# Someone may have reopened the old master after our block. Opening the new one would then drop those writes.
sub _require_unforked ($self) {
    my $old = $self->old_master;
    return if !( $old->binlog->has_own_writes_since( $self->members->commit->{tail_end} ) // 1 );
    fail(
        sprintf(
            '%s has taken writes since the block, and %s may have too. Compare their binlogs, make the right one '
                . 'the master by hand, and move %s away',
            $old->label, $self->new_master->label,
            $self->journal->path
        ),
        kind => 'stale'
    );
}

sub open_for_writes ($self) {
    my $new = $self->new_master;
    $self->block->waits_for( $new->label . ' to become writable' );
    $self->members->hold($new);
    $self->members->may_be_open(1);
    $new->server->make_writable;
    $self->block->end;
    return $self->log->info( $new->label . ' is writable.' );
}

sub detach ($self) {
    my $new = $self->new_master;
    $self->members->hold($new);
    return                                 if !$new->replication->find;
    return $new->replication->stop_applier if $new->config->skip_reset_slave;
    $new->replication->stop;
    $new->replication->remove;
    return $self->log->info( $new->label . ': Resetting slave info succeeded.' );
}

1;
