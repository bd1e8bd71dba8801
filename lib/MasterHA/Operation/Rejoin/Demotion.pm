package MasterHA::Operation::Rejoin::Demotion;
use MasterHA::Class;

use MasterHA::Cluster::Demote;
use MasterHA::Error qw(best_effort);
use MasterHA::Routing::Vip;
use MasterHA::Server::FencedStart;

# Stops all that could still change the server, and takes from a former master what belongs to that role.

has route => ( is => 'ro', isa => 'MasterHA::Operation::Rejoin::RecoveryPlan', required => 1, handles => ['scene'] );

sub run ($self) {
    my ( $scene, $route ) = ( $self->scene, $self->route );
    $scene->guard->verify( $scene->server );
    $self->_close_to_writes if $scene->snapshot->is_writable || $self->is_semi_sync_source;
    MasterHA::Server::FencedStart->new( server => $scene->server )
        ->allow_transactions( $scene->journal->is_resumed && $scene->deposition && !$route->is_attached );
    $self->_stop_receiving if $scene->channel && !$route->is_attached;
    return                 if !$scene->deposition;
    $self->_stand_events_down;
    $self->_become_acknowledger if $self->should_acknowledge;
    return $self->_give_up_vip;
}

# With nobody to acknowledge them, it would wait on each transaction that it applies.
sub is_semi_sync_source ($self) {
    my $scene = $self->scene;
    return $scene->deposition && $scene->snapshot->is_on('rpl_semi_sync_master_enabled');
}

sub should_acknowledge ($self) {
    my ( $scene, $name ) = ( $self->scene, 'rpl_semi_sync_slave_enabled' );
    return !!0 if !$scene->deposition || !defined $scene->snapshot->variable($name) || $scene->snapshot->is_on($name);
    return $scene->master->is_on('rpl_semi_sync_master_enabled') || $scene->deposition->{record}{semi_sync}{settings};
}

sub enabled_events ($self) {
    return $self->scene->deposition ? $self->scene->server->events->enabled : ();
}

# Semi-sync goes last: its end tells whoever is still waiting that they have committed.
sub _close_to_writes ($self) {
    my ( $scene, $server ) = ( $self->scene, $self->scene->server );
    MasterHA::Cluster::Demote->new( server => $server )->run;
    $scene->log->info( $scene->label . ' is read-only now.' ) if $scene->snapshot->is_writable;
    return $self->is_semi_sync_source ? $server->semi_sync->turn_off : ();
}

# A former master's channel is from before its term, so its relay log is of no use.
sub _stop_receiving ($self) {
    my ( $route, $replication ) = ( $self->route, $self->route->link->replication );
    return $replication->stop if $self->scene->deposition && !$route->is_under_way && !$route->bridge;
    return $self->scene->channel->receiver_runs ? $replication->stop_receiver : ();
}

# The scheduler comes back with the next restart, so the events themselves must stand down.
sub _stand_events_down ($self) {
    my ( $scene, @enabled ) = ( $self->scene, $self->enabled_events );
    if (@enabled) {
        $scene->log->info(
            $scene->label . ': turning off the events ' . join( ', ', map { $_->{name} } @enabled ) . '.' );
        $self->scene->server->events->stand_down(@enabled);
    }
    return if $scene->server->accounts->can_see_events;
    $scene->server->set_globals( event_scheduler => 'OFF' )
        if ( $scene->snapshot->variable('event_scheduler') // q{} ) eq 'ON';
    return $scene->log->warning(
        $scene->label . ': our account lacks the EVENT privilege. If it has scheduled events, disable them there.' );
}

# The setting counts from the IO thread's next start.
sub _become_acknowledger ($self) {
    my $scene = $self->scene;
    $self->route->link->replication->stop_receiver if $scene->channel;
    return $scene->server->set_globals( rpl_semi_sync_slave_enabled => 'ON' );
}

sub _give_up_vip ($self) {
    my ( $scene, $config ) = ( $self->scene, $self->scene->config );
    return if !$scene->deposition->{commit}{fence}{keeps_vip} || $config->ssh_ip eq $scene->master->config->ssh_ip;
    my $vip = MasterHA::Routing::Vip->new( cluster => $scene->cluster );

    # Neighbours may have learnt the old place again, so the master announces it once more.
    return best_effort { $vip->remove_from($config); $vip->add_to( $scene->master->config ) } $scene->log;
}

1;
