package MasterHA::Operation::Failover::Follower;
use MasterHA::Class;
extends 'MasterHA::Operation::Failover::Part';

use MasterHA::Error qw(attempt fail);
use MasterHA::Operation::Failover::Recheck;
use Types::Standard qw(Bool HasMethods Maybe);

# Takes one of the other survivors to the new master: catch it up if need be, then CHANGE MASTER.

has survivor => ( is => 'ro', isa => 'MasterHA::Recovery::Replica', required => 1 );
has attach   => ( is => 'ro', isa => 'MasterHA::Cluster::Repoint',  required => 1 );

# The new master's binlog holds all that it lacks.
has is_supplied => ( is => 'ro', isa => Bool, default => 0 );

has should_repoint => ( is => 'ro', isa => Bool, default => 1 );

# What it must have fetched from the new master before it counts as recovered.
has awaited_gtids => ( is => 'ro', isa => Maybe [ HasMethods ['text'] ] );

sub run ($self) {
    my $survivor = $self->survivor;
    my $catch_up = $self->survivors->catch_up_of($survivor);
    if ( !$survivor->refresh->points_at( $self->_address ) ) {
        $self->_require_untouched;
        $self->_prepare($catch_up);
        return $catch_up->leave if !$self->should_repoint;
        if ( my $error = attempt { $self->_repoint } ) {
            attempt { $catch_up->leave };
            die $error;
        }
    }
    $self->attach->start( $survivor->replication );
    return if !$self->awaited_gtids || $survivor->settings->{delay};
    return $survivor->applier->reach(
        'catching up with the new master',
        gtids => $self->awaited_gtids,
        watch => sub ($channel) {
            fail( $survivor->label . ': ' . $channel->receiver_error )
                if !$channel->receiver_runs && $channel->receiver_errno;
        },
    );
}

sub _require_untouched ($self) {
    my ( $survivor, $survivors ) = ( $self->survivor, $self->survivors );
    $survivors->guard->verify( $survivor->server );
    my $why = MasterHA::Operation::Failover::Recheck->new( survivors => $survivors )
        ->judge( $survivor->config, $survivor->channel, $survivor->server->is_writable )->contradiction // return;
    fail("someone else has changed it: $why");
}

sub _prepare ( $self, $catch_up ) {
    my $survivor = $self->survivor;
    my $why      = $survivor->channel->applier_error;
    fail( $survivor->label . ": its SQL thread stopped with $why" ) if $why;

    # Stopping it is how one keeps a mistake from a delayed replica.
    fail( $survivor->label . ': it is delayed, and its SQL thread is stopped, maybe on purpose' )
        if $survivor->settings->{delay} && !$survivor->origin->{applier_ran};
    $survivor->stop_receiver;
    if ( !$self->is_supplied ) {
        $self->_refuse_to_shorten_delay if $survivor->settings->{delay};
        return $catch_up->run;
    }

    # It can fetch its backlog again, so that is applied first only where stopping could hurt.
    $catch_up->finish_earlier_replay;
    return                                      if !$survivor->channel->applier_runs;
    return $survivor->replication->stop_applier if $survivor->settings->{delay} && $survivor->has_backlog;
    return $survivor->settle;
}

sub _refuse_to_shorten_delay ($self) {
    my $survivor = $self->survivor;
    my $received = $survivor->received;
    return if $received && !$survivor->has_backlog && !$self->tail->route_from($received)->{last_commit};
    fail( sprintf '%s: it is delayed by %d s, and catching up now would shorten that',
        $survivor->label, $survivor->settings->{delay} );
}

sub _repoint ($self) {
    my ( $survivor, $survivors ) = ( $self->survivor, $self->survivors );
    $survivors->protect_relay_logs($survivor) if !$survivors->is_spooled;
    return $survivor->change(
        $self->attach->login, %{ $self->_address },
        $survivor->own_settings,
        $survivor->start_at( $survivors->uses_gtid, $survivors->journal->get('commit')->{start_position} ),
    );
}

sub _address ($self) {
    return $self->journal->get('commit')->{addresses}{ $self->survivor->id };
}

1;
