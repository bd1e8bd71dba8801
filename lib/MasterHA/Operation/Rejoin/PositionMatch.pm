package MasterHA::Operation::Rejoin::PositionMatch;
use MasterHA::Class;
extends 'MasterHA::Operation::Rejoin::Part';

use MasterHA::Error qw(attempt ensure error_text);
use MasterHA::Operation::Rejoin::MissingRange;
use MasterHA::Operation::Rejoin::RecoveryPlan;
use Types::Standard qw(HashRef);

# For a replica that reconnected to its old master, which has since rejoined. Without GTIDs, only that server can say
# which of its positions is which of the master's: its applier is stopped for as long as it takes to read both.

# The move that deposed that server, and how far the replica has got in its binlog.
has [qw(move from)] => ( is => 'ro', isa => HashRef, required => 1 );

sub source ($self) {
    return $self->target->old_master_of( $self->move );
}

sub check ($self) {
    my ( $target, $label ) = ( $self->target, $self->source->label );
    return if $self->_source_is_master;
    $target->refuse( "it has followed $label, which does not replicate from "
            . $target->master->label
            . " now. Rejoin $label first" )
        if !$self->_source_channel;
    $target->refuse(
        "it has a delay and follows the master through $label. Without GTIDs it cannot be moved up with its delay whole. "
            . 'Set multi_tier_slave=1 for it, or take the delay off until it has rejoined' )
        if $target->channel->delay;
    return;
}

# Once the replica has stopped receiving. Returns its plan.
sub build ($self) {
    my ( $end, $start ) = $self->_source_is_master ? ( $self->from ) x 2 : $self->_matching_positions;
    $self->cluster->state->remove( spool => $self->spool_name( $self->journal ) );
    my $range = MasterHA::Operation::Rejoin::MissingRange->new(
        ( map { $_ => $self->$_ } qw(target from) ),
        move       => { %{ $self->move }, outcome => {} },
        to         => $end,
        spool_name => $self->spool_name( $self->journal )
    );
    return MasterHA::Operation::Rejoin::RecoveryPlan->new(
        target       => $self->target,
        ranges       => [$range],
        is_under_way => 1,
        start        => $start
    );
}

# Not the move's spool, which must never lead past that move's end.
sub spool_name ( $class, $journal ) {
    return '0-' . $journal->file =~ s/[.]json\z//r;
}

# Also for a run that was killed while the applier was stopped.
sub resume_source ( $class, $cluster, $journal ) {
    my $paused = $journal->get('paused') or return;
    my $config = $cluster->server_config( $paused->{id} );
    my $error  = attempt {
        my $replication = $config && $cluster->server($config)->connect->replication( $paused->{channel} );
        $replication->start_applier if $replication && $replication->find;
    };
    return $cluster->log->error( 'Start the SQL thread of ' . $config->label . ' by hand: ' . error_text($error) )
        if $error;
    return $journal->note( paused => undef );
}

sub _matching_positions ($self) {
    my ( $server, $name, @positions ) = ( $self->cluster->server( $self->source ), $self->_source_channel->name );
    $self->journal->note( paused => { id => $server->id, channel => $name } );
    my $read = sub () {
        $server->replication($name)->stop_applier;
        @positions = ( $server->binlog_position, $server->replication($name)->channel->executed );
    };
    ensure { $read->() } sub () { $self->resume_source( $self->cluster, $self->journal ) };
    return @positions;
}

sub _source_is_master ($self) {
    return $self->source->id eq $self->target->master->id;
}

sub _source_channel ($self) {
    my $topology = $self->target->topology;
    my $snapshot = $topology->snapshot( $self->source->id );
    return undef if !$snapshot || !$snapshot->is_alive || !$snapshot->logs_replicated_events;
    my $channel = $topology->channel_to( $snapshot, $self->target->master );
    return $channel && $channel->applier_runs ? $channel : undef;
}

1;
