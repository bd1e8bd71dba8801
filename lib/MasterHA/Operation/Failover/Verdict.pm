package MasterHA::Operation::Failover::Verdict;
use MasterHA::Class;
extends 'MasterHA::Operation::Failover::Part';

use MasterHA::Decision::KnownLoss;
use MasterHA::Decision::Loss;
use MasterHA::Decision::ReplicaHistory;
use MasterHA::Error qw(attempt fail);
use MasterHA::Recovery::History;
use MasterHA::State::MasterRecord qw(is_watched save_record);
use Types::Standard               qw(HashRef Maybe);

# What this failover would lose: the refusals that follow from that, and the verdict for the report.

has old_master => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Failover::OldMaster',
    required => 1,
    handles  => ['record']
);
has options => ( is => 'ro', isa => HashRef, required => 1 );

has _unread => ( is => 'lazy', isa => Maybe [HashRef] );

# Where no log can add to what the replicas have, there is no need to change anything before we refuse.
sub refuse_early ($self) {
    return if !$self->record->{progress} || $self->cluster->config->binlog_servers || $self->old_master->is_reachable;
    return $self->refuse_known_loss;
}

sub refuse_known_loss ($self) {
    return $self->_refuse( $self->_at_best );
}

sub would_refuse ($self) {
    return defined $self->_why_refuse( $self->_at_best );
}

# The replicas that were down at the start were passed over in the hope of this proof.
sub require_proof_for_absent ($self) {
    my @labels = @{ $self->journal->get('unproved') // [] } or return;
    my $doubt  = $self->_loss->doubt_of_binlog // return;
    return if $self->options->{accept_loss};
    fail(
        sprintf(
            '%s is not available, and may hold commits that no other replica has: %s. '
                . 'Bring it back; or, to go on without it, give --accept_loss or set ignore_fail=1 in its section',
            join( ' and ', @labels ), $doubt
        ),
        kind => 'known_loss'
    );
}

# { verdict, reason, amount }, once the new master has all that it can get.
sub for_new_master ( $self, $new_master ) {
    my $known = $self->_known_loss( replicas => [ $new_master->as_replica ], position => $self->tail->end );
    $self->_refuse($known);
    return $self->_verdict($known);
}

# Counts all that any replica has received, so it may pass what the verdict then refuses.
sub _at_best ($self) {
    my @replicas = map { $_->as_replica } grep { $_->channel } $self->survivors->everyone;
    return $self->_known_loss( replicas => \@replicas, pieces => $self->tail->spool->pieces );
}

sub _why_refuse ( $self, $known ) {
    return undef if grep { $self->options->{$_} } qw(accept_loss skip_save_master_binlog ignore_binlog_server_error);
    my $why = $known->refusal // return undef;
    return $self->_verdict($known)->{verdict} eq 'none lost' ? undef : $why;
}

sub _refuse ( $self, $known ) {
    my $why = $self->_why_refuse($known) // return;

    # A failover by hand must know it too.
    my ( $cluster, $dead ) = ( $self->cluster, $self->old_master->config );
    attempt { save_record( $cluster->state, $self->record ) } if $self->record->{id};
    fail(
        sprintf(
            'Refusing to replace %s: %s. Bring it back; or, to give those commits up, run: masterha_master_switch '
                . '--conf=%s --master_state=dead --dead_master_host=%s --dead_master_port=%d --accept_loss',
            $dead->label,    $why, $cluster->config->path,
            $dead->hostname, $dead->port
        ),
        kind => 'known_loss'
    );
}

sub _verdict ( $self, $known ) {
    return $self->_loss( $known->position, shortfall => $known->shortfall, unread => $known->unread_commits )->verdict;
}

sub _known_loss ( $self, %holdings ) {
    my $old_master  = $self->old_master;
    my $is_stranded = defined $old_master->binlog_facts->{binlog_problem} && $self->_is_host_up;
    return MasterHA::Decision::KnownLoss->new(
        %holdings,
        record      => $self->record,
        max_seconds => $old_master->config->max_failover_loss,
        uses_gtid   => $self->survivors->uses_gtid,
        is_stranded => $is_stranded,
        unread      => $is_stranded ? $self->_unread : undef,
    );
}

sub _loss ( $self, $position = $self->tail->end, %known ) {
    my ( $record, $old_master ) = ( $self->record, $self->old_master );
    my $history = MasterHA::Decision::ReplicaHistory->new( %{ $record->{history} // {} } );
    return MasterHA::Decision::Loss->new(
        %{ $old_master->binlog_facts },
        %known,
        is_fenced        => $old_master->is_fenced,
        was_watched      => $self->_was_watched,
        semi_sync        => $record->{semi_sync},
        record_age       => $record->{seen_at} && time - $record->{seen_at} + 1,
        sole_holders     => [ $history->sole_holders( $position, map { $_->snapshot } $self->survivors->remaining ) ],
        binlog_break     => $self->_binlog_break,
        dies_with_binlog => !!$record->{dies_with_binlog},
        seen_position    => $record->{position},
        rescued_position => $position,
    );
}

# After a reset, semi-sync takes old acknowledgements for new ones. The monitor may have had no time to see it.
sub _binlog_break ($self) {
    my $problem = $self->old_master->binlog_facts->{binlog_problem};
    return ( ( $self->record->{progress} // {} )->{break} // {} )->{text}
        // ( MasterHA::Recovery::History->tells_of_reset($problem) ? $problem : undef );
}

# Nobody watches it during a failover. If that takes long, a master that starts writable may have had another life.
sub _was_watched ($self) {
    my $record     = $self->record;
    my $stays_shut = !$self->journal->is_resumed && ( $record->{is_armed} || $record->{starts_read_only} );
    return !!( $stays_shut ? $record->{watched_until} : is_watched($record) );
}

sub _is_host_up ($self) {
    my $old_master = $self->old_master;
    return !!(
        $old_master->is_reachable ? !defined $old_master->binlogs->why_unreachable : $self->record->{port_refuses} );
}

sub _build__unread ($self) {
    my ( $binlogs, $end, $answer ) = ( $self->old_master->binlogs, $self->tail->end );
    my %request = ( logs => $binlogs->logs, after => $end, marks => [ $self->tail->history->own_marks ] );
    attempt { $answer = $binlogs->call( count_later => \%request ) } if $end;
    return $answer && $answer->{transactions} ? $answer : undef;
}

1;
