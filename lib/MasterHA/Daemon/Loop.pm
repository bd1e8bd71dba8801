package MasterHA::Daemon::Loop;
use MasterHA::Class;

use List::Util qw(min);
use MasterHA::Check;
use MasterHA::Daemon::Announcer;
use MasterHA::Daemon::Idle;
use MasterHA::Daemon::RetiredList;
use MasterHA::Daemon::Setback;
use MasterHA::Daemon::ViewRefresher;
use MasterHA::Error qw(attempt error_text fail or_undef);
use MasterHA::Fence::Lease;
use MasterHA::Monitor;
use MasterHA::Node::Clock      qw(now);
use MasterHA::Report::Topology qw(log_checkup);
use MasterHA::State::Journal;
use MasterHA::State::Pause qw(pause_text);
use Scalar::Util           qw(weaken);
use Types::Standard        qw(Bool CodeRef HasMethods HashRef InstanceOf Maybe Num);

# Monitors whoever is master, and stands by while it may not. After every break it checks the whole cluster again,
# so that no failover rests on what was true before.

use constant { FIRST_RETRY_INTERVALS => 5, LONGEST_RETRY_SECONDS => 60 };

has cluster  => ( is => 'ro', isa => 'MasterHA::Cluster',          required => 1, handles => ['log'] );
has board    => ( is => 'ro', isa => 'MasterHA::Report::Board',    required => 1 );
has requests => ( is => 'ro', isa => 'MasterHA::Daemon::Requests', required => 1 );
has markers  => ( is => 'ro', isa => 'MasterHA::State::Markers',   required => 1 );

# For the check at the start, as Decision::Health takes them.
has rules                                      => ( is => 'ro', isa => HashRef, default => sub { {} } );
has [qw(may_fence keeps_running accepts_loss)] => ( is => 'ro', isa => Bool,    default => 0 );
has prompt                                     => ( is => 'ro', isa => Maybe [ HasMethods ['confirm'] ] );

# Called every few seconds.
has on_turn => (
    is      => 'ro',
    isa     => CodeRef,
    default => sub {
        sub { }
    }
);

# Says whether the last failover must end before another may begin.
has must_wait_for_followers => ( is => 'ro', isa => Maybe [CodeRef] );

# From then on, and with keeps_running always, an error of the checks is reported but does not keep us from monitoring.
has has_started => ( is => 'rw', isa => Bool, default => 0 );

has master       => ( is => 'rwp',  isa => 'MasterHA::Config::Server' );
has retired_list => ( is => 'lazy', isa => 'MasterHA::Daemon::RetiredList' );
has refresher    => ( is => 'lazy', isa => 'MasterHA::Daemon::ViewRefresher', from => [qw(board log)] );
has announcer    => ( is => 'lazy', isa => 'MasterHA::Daemon::Announcer',     from => [qw(cluster requests)] );
has _idle        => ( is => 'lazy', isa => 'MasterHA::Daemon::Idle' );
has _healer => ( is => 'lazy', predicate => '_has_healer', isa => Maybe [ InstanceOf ['MasterHA::Daemon::Healer'] ] );

has _lease                               => ( is => 'rw', isa => Maybe [ InstanceOf ['MasterHA::Fence::Lease'] ] );
has _setback                             => ( is => 'rw', isa => Maybe [ InstanceOf ['MasterHA::Daemon::Setback'] ] );
has _began_without_replicas              => ( is => 'rw', isa => Bool, default => 0 );
has [qw(_retry_seconds _replaces_after)] => ( is => 'rw', isa => Num,  default => 0 );

# Returns { dead, evidence }; there is no evidence for a failover that is to be resumed.
sub run ($self) {
    my $case;
    until ($case) {
        my $error = attempt { $case = $self->_round } or next;
        die $error if !$self->keeps_running || !$self->has_started;
        $self->log->error( error_text($error) );
        $self->set_back( RETRYING_MONITOR => error_text($error) );
        $self->requests->wait( $self->cluster->config->first->ping_interval );
    }
    $self->stop;
    return $case;
}

sub stop ($self) {
    $self->refresher->stop;
    return $self->_has_healer && $self->_healer && $self->_healer->stop;
}

# Keeps us from trying again at once. %failover is as Daemon::Setback takes it.
sub set_back ( $self, $status, $text, %failover ) {
    my $first = FIRST_RETRY_INTERVALS * $self->cluster->config->first->ping_interval;
    $self->_retry_seconds( min( LONGEST_RETRY_SECONDS, 2 * $self->_retry_seconds || $first ) );
    $self->_replaces_after( now() + LONGEST_RETRY_SECONDS ) if $failover{master};
    return $self->_setback(
        MasterHA::Daemon::Setback->new(
            %failover,
            status => $status,
            text   => $text,
            until  => now() + $self->_retry_seconds,
            map { $_ => $self->$_ } qw(cluster markers)
        )
    );
}

