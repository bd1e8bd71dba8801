package MasterHA::Report::Timeline;
use MasterHA::Class;

use List::Util            qw(sum0);
use MasterHA::Node::Clock qw(now);
use MasterHA::Trips       qw(trips_so_far);
use Types::Standard       qw(ArrayRef Int Num);

# How long each step of an operation took, and how many round trips in a row.

# [ { step, ms, trips } ]
has steps  => ( is => 'ro', isa => ArrayRef, default => sub { [] } );
has _since => ( is => 'rw', isa => Num,      default => sub { now() } );
has _trips => ( is => 'rw', isa => Int,      default => sub { trips_so_far() } );

sub add ( $self, $step, $seconds, $trips = 0 ) {
    push @{ $self->steps }, { step => $step, ms => 0 + sprintf( '%.1f', 1000 * $seconds ), trips => $trips };
    return;
}

# The step that has just ended.
sub mark ( $self, $step ) {
    $self->add( $step, now() - $self->_since, trips_so_far() - $self->_trips );
    $self->_trips( trips_so_far() );
    $self->_since( now() );
    return;
}

sub text ($self) {
    return 'Timeline (ms): ' . join ', ', map { sprintf '%s %.0f', $_->{step} =~ tr/_/ /r, $_->{ms} } @{ $self->steps };
}

# Nothing for a history that has no counts.
sub trips_text ($self) {
    my @steps = grep { $_->{trips} } @{ $self->steps } or return;
    return sprintf 'Round trips in a row: %d (%s)', sum0( map { $_->{trips} } @steps ), join ', ',
        map { $_->{step} =~ tr/_/ /r . " $_->{trips}" } @steps;
}

sub lines ($self) {
    return $self->text, $self->trips_text;
}

1;
