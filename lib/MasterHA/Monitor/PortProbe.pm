package MasterHA::Monitor::PortProbe;
use MasterHA::Class;

use MasterHA::Node::Clock qw(now);
use MasterHA::Node::Probe::Knock;
use Types::Standard qw(ArrayRef Bool Enum Maybe Num);

# The manager's own knocks at the master's port. They overlap: a long one gives a slow master the whole window
# to greet us, and a new one notices a repaired network sooner than TCP's retries would.

has config => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1 );

# Where we cannot even knock (no route, no descriptor left), only a witness can make that count as silence.
has has_witness => ( is => 'ro', isa => Bool, required => 1 );

has state       => ( is => 'rw', isa => Maybe [ Enum [qw(answers refused silent)] ] );
has _knocks     => ( is => 'rw', isa => ArrayRef, default => sub { [] } );
has _started_at => ( is => 'rw', isa => Num,      default => -9**9 );

# Its host has taken a connection that is still waiting for a greeting.
sub accepts ($self) {
    return !!grep { $_->is_connected } @{ $self->_knocks };
}

sub poll ( $self, %timing ) {
    my $is_quick = !@{ $self->_knocks } && ( $self->state // 'refused' ) eq 'refused';
    if ( now() - $self->_started_at >= $timing{ $is_quick ? 'quick_pace' : 'pace' } ) {
        $self->_started_at( now() );
        push @{ $self->_knocks },
            MasterHA::Node::Probe::Knock->start(
            host    => $self->config->ip,
            port    => $self->config->port,
            timeout => $timing{timeout}
            );
    }
    my ( @open, @answers );
    $_->is_ready ? push @answers, $_->answer : push @open, $_ for @{ $self->_knocks };
    $self->_knocks( \@open );
    return if !@answers;
    my $is_alive = grep { $_->{answer} eq 'alive' } @answers;
    return $self->state(undef) if !$is_alive && $answers[-1]{answer} eq 'unknown' && !$self->has_witness;
    return $self->state( $is_alive ? 'answers' : $answers[-1]{refused} ? 'refused' : 'silent' );
}

1;
