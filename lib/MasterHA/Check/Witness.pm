package MasterHA::Check::Witness;
use MasterHA::Class;

use MasterHA::Error       qw(attempt or_undef);
use MasterHA::Node::Clock qw(now);
use Types::Standard       qw(Bool Enum Maybe Num);

# A replica's host, asked over SSH whether the master greets it at the address that the replica uses.

has host    => ( is => 'ro', isa => 'MasterHA::Host',              required => 1 );
has replica => ( is => 'ro', isa => 'MasterHA::Decision::Replica', required => 1 );

# It saw the master while that was healthy, and is neither the manager's machine nor the master's.
has is_independent => ( is => 'ro', isa => Bool, default => 0 );

has answer => ( is => 'rwp', isa => Maybe [ Enum [qw(alive dead unknown)] ] );

# Of the question that answer belongs to.
has [qw(asked_at answered_at)] => ( is => 'rwp', isa => Num, default => 0 );
has _question                  => ( is => 'rw' );

sub name ($self) {
    return $self->replica->config->hostname;
}

sub is_asking ($self) {
    return !!$self->_question;
}

sub ask ( $self, $timeout ) {
    my $channel = $self->replica->channel;
    my %target =
        ( host => $channel->source_host, port => $channel->source_port, timeout => 0 + sprintf '%.3f', $timeout );
    my $request = or_undef { $self->host->ask( knock => \%target ) };
    $self->_question(
        {
            request    => $request,
            at         => now(),
            overdue_at => now() + $timeout + $self->host->config->ssh_connection_timeout
        }
    );
    return;
}

# True when a new answer has come in.
sub poll ($self) {
    my $question = $self->_question or return !!0;
    my ( $request, $result ) = ( $question->{request} );
    return !!0 if $request && !$request->is_ready && now() < $question->{overdue_at};
    attempt { $result = $request->result( timeout => 0.001 ) } if $request;
    $self->_set_answer( $result ? $result->{answer} : 'unknown' );
    $self->_set_asked_at( $question->{at} );
    $self->_set_answered_at( now() );
    $self->_question(undef);
    return !!1;
}

1;