# No master has answered a ping since the last setback.
sub is_retrying ($self) {
    return $self->_retry_seconds > 0;
}

# A failover has ended while we monitored. A monitor that knows no replica has nobody to ask, and would never end; and
# a journal that is still open must be resumed.
sub note_end_of_failover ($self) {
    $self->retired_list->refresh;
    $self->requests->has_new_config(1) if $self->_began_without_replicas || $self->_journal;
    return $self->requests->wants_check(1);
}

sub _round ($self) {
    my $requests = $self->requests;
    $self->_stand_by if $requests->hold || $self->_setback;
    $requests->has_new_config(0);
    return { evidence => undef } if $self->may_fence && $self->_has_own_failover;

    my $checkup = $self->_check;
    return $self->_stand_by if $self->_objection( $checkup->topology );
    $self->_accept($checkup);
    my $evidence = $self->_monitor($checkup) or return undef;
    $self->announcer->note_death( $self->master, $evidence->{reason} ) if $self->may_fence;

    $requests->wait(0);
    return undef if $requests->pause || $requests->end_monitoring || $self->_waits_for_followers;
    $self->_healer->lift_guard( $self->master ) if $self->_healer;
    return { dead => $self->master, evidence => $evidence };
}

sub _check ($self) {
    $self->_turn;
    $self->board->set('INITIALIZING_MONITOR');
    $self->refresher->start;
    my $checkup;
    my $error = attempt {
        $checkup = MasterHA::Check->new(
            is_for_manager => $self->may_fence,
            map { $_ => $self->$_ } qw(cluster markers), $self->has_started ? () : 'rules'
        )->run;
    };
    $self->refresher->stop;
    return $checkup // die $error;
}

sub _accept ( $self, $checkup ) {
    my $master = $self->_idle->master_in( $checkup->topology );
    $self->board->show_checkup( $master && $master->config, $checkup );
    log_checkup( $self->log, $checkup );
    $self->_turn( is_surveyed => 1, checkup => $checkup );
    fail( 'The checks found ' . $checkup->errors . ' error(s), so monitoring does not start', kind => 'check' )
        if !$self->keeps_running && !$self->has_started && $checkup->errors;
    fail( 'Stopped at your request', kind => 'declined' )
        if $self->prompt
        && !$checkup->has_live_master
        && !$self->prompt->confirm('Master is not currently alive. Proceed?');
    return;
}

sub _monitor ( $self, $checkup ) {
    my $monitor = MasterHA::Monitor->new(
        checkup        => $checkup,
        replaces_after => $self->_replaces_after,
        lease          => $self->may_fence ? $self->_lease_of( $checkup->topology->master->config ) : undef,
        on_check       => sub ( $done = undef ) { $self->_turn( is_surveyed => !!$done, checkup => $done ) },
        map { $_ => $self->$_ } qw(board requests may_fence)
    );
    $self->_set_master( $monitor->master );
    $self->_began_without_replicas( !$checkup->topology->replicas );
    $self->board->set('INITIALIZING_MONITOR');
    my $evidence;
    my $error = eval { $evidence = $monitor->run; 1 } ? undef : $@;

    # Even after a mere reload: the check that follows can take longer than the lease.
    my $is_reload = !$error && !$self->requests->hold && $self->requests->has_new_config;
    if ( my $lease = !$evidence && $self->_lease ) { $is_reload ? $lease->release_if_well : $lease->release }
    $self->has_started(1)    if $monitor->has_pinged || !$error;
    $self->_retry_seconds(0) if $monitor->has_pinged;
    return $error ? die $error : $evidence;
}

sub _lease_of ( $self, $config ) {
    my $lease = $self->_lease;
    return $self->_lease(
        MasterHA::Fence::Lease->new( config => $config, map { $_ => $self->$_ } qw(cluster accepts_loss) ) )
        if !$lease || $lease->config->id ne $config->id;
    $lease->config($config);
    return $lease;
}

# The lease may have stopped a master that the failover then did not replace.
sub _look_for_stopped_master ($self) {
    my ( $lease, $setback ) = ( $self->_lease, $self->_setback );
    return $lease && $setback && $setback->master && !$self->requests->hold && $lease->look_for_return;
}

# With all its replicas being rebuilt it is not monitored, so an earlier manager's lease is let go.
sub _thaw_lone_master ( $self, $topology ) {
    my ( $master, @others ) = @{ $topology->snapshots };
    return if !$master || @others || !$master->is_dead || !$self->may_fence || $self->requests->hold;
    my $lease = $self->_lease_of( $master->config );
    return $lease->look_for_return && $lease->leave;
}

