package MasterHA::Operation::Failover::Resume;
use MasterHA::Class;

use MasterHA::Decision::Coverage qw(furthest is_before);
use MasterHA::Error              qw(fail);
use MasterHA::Node::Gtid         qw(gtid_set);
use MasterHA::Node::Position     qw(position_text);
use MasterHA::Operation::Failover::Recheck;

# Do the servers still stand where an open journal can have left them? If not, it is stale and is never replayed.

has recovery => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Failover::Survivors',
    required => 1,
    handles  => [qw(journal topology)],
);

sub verify ($self) {
    $self->_require_holders;
    my @contradictions = ( $self->_of_new_master, map { $self->_of_server($_) } $self->recovery->everyone );
    return if !@contradictions;
    fail(
        sprintf(
            'The failover in the journal %s cannot be resumed, because the servers have changed since: %s. '
                . 'Nothing was done. Check the servers by hand, then move that file away',
            $self->journal->path, join '; ', @contradictions
        ),
        kind => 'stale'
    );
}

# As a new failover would, before the commit point.
sub _require_holders ($self) {
    return if $self->journal->get('commit');
    my $origins = $self->journal->get('replicas');
    my $at_hand = furthest( ( map { $_->origin->{read} } $self->recovery->everyone ), $self->_spooled_ends );
    for my $absent ( grep { $origins->{ $_->id } && !$_->is_alive && !$_->config->ignore_fail }
        @{ $self->topology->snapshots } )
    {
        my $read = $self->journal->get('are_stopped') && $origins->{ $absent->id }{read};
        next if $read && $at_hand && !is_before( $at_hand, $read );
        fail(
            sprintf '%s is not available (%s), and may hold commits that no other replica has. '
                . 'Bring it back, or set ignore_fail=1 in its section; then run this again',
            $absent->label, $absent->error
        );
    }
    return;
}

sub _spooled_ends ($self) {
    return map { $_->{end} } @{ $self->recovery->tail->spool->pieces };
}

sub _of_new_master ($self) {
    my $commit   = $self->journal->get('commit') or return;
    my $label    = $commit->{new_master}{label};
    my $survivor = $self->recovery->survivor( $commit->{new_master}{id} );
    fail(
        "$label was chosen as the new master and may have taken writes, but it does not answer. Start it and run this "
            . 'command again. If it is lost for good, move '
            . $self->journal->path
            . ' away and take it out of the config',
        kind => 'stale'
    ) if !$survivor;

    my $snapshot = $survivor->snapshot;
    my $position = $snapshot->binlog_position;
    return "$label has lost part of its binlog" if !$position || is_before( $position, $commit->{start_position} );
    return                                      if !$self->recovery->uses_gtid;
    my $lost = gtid_set( $self->recovery->flavor, $commit->{goal_gtids} )->minus( $snapshot->gtids );
    return $lost->is_empty ? () : "$label no longer has " . $lost->text;
}

sub _of_server ( $self, $survivor ) {
    my $seen = MasterHA::Operation::Failover::Recheck->new( recovery => $self->recovery )
        ->judge( $survivor->config, $survivor->channel, $survivor->snapshot->is_writable );
    return $seen->contradiction
        // ( $seen->is_at_home && !$seen->is_new_master ? $self->_has_moved_on($survivor) : () );
}

sub _has_moved_on ( $self, $survivor ) {
    return if !$self->journal->get('are_stopped');
    my $read  = $survivor->channel->read or return;
    my @known = map { $_->{read} } values %{ $self->journal->get('replicas') };
    my $known = furthest( @known, $self->_spooled_ends );
    return if !$known || !is_before( $known, $read );
    return sprintf '%s has received more from the old master (up to %s)', $survivor->label, position_text($read);
}

1;
