package MasterHA::Decision::LeaseHealth;
use MasterHA::Class;

use MasterHA::Decision::Finding qw(finding);
use MasterHA::Decision::Lease   qw(can_be_held outlasts_manager);

# Can the master's host hold a lease, and which replicas can renew it?

has hosts => ( is => 'ro', isa => 'MasterHA::Decision::HostHealth', required => 1, handles => ['topology'] );

# By id: { host, port, address, source, is_with_manager }, for those whose contact with the master's host has been tried
# from both ends.
sub routes ($self) {
    return { map { $_->id => $self->_route($_) } grep { $self->_route($_) } $self->topology->replicas };
}

sub why_no_lease ($self) {
    my ( $hosts, $master, @voters ) = ( $self->hosts, $self->topology->master, $self->_receiving );
    return 'fence=off is set'                    if !$master->config->fence;
    return 'its host cannot be reached over SSH' if !$hosts->works( $master, 'hello' );
    my $process = $hosts->answer( $master, 'identify' );
    return $process->{why} // $process->{error} // 'its process is not known' if !$process->{identity};
    my $error = $hosts->answer( $master, 'holder' )->{error};
    return $error if defined $error;
    return undef  if can_be_held( scalar( grep { outlasts_manager( $self->_route($_) ) } @voters ), scalar @voters );
    return $self->_needs_managers_host
        ? "only a replica on the manager's own host could renew it, and losing that host would stop the master"
        : 'too few replicas could renew it';
}

# What keeps the fence from working keeps the lease from it too, and is reported there.
sub findings ($self) {
    my $master  = $self->topology->master or return;
    my @stopped = map { $self->_of_stopped( $_, $_ == $master ) } grep { $_->is_dead } @{ $self->topology->snapshots };
    return @stopped if !$master->is_alive || !$master->config->fence;
    return @stopped if !$self->hosts->answer( $master, 'identify' )->{identity};
    return @stopped, $self->_of_contact, $self->_of_placement;
}

# For a check that is no manager's: what one has left behind that was lost, or frozen and then killed.
sub leftovers ($self) {
    my $master = $self->topology->master or return;
    my ( $fence, $holder ) = map { $self->hosts->answer( $master, $_ ) } qw(check_fence holder);
    my $is_armed = ( $fence->{role} // q{} ) eq 'armed' && !$fence->{has_restarted};
    my $remedy   = 'A manager that starts takes that over';
    return finding(
        warning => 'lease_unattended',
        $master,
        'no manager renews its lease, so it is stopped if it loses most of its replicas'
            . ( $is_armed ? ', and it restarts read-only' : q{} ),
        "$remedy. Or end the process 'masterha_node lease' on its host"
            . ( $is_armed ? ", and remove $fence->{found}" : q{} )
    ) if $holder->{is_unattended};
    return if !$is_armed || ( $holder->{state} // q{} ) ne 'none';
    return finding(
        note => 'armed_unattended',
        $master, "no manager holds its lease, yet $fence->{found} makes it restart read-only",
        "$remedy. Or remove that file"
    );
}

sub _of_stopped ( $self, $server, $is_master ) {
    return if ( $self->hosts->answer( $server, 'holder' )->{state} // q{} ) ne 'stopped';
    return finding(
        warning => 'stopped_by_lease',
        $server,
        'its lease has run out, and has stopped its mysqld with SIGSTOP',
        $is_master
        ? 'masterha_manager lets it go on if nobody has been promoted. By hand: send it SIGCONT'
        : 'Run masterha_rejoin for it, or send it SIGKILL. SIGCONT, which systemctl sends too, may let it take writes',
        is_alarm => $is_master ? 1 : 0
    );
}

sub _of_placement ($self) {
    return if !$self->_needs_managers_host;
    return finding(
        warning => 'no_lease',
        $self->topology->master, 'it has no lease: ' . $self->why_no_lease,
        'If it is cut off, it goes on taking writes. Run the manager on a host of its own, or add a replica'
    );
}

sub _needs_managers_host ($self) {
    my @routes = map { $self->_route($_) } $self->_receiving;
    return can_be_held( scalar( grep { $_ } @routes ),                    scalar @routes )
        && !can_be_held( scalar( grep { outlasts_manager($_) } @routes ), scalar @routes );
}

sub _of_contact ($self) {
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

# A manager on the master's own host is not lost without the master.
sub _route ( $self, $replica ) {
    my $route           = $self->hosts->answer( $replica, 'lease' )->{route} // return undef;
    my $is_with_manager = $self->_is_our_host($replica) && !$self->_is_our_host( $self->topology->master );
    return { %$route, is_with_manager => $is_with_manager ? 1 : 0 };
}

sub _is_our_host ( $self, $server ) {
    return ( $self->hosts->answer( $server, 'hello' )->{machine} // q{} ) eq $self->hosts->machine;
}

sub _why_no_route ( $self, $replica ) {
    return $self->hosts->answer( $replica, 'lease' )->{error} // 'it was not tried';
}

1;
