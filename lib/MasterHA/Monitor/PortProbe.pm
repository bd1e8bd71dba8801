package MasterHA::Monitor::PortProbe;
use MasterHA::Class;

use List::Util            qw(first);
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

# The last knock was refused or hung up on. A dying mysqld drops its sessions a moment before it closes its port.
has _was_turned_away => ( is => 'rw', isa => Bool, default => 0 );

# Its host has taken a connection that is still waiting for a greeting.
sub accepts ($self) {
    return !!grep { $_->is_connected } @{ $self->_knocks };
}

sub poll ( $self, %timing ) {
    my $is_quick = !@{ $self->_knocks } && ( !defined $self->state || $self->_was_turned_away );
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
    my $answer = ( first { $_->{answer} eq 'alive' } @answers ) // $answers[-1];
    $self->_was_turned_away( $answer->{refused}
            || $answer->{answer} eq 'dead' && $answer->{connected} && !$answer->{timed_out} );
    return $self->state(undef) if $answer->{answer} eq 'unknown' && !$self->has_witness;
    return $self->state( $answer->{answer} eq 'alive' ? 'answers' : $answer->{refused} ? 'refused' : 'silent' );
}

1;
