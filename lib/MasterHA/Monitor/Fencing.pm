package MasterHA::Monitor::Fencing;
use MasterHA::Class;

use MasterHA::Decision::Finding qw(finding);
use MasterHA::Decision::LeaseHealth;
use MasterHA::Decision::Quorum qw(voters);
use MasterHA::Fence::Arming;
use MasterHA::Routing::Vip;
use Types::Standard qw(ArrayRef InstanceOf Maybe Str);

# Between pings, keeps the master's lease renewed and its fence armed. A paused manager releases the lease.
# Without a lease this does nothing.

has lease    => ( is => 'ro', isa => Maybe [ InstanceOf ['MasterHA::Fence::Lease'] ] );
has cluster  => ( is => 'ro', isa => 'MasterHA::Cluster',          required => 1 );
has requests => ( is => 'ro', isa => 'MasterHA::Daemon::Requests', required => 1 );
has pinger   => ( is => 'ro', isa => 'MasterHA::Monitor::Pinger',  required => 1 );
has watch    => ( is => 'ro', isa => 'MasterHA::Monitor::Watch',   required => 1 );
has recheck  => ( is => 'ro', isa => 'MasterHA::Monitor::Recheck', required => 1 );

# As Fence::Arming has found it.
has damage => ( is => 'rw', isa => Maybe [Str] );

has _terms_from => ( is => 'rw', isa => ArrayRef, default => sub { [ 0, q{} ] } );
has _arming => ( is => 'lazy', isa => 'MasterHA::Fence::Arming' );

sub note_good_ping ( $self, $patience ) {
    my $lease = $self->lease or return;
    $self->_update_terms if !$self->requests->pause;
    $self->requests->pause ? $lease->release : $lease->renew($patience);
    return $self->tend;
}

sub note_failed_ping ($self) {
    return $self->lease && $self->lease->doubt( !$self->watch->may_have_restarted && !$self->pinger->has_reconnected );
}

# On the terms that it has.
sub renew ($self) {
    return $self->lease && !$self->requests->pause && $self->lease->renew;
}

sub release_if_paused ($self) {
    return $self->lease && $self->requests->pause && $self->lease->release;
}

# For the record of the master.
sub facts ($self) {
    my $lease = $self->lease // return { lease => undef, is_armed => 0 };
    return { lease => scalar $lease->facts, is_armed => $self->_arming->is_armed_under( $lease->holder ) ? 1 : 0 };
}

# Whenever this is readable, tend is due.
sub fd ($self) {
    return $self->lease && !$self->requests->pause ? $self->lease->fd : undef;
}

# True if there is more to do soon, which fd will not show: a login is under way, or a check is due.
sub tend ($self) {
    my $lease = $self->lease // return !!0;
    my ( $recheck, $arming ) = ( $self->recheck, $self->_arming );
    if ( $self->requests->pause ) {
        $arming->note_pause;
        return !!0;
    }
    $self->_update_terms;
    $lease->advance;

    # A master that has restarted needs its lease before it is reopened.
    my $must_wait    = $lease->is_pending && $arming->is_to_reopen( $recheck->checkup );
    my $is_check_due = !$must_wait        && $arming->tend( $recheck->checkup, $lease->holder );
    $self->damage( $arming->damage ) if !$must_wait && defined $arming->damage;
    $recheck->hurry if $is_check_due;
    return $is_check_due || $lease->is_logging_in;
}

sub alarms ($self) {
    my $refusal = $self->lease && $self->_arming->refusal or return;
    return finding(
        warning => 'not_reopened',
        $self->pinger->config, 'it is not reopened', ucfirst $refusal, is_alarm => 1
    );
}

sub _update_terms ($self) {
    my ( $checkup, $connected ) = ( $self->recheck->checkup, $self->watch->history->connected );
    my ( $before, $listed )     = ( $self->_terms_from, join ' ', @{ $connected // [] } );
    my $latest = $self->recheck->latest;
    $self->_set_terms( $checkup, $connected )
        if $checkup->has_live_master && ( $before->[0] != $latest || $before->[1] ne $listed );
    return $self->_terms_from( [ $latest, $listed ] );
}

# A lease that ran out while no failover could follow would only stop a healthy master.
sub _set_terms ( $self, $checkup, $connected ) {
    my ( $lease, $topology ) = ( $self->lease, $checkup->topology );
    my $is_futile = grep { $_->code =~ /\A(?:error_marker|recent_failover|no_candidate)\z/ } $checkup->obstacles;
    $lease->connected($connected);
    $lease->learn(
        $checkup->record->{identity},
        $topology->master->variable('start_mark'),
        MasterHA::Decision::LeaseHealth->new( hosts => $checkup->hosts )->routes
    );
    return $lease->set_terms(
        [ map { $_->id } voters( $topology, $connected ) ],
        [ map { $_->id } grep { $_->is_dead } @{ $self->recheck->latest->topology->snapshots } ],
        is_futile => $is_futile,
        arming    => MasterHA::Fence::Arming->terms_of($checkup),
        vip       => MasterHA::Routing::Vip->new( cluster => $self->cluster )->settings( $self->pinger->config )
    );
}

sub _build__arming ($self) {
    return MasterHA::Fence::Arming->new( cluster => $self->cluster );
}

1;
