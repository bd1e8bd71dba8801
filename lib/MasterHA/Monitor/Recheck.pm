package MasterHA::Monitor::Recheck;
use MasterHA::Class;

use List::Util qw(any max min);
use MasterHA::Check;
use MasterHA::Error               qw(attempt error_text);
use MasterHA::Node::Clock         qw(now);
use MasterHA::Server::Wait        qw(wait_for_answer while_waiting);
use MasterHA::Server::Writable    qw(are_writable);
use MasterHA::State::MasterRecord qw(save_record);
use Types::Standard               qw(Bool CodeRef HashRef Num Str);

# Repeats the health check between pings, and says when a failover has become impossible, or possible again.

use constant { RECHECK_INTERVALS => 10, LONGEST_SECONDS => 30, GLANCE_SECONDS => 1 };

# The last finished check that saw this master.
has checkup => ( is => 'rwp', isa => 'MasterHA::Check',           required => 1, handles => ['cluster'] );
has pinger  => ( is => 'ro',  isa => 'MasterHA::Monitor::Pinger', required => 1 );
has watch   => ( is => 'ro',  isa => 'MasterHA::Monitor::Watch',  required => 1 );
has board   => ( is => 'ro',  isa => 'MasterHA::Report::Board',   required => 1 );

# The last finished check, even if it found no master because every replica is down.
has latest => ( is => 'rwp', isa => 'MasterHA::Check', lazy => 1, default => sub ($self) { $self->checkup } );

# Called with each check.
has on_check => ( is => 'ro', isa => CodeRef, required => 1 );

# Called while a check waits for a server. Returns true once the master is in trouble.
has on_wait => ( is => 'ro', isa => CodeRef, required => 1 );

has has_new_master                => ( is => 'rwp', isa => Bool, default => 0 );
has _running                      => ( is => 'rw' );
has [qw(_checked_at _glanced_at)] => ( is => 'rw', isa => Num, default => sub { now() } );

# Between two checks. After trouble it starts at nothing and doubles, so that broken SSH sessions come back soon.
has _rest_seconds => ( is => 'rw', isa => Num, lazy => 1, builder => '_usual_seconds' );

# The findings that are in the log, by code and host; and the obstacles among them.
has [qw(_known _obstacles)] => ( is => 'rw', isa => HashRef, default => sub { {} } );

has _known_members => ( is => 'rw', isa => HashRef, default => sub { {} } );

# The texts of the watch's alarms that are on the board.
has _raised => ( is => 'rw', isa => Str, default => q{} );

sub BUILD ( $self, $ ) {
    $self->watch->note_check( $self->checkup );
    $self->_known( _by_key( @{ $self->checkup->findings } ) );
    $self->_report_obstacles( $self->checkup );
    return;
}

# Does a little of the work. True while a check is under way. Takes alarms to show beside the watch's.
sub advance ( $self, @alarms ) {
    my ( $pinger, $watch ) = ( $self->pinger, $self->watch );
    if ( $pinger->has_reconnected ) {
        $pinger->has_reconnected(0);
        $watch->note_new_session;
        $self->hurry;
    }
    $self->hurry if $self->_has_replica_hung_up;
    $self->_raise( $watch->findings, @alarms );
    my $is_due = $watch->wants_check || now() - $self->_checked_at >= $self->_rest_seconds;
    if ( !$self->_running && !$watch->is_looking && ( $is_due || $self->_has_writer_changed ) ) {
        $watch->wants_check(0);
        $self->_start_check;
    }
    my $running = $self->_running or return !!0;
    return !!1 if !$running->is_done;
    $self->_running(undef);
    $self->_checked_at( now() );
    $self->_rest_seconds( min( $self->_usual_seconds, max( 2 * $self->_rest_seconds, $pinger->interval ) ) );
    $self->_adopt($running);
    $self->on_check->($running);
    return !!0;
}

# It may be restarting, and come back writable sooner than the master's list of replicas would show.
sub _has_replica_hung_up ($self) {
    my @replicas = grep { $_->is_connected } map { $_->{server} } grep { !$_->{is_master} } $self->_members;
    return !!0 if !@replicas || !wait_for_answer( 0, map { $_->connection->fd } @replicas );
    $_->disconnect for grep { $_->connection->is_readable } @replicas;
    return !!1;
}

# SET GLOBAL read_only shows nowhere else, and two writers or none must not pass for well until the next check.
# A ping that comes a little early must not put this off until the one after it.
sub _has_writer_changed ($self) {
    my $rest = GLANCE_SECONDS - min( GLANCE_SECONDS, $self->pinger->interval ) / 4;
    return !!0 if now() - max( $self->_checked_at, $self->_glanced_at ) < $rest;
    $self->_glanced_at( now() );
    my ( $is_void, @members ) = ( undef, grep { $_->{server}->is_connected } $self->_members );
    my @are_writable = while_waiting(
        sub () { $is_void ||= $self->on_wait->() },
        sub () {
            are_writable( GLANCE_SECONDS, map { $_->{server} } @members );
        }
    );
    return !$is_void && any { !defined $are_writable[$_] || !$are_writable[$_] != !$members[$_]{is_writable} }
        keys @members;
}

