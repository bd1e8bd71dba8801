package MasterHA::Operation::Rejoin::MasterGuard;
use MasterHA::Class;
extends 'MasterHA::Cluster::Locks';

use MasterHA::Error       qw(attempt fail);
use MasterHA::Node::Clock qw(now);
use Types::Standard       qw(InstanceOf Maybe Num);

# A guard that also gives up when the master stops answering: its failover needs the locks that we hold.

use constant LOOK_SECONDS => 0.5;

has master => ( is => 'rw', isa => Maybe [ InstanceOf ['MasterHA::Server'] ] );
has _looked_at => ( is => 'rw', isa => Num, default => 0 );

sub check ($self) {
    $self->SUPER::check;
    return now() - $self->_looked_at < LOOK_SECONDS ? () : $self->require_master;
}

sub require_master ($self) {
    my $master = $self->master or return;
    $self->_looked_at( now() );
    attempt { $self->verify($master) } or return;
    fail( $master->label . ' has stopped answering, so this makes way for a failover. Run it again afterwards',
        kind => 'lock' );
}

# For putting things back after a signal.
sub stand_down ($self) {
    $self->master(undef);
    $self->signal(undef);
    return;
}

1;
