package MasterHA::Operation::Rejoin::Demotion;
use MasterHA::Class;

use MasterHA::Cluster::Demote;
use MasterHA::Error qw(best_effort);
use MasterHA::Routing::Vip;
use MasterHA::Server::FencedStart;

# Stops all that could still change the server, and takes from a former master what belongs to that role.

has plan => ( is => 'ro', isa => 'MasterHA::Operation::Rejoin::RecoveryPlan', required => 1, handles => ['target'] );

sub run ($self) {
    my ( $target, $plan ) = ( $self->target, $self->plan );
    $target->guard->verify( $target->server );
    $self->_close_to_writes if $target->snapshot->is_writable || $self->is_semi_sync_source;
    MasterHA::Server::FencedStart->new( server => $target->server )
        ->allow_transactions( $target->journal->is_resumed && $target->deposition && !$plan->is_attached );
    $self->_stop_receiving if $target->channel && !$plan->is_attached;
    return                 if !$target->deposition;
    $self->_stand_events_down;
    $self->_become_semi_sync_replica if $self->should_acknowledge;
    return $self->_give_up_vip;
}

# With nobody to acknowledge them, it would wait on each transaction that it applies.
sub is_semi_sync_source ($self) {
    my $target = $self->target;
    return $target->deposition && $target->snapshot->is_on('rpl_semi_sync_master_enabled');
}

sub should_acknowledge ($self) {
    my ( $target, $name ) = ( $self->target, 'rpl_semi_sync_slave_enabled' );
    return !!0
        if !$target->deposition || !defined $target->snapshot->variable($name) || $target->snapshot->is_on($name);
    return $target->master->is_on('rpl_semi_sync_master_enabled') || $target->deposition->{record}{semi_sync}{settings};
}

sub enabled_events ($self) {
    return $self->target->deposition ? $self->target->server->events->enabled : ();
}

# Semi-sync goes last: its end tells whoever is still waiting that they have committed.
sub _close_to_writes ($self) {
    my ( $target, $server ) = ( $self->target, $self->target->server );
    MasterHA::Cluster::Demote->new( server => $server )->run;
    $target->log->info( $target->label . ' is read-only now.' ) if $target->snapshot->is_writable;
    return $self->is_semi_sync_source ? $server->semi_sync->turn_off : ();
}

# A former master's channel is from before its term, so its relay log is of no use.
sub _stop_receiving ($self) {
    my ( $plan, $replication ) = ( $self->plan, $self->plan->new_channel->replication );
    return $replication->stop if $self->target->deposition && !$plan->is_under_way && !$plan->match;
    return $self->target->channel->receiver_runs ? $replication->stop_receiver : ();
}

# The scheduler comes back with the next restart, so the events themselves must stand down.
sub _stand_events_down ($self) {
    my ( $target, @enabled ) = ( $self->target, $self->enabled_events );
    if (@enabled) {
        $target->log->info(
            $target->label . ': turning off the events ' . join( ', ', map { $_->{name} } @enabled ) . '.' );
        $self->target->server->events->stand_down(@enabled);
    }
    return if $target->server->accounts->can_see_events;
    $target->server->set_globals( event_scheduler => 'OFF' )
        if ( $target->snapshot->variable('event_scheduler') // q{} ) eq 'ON';
    return $target->log->warning(
        $target->label . ': our account lacks the EVENT privilege. If it has scheduled events, disable them there.' );
}

# The setting counts from the IO thread's next start.
sub _become_semi_sync_replica ($self) {
    my $target = $self->target;
    $self->plan->new_channel->replication->stop_receiver if $target->channel;
    return $target->server->set_globals( rpl_semi_sync_slave_enabled => 'ON' );
}

sub _give_up_vip ($self) {
    my ( $target, $config ) = ( $self->target, $self->target->config );
    return if !$target->deposition->{commit}{fence}{keeps_vip} || $config->ssh_ip eq $target->master->config->ssh_ip;
    my $vip = MasterHA::Routing::Vip->new( cluster => $target->cluster );

    # Neighbours may have learnt the old place again, so the master announces it once more.
    return best_effort { $vip->remove_from($config); $vip->add_to( $target->master->config ) } $target->log;
}

1;
