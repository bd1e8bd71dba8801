package MasterHA::Decision::LeaseHealth;
use MasterHA::Class;

use MasterHA::Decision::Finding qw(finding);
use MasterHA::Decision::Lease   qw(can_be_held);

# Can the master's host hold a lease, and which replicas can renew it?

has hosts => ( is => 'ro', isa => 'MasterHA::Decision::HostHealth', required => 1, handles => ['topology'] );

# By id: { host, port, address, source }, for those whose contact with the master's host has been tried from both ends.
sub routes ($self) {
    return { map { $_->id => $self->_route($_) } grep { $self->_route($_) } $self->topology->replicas };
}

sub why_no_lease ($self) {
    my ( $hosts, $master, @voters ) = ( $self->hosts, $self->topology->master, $self->_receiving );
    return 'fence=off is set'                    if !$master->config->fence;
    return 'its host cannot be reached over SSH' if !$hosts->works( $master, 'hello' );
    my $process = $hosts->answer( $master, 'identify' );
    return $process->{why} // $process->{error} // 'its process is not known' if !$process->{identity};
    return undef if can_be_held( scalar( grep { $self->_route($_) } @voters ), scalar @voters );
    return 'too few replicas could renew it';
}

# What keeps the fence from working keeps the lease from it too, and is reported there.
sub findings ($self) {
    my $master = $self->topology->master;
    return if !$master || !$master->is_alive || !$master->config->fence;
    return if !$self->hosts->answer( $master, 'identify' )->{identity};
    my $outcome =
        defined $self->why_no_lease
        ? 'A master that is cut off would go on taking writes'
        : 'Losing the manager and another replica would stop the master';
    return map {
        finding(
            warning => 'no_lease_contact',
            $_, "it cannot renew the master's lease: " . $self->_why_no_route($_),
            "$outcome. Let the master's host connect to its MySQL port, with no address translation"
        )
    } grep { !$self->_route($_) && $self->hosts->works( $_, 'hello' ) } $self->_receiving;
}

sub _receiving ($self) {
    return grep { $_->channel->is_receiving } $self->topology->replicas;
}

sub _route ( $self, $replica ) {
    return $self->hosts->answer( $replica, 'lease' )->{route};
}

sub _why_no_route ( $self, $replica ) {
    return $self->hosts->answer( $replica, 'lease' )->{error} // 'it was not tried';
}

1;
