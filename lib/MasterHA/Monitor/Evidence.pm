package MasterHA::Monitor::Evidence;
use MasterHA::Class;

use List::Util qw(first max min uniq);
use MasterHA::Check::ReplicaProbe;
use MasterHA::Check::Witness;
use MasterHA::Decision::Death;
use MasterHA::Decision::Quorum qw(is_majority voters);
use MasterHA::Monitor::PortProbe;
use MasterHA::Monitor::ProcessProbe;
use MasterHA::Node::Clock qw(now);
use Types::Standard       qw(ArrayRef Bool CodeRef InstanceOf Maybe Num Str);

# After a failed ping: gathers evidence from all sides at once, during the window rather than after it, until the
# master answers us again or Decision::Death finds it dead.

use constant {
    WINDOW_INTERVALS => 3,

    # Silence that we slept through (a paused machine, a stopped process) is no evidence.
    BLACKOUT_SECONDS => 5,

    # Beyond one ping interval.
    GAP_SECONDS => 1.5,
};

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster',         required => 1, handles => ['log'] );
has checkup => ( is => 'ro', isa => 'MasterHA::Check',           required => 1 );
has pinger  => ( is => 'ro', isa => 'MasterHA::Monitor::Pinger', required => 1, handles => [qw(config interval)] );

# The server ids that the master last listed as its replicas.
has connected => ( is => 'ro', isa => Maybe [ArrayRef] );

has lease => ( is => 'ro', isa => Maybe [ InstanceOf ['MasterHA::Fence::Lease'] ] );

# Waits up to that many seconds between two looks. A true result calls the inquiry off.
has idle => ( is => 'ro', isa => CodeRef, required => 1 );

# Whether a failover, and so a fence, follows the verdict.
has may_fence => ( is => 'ro', isa => Bool, required => 1 );

# When the failed ping was sent; and the last sign of life since.
has since => ( is => 'ro', isa => Num, required => 1 );
has quiet_since => ( is => 'rw', isa => Num, lazy => 1, default => sub ($self) { $self->since } );

# When anyone last heard from it. Unlike quiet_since, a veto or our own absence does not move this.
has alive_at => ( is => 'rw', isa => Num, lazy => 1, default => sub ($self) { $self->since } );
has _begun_at => ( is => 'ro', isa => Num, default => sub { now() } );

has _port                                       => ( is => 'lazy', isa => 'MasterHA::Monitor::PortProbe' );
has _replicas                                   => ( is => 'lazy', isa => 'MasterHA::Check::ReplicaProbe' );
has _master_host                                => ( is => 'lazy', isa => 'MasterHA::Monitor::ProcessProbe' );
has [qw(_witnesses _voter_sets)]                => ( is => 'lazy', isa => ArrayRef );
has [qw(_secondary _was_cut_off _was_accepted)] => ( is => 'rw' );
has _said                                       => ( is => 'rw', isa => Str, default => q{} );
has _failures                                   => ( is => 'rw', isa => Num, default => 0 );

sub window ($self) {
    return WINDOW_INTERVALS * $self->interval;
}

# Did the master live on, or we look away, for long enough that it may have changed since the ping that failed?
sub has_gap ($self) {
    return max( $self->quiet_since, $self->_begun_at ) - $self->since > $self->interval + GAP_SECONDS;
}

# A voter that has come back since the last check counts for the majority, but its host has not been asked.
sub lacks_witness ($self) {
    return !!grep { $self->_replicas->has_reached($_) } $self->_unchecked_voters;
}

sub _unchecked_voters ($self) {
    my %is_replica = map { $_->id => 1 } $self->checkup->topology->replicas;
    return uniq grep { !$is_replica{$_} } map { @$_ } @{ $self->_voter_sets };
}

