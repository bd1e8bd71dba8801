package MasterHA::Operation::Failover;
use MasterHA::Class;

use MasterHA::Error       qw(attempt error_kind error_text fail);
use MasterHA::Node::Clock qw(now seconds_left wait_until);
use MasterHA::Operation::Failover::Candidacy;
use MasterHA::Operation::Failover::Cleanup;
use MasterHA::Operation::Failover::OldMaster;
use MasterHA::Operation::Failover::Opening;
use MasterHA::Operation::Failover::Outcome;
use MasterHA::Operation::Failover::Promotion;
use MasterHA::Operation::Failover::Rescue;
use MasterHA::Operation::Guard;
use MasterHA::Operation::Record qw(load_record);
use MasterHA::Report::Timeline;
use Types::Standard qw(HashRef InstanceOf Maybe Object);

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
use constant STEPS_AFTER_COMMIT => qw(
    detach
    carry_semi_sync
    activate_address
    open_for_writes
    repoint_replicas
    tidy_up
);

has cluster => ( is => 'ro', isa => InstanceOf ['MasterHA::Operation::Cluster'], required => 1, handles => ['log'] );
has [qw(dead markers)] => ( is => 'ro', isa => Object, required => 1 );

# The command's flags; requested is the id of the server that the operator named.
has options => ( is => 'ro', isa => HashRef, default => sub { {} } );
has prompt => ( is => 'ro', isa => Maybe [Object] );

# From the monitor: { kind, reason, at, since, window_ends, ssh_reachable, record }.
has evidence => ( is => 'ro', isa => Maybe [HashRef] );

has guard    => ( is => 'ro', isa => Object, default => sub { MasterHA::Operation::Guard->new } );
has timeline => ( is => 'ro', isa => Object, default => sub { MasterHA::Report::Timeline->new } );
has [qw(old_master opening candidacy rescue)] => ( is => 'lazy', isa => Object );
has recovery                                  => ( is => 'rwp',  isa => Object, handles => ['journal'] );
has promotion                                 => ( is => 'rwp',  isa => Object );

# Grows into the report.
has outcome => ( is => 'ro', isa => HashRef, default => sub { { notes => [], replicas => [] } } );

# Returns the exit code, 0 or 10.
sub run ($self) {
    $self->cluster->state->lock;
    my $code  = eval { $self->_run };
    my $error = $@;
    $self->guard->unlock;
    $self->cluster->state->unlock;
    return $code // die $error;
}

sub _run ($self) {
    my $journal = $self->opening->find_journal;
    return $self->_publisher($journal)->publish_success if $journal && $journal->get('outcome');
    $journal ? $self->_resume($journal) : $self->_begin;
    $self->timeline->mark('prepare');

    my $is_done = eval {
        $self->_step($_) for $self->journal->get('commit') ? 'return_to_commit' : STEPS_TO_COMMIT, STEPS_AFTER_COMMIT;
        1;
    };
    return $self->_give_up($@) if !$is_done;
    $self->log->info( $self->timeline->text );
    $self->_note_if_possible( outcome => $self->_final_outcome );
    return $self->_publisher( $self->journal )->publish_success;
}

sub _step ( $self, $name ) {
    $self->guard->check;
    $self->log->debug("Step: $name");
    $self->$name;
    return $self->timeline->mark($name);
}

sub _begin ($self) {
    $self->_set_recovery( $self->opening->begin );
    $self->candidacy->elect;
    return if !$self->prompt;

    fail( 'Stopped at your request', kind => 'declined' )
        if !$self->prompt->confirm( 'Master ' . $self->dead->label . ' is dead. Proceed?' );
    $self->candidacy->elect_and_confirm;
    $self->_set_recovery( $self->opening->begin );    # the operator may have taken a while
    $self->candidacy->recovery( $self->recovery );
    return;
}

sub _resume ( $self, $journal ) {
    $self->log->warning(
        'Resuming the failover that is recorded in ' . $journal->path . '. Hooks that it ran may run again.' );
    %{ $self->old_master->record } = %{ $journal->get('record') };
    $self->_set_recovery( $self->opening->resume($journal) );
    return;
}

