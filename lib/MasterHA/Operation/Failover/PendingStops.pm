package MasterHA::Operation::Failover::PendingStops;
use MasterHA::Class;
extends 'MasterHA::Operation::Failover::Part';

use List::Util qw(any);
use MasterHA::Decision::Election;
use MasterHA::Error       qw(attempt);
use MasterHA::Node::Clock qw(now);
use MasterHA::Server::Sessions;
use Types::Standard qw(HashRef Maybe Num Str);

# Our STOP queues behind anyone else's, and that one can wait for as long as a lock lasts. Such a replica must not keep
# another from being promoted.

use constant { PATIENCE_SECONDS => 3, ASK_SECONDS => 1 };

# The id of the server that the operator named.
has requested => ( is => 'ro', isa => Maybe [Str] );

# By id: why we gave up on it.
has causes => ( is => 'rwp', isa => HashRef, default => sub { {} } );

has _next_look => ( is => 'rw', isa => Num, default => sub { now() + PATIENCE_SECONDS } );

# For while_waiting: true once only such replicas are left to answer, and one of the others can be elected.
sub may_give_up ($self) {
    return !!0 if now() < $self->_next_look;
    $self->_next_look( now() + ASK_SECONDS );
    my @connected = grep { $_->server->is_connected } $self->survivors->remaining;
    my @late      = grep { $_->server->connection->is_busy } @connected;
    return !!0 if !any { !$_->server->connection->is_busy && $self->_may_win($_) } @connected;

    my %causes = map { $_->id => _cause_on( $_->server ) // return !!0 } @late;
    $self->_set_causes( \%causes );
    return !!1;
}

sub _may_win ( $self, $survivor ) {
    return $survivor->id eq $self->requested if defined $self->requested;
    my $survivors = $self->survivors;
    my $master    = $survivors->cluster->server_config( $survivors->journal->get('old_master')->{id} );
    my $election  = MasterHA::Decision::Election->new( holdings => $survivors->holdings, master => $master );
    return !defined $election->objection( $survivor->as_replica );
}

sub _cause_on ($server) {
    my @sessions;
    attempt { @sessions = $server->twin->connect(1)->sessions->all };
    my ($other) = grep { $_->{Id} != $server->connection->id && _is_stop( $_->{Info} ) } @sessions or return undef;
    return "its IO thread cannot be stopped while the STOP of connection $other->{Id} (user $other->{User}) waits";
}

sub _is_stop ($sql) {
    return defined $sql && MasterHA::Server::Sessions->verb_of($sql) eq 'STOP';
}

1;
