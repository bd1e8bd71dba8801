package MasterHA::Operation::Switchover::Locks;
use MasterHA::Class;

use MasterHA::Decision::Finding qw(finding);
use MasterHA::Error             qw(attempt fail);
use MasterHA::Server::AtOnce    qw(at_once map_at_once);
use MasterHA::Server::Lock;
use Types::Standard qw(Bool);

# Keeps everyone else away: the work dir's lock, the failover lock on each server, the monitor lock on the two
# masters, and the hold on a running manager.

use constant LOCK => 'MasterHA::Server::Lock';

has cluster           => ( is => 'ro',   isa => 'MasterHA::Cluster', required => 1, handles => ['log'] );
has guard             => ( is => 'ro',   isa => 'MasterHA::Cluster::Locks', required => 1 );
has may_pause_manager => ( is => 'ro',   isa => Bool, default => 0 );
has _is_claimed       => ( is => 'rw',   isa => Bool, default => 0 );
has _manager          => ( is => 'lazy', isa => 'MasterHA::Control::Client', predicate => 1 );

sub _build__manager ($self) {
    require MasterHA::Control::Client;
    return MasterHA::Control::Client->new( state => $self->cluster->state );
}

sub claim_cluster ($self) {
    return if $self->_is_claimed;
    if ( $self->_can_pause_manager ) {
        $self->_manager->hold('a switchover');
        $self->log->info('The manager stands aside until this command ends.');
    }
    $self->cluster->state->make_workdir;
    $self->cluster->state->lock;
    $self->_is_claimed(1);
    return;
}

# The failover lock, on a new session if a hook or an operator has ended the last one.
sub hold ( $self, $wait_seconds, @servers ) {
    $self->guard->lock( $wait_seconds, map { $_->connect } @servers );
    my ($silent) = grep { !$self->guard->holds($_) } @servers or return;
    fail( $silent->label . ': cannot take the failover lock, because it does not answer', kind => 'unreachable' );
}

sub hold_monitor_locks ( $self, $wait_seconds, @servers ) {
    my @locks = map { LOCK->new( server => $_, name => LOCK->MONITOR ) } @servers;
    my ($busy) = map_at_once { $_->take($wait_seconds) ? () : $_ } @locks or return;
    fail( $self->_monitored($busy)->text, kind => 'busy' );
}

# Takes nothing.
sub findings ( $self, $topology ) {
    my @masters = !$self->_is_claimed && $self->_can_pause_manager ? () : $topology->master;
    return at_once(
        sub () {
            map { _taken($_) } map_at_once { $self->_if_busy( $_, LOCK->FAILOVER ) } $topology->alive;
        },
        sub () {
            map { $self->_monitored($_) } map { $self->_if_busy( $_, LOCK->MONITOR ) } @masters;
        },
    );
}

# The manager comes back only to free locks.
sub release ($self) {
    my @servers = map { $self->cluster->server($_) } $self->cluster->config->servers;
    my @locks   = map { ( LOCK->new( server => $_, name => LOCK->MONITOR ), $_->failover_lock ) }
        grep { $_->is_connected && !$_->connection->is_busy } @servers;
    map_at_once {
        my $lock = $_;
        attempt { $lock->release }
    }
    @locks;
    $_->disconnect for @servers;
    $self->cluster->state->unlock;
    $self->_manager->release if $self->_has_manager;
    $self->_is_claimed(0);
    return;
}

sub _can_pause_manager ($self) {
    return $self->may_pause_manager && $self->_manager->is_listening;
}

sub _if_busy ( $self, $snapshot, $name ) {
    my $server = $self->cluster->server( $snapshot->config );
    my $lock   = LOCK->new( server => $server, name => $name );
    return ( $lock->holder // return ) == $server->connection->id ? () : $lock;
}

sub _taken ($lock) {
    return finding(
        error => 'lock_busy',
        $lock->server, $lock->holder_text . ' holds the lock ' . $lock->name,
        'Wait for the failover, switchover or purge_relay_logs that is running'
    );
}

sub _monitored ( $self, $lock ) {
    return finding(
        error => 'manager_running',
        $lock->server,
        'a manager is monitoring it: ' . $lock->holder_text . ' holds the lock ' . $lock->name,
        $self->may_pause_manager
        ? '--pause_manager reaches only a MasterHA manager with this work dir, on this host. Run the command there, '
            . 'as its user, or stop that manager'
        : 'Give --pause_manager, or stop the manager with masterha_stop'
    );
}

1;
