package MasterHA::Operation::Failover::Ending;
use MasterHA::Class;
extends 'MasterHA::Operation::Failover::Part';

use MasterHA::Decision::Reopening qw(how_to_reopen);
use MasterHA::Error               qw(attempt best_effort error_kind error_text fail);
use MasterHA::Fence::Reopening;
use MasterHA::Operation::Failover::Cleanup;
use Types::Standard qw(CodeRef HashRef);

# The two ways out of a failover that has begun: finishing it, or giving it up.

has old_master => ( is => 'ro', isa => 'MasterHA::Operation::Failover::OldMaster',  required => 1 );
has publisher  => ( is => 'ro', isa => 'MasterHA::Operation::Failover::Publish',    required => 1 );
has timeline   => ( is => 'ro', isa => 'MasterHA::Report::Timeline',                required => 1 );
has rescue     => ( is => 'ro', isa => 'MasterHA::Operation::Failover::RescueTail', required => 1 );
has options    => ( is => 'ro', isa => HashRef, required => 1 );

# As the failover has it.
has will_watch => ( is => 'ro', isa => CodeRef, required => 1 );

# What the steps have achieved so far. It grows into the outcome that the report and the history show.
has facts => ( is => 'ro', isa => HashRef, required => 1 );

sub note ( $self, %facts ) {
    @{ $self->facts }{ keys %facts } = values %facts;
    return;
}

sub remark ( $self, @lines ) {
    push @{ $self->facts->{notes} }, @lines;
    return;
}

# For the hooks' environment.
sub hook_facts ($self) {
    my $commit = $self->journal->get('commit');
    return {
        fenced  => $self->_fence->{is_fenced} ? 'yes' : 'no',
        verdict => $commit && $commit->{loss}{verdict},
        rerun   => $self->journal->is_resumed ? 1 : undef,
    };
}

# Returns the exit code. The new master is serving by now: a full disk must not turn that into a failure.
sub finish ($self) {
    $self->log->info($_) for $self->timeline->lines;
    best_effort { $self->journal->note( outcome => $self->_outcome ) } $self->log;
    return $self->publisher->publish_success;
}

# Before the commit point everything is put back. After it, or once someone else may be at work, the journal stays
# open. Always dies, with the kind of the cause; but a live master that we have touched makes it 'aborted'.
sub give_up ( $self, $error ) {
    my ( $kind, $text ) = ( error_kind($error), error_text($error) );
    $self->guard->signal(undef);
    $self->log->error("Giving up: $text");
    my $setback =
          $kind =~ /\A(?:lock|stale)\z/ ? $kind
        : $self->journal->get('commit') ? 'commit'
        :                                 $self->_try_undo( $kind, $text );

    # A hook or a kill cannot be taken back, and an open journal may mean stopped replicas. It takes the error marker
    # and a report to bring someone to look.
    my $has_left_no_trace = !$self->old_master->was_touched && !-e $self->journal->path;
    die $error if $has_left_no_trace && ( !$self->facts->{has_reached_fencing} || $kind eq 'master_alive' );
    $self->publisher->publish_failure(
        { %{ $self->_outcome }, exit_code => 1, error => $text, advice => $self->_advice($setback) },
        is_overtaken => scalar( $setback =~ /\A(?:lock|stale)\z/ ),
        is_refusal   => !$setback && $kind eq 'known_loss'
    );
    fail( $text, kind => $setback eq 'stale' ? 'stale' : $kind eq 'master_alive' ? 'aborted' : $kind );
}

sub _advice ( $self, $setback ) {
    return 'Nothing was put back. Check the servers by hand, then move ' . $self->journal->path . ' away.'
        if $setback eq 'stale';
    return 'The failover is unfinished. Fix the cause, then run the same command again: it goes on from here.'
        if $setback;
    my $has_run_hook =
        $self->facts->{address_was_withdrawn} && defined $self->old_master->config->master_ip_failover_script;
    return join q{ }, 'No server was promoted, and the replicas are back on the old master.', $self->_fence_advice,
        $has_run_hook ? 'If it stays the master, give it back the address that master_ip_failover_script took.' : ();
}

