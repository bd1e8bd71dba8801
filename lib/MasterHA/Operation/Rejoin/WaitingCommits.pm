package MasterHA::Operation::Rejoin::WaitingCommits;
use MasterHA::Class;

use List::Util qw(any);
use MasterHA::Cluster::Demote;
use MasterHA::Error qw(or_undef);
use MasterHA::State::Journal;

# An old master may have commits that wait for a replica which will never come. Semi-sync's time-out would tell their
# clients that they have succeeded, and until then the server cannot be examined: MariaDB does not even show its position.

has preparation => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Rejoin::Prepare',
    required => 1,
    handles  => [qw(cluster config lineage log)]
);

sub end ($self) {
    return
        if !$self->lineage->deposition_of( $self->config->id )
        || MasterHA::State::Journal->find( $self->cluster->state );
    my $server     = $self->cluster->server( $self->config );
    my $demote     = MasterHA::Cluster::Demote->new( server => $server );
    my $is_waiting = or_undef { $demote->has_waiting_commits };             # the proof says why it cannot be asked
    return if !$is_waiting || !$self->_is_replaced( $server->value('@@GLOBAL.server_id') );

    $demote->run;
    return $self->log->warning( $server->label
            . ' had commits that waited for semi-sync. Their clients got an error, and it is read-only now.' );
}

# It may have been made the master again by hand.
sub _is_replaced ( $self, $server_id ) {
    my $id       = $self->config->id;
    my $topology = $self->cluster->survey($id);
    my $master   = $self->lineage->master_in( $topology, $id );
    return !!0 if !$master || !$master->is_writable || $master->server_id == $server_id;
    return !any { $topology->is_receiving_from( $_, $topology->snapshot($id) ) } $topology->alive;
}

1;
