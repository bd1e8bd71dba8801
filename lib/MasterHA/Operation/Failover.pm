package MasterHA::Operation::Failover;
use MasterHA::Class;
extends 'MasterHA::Operation::Failover::Steps';

use MasterHA::Error qw(attempt error_kind error_text);
use MasterHA::Operation::Failover::Refusal;
use MasterHA::Process::Freeze qw(was_frozen_since);

# Replaces a dead master. Any step can be killed: a rerun finds the journal and does only what is missing.

# Up to the commit point we may elect again, or give up and put everything back.
use constant STEPS_TO_COMMIT => qw(
    open_journal
    stop_receiving
    withdraw_address
    fence
    rescue_tail
    level_new_master
    commit
);

# After it there is no other choice and no way back.
use constant STEPS_TO_SERVE => qw(
    detach
    carry_semi_sync
    activate_address
    open_for_writes
    record_new_master
    start_followers
);

# These wait for the other replicas, so a daemon takes them while it monitors the new master.
use constant STEPS_TO_END => qw(
    repoint_replicas
    tidy_up
);

# Returns the exit code, 0 or 10; or, with may_leave_followers, undef: then call finish or abort later.
sub run ($self) {

    # While we were frozen, the master may have had another life, without semi-sync.
    my $record = ( $self->evidence // {} )->{record} // {};
    local $SIG{CONT} = $record->{semi_sync} ? sub (@) { delete $record->{watched_until} } : $SIG{CONT} // 'DEFAULT';
    delete $record->{watched_until} if $record->{semi_sync} && was_frozen_since( $self->evidence->{since} );

    if ( my $id = $self->cluster->state->stop_rejoin ) {
        $self->log->warning("Stopped the rejoin of $id, to make way for the failover. Run it again afterwards.");
    }

    # Whoever has that lock tells how things end.
    my ( $state, $code ) = $self->cluster->state;
    my $error = attempt { $state->lock( $self->dead->id ) };
    die $error   if $error  && error_kind($error) eq 'busy';
    return $code if !$error && eval {
        $code = $self->_then_unlock( sub () { $self->_run } );
        1;
    };
    $error ||= $@;
    $self->_publish_refusal($error) if !$self->has_reported_failure;
    die $error;
}

sub finish ($self) {
    return $self->_then_unlock( sub () { $self->_take_steps(STEPS_TO_END); $self->ending->finish } );
}

sub abort ( $self, $error ) {
    return $self->_then_unlock( sub () { $self->_give_up($error) } );
}

# After an error: had it gone further than a refusal?
sub has_reported_failure ($self) {
    return !!( $self->survivors && $self->ending->publisher->has_published_failure );
}

sub _publish_refusal ( $self, $error ) {
    my $is_on_record = $self->survivors && -e $self->cluster->state->path( history => $self->journal->id . '.json' );
    my $problem      = attempt {
        my $refusal = MasterHA::Operation::Failover::Refusal->new( $self->_parts(qw(cluster old_master evidence)) );
        $self->publisher_of( $refusal->record( $error, $is_on_record ) // return )->publish_refusal;
    };
    return $problem && $self->log->error( error_text($problem) );
}

sub _run ($self) {
    my $journal = $self->preparation->find_journal;
    return $self->publisher_of($journal)->publish_success if $journal && $journal->get('outcome');
    $self->prepare($journal);
    $self->timeline->mark('prepare');

    $self->_take_steps( $self->journal->get('commit') ? 'return_to_commit' : STEPS_TO_COMMIT, STEPS_TO_SERVE );
    if ( $self->may_leave_followers && $self->promotion->followers->are_running ) {
        $self->ending->publisher->mark_complete;
        return undef;
    }
    $self->_take_steps(STEPS_TO_END);
    return $self->ending->finish;
}

sub _take_steps ( $self, @names ) {
    return eval { $self->_step($_) for @names; 1 } || $self->_give_up($@);
}

sub _step ( $self, $name ) {
    $self->guard->check;
    $self->log->debug("Step: $name");
    $self->$name;
    return $self->timeline->mark($name);
}

sub _give_up ( $self, $error ) {
    $self->promotion->followers->stop           if $self->promotion;
    $self->survivors->tail->spool->forget_ahead if !$self->promotion;
    return $self->ending->give_up($error);
}

sub _then_unlock ( $self, $work ) {
    my $code;
    my $is_done = eval { $code = $work->(); 1 };
    my $error   = $@;
    return undef if $is_done && !defined $code;
    $self->guard->unlock;
    $self->cluster->state->unlock;
    $self->leave_old_master if $is_done;
    return $code // die $error;
}

1;
