package MasterHA::Operation::Rejoin;
use MasterHA::Class;
extends 'MasterHA::Operation::Rejoin::Entry';

use MasterHA::Error qw(error_kind fail);
use MasterHA::Operation::Rejoin::CatchUp;
use MasterHA::Operation::Rejoin::Cleanup;
use MasterHA::Operation::Rejoin::Demotion;
use MasterHA::Operation::Rejoin::Proof;
use MasterHA::Operation::Rejoin::Recheck;
use MasterHA::Operation::Rejoin::WaitingCommits;
use Types::Standard qw(Bool Maybe Str);

# Brings a former master, or a replica that was left behind, back under the present master. Each step looks at the
# server and does only what is missing, so a killed rejoin is simply run again.

# Unless commits are waiting, nothing is changed before open_journal. The proof is repeated once the server can no longer
# change under it.
use constant STEPS => qw(
    end_waiting_commits
    prove
    gather_events
    open_journal
    stand_still
    prove
    catch_up
    attach
    tidy_up
    close_journal
);

# It is run by the server's rebuild; and that has replaced the server's data, as ServerState takes it.
has ends_rebuild => ( is => 'ro', isa => Bool, default => 0 );
has copied_after => ( is => 'ro', isa => Maybe [Str] );

has preparation => ( is => 'lazy', isa => 'MasterHA::Operation::Rejoin::Prepare' );
has plan => ( is => 'rwp', isa => 'MasterHA::Operation::Rejoin::RecoveryPlan', handles => [qw(target new_channel)] );

# Returns 0. The error's kind is 'diverged' if only a rebuild helps, and 'too_early' if a delay has yet to pass.
sub run ($self) {
    fail( $self->config->label . ' is being rebuilt', kind => 'busy' )
        if !$self->ends_rebuild && $self->cluster->is_rebuilding( $self->config->id );
    $self->cluster->state->lock_for_rejoin( $self->config->id );
    my $is_done = eval { $self->_step($_) for STEPS; 1 };
    my $error   = $@;

    # Whichever statement noticed it first, a lost master is the cause.
    $error = $@ if !$is_done && error_kind($error) eq 'unreachable' && !eval { $self->guard->require_master; 1 };
    $self->guard->unlock;
    $self->cluster->state->unlock;
    return $is_done ? 0 : die $error;
}

sub end_waiting_commits ($self) {
    return MasterHA::Operation::Rejoin::WaitingCommits->new( preparation => $self->preparation )->end;
}

sub prove ($self) {
    return $self->_set_plan( MasterHA::Operation::Rejoin::Proof->new( target => $self->preparation->look )->plan );
}

sub gather_events ($self) { return $self->_part('MasterHA::Operation::Rejoin::CatchUp')->gather }
sub open_journal  ($self) { return $self->preparation->open_journal( $self->new_channel ) }

sub stand_still ($self) {
    $self->_recheck;
    return $self->_part('MasterHA::Operation::Rejoin::Demotion')->run;
}

sub catch_up ($self) {
    $self->_recheck;
    return $self->_set_plan( $self->_part('MasterHA::Operation::Rejoin::CatchUp')->run );
}

sub attach ($self) {
    $self->_recheck( is_fed => scalar @{ $self->plan->ranges } );
    return $self->new_channel->attach( $self->plan );
}

sub tidy_up ($self) { return $self->_part('MasterHA::Operation::Rejoin::Cleanup')->run }

sub close_journal ($self) {
    $self->target->journal->close( outcome => { exit_code => 0 } );
    return $self->log->info(
        $self->config->label . ' has rejoined: it replicates from ' . $self->target->master->label . '.' );
}

sub _step ( $self, $name ) {
    $self->guard->check;
    $self->log->debug("Step: $name");
    return $self->$name;
}

sub _recheck ( $self, %how ) {
    return $self->_part('MasterHA::Operation::Rejoin::Recheck')->run(%how);
}

sub _part ( $self, $class ) {
    return $class->new( plan => $self->plan );
}

sub _build_preparation ($self) {
    return $self->prepare( copied_after => $self->copied_after );
}

1;
