package MasterHA::Operation::Rejoin::Proof;
use MasterHA::Class;
extends 'MasterHA::Operation::Rejoin::Part';

use MasterHA::Decision::BinlogReach qw(binlog_reach);
use MasterHA::Decision::Coverage    qw(unproved_gtids);
use MasterHA::Error                 qw(attempt error_kind error_text or_undef);
use MasterHA::Node::Position        qw(position_text);
use MasterHA::Operation::Rejoin::Channel;
use MasterHA::Operation::Rejoin::Crash;
use MasterHA::Operation::Rejoin::ErrantTransactions;
use MasterHA::Operation::Rejoin::OwnBinlog;
use MasterHA::Operation::Rejoin::PositionProof;
use MasterHA::Operation::Rejoin::RecoveryPlan;

# Proves that the server holds nothing that the cluster lacks, and that it can catch up; or dies.

has crash  => ( is => 'lazy', isa => 'MasterHA::Operation::Rejoin::Crash',              from => [qw(target errant)] );
has errant => ( is => 'lazy', isa => 'MasterHA::Operation::Rejoin::ErrantTransactions', from => [qw(target)] );
has own_binlog => ( is => 'lazy', isa => 'MasterHA::Operation::Rejoin::OwnBinlog', from => [qw(target errant crash)] );
has position_proof =>
    ( is => 'lazy', isa => 'MasterHA::Operation::Rejoin::PositionProof', from => [qw(target errant)] );

sub plan ($self) {
    $self->refuse( 'it has the server_id of ' . $self->master->label . '. Give it one of its own' )
        if $self->target->snapshot->server_id == $self->master->server_id;
    my $plan = $self->target->uses_gtid ? $self->_by_gtid() : $self->_by_position();
    return $plan if $plan->is_attached;
    $self->crash->judge_replica( $self->target->abandonment )
        if $self->target->abandonment && !$self->target->deposition;
    $self->crash->judge_unlogged;
    $plan->new_channel->require_login;
    return $plan;
}

sub _by_position ($self) {
    my ( $target, $position_proof ) = ( $self->target, $self->position_proof );
    $position_proof->is_former_master
        ? $self->own_binlog->require_final
        : $self->own_binlog->require_no_writes( $position_proof->missed_move );
    my $plan = $position_proof->plan;
    return $plan
        if !$plan->start || binlog_reach( $plan->start, $target->binlog( $self->master )->file_ends ) eq 'held';
    return $self->refuse(
        sprintf(
            'it needs the binlog of %s from %s, which is no longer there. %s',
            $self->master->label,
            position_text( $plan->start ),
            $self->errant->how_to_rebuild
        ),
        code => 'too_far_behind'
    );
}

sub _by_gtid ($self) {
    my ( $target, $channel ) = ( $self->target, $self->target->channel );
    $self->refuse('the cluster uses GTIDs, and its gtid_mode is not ON')
        if $target->flavor eq 'mysql' && ( $target->snapshot->variable('gtid_mode') // q{} ) ne 'ON';
    my $proof = MasterHA::Operation::Rejoin::Channel->new( target => $target )->gtid_proof;
    $self->_require_subset($proof);
    $self->own_binlog->require_no_reused_gtids( $target->abandonment )
        if $target->flavor eq 'mariadb' && $target->abandonment;

    my $is_attached =
        $target->points_at_master && $channel->gtid_use && $channel->is_receiving && $channel->applier_runs;
    $self->own_binlog->require_true_gtids if $target->deposition && !$is_attached;
    $self->errant->diverged( 'it no longer has '
            . $proof->lost
            . ', which it once wrote, and a server never takes its own transactions from another' )
        if length $proof->lost;

    my $needed = $proof->prerequisite( $target->cluster->server( $self->master->config )->purged_gtids );
    return MasterHA::Operation::Rejoin::RecoveryPlan->new( target => $target, is_attached => $is_attached ? 1 : 0 )
        if $is_attached || $proof->position->contains($needed);
    return $self->_feed_until( $proof->position, $needed );
}

sub _require_subset ( $self, $proof ) {
    my ( $target, $executed, $received ) = ( $self->target, $proof->extra, $proof->extra_received );
    return if !length "$executed$received";
    my $what = join ' and ', length $executed ? "it has executed $executed" : (),
        length $received ? "its relay log holds $received" : ();
    my ( $source, %which ) = ( $target->own_binlogs, without => $proof->shared );

    # Without log_slave_updates, what it has replicated is in its relay logs at best.
    if ( !length $executed ) {
        ( $source, $which{from} ) = ( $self->position_proof->relay_logs, $target->channel->executed );
    }
    elsif ( $target->channel && !$target->snapshot->logs_replicated_events ) {
        my $count = or_undef { $self->errant->count( $source, %which ) };
        $source = $self->position_proof->relay_logs if !$count;
    }
    return $self->errant->report( "$what, which the cluster lacks", $source, %which );
}

# The master's binlog cannot supply all. It is fed from former masters' streams until the rest is there.
sub _feed_until ( $self, $held, $needed ) {
    my ( $target, $missing, $plan, @ranges ) = ( $self->target, $needed->minus($held) );
    my $error = attempt {
        $plan = $self->position_proof->plan;
        for my $range ( @{ $plan->ranges } ) {
            last if $missing->is_empty;
            push @ranges, $range;
            $missing = unproved_gtids( $target->flavor, $needed, $held, map { $_->pieces } @ranges );
        }
    };
    die $error if $error && error_kind($error) !~ /\A(?:hole|unplaced)\z/;
    return MasterHA::Operation::Rejoin::RecoveryPlan->new(
        target       => $target,
        ranges       => \@ranges,
        is_under_way => $plan->is_under_way
    ) if $missing->is_empty;
    return $self->refuse(
        sprintf(
            'it lacks %s, which neither the binlog of %s nor a saved tail holds%s. %s',
            $missing->text,                                 $self->master->label,
            $error ? ' (' . error_text($error) . ')' : q{}, $self->errant->how_to_rebuild
        ),
        code => 'too_far_behind'
    );
}

1;
