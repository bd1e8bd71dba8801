package MasterHA::Server::PendingAlter;
use MasterHA::Class;

use MasterHA::Error       qw(attempt);
use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Server::Sessions;

# With binlog_alter_two_phase, a MariaDB worker begins an ALTER at START ALTER, and keeps its metadata lock until
# COMMIT ALTER. A master that died between the two sends none. Stopping the applier rolls the ALTER back; should the
# commit come after all, it runs again in full.

has replication => ( is => 'ro', isa => 'MasterHA::Server::Replication', required => 1 );

# Only while the receiver runs: with both threads stopped, a START would delete the relay log.
sub roll_back ($self) {
    my $replication = $self->replication;
    return !!0 if !$self->_is_pending(1) || !$replication->channel->receiver_runs;
    $replication->stop_applier;
    $replication->start_applier;
    return !!1;
}

# For a STOP that is late: it would wait for the ALTER's work, and for ever for the workers that want its table.
sub hurry ($self) {
    return if !$self->_is_pending(0);
    my $server = $self->replication->server;
    for my $worker ( map { @$_ } $self->_workers ) {
        attempt { $server->rows( sprintf 'KILL QUERY %d', $worker->{Id} ) };
    }
    return;
}

# No transaction overtakes an ordinary ALTER, and the position does not pass it.
sub _is_pending ( $self, $seconds ) {
    my ($alters) = $self->_workers;
    return !!0 if !@$alters;
    my $first     = $self->replication->channel->executed;
    my $is_outrun = sub () {
        my $channel = $self->replication->channel;
        my ( $still, $waiters ) = $self->_workers;
        my ( $at,    $read )    = ( $channel->executed, $channel->read );
        return 'ended' if !@$still;
        return @$waiters
            || $at && $read && $first && ( _is_same( $at, $read ) || !_is_same( $at, $first ) ) ? 'pending' : undef;
    };
    return ( wait_until( $seconds, $is_outrun ) // q{} ) eq 'pending';
}

sub _is_same ( $one, $other ) {
    return $one->{file} eq $other->{file} && $one->{pos} == $other->{pos};
}

# Those that run an ALTER, and those that wait for a metadata lock. Those of several channels cannot be told apart.
sub _workers ($self) {
    my $server  = $self->replication->server;
    my @workers = grep { $_->{Command} eq 'Slave_worker' } $server->sessions->all;
    my ( @alters, @waiters );
    for my $worker (@workers) {
        if    ( ( $worker->{State} // q{} ) =~ /metadata lock/ )                           { push @waiters, $worker }
        elsif ( MasterHA::Server::Sessions->verb_of( $worker->{Info} // q{} ) eq 'ALTER' ) { push @alters,  $worker }
    }
    return [], []
        if @alters && 1 < grep { $_->{Slave_SQL_Running} eq 'Yes' } $server->rows( $server->dialect->show_channels );
    return \@alters, \@waiters;
}

1;