sub open_journal ($self) {
    my $journal = $self->journal;
    $self->log->info( 'GTID failover mode = ' . $self->recovery->uses_gtid );
    if ( $journal->is_resumed ) {
        my $away = $self->recovery->survivor( ( $journal->get('catching_up') // {} )->{id} // q{} );
        $self->candidacy->catch_up($away)->go_home if $away;
        return $self->_require_no_writer(1);
    }
    $journal->note( reason => $self->evidence ? $self->evidence->{reason} : 'an operator declared it dead' );
    return $self->markers->clear( $self->markers->are_ignored ? qw(complete error) : 'complete' );
}

sub stop_receiving ($self) {
    return $self->recovery->stop_receiving;
}

sub withdraw_address ($self) {
    $self->recovery->verify_locks;
    $self->outcome->{address_was_withdrawn} = $self->old_master->withdraw_address( $self->_hook_facts );
    return;
}

# Acting sooner than the window was allowed only because a fence was to be had.
sub fence ($self) {
    my ( $old_master, $evidence ) = ( $self->old_master, $self->evidence // {} );
    $self->outcome->{has_reached_fencing} = 1;
    $old_master->fence;
    return if $old_master->is_fenced || !defined $evidence->{window_ends} || !seconds_left( $evidence->{window_ends} );
    $self->log->warning('The fence is not confirmed, so we wait out the usual window.');
    wait_until( seconds_left( $evidence->{window_ends} ), sub () { $self->guard->check; $old_master->answers(0.05) } );
    return $self->_require_no_writer(1);
}

sub rescue_tail ($self) {
    $self->rescue->run( $self->_hook_facts );
    fail( $self->dead->label . ' is stalled but could not be fenced: ' . $self->old_master->fence_text,
        kind => 'master_alive' )
        if $self->evidence && $self->evidence->{kind} eq 'stall' && !$self->old_master->is_fenced;
    return;
}

sub level_new_master ($self) {
    return $self->_promote( $self->candidacy->level_winner );
}

sub commit ($self) {
    $self->_require_no_writer(0.02) if !$self->old_master->is_fenced;
    $self->recovery->verify_locks;
    my ($latest) = $self->rescue->latest;
    $self->promotion->commit(
        loss                  => $self->rescue->loss( $self->promotion->survivor ),
        fence                 => $self->_fence_facts,
        latest                => $latest,
        ssh_reachable         => $self->old_master->is_reachable         ? 1 : 0,
        address_was_withdrawn => $self->outcome->{address_was_withdrawn} ? 1 : 0,
    );
    return $self->promotion->announce;
}

sub return_to_commit ($self) {
    my $commit = $self->journal->get('commit');
    $self->_promote( $self->recovery->survivor( $commit->{new_master}{id} ) );
    $self->rescue->name_sources;
    @{ $self->outcome }{qw(has_reached_fencing address_was_withdrawn)} = ( 1, $commit->{address_was_withdrawn} );
    $self->promotion->announce;
    return if !$self->old_master->may_take_writes(1);

    my ( $old, $new ) = ( $self->dead->label, $self->promotion->label );
    fail(
        "$old is back and writable, and may have taken writes that $new lacks. Stop it or make it read-only, and run this again"
    ) if !$self->promotion->survivor->snapshot->is_writable;
    $self->old_master->make_read_only;
    return push @{ $self->outcome->{notes} },
        "$old: WARN: It came back writable and was made read-only. It may hold writes that $new lacks.";
}

sub detach ($self) {
    return $self->promotion->detach;
}

sub carry_semi_sync ($self) {
    return $self->promotion->semi_sync->before_writes;
}

sub activate_address ($self) {
    $self->guard->verify( $self->promotion->survivor->server );
    $self->outcome->{address_was_activated} = $self->promotion->activate_address( $self->_hook_facts );
    return;
}

sub open_for_writes ($self) {
    $self->promotion->open_for_writes;
    $self->outcome->{is_promoted} = 1;
    return;
}

sub repoint_replicas ($self) {
    my $promotion = $self->promotion;
    $promotion->followers->finish;
    $promotion->semi_sync->after_followers;
    return push @{ $self->outcome->{notes} }, $promotion->semi_sync->note // ();
}

sub tidy_up ($self) {
    my $promotion = $self->promotion;
    $promotion->lift_old_fence;
    $self->outcome->{reset} = $promotion->reset_channel;
    $self->outcome->{pins}  = $self->_cleanup->after_success( $promotion->survivor );
    return $self->rescue->keep_master_tail;
}

sub _promote ( $self, $survivor ) {
    my %parts = map { $_ => $self->$_ } qw(recovery old_master options);
    return $self->_set_promotion( MasterHA::Operation::Failover::Promotion->new( survivor => $survivor, %parts ) );
}

sub _require_no_writer ( $self, $timeout ) {
    return if !$self->old_master->may_take_writes($timeout);
    fail( $self->dead->label . ' is back and writable, so it stays the master', kind => 'master_alive' );
}

# Before the commit point everything is put back. After it, or without the locks, the journal stays open.
sub _give_up ( $self, $error ) {
    my $outcome  = $self->outcome;
    my $can_undo = !$self->journal->get('commit') && error_kind($error) ne 'lock';
    $self->guard->signal(undef);
    $self->promotion->followers->stop if $self->promotion;
    $self->log->error( error_text($error) );

    my $undo_error = $can_undo && !eval { $self->_undo($error); 1 } && $@;
    $self->log->error( 'Could not put everything back: ' . error_text($undo_error) ) if $undo_error;
    my $is_harmless =
        error_kind($error) eq 'master_alive' && !$self->old_master->was_touched && !$self->journal->is_resumed;
    die $error if $is_harmless || !$outcome->{has_reached_fencing} && !$self->old_master->was_touched;

    $outcome->{advice} =
        $can_undo && !$undo_error
        ? 'No server was promoted, and the replicas are back on the old master.'
        : 'The failover is unfinished. Mend the cause, then run the same command again: it goes on from here.';
    $self->_publisher( $self->journal )
        ->publish_failure( { %{ $self->_final_outcome }, exit_code => 1, error => error_text($error) } );
    fail( error_text($error), kind => 'aborted' );
}

sub _undo ( $self, $error ) {
    return if !-e $self->journal->path;
    my $left_at = $self->_cleanup->undo;
    $self->old_master->unfence if $self->old_master->has_fence_file || $self->journal->is_resumed;
    return $self->journal->close(
        left_at => $left_at,
        outcome => { exit_code => 1, error => error_text($error), timeline => $self->timeline->steps }
    );
}

sub _final_outcome ($self) {
    my ( $outcome, $commit ) = ( $self->outcome, $self->journal->get('commit') );
    my @replicas = $outcome->{reset} ? $self->recovery->results( !$self->options->{skip_change_master} ) : ();
    my $is_whole = !grep( { defined $_->{error} } @replicas ) && ( $outcome->{reset} // q{} ) =~ /\A(?:done|skipped)\z/;
    return {
        %$outcome,
        exit_code      => $is_whole     ? 0 : 10,
        is_interactive => $self->prompt ? 1 : 0,
        replicas       => \@replicas,
        fence          => $commit ? $commit->{fence} : $self->_fence_facts,
        facts          => $self->_hook_facts,
        spool          => $is_whole
            || !@{ $self->recovery->tail->spool->pieces } ? undef : $self->recovery->tail->spool->directory,
        timeline => $self->timeline->steps,
    };
}

sub _fence_facts ($self) {
    my $old_master = $self->old_master;
    return {
        is_fenced => $old_master->is_fenced ? 1 : 0,
        text      => $old_master->fence_text,
        file      => $old_master->has_fence_file ? $self->dead->fence_option_file : undef,
    };
}

sub _hook_facts ($self) {
    my $commit = $self->journal->get('commit');
    return {
        fenced  => ( $commit ? $commit->{fence}{is_fenced} : $self->old_master->is_fenced ) ? 'yes' : 'no',
        verdict => $commit && $commit->{loss}{verdict},
        rerun   => $self->journal->is_resumed ? 1 : undef,
    };
}

# The new master is serving by now: a full disk must not turn that into a failure.
sub _note_if_possible ( $self, %facts ) {
    my $error = attempt { $self->journal->note(%facts) };
    return $error && $self->log->error( error_text($error) );
}

sub _publisher ( $self, $journal ) {
    return MasterHA::Operation::Failover::Outcome->new(
        cluster            => $self->cluster,
        journal            => $journal,
        markers            => $self->markers,
        should_remove_conf => $self->options->{remove_dead_master_conf} ? 1 : 0,
    );
}

sub _cleanup ($self) {
    return MasterHA::Operation::Failover::Cleanup->new( recovery => $self->recovery );
}

sub _build_old_master ($self) {
    my $evidence = $self->evidence     // {};
    my $record   = $evidence->{record} // load_record( $self->cluster->state, $self->dead->id );
    my $ids      = $self->cluster->server_ids;
    %$ids = ( %{ $record->{server_ids} // {} }, %$ids );
    return MasterHA::Operation::Failover::OldMaster->new(
        cluster       => $self->cluster,
        config        => $self->dead,
        record        => $record,
        ssh_reachable => $evidence->{ssh_reachable} // $self->options->{ssh_reachable} // 2,
    );
}

sub _build_opening ($self) {
    return MasterHA::Operation::Failover::Opening->new( map { $_ => $self->$_ }
            qw(cluster guard old_master markers options evidence) );
}

sub _build_candidacy ($self) {
    return MasterHA::Operation::Failover::Candidacy->new(
        requested => $self->options->{requested},
        map { $_ => $self->$_ } qw(recovery old_master prompt)
    );
}

sub _build_rescue ($self) {
    return MasterHA::Operation::Failover::Rescue->new( map { $_ => $self->$_ } qw(recovery old_master options) );
}

1;
