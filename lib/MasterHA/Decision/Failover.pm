package MasterHA::Decision::Failover;
use MasterHA::Class;

use MasterHA::Decision::Finding qw(finding);
use MasterHA::Decision::ReplicaHistory;
use Types::Standard qw(Bool HashRef);

# Why the replicas, as they stand, may not be failed over. A failover asks, and so does the health check.

has topology => ( is => 'ro', isa => 'MasterHA::Decision::Topology', required => 1 );

# The master's, from healthy days.
has record => ( is => 'ro', isa => HashRef, required => 1 );

# A manager has been watching; the master's binlog looks within reach; the operator has given --accept_loss.
has [qw(is_monitored may_read_binlog accepts_loss)] => ( is => 'ro', isa => Bool, default => 0 );

# By id, for the replicas that look promoted: true if it is known to have taken no write of its own.
has is_unwritten => ( is => 'ro', isa => HashRef, default => sub { {} } );

sub refusals ($self) {
    return ( $self->is_monitored && $self->may_read_binlog ? () : map { $self->_absence($_) }
            $self->unproved_absences ),
        $self->_feeders, $self->_promoted;
}

# The replicas that are down and may hold more than the others. Only the master's final binlog can show otherwise.
sub unproved_absences ($self) {
    my ( $topology, $record ) = ( $self->topology, $self->record );
    return if $self->accepts_loss;
    my $history = MasterHA::Decision::ReplicaHistory->new( %{ $record->{history} // {} } );
    my $is_sure = $self->is_monitored && $record->{watched_until};
    return
        grep { !$_->config->ignore_fail && !( $is_sure && $history->is_passed( $_->id, $topology->replicas ) ) }
        $topology->absent;
}

# One that is cut off together with the master renews its lease.
sub _absence ( $self, $snapshot ) {
    my $may_renew = $self->record->{lease} && !$self->may_read_binlog && $snapshot->is_dead;
    return _refusal(
        $snapshot->is_dead ? 'server_down' : 'server_refuses',
        $snapshot,
        'it is not available (' . $snapshot->error . '). It may hold commits that no other replica has',
        'Bring it back; or, to go on without it, give --accept_loss or set ignore_fail=1 in its section'
            . (
            $may_renew ? '. Make sure first that the master is down: cut off with this one, it takes writes' : q{}
            )
    );
}

sub _feeders ($self) {
    my $topology = $self->topology;
    return map {
        _refusal(
            'at_feeder',
            $_,
            sprintf( 'it replicates from %s, which looks like the feeder of a failover that another manager has begun',
                $_->channel->source_text ),
            'Finish that one, from its own work dir'
        )
    } grep {
        $topology->may_be_feeder( $_->channel )
            && ( $self->record->{sources}{ $_->id } // q{} ) ne $_->channel->source_text
    } $topology->replicas;
}

# One that was stopped after it had lost the master still shows that error. One that was stopped before was no answer to it.
sub _promoted ($self) {
    return map {
        _refusal(
            'looks_promoted', $_,
            'it is writable and has stopped replicating, so someone may have promoted it',
            'If not, start its threads or set read_only=1 there'
        )
    } grep { $_->looks_promoted && ( $_->channel->receiver_errno || !$self->is_unwritten->{ $_->id } ) }
        $self->topology->replicas;
}

# A warning does not keep a manager from starting, and this may have passed by the time that the master dies.
sub _refusal ( $code, $subject, $cause, $remedy ) {
    return finding( warning => $code, $subject, $cause, $remedy, effect => 'fails' );
}

1;
