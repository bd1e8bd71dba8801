package MasterHA::Monitor;
use MasterHA::Class;

use List::Util qw(min);
use MasterHA::Monitor::Evidence;
use MasterHA::Monitor::Fencing;
use MasterHA::Monitor::Pinger;
use MasterHA::Monitor::Recheck;
use MasterHA::Monitor::Watch;
use MasterHA::Node::Clock     qw(now seconds_left);
use MasterHA::Process::Freeze qw(notice_freezes);
use Scalar::Util              qw(weaken);
use Types::Standard           qw(ArrayRef Bool CodeRef InstanceOf Maybe Num);

# Watches one master until it is dead. Only Monitor::Fencing changes a server, and only with a lease.

use constant { POLL_SECONDS => 0.02, RETRY_SECONDS => 0.1 };

# The check that found the master.
has checkup   => ( is => 'ro', isa => 'MasterHA::Check',            required => 1, handles => ['cluster'] );
has board     => ( is => 'ro', isa => 'MasterHA::Report::Board',    required => 1 );
has requests  => ( is => 'ro', isa => 'MasterHA::Daemon::Requests', required => 1 );
has may_fence => ( is => 'ro', isa => Bool, default => 0 );

# The caller's, if a failover follows the verdict.
has lease => ( is => 'ro', isa => Maybe [ InstanceOf ['MasterHA::Fence::Lease'] ] );

# A master that answers, but has lost commits in a crash, is not given up before this time.
has replaces_after => ( is => 'ro', isa => Num, default => 0 );

# Called after each check.
has on_check => ( is => 'ro', isa => CodeRef, required => 1 );

has pinger     => ( is => 'lazy', isa => 'MasterHA::Monitor::Pinger' );
has watch      => ( is => 'lazy', isa => 'MasterHA::Monitor::Watch' );
has recheck    => ( is => 'lazy', isa => 'MasterHA::Monitor::Recheck' );
has _fencing   => ( is => 'lazy', isa => 'MasterHA::Monitor::Fencing' );
has has_pinged => ( is => 'rwp',  isa => Bool, default => 0 );
# When the ping was sent that has failed, and how it failed.
has _trouble   => ( is => 'rw', isa => Maybe [ArrayRef] );
has _next_ping => ( is => 'rw', isa => Num,  default => 0 );
has _is_well   => ( is => 'rw', isa => Bool, default => 0 );

sub log ($self) {
    return $self->cluster->log;
}

sub master ($self) {
    return $self->pinger->config;
}

# Returns the evidence of the master's death; or undef if another server has become master, or a request has come.
sub run ($self) {
    $self->recheck;
    $self->log->info( sprintf 'Pinging %s every %g s.', $self->master->label, $self->master->ping_interval );
    notice_freezes();
    my $evidence;
    until ( $evidence || $self->_must_end ) {
        if ( $self->_ping ) {
            $self->_note_good_ping;
            $self->_rest;
        }
        $evidence = $self->_trouble ? $self->_gather_evidence( @{ $self->_trouble } ) : $self->_evidence_of_damage;
    }
    $_->stop for $self->pinger, $self->watch, $self->recheck;
    return $evidence;
}

sub _ping ($self) {
    my $sent_at = now();
    my $trouble = $self->pinger->ping;
    $self->_next_ping( $sent_at + $self->pinger->interval );
    return !$self->_trouble( defined $trouble ? [ $sent_at, $trouble ] : undef );
}

sub _has_hung_up ($self) {
    return $self->pinger->has_dropped && $self->_trouble( [ now(), 'the connection dropped' ] );
}

# While a check waits for a server. True if the master is in trouble.
sub _ping_meanwhile ($self) {
    return !!1 if $self->_has_hung_up;
    return !!0 if seconds_left( $self->_next_ping );
    return !!1 if !$self->_ping;
    $self->board->touch;
    $self->watch->look_aside;
    $self->_fencing->renew;
    return !!0;
}

sub _build_pinger ($self) {
    my $server = $self->cluster->server( $self->checkup->topology->master->config );
    return MasterHA::Monitor::Pinger->new( server => $server->twin, log => $self->log );
}

sub _build_watch ($self) {
    return MasterHA::Monitor::Watch->new( cluster => $self->cluster, server => $self->pinger->server->twin );
}

sub _build__fencing ($self) {
    return MasterHA::Monitor::Fencing->new( map { $_ => $self->$_ } qw(lease cluster requests pinger watch recheck) );
}

sub _build_recheck ($self) {
    weaken( my $monitor = $self );
    return MasterHA::Monitor::Recheck->new(
        on_wait => sub () { $monitor->_ping_meanwhile },
        map { $_ => $self->$_ } qw(checkup pinger watch board on_check)
    );
}