# The servers that the latest check found alive, as { server, is_master, is_writable }.
sub _members ($self) {
    my ( $latest, $known ) = ( $self->latest, $self->_known_members );
    return @{ $known->{members} } if ( $known->{checkup} // 0 ) == $latest;
    my $master_id = $self->pinger->config->id;
    my @members   = map {
        +{
            server      => $self->cluster->server( $_->config ),
            is_master   => $_->id eq $master_id,
            is_writable => $_->is_writable
        }
    } $latest->topology->alive;
    $self->_known_members( { checkup => $latest, members => \@members } );
    return @members;
}

# A server that is slow to answer must not keep the master from being pinged. A check that a failed ping cut short is void.
sub _start_check ($self) {
    my ( $check, $is_void ) = MasterHA::Check->new( map { $_ => $self->checkup->$_ } qw(cluster markers) );
    while_waiting( sub () { $is_void ||= $self->on_wait->() }, sub () { $check->start( $self->checkup ) } );
    return $self->_running( $is_void ? undef : $check );
}

# Something has happened that a check which is under way may have missed.
sub hurry ($self) {
    $self->_running(undef);
    return $self->_rest_seconds(0);
}

# The master is in trouble: returns the last check from before that.
sub interrupt ($self) {
    $self->hurry;
    return $self->checkup;
}

# For a failover that another process runs.
sub remember ($self) {
    my $checkup = $self->checkup;
    return if !$checkup->has_live_master;
    $self->pinger->may_write( $checkup->topology->master->is_writable );
    return $self->save( $self->watch->record );
}

sub save ( $self, $record ) {
    my $state = $self->cluster->state;
    my $error = attempt { save_record( $state, $record ); $state->mirror->refresh if $state->mirror };
    return $error && $self->cluster->log->debug( error_text($error) );    # the check reports a full disk
}

sub stop ($self) {
    return $self->_raise;
}

sub _raise ( $self, @alarms ) {
    my %is_shown = map { $_->key => 1 } @alarms ? $self->checkup->alarms : ();
    @alarms = grep { !$is_shown{ $_->key } } @alarms;
    my $texts = join "\n", map { $_->text } @alarms;
    $self->board->raise_alarms( watch => @alarms ) if $texts ne $self->_raised;
    return $self->_raised($texts);
}

sub _usual_seconds ($self) {
    return max( 1, min( LONGEST_SECONDS, RECHECK_INTERVALS * $self->pinger->interval ) );
}

sub _adopt ( $self, $checkup ) {
    my $master = $checkup->topology->master;
    return if $master && $master->is_dead && !$checkup->master_check->findings;    # the pings will have their say
    if ( $master && $master->id ne $self->pinger->config->id ) {
        $self->cluster->log->warning( 'The replicas now follow ' . $master->label . '.' );
        return $self->_set_has_new_master(1);
    }
    $self->_set_latest($checkup);
    $self->watch->note_check($checkup);
    if ( my $record = $self->watch->record( was_watched => 1 ) ) { $checkup->memory($record) }
    $self->board->show_checkup( $self->pinger->config, $checkup );
    $self->_report_findings($checkup);
    $self->_report_obstacles($checkup);
    return if !$checkup->has_live_master;
    $self->_set_checkup($checkup);
    return $self->remember;
}

sub _report_findings ( $self, $checkup ) {
    my ( $log, $before, $now ) = ( $self->cluster->log, $self->_known, _by_key( @{ $checkup->findings } ) );
    $log->warning( $now->{$_}->text )                    for grep { !$before->{$_} } sort keys %$now;
    $log->info( 'No longer so: ' . $before->{$_}->text ) for grep { !$now->{$_} } sort keys %$before;
    return $self->_known($now);
}

sub _report_obstacles ( $self, $checkup ) {
    my ( $log, $before, $now ) = ( $self->cluster->log, $self->_obstacles, _by_key( $checkup->obstacles ) );
    $self->_obstacles($now);
    return $log->info('The manager can fail over again.') if %$before && !%$now;
    return                                                if !grep { !$before->{$_} } keys %$now;
    my $will_pass = !grep( { $_->code ne 'recent_failover' } values %$now ) && $checkup->markers->will_be_lifted->();
    my $level     = $will_pass ? 'warning' : 'error';
    return $log->$level( 'The manager could not fail over now, or not completely: ' . join ' ',
        map { $now->{$_}->text } sort keys %$now );
}

sub _by_key (@findings) {
    return { map { $_->key => $_ } @findings };
}

1;
