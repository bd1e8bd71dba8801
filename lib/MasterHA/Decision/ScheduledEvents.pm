package MasterHA::Decision::ScheduledEvents;
use MasterHA::Class;

use Types::Standard qw(ArrayRef HashRef Maybe);

# Which scheduled events may a failover enable? On a replica, those that ran on the master look like those that did not.

# On the new master, as Server::Events->all gives them.
has events => ( is => 'ro', isa => ArrayRef [HashRef], required => 1 );

# The old master's Server::Events->schedule; undef if nobody has seen it lately.
has schedule => ( is => 'ro', isa => Maybe [HashRef] );

sub to_enable ($self) {
    return grep { $self->_is_known($_) && $self->_was_enabled($_) && !$_->{is_overdue} } $self->_waiting;
}

# It is not known whether they were enabled; or they were to run once, and may have.
sub in_doubt ($self) {
    return grep { !$self->_is_known($_) || $self->_was_enabled($_) && $_->{is_overdue} } $self->_waiting;
}

# Enabled here, but not on the old master. They must not begin to run when the scheduler does.
sub strays ($self) {
    return grep { $_->{is_enabled} && !$self->_was_enabled($_) } @{ $self->events };
}

sub needs_scheduler ($self) {
    return !!0 if !$self->schedule || !$self->schedule->{scheduler_runs};
    return !!( $self->to_enable || grep { $_->{is_enabled} && $self->_was_enabled($_) } @{ $self->events } );
}

sub _waiting ($self) {
    return grep { $_->{is_standing_by} } @{ $self->events };
}

sub _recorded ( $self, $event ) {
    return $self->schedule && $self->schedule->{events}{ $event->{name} };
}

sub _was_enabled ( $self, $event ) {
    my $recorded = $self->_recorded($event);
    return $recorded && $recorded->{is_enabled};
}

# A replicated ALTER EVENT brings the master's time with it.
sub _is_known ( $self, $event ) {
    my $recorded = $self->_recorded($event);
    return $recorded && $event->{altered_at} <= $recorded->{altered_at};
}

1;