sub _must_end ($self) {
    return $self->requests->end_monitoring || $self->recheck->has_new_master;
}

sub _note_good_ping ($self) {
    $self->board->touch;
    my $patience = $self->_is_well ? 0 : min( 1, $self->pinger->interval );
    $self->watch->look($patience);
    $self->_fencing->note_good_ping($patience);
    return if $self->_is_well;
    $self->_is_well(1);
    $self->_set_has_pinged(1);
    $self->recheck->remember;
    $self->board->set('PING_OK');
    return $self->log->info( sprintf q{Ping(%s) succeeded, waiting until MySQL doesn't respond..},
        $self->master->ping_type );
}

# Until the next ping is due, or the master is in trouble.
sub _rest ($self) {
    my ( $pinger, $recheck, $requests ) = ( $self->pinger, $self->recheck, $self->requests );
    do {
        if ( $requests->wants_check ) {
            $requests->wants_check(0);
            $recheck->hurry;
            $self->on_check->();
        }
        if ( $requests->wants_look ) {
            $requests->wants_look(0);
            $self->watch->wants_check(1);
        }
        $self->watch->advance;
        my $is_checking = $recheck->advance( $self->_fencing->alarms );
        return if $recheck->has_new_master  || $self->_trouble;
        my $is_busy = $self->_fencing->tend || $is_checking;
        return if defined $self->_fencing->damage;
        $requests->wait(
            min( seconds_left( $self->_next_ping ), $is_busy ? POLL_SECONDS : () ),
            map { $_->fd // () } $pinger,
            $self->watch, $self->_fencing
        );
        $self->_fencing->release_if_paused;
        return if $requests->end_monitoring || $self->_has_hung_up;
    } while ( seconds_left( $self->_next_ping ) );
    return;
}

sub _gather_evidence ( $self, $since, $trouble ) {
    my ( $requests, $watch, $was_well ) = ( $self->requests, $self->watch, $self->_is_well );
    $self->_fencing->note_failed_ping;
    my $probes = MasterHA::Monitor::Evidence->new(
        lease     => $self->lease,
        cluster   => $self->cluster,
        checkup   => $self->recheck->interrupt,
        pinger    => $self->pinger,
        connected => $watch->history->connected,
        since     => $since,
        may_fence => $self->may_fence,
        idle      => sub ($seconds) { $requests->wait($seconds); $requests->end_monitoring },
    );
    $self->log->warning( sprintf 'Ping(%s) of %s failed: %s', $self->master->ping_type, $self->master->label,
        $trouble );
    $self->_is_well(0);
    $self->board->set('PING_FAILING');
    if ( my $evidence = $probes->run ) {
        $self->board->set('PING_FAILED');
        $self->log->warning("Master is down! @{[ $self->master->label ]}: $evidence->{reason}.");
        return {
            %$evidence,
            record => $self->_last_record($probes),
            lease  => $self->_fencing->facts->{lease},
            map { ( "lease_$_" => $self->lease && $self->lease->$_ ) } qw(renewed_at rests_since)
        };
    }
    $watch->stop;
    $watch->lose_sight;

    # A server that greets us and then drops the session must not be asked in a tight loop.
    $requests->wait( $was_well ? 0 : min( RETRY_SECONDS, seconds_left( $since + $self->pinger->interval ) ) );
    return undef;
}

# Its replicas have what it has lost. Like a stalled master it answers, so the failover needs the fence.
sub _evidence_of_damage ($self) {
    my ( $fencing, $checkup ) = ( $self->_fencing, $self->recheck->checkup );
    my $reason = $fencing->damage // return undef;
    $fencing->damage(undef);
    return undef
        if seconds_left( $self->replaces_after ) || !$checkup->record->{has_fence} || $checkup->obstacles;
    $self->board->set('PING_FAILED');
    $self->log->warning("Master is down! @{[ $self->master->label ]}: $reason.");
    return {
        kind          => 'stall',
        reason        => $reason,
        ssh_reachable => 1,
        record        => { %{ $self->watch->record }, %{ $fencing->facts } },
        lease         => $fencing->facts->{lease},
        map { $_ => now() } qw(at since window_ends lease_renewed_at)
    };
}

sub _last_record ( $self, $probes ) {
    my $record = $self->watch->record(
        alive_at    => $probes->alive_at,
        was_watched => $self->watch->had_sight_at( $probes->since ) && !$probes->has_gap
    ) // return undef;
    %$record = ( %$record, %{ $self->_fencing->facts } );
    $record->{port_refuses} = $probes->is_refused ? 1 : 0;
    $self->recheck->save($record) if !$self->may_fence;    # another process will fail over
    return $record;
}

1;