sub _fence_advice ($self) {
    my $master = $self->old_master;
    return
        'That starts read-only, behind its fence. '
        . how_to_reopen( $master->cluster->config->path, $master->fence_file ) . '.'
        if defined $master->fence_file;
    return $master->was_sent_fence ? 'If that has restarted meanwhile, it is read-only until it restarts again.' : ();
}

# Returns the kind of the error that has kept the journal open, or an empty string.
sub _try_undo ( $self, $kind, $text ) {
    return q{} if !-e $self->journal->path || eval { $self->_undo( $kind, $text ); 1 };
    my $error = $@;
    $self->log->error( 'Could not put everything back: ' . error_text($error) );
    return error_kind($error);
}

# Lifting the fence after someone else's promotion would make two writers, so this step is rechecked too.
sub _undo ( $self, $kind, $text ) {
    my ( $journal, $old_master ) = ( $self->journal, $self->old_master );
    my $change = attempt { $old_master->recheck->verify_before('undoing the failover') };
    die $change if $change && error_kind($change) ne 'master_alive';

    my $is_alive = $kind eq 'master_alive';
    attempt { $self->rescue->name_sources; $self->survivors->find_top }
    if !$is_alive && $journal->get('are_stopped') && !$self->tail->end;
    my $left_at = MasterHA::Operation::Failover::Cleanup->new( survivors => $self->survivors )->undo($is_alive);
    $old_master->take_back_fence( $self->will_watch->() ) if $old_master->was_sent_fence || $journal->is_resumed;
    attempt { MasterHA::Fence::Reopening->note_stop_hook( $old_master->cluster->state, $old_master->config ) }
    if $old_master->was_touched && defined $old_master->config->master_ip_failover_script;

    # After a refusal for known loss, the cure is to start the master again.
    $old_master->give_address_back if $is_alive || $kind eq 'known_loss';
    return $journal->close(
        left_at => $left_at,
        outcome => { exit_code => 1, error => $text, timeline => $self->timeline->steps }
    );
}

sub _outcome ($self) {
    my ( $facts, $spool ) = ( $self->facts, $self->tail->spool );
    my @replicas      = $facts->{reset} ? $self->survivors->results( !$self->options->{skip_change_master} ) : ();
    my $are_all_there = !grep { defined $_->{error} } @replicas;
    my $is_whole =
        $are_all_there && !defined $facts->{address_problem} && ( $facts->{reset} // q{} ) =~ /\A(?:done|skipped)\z/;
    return {
        %$facts,
        notes     => [ @{ $facts->{notes} }, $self->_address_notes, $self->_lease_note ],
        exit_code => $is_whole ? 0 : 10,
        replicas  => \@replicas,
        fence     => $self->_fence,
        facts     => $self->hook_facts,
        spool     => $is_whole || !@{ $spool->pieces } ? undef : $spool->directory,
        timeline  => $self->timeline->steps,
    };
}

sub _address_notes ($self) {
    my ( $problem, $vip ) = ( $self->facts->{address_problem}, $self->_fence->{keeps_vip} );
    return ( defined $problem ? "ERROR: $problem" : () ),
        defined $vip
        ? $self->old_master->label
        . ": WARN: Its host may still have $vip. Remove that before it returns to the network."
        : ();
}

sub _lease_note ($self) {
    return if !$self->_fence->{by_lease};
    return
          $self->old_master->label
        . ': If its host is up, its mysqld is stopped by SIGSTOP, and will be ended when that host answers. '
        . 'By hand, use masterha_rejoin or SIGKILL, not systemctl, whose SIGCONT may let it take writes.';
}

sub _fence ($self) {
    my $commit = $self->journal->get('commit');
    return $commit ? $commit->{fence} : $self->old_master->fence_facts;
}

1;
