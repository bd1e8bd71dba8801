package MasterHA::Operation::Failover::SemiSync;
use MasterHA::Class;

use List::Util            qw(min);
use MasterHA::Error       qw(attempt error_text);
use MasterHA::Node::Clock qw(wait_until);
use Types::Standard       qw(Bool HashRef Maybe Str);

# Carries the old master's semi-sync over to the new one: attach enough acknowledgers first, then turn it on.

use constant { ATTACH_SECONDS => 10, LOCK_SECONDS => 2, WAIT_COUNT => 'rpl_semi_sync_master_wait_for_slave_count' };

has new_master => ( is => 'ro', isa => 'MasterHA::Recovery::Replica',              required => 1 );
has followers  => ( is => 'ro', isa => 'MasterHA::Operation::Failover::Followers', required => 1 );
has log        => ( is => 'ro', isa => 'MasterHA::Report::Log',                    required => 1 );

# The old master's; else the new master's own, if it had the source side on; else undef.
has settings => ( is => 'ro', isa => Maybe [HashRef] );

# What the new master has been given. It may wait for fewer replicas than the settings say.
has turned_on => ( is => 'rwp', isa => Maybe [HashRef] );

# For the report.
has note => ( is => 'rwp', isa => Maybe [Str] );
has _is_on => ( is => 'rw', isa => Bool, default => 0 );

sub before_writes ($self) {
    return $self->new_master->restore_globals('rpl_semi_sync_master_enabled') if !$self->settings;
    return                                                                    if !$self->_is_possible;
    my @acknowledgers = grep { $_->snapshot->is_on('rpl_semi_sync_slave_enabled') } $self->followers->members;
    $self->followers->start if @acknowledgers;
    $self->_await( ATTACH_SECONDS - LOCK_SECONDS, grep { !$self->_is_held_up($_) } @acknowledgers )
        if !$self->_await( LOCK_SECONDS, @acknowledgers );
    return $self->_turn_on;
}

sub _await ( $self, $seconds, @acknowledgers ) {
    my $wanted = min $self->_wait_count, scalar @acknowledgers;
    return !$wanted || wait_until( $seconds, sub () { !$self->followers->are_running || $self->_attached >= $wanted } );
}

sub _is_held_up ( $self, $follower ) {
    my $cause;
    attempt {
        my $blockers = $follower->server->twin->connect(1)->blockers;
        ($cause) = grep { $_ && $_->{kind} !~ /\A(?:working|commit)\z/ } $blockers->of_applier,
            $blockers->instance_locks;
    };
    $self->log->warning( $follower->label . ": semi-sync does not wait for it, as it waits for $cause->{text}." )
        if $cause;
    return !!$cause;
}

# A far-behind acknowledger does not hold up the promotion, so it may arrive only now.
sub after_followers ($self) {
    return if !$self->settings || $self->_is_on || !$self->_is_possible;
    my $error = attempt { $self->_turn_on };
    $self->_set_note( $self->new_master->label . ': WARN: Semi-sync may be off: ' . error_text($error) ) if $error;
    return $self->log->warning( $self->note ) if !$self->_is_on;
    return;
}

# With too few acknowledgers every commit would wait for the time-out, which may be hours.
sub _turn_on ($self) {
    my ( $label, $needed, $attached ) = ( $self->new_master->label, $self->_wait_count, $self->_attached );
    if ( !$attached ) {
        return $self->_set_note(
            "$label: WARN: Semi-sync is off, because no semi-sync replica is attached. Turn it on once one is.");
    }
    my $settings = { %{ $self->settings }, WAIT_COUNT, min( $needed, $attached ) };
    $self->new_master->server->semi_sync->turn_on( $self->new_master->snapshot, $settings );
    $self->_set_turned_on($settings);
    $self->_is_on( $attached >= $needed );
    return $self->_set_note(
        $self->_is_on
        ? "$label: OK: Semi-sync is on."
        : "$label: WARN: Semi-sync waits for $attached replicas, not $needed, because no more are attached."
    );
}

sub _is_possible ($self) {
    return !!1 if defined $self->new_master->snapshot->variable('rpl_semi_sync_master_enabled');
    $self->_set_note(
        $self->new_master->label . ': WARN: Semi-sync is off, because its source plugin is not installed.' );
    return !!0;
}

sub _wait_count ($self) {
    return $self->settings->{ +WAIT_COUNT } // 1;
}

sub _attached ($self) {
    return $self->new_master->server->semi_sync->status->{acknowledgers};
}

1;
