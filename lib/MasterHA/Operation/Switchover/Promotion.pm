package MasterHA::Operation::Switchover::Promotion;
use MasterHA::Class;
extends 'MasterHA::Operation::Switchover::Part';

use List::Util                 qw(max min);
use MasterHA::Cluster::XaGtids qw(store_xa_gtids);
use MasterHA::Check::BinlogEnd qw(past_end_findings);
use MasterHA::Error            qw(fail);
use MasterHA::Fence::Arming;
use MasterHA::Node::Clock    qw(now);
use MasterHA::Server::AtOnce qw(at_once);
use Types::Standard          qw(HashRef);

# What happens to the new master: it catches up, is chosen for good, opens, and forgets its source.

use constant { QUICK_SECONDS => 0.01, DRAIN_ROUNDS => 20, QUICK_LOOKS => 3 };

has block => ( is => 'ro', isa => 'MasterHA::Operation::Switchover::WriteBlock', required => 1 );

# Where its binlog ends once it has caught up, as { position, gtids }.
has _start => ( is => 'rw', isa => HashRef );

# From now on, a new master that is writable is one that has been opened.
sub prepare ($self) {
    my $new = $self->new_master;
    $new->server->set_globals( read_only => 'ON' ) if !$new->was_on('read_only');
    $self->members->has_closed_new_master(1);
    for my $name ( $new->closing_switches ) {
        $self->log->warning( $new->label . ": turning $name off, so that clients can write." );
        $new->server->set_globals( $name => 'OFF' );
    }
    return;
}

# What they have left to apply in the block is what the old master writes during one round of this.
sub drain_lag ( $self, @others ) {
    my ( $limit, $best, $took ) = ( max( 1, $self->options->{seconds_behind_master} ), 9**9**9 );
    for ( 1 .. DRAIN_ROUNDS ) {
        my ( $start, $end, $has_waited ) = ( now(), $self->old_master->binlog->end );
        for my $member ( $self->new_master, @others ) {
            my $watch = sub ($channel) {
                $has_waited = 1;
                return if ( $channel->lag // 0 ) <= $limit;
                fail( $member->label . " has fallen more than $limit s behind (--seconds_behind_master)" );
            };
            $member->reach( 'draining its lag', $end, $watch );
        }
        $took = now() - $start;
        last if !$has_waited || $took < QUICK_SECONDS || $took > $best && $took < $self->block->cap / 10;
        $best = min( $best, $took );
    }
    return if $took < max( QUICK_SECONDS, $self->block->cap );
    fail( sprintf '%s stays %.2f s behind, which is more than --max_write_block. Wait for less load',
        $self->new_master->label, $took );
}

# After the drain it is as a rule level at once. On MariaDB's parallel applier, `reach` also ends a two-phase ALTER.
sub catch_up ($self) {
    my ( $block, $new, %seen ) = ( $self->block, $self->new_master );
    for ( 1 .. ( $new->snapshot->is_on('slave_parallel_threads') ? 0 : QUICK_LOOKS ) ) {
        %seen = $self->_look;
        last if $seen{is_level};
    }
    until ( $seen{is_level} ) {
        $block->waits_for( $new->label . ' to catch up' );
        $new->reach( 'catching up', $block->tail, sub ($) { $block->check } );
        %seen = $self->_look;
    }
    $block->verify( $seen{block} );
    fail( $_->text )
        for past_end_findings( error => $self->old_master->server, $block->tail->{position}, [ $new, $seen{read} ] );
    $self->_require_no_repeated_xa;
    return $self->_start( { position => $seen{end}{position}, gtids => $seen{current_gtids} // $seen{end}{gtids} } );
}

# Under load the checks can miss this. Now MySQL's old master has none prepared, and the new one is level with it.
sub _require_no_repeated_xa ($self) {
    my ( $old, $new ) = ( $self->old_master, $self->new_master );
    return if !$new->snapshot->forgets_xa || !( $old->snapshot->has_seen_xa || $new->snapshot->has_seen_xa );
    my $xa = $new->server->xa;
    my ($id) = $xa->prepared or return;
    return if !$xa->count_writers;    # a reader can prepare one there, too
    fail( $new->label
            . " has prepared XA transactions again that had ended, such as $id. Turn log_slave_updates on there, and use masterha_rejoin --rebuild"
    );
}

# All that the commit needs, in one round trip. The new master's binlog must be read after its progress.
sub _look ($self) {
    my $new = $self->new_master;
    $self->block->waits_for( $new->label . ' to catch up, or for ' . $self->old_master->label . ' to answer' );
    return at_once(
        sub () {
            my $channel = $new->replication->channel_at_once;
            return is_level => !!$new->has_applied( $channel, $self->block->tail ), read => $channel->read;
        },
        sub () { end => $new->binlog->end },
        sub () { $new->snapshot->flavor eq 'mariadb' ? ( current_gtids => $new->binlog->current_gtids ) : () },
        sub () { block => $self->block->look },
    );
}

sub commit ($self) {
    my ( $new, $tail, $start, $journal ) = ( $self->new_master, $self->block->tail, $self->_start, $self->journal );
    $self->block->waits_for('the journal');
    $self->block->require_session;
    $self->members->hold($new);
    return $journal->note(
        commit => {
            new_master     => { map { $_ => $new->config->$_ } qw(id label hostname ip port) },
            tail_end       => $tail->{position},
            tail_gtids     => $tail->{gtids},
            goal_gtids     => $journal->get('uses_gtid') ? $tail->{gtids} : undef,
            start_position => $start->{position},
            start_gtids    => $start->{gtids},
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
    $self->log->info( $new->label . ' is writable.' );
    return store_xa_gtids( $self->cluster, $new->snapshot );
}

sub opened_as ( $self, %turned_on ) {
    my $new = $self->new_master;
    return undef if !$new->snapshot->is_alive;    # a rerun may have found it down
    return MasterHA::Fence::Arming->opened_as( $new->snapshot, $new->replication->name,
        %turned_on, semi_sync => ( $self->journal->get('semi_sync') // {} )->{settings} );
}

sub detach ($self) {
    my $new = $self->new_master;
    $self->members->hold($new);
    my $channel = $new->replication->find or return;
    return $new->replication->stop_applier if $new->config->skip_reset_slave;
    $new->replication->stop_and_remove($channel);
    return $self->log->info( $new->label . ': Resetting slave info succeeded.' );
}

# If its mysqld has ended, it starts as a replica of the old master, and a daemon must remove that channel to reopen it.
sub note_channel_left ($self) {
    my $new = $self->new_master;
    return if $new->server->is_connected || $new->config->skip_reset_slave || !$new->snapshot->is_alive;
    return $self->journal->note_later( channel_left_by => $new->snapshot->variable('start_mark') );
}

1;
