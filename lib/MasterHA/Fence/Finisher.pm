package MasterHA::Fence::Finisher;
use MasterHA::Class;
extends 'MasterHA::Fence::Heir';

use MasterHA::Error          qw(error_text);
use MasterHA::Fence::Stopped qw(end_if_stopped);

# A SIGCONT lets a master that its lease has stopped take writes again. This process outlives
# the command that has replaced such a master, to end it as soon as its host answers.

sub start ($self) {
    my $prepare = sub ( $cluster, $ ) {
        return sub () { defined end_if_stopped( $cluster, $self->config ) };
    };
    my $error = $self->leave( 'masterha fence ' . $self->cluster->config->app, $prepare );
    return $error && $self->log->warning( 'No process waits to end ' . $self->label . ': ' . error_text($error) );
}

1;
