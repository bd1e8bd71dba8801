package MasterHA::Operation::Failover::Prepare;
use MasterHA::Class;

use MasterHA::Check::SignOfLife qw(sign_of_life);
use MasterHA::Decision::Loss;
use MasterHA::Error       qw(fail);
use MasterHA::Node::Clock qw(now);
use MasterHA::Operation::Failover::Preflight;
use MasterHA::Operation::Failover::Recheck;
use MasterHA::Operation::Failover::Survivors;
use MasterHA::Operation::Failover::Verdict;
use MasterHA::State::Alarms qw(acknowledgement);
use MasterHA::State::Journal;
use Types::Standard qw(HashRef Maybe);

# Gets a failover to the point where it may change something: the locks, a look at the servers, and either
# every refusal or the check of an open journal.

# Longer than purge_relay_logs holds the lock.
use constant { LOCK_SECONDS => 10, EVIDENCE_SECONDS => 1 };

has cluster    => ( is => 'ro', isa => 'MasterHA::Cluster',                        required => 1 );
has guard      => ( is => 'ro', isa => 'MasterHA::Cluster::Locks',                 required => 1 );
has old_master => ( is => 'ro', isa => 'MasterHA::Operation::Failover::OldMaster', required => 1 );
has markers    => ( is => 'ro', isa => 'MasterHA::State::Markers',                 required => 1 );
has options    => ( is => 'ro', isa => HashRef, required => 1 );

# Why the monitor holds the master dead; undef when an operator says so.
has evidence => ( is => 'ro', isa => Maybe [HashRef] );

sub find_journal ($self) {
    my $journal = MasterHA::State::Journal->find( $self->cluster->state ) or return undef;
    my $old     = $journal->get('old_master');
    return $journal if $journal->operation eq 'failover' && $old->{id} eq $self->old_master->id;
    return $journal->refuse;
}

# Returns the Survivors of a new failover, whose journal is not written yet.
sub begin ($self) {
    my $preflight = $self->preflight( $self->_lock_and_survey );
    my @refusals  = $preflight->refusals;
    @refusals = $self->_why_unstoppable // () if !@refusals;
    $self->require_silence( $preflight->topology ) if $preflight->topology->snapshot( $self->old_master->id );
    fail( join( "\n", @refusals ), code => $preflight->is_mistaken ? 'not_master' : undef ) if @refusals;
    return $self->draft($preflight);
}

# The lease rests while no failover could follow. One may have become possible since the master's host fell silent.
sub _why_unstoppable ($self) {
    my ( $old_master, $since ) = ( $self->old_master, ( $self->evidence // {} )->{lease_rests_since} // return undef );
    my $record = $old_master->record;
    return undef
        if $self->options->{accept_loss}
        || $record->{port_refuses}
        || defined $old_master->config->shutdown_script
        || !defined MasterHA::Decision::Loss->weakness_of( $record->{semi_sync} )
        || ( acknowledgement( $self->cluster->state )->{at} // 0 ) >= $since
        || $old_master->is_reachable;
    return
          $old_master->label
        . ' may still take writes: its lease was resting when it fell silent, because no failover was possible then. '
        . 'Make sure that it is down; then run masterha_ctl ack, or fail over by hand';
}

sub resume ( $self, $journal ) {
    my $survivors = $self->_survivors( $journal, $self->_lock_and_survey );
    fail( 'None of the replicas answers, so the unfinished failover cannot go on', kind => 'stale' )
        if !$survivors->everyone;
    MasterHA::Operation::Failover::Recheck->new( survivors => $survivors )->verify_resumable;
    return $survivors;
}

sub preflight ( $self, $topology ) {
    return MasterHA::Operation::Failover::Preflight->new(
        topology     => $topology,
        is_monitored => !!$self->evidence,
        map { $_ => $self->$_ } qw(cluster markers old_master options),
    );
}

sub draft ( $self, $preflight ) {
    my $journal = $preflight->draft_journal;
    my $spool   = $self->options->{skip_save_master_binlog} ? undef : $preflight->inheritable_spool;
    $journal->data->{spool} = $spool if defined $spool;
    my $survivors = $self->_survivors( $journal, $preflight->topology );
    MasterHA::Operation::Failover::Verdict->new(
        survivors => $survivors,
        map { $_ => $self->$_ } qw(old_master options)
    )->refuse_early;
    return $survivors;
}

sub _survivors ( $self, $journal, $topology ) {
    return MasterHA::Operation::Failover::Survivors->new(
        journal  => $journal,
        topology => $topology,
        map { $_ => $self->$_ } qw(cluster guard)
    );
}

# The survey that counts is one taken under the locks: while we waited for them, another manager may have acted.
sub _lock_and_survey ($self) {
    my ( $cluster, $guard, $dead_id ) = ( $self->cluster, $self->guard, $self->old_master->id );
    my @servers     = map { $cluster->server($_) } grep { $_->id ne $dead_id } $cluster->config->servers;
    my $under_locks = sub ( $topology, @wanted ) {
        return undef if grep { !$guard->holds($_) } @wanted, map { $cluster->server( $_->config ) } $topology->alive;
        $cluster->state->mirror->write_ahead if $cluster->state->mirror;
        return $topology;
    };

    # As a rule nobody else has them, and each is taken on the way to its server's survey.
    my $at_once = $cluster->survey( $dead_id, sub ($server) { $guard->request($server) } );
    return $at_once if $under_locks->( $at_once, grep { $_->is_connected } @servers );
    $guard->unlock;
    for ( 1 .. 3 ) {
        $guard->lock( LOCK_SECONDS, grep { $_->is_connected } @servers );
        return $under_locks->( $cluster->survey($dead_id) ) // next;
    }
    fail( 'The SQL sessions to the replicas keep breaking, so the failover lock cannot be held', kind => 'busy' );
}

# The monitor's verdict stands while it is fresh, if every voter that it counted was a witness. A stalled master
# answers, which is why it must be fenced.
sub require_silence ( $self, $topology ) {
    my $evidence = $self->evidence;
    return if $evidence && $evidence->{kind} eq 'stall';
    return if $evidence && !$evidence->{lacks_witness} && now() - $evidence->{at} < EVIDENCE_SECONDS;
    my $life = sign_of_life( $self->cluster, $self->old_master->config, $topology ) // return;
    fail( $self->old_master->label . " is alive: $life. To move away from a live master, use --master_state=alive",
        kind => 'master_alive' );
}

1;
