package MasterHA::Operation::Switchover;
use MasterHA::Class;
extends 'MasterHA::Operation::Switchover::Steps';

use MasterHA::Error qw(error_text fail);

# Moves the master's role to a replica while both are alive. Clients cannot write from block_writes to
# open_for_writes, so all that can be done before or after is. Any step can be killed.
# An IO thread needs some fifteen round trips to connect, so other steps run between its start and the confirmation.

use constant STEPS_TO_COMMIT => qw(
    open_journal
    test_login
    get_ready
    fence_old_master
    flush_tables
    confirm_login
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
    lift_fence
    confirm_replicas
    tidy_up
);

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

1;