sub is_refused ($self) {
    return ( $self->_port_state // q{} ) eq 'refused';
}

# With socket activation, Debian's default for MariaDB, the port of a crashed mysqld accepts and stays silent.
sub _port_state ($self) {
    my $state = $self->_port->state;
    return
           ( $state // q{} ) ne 'answers'
        && $self->_master_host->is_port_vacant
        && $self->_port->accepts ? 'refused' : $state;
}

# Returns the evidence for a failover, or undef if the master is back.
sub run ($self) {
    my ( $verdict, $started, $looked_at ) = ( undef, ( now() ) x 2 );
    until ( $self->pinger->has_answered ) {
        $self->quiet_since( now() ) if now() - $looked_at > BLACKOUT_SECONDS;
        $looked_at = now();
        $verdict   = $self->_look( now() - $started );
        $self->_count_failures;
        last
            if $verdict->{state} eq 'dead' || ( $self->_port->state // q{} ) eq 'answers' && !$self->pinger->is_writing;
        $self->_comment($verdict);
        last if $self->idle->( min( 0.01, 0.0005 + ( now() - $started ) / 50 ) );
    }
    $self->_replicas->stop;
    return undef if !$verdict || $verdict->{state} ne 'dead';
    return {
        %$verdict{qw(kind reason)},
        at             => now(),
        since          => $self->since,
        window_ends    => $self->quiet_since + $self->window,
        lacks_witness  => $verdict->{kind} eq 'silence'             && $self->lacks_witness,
        is_host_silent => ( $self->_port_state // q{} ) eq 'silent' && !$self->_port->accepts,
        ssh_reachable  => $self->_master_host->reachability( $self->window ),
    };
}

sub _look ( $self, $elapsed ) {
    my $interval = $self->interval;
    my $quick    = min( $interval / 4, 0.001 + $elapsed / 10 );
    $self->_master_host->poll( $quick, $interval );
    $self->_port->poll( pace => $interval / 2, quick_pace => $quick, timeout => $self->_knock_seconds );
    $self->_replicas->counts_heartbeats( !$self->pinger->is_writing );

    my $receiver = $self->_replicas->poll;
    my ( $reached, $voters ) = $self->_worst_vote;
    $self->_note_contact( $elapsed, is_majority( $reached, $voters ) );
    $self->_look_after_lease;

    my $verdict = MasterHA::Decision::Death->new(
        quiet_for               => now() - $self->quiet_since,
        window                  => $self->window,
        port                    => $self->_port_state,
        witnesses               => [ map { $self->_testimony($_) } @{ $self->_witnesses } ],
        receiving_replica       => $receiver,
        replicas                => $voters,
        replicas_reached        => $reached,
        may_be_stopped_by_lease => !!( $self->lease && $self->lease->is_awaited ),
        process                 => $self->_master_host->process,
        has_fence               => $self->_has_fence,
        has_shutdown_script     => defined $self->config->shutdown_script,
        secondary_check         => $self->_secondary_check,
        write                   => $self->pinger->write_state( ( $self->_port->state // q{} ) eq 'answers' ),
    )->verdict;
    $self->quiet_since( now() ) if $verdict->{state} eq 'alive';
    $self->alive_at( now() )    if $verdict->{is_heard};
    return $verdict;
}

# Silence while we were cut off ourselves is no evidence: the window begins again.
sub _note_contact ( $self, $elapsed, $has_majority ) {
    if ( $self->_was_cut_off && $has_majority ) {
        $self->quiet_since( now() );
        $self->lease->ask_anew if $self->lease;
    }
    return $self->_was_cut_off( !$has_majority && $elapsed > $self->interval / 2 );
}

# A port that accepts and does not greet is what a master looks like that its lease has stopped.
sub _look_after_lease ($self) {
    my $lease = $self->lease or return;
    $lease->ask_anew if $self->_port->accepts && !$self->_was_accepted;
    $self->_was_accepted( $self->_port->accepts );
    return $lease->look_after && $self->quiet_since( now() );
}

# Returns how many we reach, and of how many. A change of voters counts only once the master's host has confirmed it.
sub _worst_vote ($self) {
    my @votes = map {
        [ scalar( grep { $self->_replicas->has_reached($_) } @$_ ), scalar @$_ ]
    } @{ $self->_voter_sets };
    return @{ ( first { !is_majority(@$_) } @votes ) // $votes[0] };
}

# A stalled process needs the option file; a crashed one may do with options of its own that start it read-only.
sub _has_fence ($self) {
    my $record = $self->may_fence ? $self->checkup->record : {};
    return !!( $record->{has_fence} || $record->{starts_read_only} && !$self->pinger->is_writing );
}

# A knock ends with the window, so that silence has lasted all of it and no session is left waiting.
sub _knock_seconds ($self) {
    my $remaining = $self->quiet_since + $self->window - now();
    return $remaining > $self->interval / 2 ? $remaining : min( $self->interval, 1 );
}

# "Alive" counts once, when it arrives. "Dead" counts while it is recent and no sign of life came after the question.
sub _testimony ( $self, $witness ) {
    my $is_new   = $witness->poll;
    my $answer   = $witness->answer // 'unknown';
    my $is_valid = $answer eq 'alive' ? $is_new : $witness->asked_at >= $self->quiet_since
        && now() - $witness->answered_at < $self->window;
    $witness->ask( $self->_knock_seconds )
        if !$witness->is_asking && now() - $witness->answered_at >= $self->interval / 2;
    return {
        name           => $witness->name,
        answer         => $is_valid ? $answer : 'unknown',
        is_independent => $witness->is_independent
    };
}

# It runs again and again, so that its consent is never older than one interval.
sub _secondary_check ($self) {
    return 'none' if !defined $self->config->secondary_check_script;
    my $check = $self->_secondary;
    if ( !$check || $check->{ended_at} && now() - $check->{ended_at} > $self->interval ) {
        $self->_secondary( $check =
                { process => $self->cluster->hooks->start_secondary_check( master => $self->config ) } );
    }
    return 'running' if !$check->{process}->is_done;
    my ( $result, $is_new ) = ( $check->{process}->result, !$check->{ended_at} );
    $check->{ended_at} //= now();
    return 'consents'                                                      if $result->is_ok;
    $self->log->warning( 'secondary_check_script ' . $result->text . '.' ) if $is_new;
    return $is_new ? 'vetoes' : 'running';
}

sub _count_failures ($self) {
    my $failures = 1 + int( ( now() - $self->since ) / $self->interval );
    if ( $failures > $self->_failures && $failures <= WINDOW_INTERVALS + 1 ) {
        $self->log->warning("Connection failed $failures time(s)..");
        $self->_failures($failures);
    }
    return;
}

sub _comment ( $self, $verdict ) {
    my $reason = $verdict->{reason};
    return if $verdict->{state} ne 'alive' && now() - $self->quiet_since < $self->window + max( $self->interval, 1 );
    return if index( $self->_said, "\n$reason\n" ) >= 0;
    $self->_said( $self->_said . "\n$reason\n" );
    return $self->log->warning(
        $self->config->label . " does not answer the ping, but there is no failover: $reason." );
}

sub _build__port ($self) {
    return MasterHA::Monitor::PortProbe->new(
        config      => $self->config,
        has_witness => !!grep { $_->is_independent } @{ $self->_witnesses }
    );
}

sub _build__voter_sets ($self) {
    return [
        [ map { $_->id } voters( $self->checkup->topology, $self->connected ) ],
        grep { @$_ } $self->lease ? $self->lease->voter_sets : ()
    ];
}

sub _build__replicas ($self) {
    return MasterHA::Check::ReplicaProbe->new(
        cluster  => $self->cluster,
        replicas => [ $self->checkup->topology->replicas ],
        others   => [ map { $self->cluster->server_config($_) // () } $self->_unchecked_voters ],
        pace     => $self->interval / 2
    );
}

sub _build__master_host ($self) {
    return MasterHA::Monitor::ProcessProbe->new(
        host       => $self->cluster->host( $self->config ),
        record     => $self->checkup->record,
        had_no_ssh => defined $self->cluster->ssh_problems->{ $self->config->id },
    );
}

sub _build__witnesses ($self) {
    my $checkup        = $self->checkup;
    my %is_independent = map { $_->id => 1 } $checkup->hosts->witnesses;
    return [
        map {
            MasterHA::Check::Witness->new(
                host           => $self->cluster->host( $_->config ),
                replica        => $_,
                is_independent => !!$is_independent{ $_->id }
            )
        } $checkup->topology->replicas
    ];
}

1;
