package MasterHA::Operation::Switchover;
use MasterHA::Class;

use MasterHA::Error qw(error_text fail);
use MasterHA::Operation::Switchover::Demotion;
use MasterHA::Operation::Switchover::Ending;
use MasterHA::Operation::Switchover::Fence;
use MasterHA::Operation::Switchover::Followers;
use MasterHA::Operation::Switchover::Promotion;
use MasterHA::Operation::Switchover::Recheck;
use MasterHA::Operation::Switchover::ScheduledEvents;
use MasterHA::Operation::Switchover::SemiSync;
use MasterHA::Operation::Switchover::Traffic;
use MasterHA::Operation::Switchover::Undo;
use MasterHA::Operation::Switchover::WriteBlock;
use MasterHA::Report::Timeline;

# Moves the master's role to a replica while both are alive. Clients cannot write from block_writes to
# open_for_writes, so all that can be done before or after is. Any step can be killed.

use constant STEPS_TO_COMMIT => qw(
    open_journal
    test_login
    fence_old_master
    flush_tables
    drain_lag
    quiet_old_master
    withdraw_address
    block_writes
    catch_up
    commit
);

# These are still undone after a failure, for as long as the new master has taken no write.
use constant STEPS_TO_OPEN => qw(
    carry_semi_sync
    activate_address
    open_for_writes
);

use constant STEPS_AFTER_OPENING => qw(
    close_way_back
    start_events
    repoint_replicas
    demote_old_master
    tidy_up
);

has roles => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Switchover::Members',
    required => 1,
    handles  => [qw(log guard journal)],
);
has timeline => ( is => 'ro', isa => 'MasterHA::Report::Timeline', default => sub { MasterHA::Report::Timeline->new } );
has recheck   => ( is => 'lazy', isa => 'MasterHA::Operation::Switchover::Recheck' );
has block     => ( is => 'lazy', isa => 'MasterHA::Operation::Switchover::WriteBlock' );
has promotion => ( is => 'lazy', isa => 'MasterHA::Operation::Switchover::Promotion' );
has demotion  => ( is => 'lazy', isa => 'MasterHA::Operation::Switchover::Demotion' );
has followers => ( is => 'lazy', isa => 'MasterHA::Operation::Switchover::Followers' );
has semi_sync => ( is => 'lazy', isa => 'MasterHA::Operation::Switchover::SemiSync' );
has events    => ( is => 'lazy', isa => 'MasterHA::Operation::Switchover::ScheduledEvents' );
has traffic   => ( is => 'lazy', isa => 'MasterHA::Operation::Switchover::Traffic' );
has fence     => ( is => 'lazy', isa => 'MasterHA::Operation::Switchover::Fence' );
has undo      => ( is => 'lazy', isa => 'MasterHA::Operation::Switchover::Undo' );
has ending    => ( is => 'lazy', isa => 'MasterHA::Operation::Switchover::Ending' );

# Returns the exit code, 0 or 10.
sub run ($self) {
    return $self->_go_on( STEPS_TO_COMMIT, STEPS_TO_OPEN );
}

# The same, or undef if the interrupted run has been undone instead.
sub resume ($self) {
    return $self->ending->publish if $self->journal->get('outcome');
    $self->log->warning(
        'Resuming the switchover that is recorded in ' . $self->journal->path . '. Hooks that it ran may run again.' );
    return undef if $self->_undo_or( 'It was interrupted', sub () { $self->promotion->require_no_rival } );
    $self->block->resume;
    $self->promotion->announce;
    return $self->_go_on( $self->journal->get('is_open') ? 'open_for_writes' : STEPS_TO_OPEN );
}

sub open_journal ($self) {
    $self->journal->note;
    $self->fence->log_in;
    $self->promotion->prepare;
    return $self->followers->prepare;
}

sub test_login ($self) {
    $self->recheck->before_block;
    return $self->demotion->test_login;
}

sub fence_old_master ($self) { return $self->fence->close_old_master }
sub flush_tables     ($self) { return $self->block->flush_tables }
sub drain_lag ($self) { return $self->promotion->drain_lag( $self->followers->early( $self->semi_sync->needed ) ) }

