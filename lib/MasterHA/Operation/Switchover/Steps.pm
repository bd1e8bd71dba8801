package MasterHA::Operation::Switchover::Steps;
use MasterHA::Class;
extends 'MasterHA::Operation::Switchover::Part';

use MasterHA::Operation::Switchover::Demotion;
use MasterHA::Operation::Switchover::Ending;
use MasterHA::Operation::Switchover::Fence;
use MasterHA::Operation::Switchover::Followers;
use MasterHA::Operation::Switchover::Promotion;
use MasterHA::Operation::Switchover::Recheck;
use MasterHA::Operation::Switchover::ScheduledEvents;
use MasterHA::Operation::Switchover::Traffic;
use MasterHA::Operation::Switchover::Undo;
use MasterHA::Operation::Switchover::WriteBlock;
use MasterHA::Report::Timeline;

# The steps of a switchover, and the parts that they share. Operation::Switchover gives their order.

has timeline => ( is => 'ro', isa => 'MasterHA::Report::Timeline', default => sub { MasterHA::Report::Timeline->new } );
has recheck   => ( is => 'lazy', isa => 'MasterHA::Operation::Switchover::Recheck',    from => [qw(members)] );
has block     => ( is => 'lazy', isa => 'MasterHA::Operation::Switchover::WriteBlock', from => [qw(members)] );
has promotion => ( is => 'lazy', isa => 'MasterHA::Operation::Switchover::Promotion',  from => [qw(members block)] );
has demotion  => ( is => 'lazy', isa => 'MasterHA::Operation::Switchover::Demotion',   from => [qw(members block)] );
has followers =>
    ( is => 'lazy', isa => 'MasterHA::Operation::Switchover::Followers', from => [qw(members demotion block)] );
has events  => ( is => 'lazy', isa => 'MasterHA::Operation::Switchover::ScheduledEvents', from => [qw(members)] );
has traffic => ( is => 'lazy', isa => 'MasterHA::Operation::Switchover::Traffic',         from => [qw(members block)] );
has fence   => ( is => 'lazy', isa => 'MasterHA::Operation::Switchover::Fence',           from => [qw(members)] );
has undo => (
    is   => 'lazy',
    isa  => 'MasterHA::Operation::Switchover::Undo',
    from => [qw(members block demotion followers events traffic fence ending recheck)]
);
has ending => (
    is   => 'lazy',
    isa  => 'MasterHA::Operation::Switchover::Ending',
    from => [qw(members block followers timeline)]
);

sub open_journal ($self) {
    $self->journal->note;
    $self->fence->log_in;
    return $self->promotion->prepare;
}

sub test_login ($self) {
    $self->recheck->before_block;
    return $self->demotion->test_login;
}

sub get_ready ($self) {
    $self->members->hurry;
    $self->block->log_in;
    return $self->followers->prepare;
}

sub fence_old_master ($self) { return $self->fence->close_old_master }
sub flush_tables     ($self) { return $self->block->flush_tables }
sub confirm_login    ($self) { return $self->demotion->confirm_login }
sub drain_lag        ($self) { return $self->promotion->drain_lag( $self->followers->early ) }

sub quiet_old_master ($self) {
    my @events = $self->events->enabled;
    return if !@events && !$self->demotion->is_replicating && !$self->demotion->can_acknowledge;
    $self->recheck->before_block;
    $self->demotion->stop_replicating;
    $self->demotion->start_acknowledging;
    return $self->events->stand_down(@events);
}

sub withdraw_address ($self) {
    return if !$self->traffic->has_hook;
    $self->recheck->before_block;
    return $self->traffic->stop;
}

sub block_writes ($self) {
    $self->recheck->before_block;
    $self->recheck->require_no_backup;
    return $self->block->begin;
}

sub catch_up ($self) { return $self->promotion->catch_up }

sub commit ($self) {
    $self->promotion->commit;
    return $self->promotion->announce;
}

sub carry_semi_sync ($self) { return $self->followers->carry_semi_sync }

sub activate_address ($self) {
    return if !$self->traffic->has_hook && !$self->traffic->has_vip;
    $self->_recheck_before_opening;
    return $self->traffic->start;
}

sub open_for_writes ($self) {
    $self->_recheck_before_opening;
    $self->followers->keep_semi_sync;
    return $self->promotion->open_for_writes;
}

sub close_way_back ($self) {
    $self->recheck->after_opening;
    $self->block->end_clients( only_busy => 1 );
    $self->ending->note_if_possible( is_open => 1, blocked_ms => $self->block->milliseconds );
    return $self->members->hold_all;
}

sub start_events ($self) {
    return if !$self->events->are_moving;
    $self->recheck->after_opening;
    return $self->ending->try_to( 'start the events' => sub () { $self->events->start } );
}

sub repoint_replicas ($self) {
    $self->recheck->after_opening;
    $self->followers->start;
    $self->block->end_clients;
    $self->promotion->note_channel_left
        if $self->ending->try_to( "reset the new master's channel" => sub () { $self->promotion->detach } );
    return $self->followers->wait_until_left;
}

sub demote_old_master ($self) {
    $self->recheck->after_opening;
    return $self->ending->try_to( 'demote the old master' => sub () { $self->demotion->run } );
}

sub lift_fence ($self) { return $self->fence->lift( $self->new_master ) }

sub confirm_replicas ($self) {
    $self->ending->try_to( 'demote the old master' => sub () { $self->demotion->confirm } );
    return $self->followers->finish;
}

sub tidy_up ($self) {
    $self->members->give_back(qw(relay_log_purge slave_checkpoint_period));
    $self->fence->end_lease_if_left;

    # An old master without its fence may restart writable where no daemon can see it.
    $self->ending->opened_as( $self->promotion->opened_as( runs_events => $self->events->runs_events ) )
        if $self->fence->has_closed_old_master;
    return $self->ending->add_problem( $self->traffic->problem // () );
}

sub _recheck_before_opening ($self) {
    $self->block->waits_for('all servers to answer');
    return $self->recheck->before_opening;
}

1;
