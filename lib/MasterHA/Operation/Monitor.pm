package MasterHA::Operation::Monitor;
use MasterHA::Class;

use List::Util            qw(max min);
use MasterHA::Error       qw(attempt error_text fail);
use MasterHA::Node::Clock qw(now seconds_left);
use MasterHA::Operation::Checkup;
use MasterHA::Operation::Inquiry;
use MasterHA::Operation::Pinger;
use MasterHA::Operation::Readiness;
use MasterHA::Report::Topology qw(log_checkup);
use Types::Standard            qw(Bool HashRef InstanceOf Maybe Object);

# Checks the cluster, then watches the master until it is dead. It never changes a server.

has cluster => ( is => 'ro', isa => InstanceOf ['MasterHA::Operation::Cluster'], required => 1, handles => ['log'] );
has [qw(status markers)] => ( is => 'ro', isa => Object, required => 1 );

# For the check at the start, as Decision::Health takes them.
has rules     => ( is => 'ro', isa => HashRef, default => sub { {} } );
has may_fence => ( is => 'ro', isa => Bool,    default => 0 );
has prompt    => ( is => 'ro', isa => Maybe [Object] );

has [qw(pinger readiness)] => ( is => 'rwp', isa     => Object );
has _is_well               => ( is => 'rw',  default => 0 );

sub master ($self) {
    return $self->pinger->config;
}

# Returns the evidence of the master's death; or undef if another server has become master meanwhile.
sub run ($self) {
    $self->_start;
    my $evidence;
    until ( $evidence || $self->readiness->has_new_master ) {
        my $sent_at = now();
        my $trouble = $self->pinger->ping;
        if ( !defined $trouble ) {
            $self->_note_good_ping;
            next if $self->_rest( $sent_at + $self->pinger->interval );
            ( $sent_at, $trouble ) = ( now(), 'the connection dropped' );
        }
        $evidence = $self->_inquire( $sent_at, $trouble );
    }
    $self->pinger->stop;
    return $evidence;
}

sub _start ($self) {
    my $cluster = $self->cluster;
    my $checkup = MasterHA::Operation::Checkup->new( map { $_ => $self->$_ } qw(cluster markers rules) )->run;
    log_checkup( $self->log, $checkup );
    fail( 'The checks found ' . $checkup->errors . ' error(s), so monitoring does not start', kind => 'check' )
        if $checkup->errors;
    fail( 'Stopped at your request', kind => 'declined' )
        if $self->prompt
        && !$checkup->has_live_master
        && !$self->prompt->confirm('Master is not currently alive. Proceed?');

    my $master = $checkup->topology->master->config;
    $self->_set_pinger(
        MasterHA::Operation::Pinger->new( server => $cluster->server($master)->twin, log => $self->log ) );
    $self->_set_readiness( MasterHA::Operation::Readiness->new( checkup => $checkup, pinger => $self->pinger ) );
    $self->status->set( 'INITIALIZING_MONITOR', master => $master->hostname );
    return $self->log->info( sprintf 'Pinging %s every %g s.', $master->label, $master->ping_interval );
}

sub _note_good_ping ($self) {
    return $self->status->touch if $self->_is_well;
    $self->_is_well(1);
    $self->readiness->remember;
    $self->status->set('PING_OK');
    return $self->log->info( sprintf q{Ping(%s) succeeded, waiting until MySQL doesn't respond..},
        $self->master->ping_type );
}

# Until the next ping is due. Returns false at once if the master hangs up.
sub _rest ( $self, $deadline ) {
    my ( $pinger, $readiness ) = ( $self->pinger, $self->readiness );
    do {
        my $is_checking = $readiness->advance;
        $self->_idle( min( seconds_left($deadline), $is_checking ? 0.02 : () ), $pinger->fd // () );
        return !!0 if $pinger->has_dropped;
    } while ( seconds_left($deadline) );
    return !!1;
}

sub _idle ( $self, $seconds, @descriptors ) {
    my $watched = q{};
    vec( $watched, $_, 1 ) = 1 for @descriptors;
    select $watched, undef, undef, $seconds;
    return !!0;
}

sub _inquire ( $self, $since, $trouble ) {
    my $inquiry = MasterHA::Operation::Inquiry->new(
        cluster   => $self->cluster,
        checkup   => $self->readiness->interrupt,
        pinger    => $self->pinger,
        since     => $since,
        may_fence => $self->may_fence,
        idle      => sub ($seconds) { $self->_idle($seconds) },
    );
    $self->log->warning( sprintf 'Ping(%s) of %s failed: %s', $self->master->ping_type, $self->master->label,
        $trouble );
    $self->_is_well(0);
    $self->status->set('PING_FAILING');
    if ( my $evidence = $inquiry->run ) {
        $self->status->set('PING_FAILED');
        $self->log->warning("Master is down! @{[ $self->master->label ]}: $evidence->{reason}.");
        return $evidence;
    }

    # A server that greets us and then drops the session must not be asked in a tight loop.
    $self->_idle( min( 0.1, seconds_left( $since + $self->pinger->interval ) ) );
    return undef;
}

1;