sub quiet_old_master ($self) {
    $self->recheck->before_block;
    $self->demotion->stop_replicating;
    $self->demotion->start_acknowledging;
    return $self->events->stand_down;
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

sub carry_semi_sync ($self) { return $self->semi_sync->carry_over }

sub activate_address ($self) {
    return if !$self->traffic->has_hook && !$self->traffic->has_vip;
    $self->recheck->before_opening;
    return $self->traffic->start;
}

sub open_for_writes ($self) {
    $self->recheck->before_opening;
    return $self->promotion->open_for_writes;
}

sub close_way_back ($self) {
    $self->recheck->after_opening;
    $self->block->end_clients;
    $self->ending->note_if_possible( is_open => 1, blocked_ms => $self->block->milliseconds );
    return $self->roles->hold_all;
}

sub start_events ($self) {
    $self->recheck->after_opening;
    return $self->ending->try_to( 'start the events' => sub () { $self->events->start } );
}

sub repoint_replicas ($self) {
    $self->recheck->after_opening;
    $self->followers->start;
    $self->ending->try_to( "reset the new master's channel" => sub () { $self->promotion->detach } );
    return $self->followers->finish;
}

sub demote_old_master ($self) {
    $self->recheck->after_opening;
    return $self->ending->try_to( 'demote the old master' => sub () { $self->demotion->run } );
}

sub tidy_up ($self) {
    $self->fence->lift( $self->roles->new_master );
    $self->roles->give_back(qw(relay_log_purge slave_checkpoint_period));
    return $self->ending->add_problem( $self->traffic->problem // () );
}

sub _go_on ( $self, @steps ) {
    $self->_back_out_or_open($@) if !eval { $self->_step($_) for @steps;              1 };
    return $self->ending->finish if eval  { $self->_step($_) for STEPS_AFTER_OPENING; 1 };
    my $error = $@;
    local @SIG{qw(INT HUP QUIT TERM)} = ('IGNORE') x 4;
    $self->followers->stop;
    $self->block->release_in_haste;
    return $self->ending->leave_unfinished($error);
}

sub _step ( $self, $name ) {
    $self->guard->check;
    $self->block->check;
    $self->log->debug("Step: $name");
    $self->$name;
    return $self->timeline->mark($name);
}

# Dies, unless the new master has taken a write already, as it may once the start hook has run.
sub _back_out_or_open ( $self, $error ) {
    local @SIG{qw(INT HUP QUIT TERM)} = ('IGNORE') x 4;
    $self->block->lift_cap;
    $self->guard->signal(undef);
    $self->log->error( 'Giving up: ' . error_text($error) );
    return if !$self->_undo_or( $error, sub () { $self->_open_regardless($error) } );
    fail( error_text($error) . '. ' . $self->undo->summary );
}

# True if the switch is undone; false if it was too late for that, and $go_forward has run. Dies if either fails.
sub _undo_or ( $self, $cause, $go_forward ) {
    my $is_undone;
    eval {
        $is_undone = $self->undo->is_possible;
        $is_undone ? $self->undo->run($cause) : $go_forward->();
        1;
    } or $self->ending->leave_unfinished($@);
    return $is_undone;
}

sub _open_regardless ( $self, $error ) {
    $self->ending->add_problem( error_text($error) . '. The switch went on, because the new master had taken a write' );
    $self->promotion->require_no_rival;
    return $self->promotion->open_for_writes;
}

sub _parts ( $self, @names ) {
    return map { $_ => $self->$_ } 'roles', @names;
}

sub _build_block ($self) {
    return MasterHA::Operation::Switchover::WriteBlock->new( $self->_parts );
}

sub _build_recheck ($self) {
    return MasterHA::Operation::Switchover::Recheck->new( $self->_parts );
}

sub _build_events ($self) {
    return MasterHA::Operation::Switchover::ScheduledEvents->new( $self->_parts );
}

sub _build_fence ($self) {
    return MasterHA::Operation::Switchover::Fence->new( $self->_parts );
}

sub _build_followers ($self) {
    return MasterHA::Operation::Switchover::Followers->new( $self->_parts );
}

sub _build_promotion ($self) {
    return MasterHA::Operation::Switchover::Promotion->new( $self->_parts('block') );
}

sub _build_demotion ($self) {
    return MasterHA::Operation::Switchover::Demotion->new( $self->_parts('block') );
}

sub _build_traffic ($self) {
    return MasterHA::Operation::Switchover::Traffic->new( $self->_parts('block') );
}

sub _build_semi_sync ($self) {
    return MasterHA::Operation::Switchover::SemiSync->new( $self->_parts(qw(followers demotion block)) );
}

sub _build_ending ($self) {
    return MasterHA::Operation::Switchover::Ending->new( $self->_parts(qw(block followers timeline)) );
}

sub _build_undo ($self) {
    return MasterHA::Operation::Switchover::Undo->new(
        $self->_parts(qw(block demotion followers events traffic fence ending recheck)) );
}

1;
