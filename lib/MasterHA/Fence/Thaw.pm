package MasterHA::Fence::Thaw;
use MasterHA::Class;
extends 'MasterHA::Fence::Heir';

use MasterHA::Error qw(error_text or_undef);
use MasterHA::Fence::Lease;
use MasterHA::Node::Clock qw(now);

# A manager exits when its failover is refused, and a master that the lease has stopped would stay so after the network
# is back. This process outlives the manager to let it go on, by the manager's own rules.

sub start ($self) {
    my $title = 'masterha thaw ' . $self->cluster->config->app;
    my $error = $self->leave( $title, sub (@given) { $self->_look_with(@given) } );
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

sub _look_with ( $self, $cluster, $move ) {
    my $lease     = MasterHA::Fence::Lease->new( cluster => $cluster, config => $self->config, known_move => $move );
    my $needed_at = now();
    return sub () {
        if ( or_undef { $lease->look_for_return } ) {
            $lease->leave;
            return !!1;
        }

        # One that is still held may be about to run out.
        my $state = $lease->state // 'unknown';
        $needed_at = now() if $state ne 'held';
        return $state eq 'none' || now() - $needed_at > 2 * $lease->seconds;
    };
}

1;
