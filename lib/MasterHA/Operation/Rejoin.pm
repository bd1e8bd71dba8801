package MasterHA::Operation::Rejoin;
use MasterHA::Class;

use MasterHA::Error qw(attempt error_kind fail);
use MasterHA::Operation::Rejoin::CatchUp;
use MasterHA::Operation::Rejoin::Cleanup;
use MasterHA::Operation::Rejoin::Demotion;
use MasterHA::Operation::Rejoin::MasterGuard;
use MasterHA::Operation::Rejoin::Prepare;
use MasterHA::Operation::Rejoin::Proof;
use MasterHA::Operation::Rejoin::Recheck;
use MasterHA::Operation::Rejoin::WaitingCommits;
use Types::Standard qw(Bool);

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

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1, handles => ['log'] );
has config => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1 );
has guard => (
    is      => 'ro',
    isa     => 'MasterHA::Operation::Rejoin::MasterGuard',
    default => sub { MasterHA::Operation::Rejoin::MasterGuard->new }
);

# It is run by the server's rebuild; and that has replaced the server's data.
has [qw(ends_rebuild is_rebuilt)] => ( is => 'ro', isa => Bool, default => 0 );

has opening => ( is => 'lazy', isa => 'MasterHA::Operation::Rejoin::Prepare' );
has route => ( is => 'rwp', isa => 'MasterHA::Operation::Rejoin::RecoveryPlan', handles => [qw(scene link)] );

# Returns 0. The error's kind is 'diverged' if only a rebuild helps, and 'too_early' if a delay has yet to pass.
sub run ($self) {
    fail( $self->config->label . ' is being rebuilt', kind => 'busy' )
        if !$self->ends_rebuild && $self->cluster->is_rebuilding( $self->config->id );
    $self->cluster->state->lock_for_rejoin( $self->config->id );
    my $is_done = eval { $self->_step($_) for STEPS; 1 };
    my $error   = $@;

    # Whichever statement noticed it first, a lost master is the cause.
    $error = attempt { $self->guard->require_master } || $error if !$is_done && error_kind($error) eq 'unreachable';
    $self->guard->unlock;
    $self->cluster->state->unlock;
    return $is_done ? 0 : die $error;
}

sub end_waiting_commits ($self) {
    return MasterHA::Operation::Rejoin::WaitingCommits->new( opening => $self->opening )->end;
}

sub prove ($self) {
    return $self->_set_route( MasterHA::Operation::Rejoin::Proof->new( scene => $self->opening->look )->route );
}

sub gather_events ($self) { return $self->_part('MasterHA::Operation::Rejoin::CatchUp')->gather }
sub open_journal  ($self) { return $self->opening->open_journal( $self->link ) }

sub stand_still ($self) {
    $self->_recheck;
    return $self->_part('MasterHA::Operation::Rejoin::Demotion')->run;
}

sub catch_up ($self) {
    $self->_recheck;
    return $self->_set_route( $self->_part('MasterHA::Operation::Rejoin::CatchUp')->run );
}

sub attach ($self) {
    $self->_recheck( is_fed => scalar @{ $self->route->legs } );
    return $self->link->attach( $self->route );
}

sub tidy_up ($self) { return $self->_part('MasterHA::Operation::Rejoin::Cleanup')->run }

sub close_journal ($self) {
    $self->scene->journal->close( outcome => { exit_code => 0 } );
    return $self->log->info(
        $self->config->label . ' has rejoined: it replicates from ' . $self->scene->master->label . '.' );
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
    return $class->new( route => $self->route );
}

sub _build_opening ($self) {
    return MasterHA::Operation::Rejoin::Prepare->new(
        caller_cluster => $self->cluster,
        map { $_ => $self->$_ } qw(config guard is_rebuilt)
    );
}

1;
