package MasterHA::Fence::Thaw;
use MasterHA::Class;

use MasterHA::Cluster;
use MasterHA::Decision::Lease qw(LIFETIME_SECONDS);
use MasterHA::Error           qw(attempt error_text or_undef);
use MasterHA::Fence::Lease;
use MasterHA::Fence::Reopening;
use MasterHA::Node::Clock  qw(now seconds_left);
use MasterHA::Node::Detach qw(detach);
use Time::HiRes            ();

# A manager exits when its failover is refused, and a master that the lease has stopped would stay so after the network
# is back. This process outlives the manager to let it go on, by the manager's own rules.

use constant LOOK_SECONDS => 0.5;

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster',        required => 1, handles => ['log'] );
has config  => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1, handles => ['label'] );

sub start ($self) {
    my $title = 'masterha thaw ' . $self->cluster->config->app;
    my $error = attempt {
        my $move = $self->_last_move;
        detach( $title, [], sub ($started) { $started->(); $self->_run($move) } );
    };
    return $self->log->warning(
              $self->label
            . ' may have been stopped by its lease. '
            . (
            $error
            ? 'No process waits for it (' . error_text($error) . '). '
            : "For an hour the process '$title' lets it go on once its host answers, unless it is replaced. "
            )
            . 'So does the next masterha_manager.'
    );
}

# The manager's sessions are not ours.
sub _run ( $self, $move ) {
    my $cluster = MasterHA::Cluster->new( config => $self->cluster->config, log => $self->log );
    my $lease   = MasterHA::Fence::Lease->new( cluster => $cluster, config => $self->config, known_move => $move );
    my ( $deadline, $needed_at ) = ( now() + LIFETIME_SECONDS, now() );
    while ( seconds_left($deadline) && -d $cluster->state->workdir && $self->_last_move eq $move ) {
        return $lease->leave if or_undef { $lease->look_for_return };

        # One that is still held may be about to run out.
        my $state = $lease->state // 'unknown';
        $needed_at = now() if $state ne 'held';
        last if $state eq 'none' || now() - $needed_at > 2 * $lease->seconds;
        Time::HiRes::sleep(LOOK_SECONDS);
    }
    return;
}

sub _last_move ($self) {
    return MasterHA::Fence::Reopening->last_promotion_id( $self->cluster->state );
}

1;
