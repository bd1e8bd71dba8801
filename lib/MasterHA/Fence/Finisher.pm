package MasterHA::Fence::Finisher;
use MasterHA::Class;

use MasterHA::Cluster;
use MasterHA::Decision::Lease qw(LIFETIME_SECONDS);
use MasterHA::Error           qw(attempt error_text);
use MasterHA::Fence::Reopening;
use MasterHA::Fence::Stopped qw(end_if_stopped);
use MasterHA::Node::Clock    qw(now seconds_left);
use MasterHA::Node::Detach   qw(detach);
use Time::HiRes              ();

# A SIGCONT lets a master that its lease has stopped take writes again. This process outlives
# the command that has replaced such a master, to end it as soon as its host answers.

use constant LOOK_SECONDS => 0.5;

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster',        required => 1, handles => ['log'] );
has config  => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1, handles => ['label'] );

sub start ($self) {
    my $error = attempt {
        my $move = $self->_last_move;
        detach( 'masterha fence ' . $self->cluster->config->app,
            [], sub ($started) { $started->(); $self->_run($move) } );
    };
    return $error && $self->log->warning( 'No process waits to end ' . $self->label . ': ' . error_text($error) );
}

# After another promotion it could be the master again. The command's sessions are not ours.
sub _run ( $self, $move ) {
    my $cluster  = MasterHA::Cluster->new( config => $self->cluster->config, log => $self->log );
    my $deadline = now() + LIFETIME_SECONDS;
    while ( seconds_left($deadline) && -d $cluster->state->workdir && $self->_last_move eq $move ) {
        return if defined end_if_stopped( $cluster, $self->config );
        Time::HiRes::sleep(LOOK_SECONDS);
    }
    return;
}

sub _last_move ($self) {
    return MasterHA::Fence::Reopening->last_promotion_id( $self->cluster->state );
}

1;
