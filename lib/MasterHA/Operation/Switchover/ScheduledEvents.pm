package MasterHA::Operation::Switchover::ScheduledEvents;
use MasterHA::Class;
extends 'MasterHA::Operation::Switchover::Part';

use Types::Standard qw(Bool);

# Moves the scheduled events. A replica cannot tell which of them were enabled, so the journal has their names.

# The new master's scheduler; undefined until the events have moved.
has runs_events => ( is => 'rwp', isa => Bool );

sub enabled ($self) {
    return $self->old_master->server->events->enabled;
}

sub are_moving ($self) {
    return !!( () = $self->_names );
}

# Before the block, in which they cannot be altered. Takes those that are enabled.
sub stand_down ( $self, @enabled ) {
    return if !@enabled;
    my $events = $self->old_master->server->events;
    $self->_prove_schedulers_can_be_set;
    $self->journal->note( events => [ map { $_->{name} } @enabled ] );
    $events->stand_down(@enabled);

    # One that was due meanwhile has run, and must not run again.
    my %is_spent = map  { $_->{name} => 1 } grep { $_->{is_spent} } $events->all;
    my @live     = grep { !$is_spent{$_} } $self->_names;
    $self->journal->note( events => \@live ) if @live < @enabled;
    return $self->log->info( sprintf '%s: disabled %d event(s).', $self->old_master->label, scalar @enabled );
}

# The two masters exchange their event_scheduler settings.
sub start ($self) {
    my ( $old, $new ) = ( $self->old_master, $self->new_master );
    my %is_wanted = map { $_ => 1 } $self->_names or return;
    $self->members->hold($new);
    my $events = $new->server->events;
    my @all    = $events->all;
    my @strays = grep { $_->{is_enabled} && !$is_wanted{ $_->{name} } } @all;
    $self->log->warning( $new->label . ": disabling the event $_->{name}, which did not run on the old master." )
        for @strays;
    $events->stand_down(@strays);

    _set_scheduler( $new, 0 ) if !$old->was_on('event_scheduler');
    $events->enable( grep { !$_->{is_enabled} } grep { delete $is_wanted{ $_->{name} } } @all );
    _set_scheduler( $new, 1 ) if $old->was_on('event_scheduler');
    $self->_set_runs_events( $old->was_on('event_scheduler') ? 1 : 0 );
    $self->log->info(
        $new->label . ': enabled the events ' . join( ', ', grep { !$is_wanted{$_} } $self->_names ) . '.' );
    _set_scheduler( $old, 0 ) if !$new->was_on('event_scheduler') && $old->server->is_connected;
    return;
}

sub put_back ($self) {
    my %is_wanted = map { $_ => 1 } $self->_names or return;
    my $events    = $self->old_master->server->events;
    return $events->enable( grep { $is_wanted{ $_->{name} } && !$_->{is_enabled} && !$_->{is_spent} } $events->all );
}

# It takes a privilege that nothing else here needs. Each server whose setting will change is given the one that it has.
sub _prove_schedulers_can_be_set ($self) {
    my ( $old, $new ) = ( $self->old_master, $self->new_master );
    return if !( $old->was_on('event_scheduler') xor $new->was_on('event_scheduler') );
    $_->server->set_globals( event_scheduler => $_->globals->{event_scheduler} )
        for grep { $_->globals->{event_scheduler} ne 'DISABLED' } $new, $old->was_on('event_scheduler') ? $old : ();
    return;
}

sub _names ($self) {
    return @{ $self->journal->get('events') // [] };
}

sub _set_scheduler ( $member, $is_on ) {
    my ( $now, $wanted ) = ( $member->server->snapshot->variable('event_scheduler'), $is_on ? 'ON' : 'OFF' );
    return if $now eq $wanted || $now eq 'DISABLED';
    return $member->server->set_globals( event_scheduler => $wanted );
}

1;
