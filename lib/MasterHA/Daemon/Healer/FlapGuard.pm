package MasterHA::Daemon::Healer::FlapGuard;
use MasterHA::Class;

use MasterHA::State::Alarms qw(acknowledgement);
use MasterHA::State::Journal;
use Types::Standard qw(ArrayRef HashRef Maybe);

# APP.failover.complete keeps a cluster from using up its servers, one failover after another. One that has got its old
# master back is in no such danger, unless that goes on and on.

use constant MOST_FAILOVERS => 3;

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1, handles => [qw(log state)] );
has markers => ( is => 'ro', isa => 'MasterHA::State::Markers', required => 1 );

# The last promotion; and as of then, the latest failovers, newest first.
has _promotion => ( is => 'rw', isa => Maybe [HashRef] );
has _failovers => ( is => 'rw', isa => ArrayRef, default => sub { [] } );

sub is_up ($self) {
    return $self->markers->is_recent;
}

# Not where the marker is from a failover that the history lacks.
sub may_be_lifted ( $self, $promotion ) {
    return !!0                                        if !$promotion;
    $self->_failovers( [ $self->_latest_failovers ] ) if $promotion != ( $self->_promotion // 0 );
    $self->_promotion($promotion);
    my $count = $self->_count;
    return $count && $count < MOST_FAILOVERS;
}

sub lift_if_whole ( $self, $drift ) {
    return !!0 if !$drift->is_whole( $self->_failovers->[0]{old_id}, $self->_promotion->{commit}{new_master}{id} );
    $self->markers->clear('complete');
    $self->log->info(
        sprintf
            'The cluster is whole again, so it may fail over again (%d of %d failovers within %g minutes are used).',
        $self->_count, MOST_FAILOVERS, $self->markers->last_failover_minute
    );
    return !!1;
}

# An operator who has acknowledged them lets the count begin again.
sub _count ($self) {
    my ( $since, $seen ) =
        ( time - 60 * $self->markers->last_failover_minute, acknowledgement( $self->state )->{move} );
    return scalar grep { $_->{ended_at} > $since && $_->{id} gt $seen } @{ $self->_failovers };
}

sub _latest_failovers ($self) {
    my @failovers;
    for my $name (
        reverse MasterHA::State::Journal->latest_files( $self->state, MasterHA::State::Journal->KEPT_ENTRIES ) )
    {
        my $move = $self->state->load( history => $name ) or next;
        next if $move->{operation} ne 'failover' || !$move->{commit};
        push @failovers, { %$move{qw(id ended_at)}, old_id => $move->{old_master}{id} };
        last if @failovers == MOST_FAILOVERS;
    }
    return @failovers;
}

1;