sub _stand_by ($self) {
    $self->refresher->stop;
    $self->board->forget_findings if $self->has_started;
    $self->_idle->run( sub ($topology) { $self->_thaw_lone_master($topology); $self->_objection($topology) } );
    $self->_setback->end if $self->_setback;
    $self->_setback(undef);
    return undef;
}

# Returns [ status, why we may not monitor now ], or undef.
sub _objection ( $self, $topology ) {
    my ( $requests, $master ) = ( $self->requests, $topology->master );
    my $retry = sub ($why) { [ RETRYING_MONITOR => $why ] };
    return $retry->( 'Standing aside ' . pause_text( $requests->hold ) . '.' ) if $requests->hold;
    if ( my $why = $self->_foreign_operation($topology) ) { return $retry->($why) }
    if ( my $why = $self->_setback_objection($topology) ) { return [ $self->_setback->status, $why ] }

    # It may have left no server that looks like a master.
    return undef if $self->_setback && $self->may_fence && $self->_has_own_failover;
    return $retry->( join ' ', map { ucfirst $_->text } $topology->problems )
        if !$master && ( $self->has_started || $self->keeps_running );
    return [ PING_FAILED => $master->label . ' is down, but the manager is paused.' ]
        if $requests->pause && $master && $master->is_dead;
    return [ PING_FAILED => $master->label . ' is down, and the replicas are still being moved to it.' ]
        if $master && $master->is_dead && $self->_waits_for_followers;
    return undef;
}

sub _waits_for_followers ($self) {
    return $self->must_wait_for_followers && $self->must_wait_for_followers->();
}

sub _foreign_operation ( $self, $topology ) {
    my $journal = $self->_journal;
    return undef if !$journal || $self->cluster->state->holds_lock;
    return 'Another process is running a ' . $journal->operation . '.' if $self->cluster->state->is_locked;
    return $self->requests->pause && 'A failover is unfinished, but the manager is paused.'
        if $journal->operation ne 'switchover';
    my $has_writer = grep { $_->is_writable } $topology->alive;
    return sprintf 'A switchover is unfinished%s (%s). Run its command again, with --pause_manager.',
        $has_writer ? q{} : ', and no server takes writes', $journal->path;
}

sub _setback_objection ( $self, $topology ) {
    my $setback = $self->_setback or return undef;
    return $setback->objection(
        $topology,
        has_journal    => !!$self->_journal,
        has_new_config => $self->requests->has_new_config
    );
}

# One that was interrupted, and that nobody else is running.
sub _has_own_failover ($self) {
    my $journal = $self->_journal;
    return
           $journal
        && $journal->operation eq 'failover'
        && !$self->requests->pause
        && !$self->cluster->state->is_locked;
}

sub _journal ($self) {
    return or_undef { MasterHA::State::Journal->find( $self->cluster->state ) };    # the checks report that
}

# With is_surveyed, the last survey is that of the checkup, or we stand by.
sub _turn ( $self, %seen ) {
    my $requests = $self->requests;
    $self->retired_list->refresh;
    $requests->keep_listening;
    $requests->follow_names;
    $self->on_turn->();
    my $healer = $self->_healer or return;
    my @fallen = $self->retired_list->fallen;

    # A failover whose journal is open only for slow replicas must not leave its old master unwatched.
    my $must_rest = $requests->hold || $requests->pause || !$self->cluster->promoted && $self->_journal;
    $healer->stop                                            if $must_rest;
    $healer->compare( $self->board->master, $seen{checkup} ) if $seen{is_surveyed} && !$requests->hold;
    $requests->wants_check(1) if $seen{is_surveyed} && !$must_rest && $healer->lift_guard;
    $healer->work(@fallen)    if !$must_rest;
    return $self->board->show_alarms( $healer->alarms );
}

# While we stand by, another manager may end the operation that we wait for.
sub _refresh_mirror ($self) {
    my $mirror = $self->cluster->state->mirror;
    return $mirror && !$self->requests->hold && attempt { $mirror->refresh };
}

sub _build_retired_list ($self) {
    return MasterHA::Daemon::RetiredList->new( cluster => $self->cluster, is_lasting => $self->keeps_running );
}

sub _build__idle ($self) {
    return MasterHA::Daemon::Idle->new(
        on_turn => sub () { $self->_refresh_mirror; $self->_look_for_stopped_master; $self->_turn( is_surveyed => 1 ) },
        map { $_ => $self->$_ } qw(cluster board requests retired_list)
    );
}

sub _build__healer ($self) {
    return undef if !$self->keeps_running;
    require MasterHA::Daemon::Healer;
    weaken( my $loop = $self );
    $self->requests->on_pause( sub () { $loop && $loop->_healer->stop } );
    return MasterHA::Daemon::Healer->new( map { $_ => $self->$_ } qw(cluster markers) );
}

1;
