package MasterHA::Report::Timeline;
use MasterHA::Class;

use MasterHA::Node::Clock qw(now);
use Types::Standard       qw(ArrayRef Num);

# How long each step of an operation took.

# [ { step, ms } ]
has steps  => ( is => 'ro', isa => ArrayRef, default => sub { [] } );
has _since => ( is => 'rw', isa => Num,      default => sub { now() } );

sub add ( $self, $step, $seconds ) {
    push @{ $self->steps }, { step => $step, ms => 0 + sprintf '%.1f', 1000 * $seconds };
    return;
}

# The step that has just ended.
sub mark ( $self, $step ) {
    $self->add( $step, now() - $self->_since );
    $self->_since( now() );
    return;
}

sub text ($self) {
    return 'Timeline (ms): ' . join ', ', map { sprintf '%s %.0f', $_->{step} =~ tr/_/ /r, $_->{ms} } @{ $self->steps };
}

1;
