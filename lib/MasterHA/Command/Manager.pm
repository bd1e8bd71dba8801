package MasterHA::Command::Manager;
use MasterHA::Class;
extends 'MasterHA::Command::Monitoring';

use MasterHA::Cluster::Takeover  qw(succeed_earlier_manager);
use MasterHA::Config::Parameters qw(parameter);
use MasterHA::Config::Value      qw(parse_value);
use MasterHA::Daemon::Aftermath;
use MasterHA::Daemon::Preload     qw(warm_hosts warm_up);
use MasterHA::Decision::Reopening qw(how_to_reopen);
use MasterHA::Error               qw(attempt error_kind error_text);
use MasterHA::Fence::Thaw;
use MasterHA::Http::Process;
use MasterHA::Operation::ChooseMaster qw(find_server);
use MasterHA::Report::View;
use MasterHA::State::Journal;
use Types::Standard qw(Bool InstanceOf Maybe);

# masterha_manager: monitors, and fails over; once, or with --keep_running whenever it must.

# To the supervisor, if we are one of many.
has line => ( is => 'ro', isa => Maybe [ InstanceOf ['MasterHA::Daemon::Supervisor::Socket'] ] );

has _loop => ( is => 'rw', isa => Maybe [ InstanceOf ['MasterHA::Daemon::Loop'] ] );

# With --keep_running.
has _aftermath                        => ( is => 'rw', isa => Maybe [ InstanceOf ['MasterHA::Daemon::Aftermath'] ] );
has _http                             => ( is => 'rw', isa => Maybe [ InstanceOf ['MasterHA::Http::Process'] ] );
has [qw(_is_failing_over _must_stop)] => ( is => 'rw', isa => Bool, default => 0 );

sub flags ($self) {
    return { $self->config_flags, $self->monitor_flags, $self->failover_flags };
}

sub new_flags ($self) {
    return {
        keep_running    => 0,
        finish_on_term  => 0,
        'conf_dir=s'    => undef,
        'http_listen=s' => undef,
        take_over       => 0,
        accept_loss     => 0
    };
}

sub logs_to_file ($self) {
    return !$self->flag('check_only');
}

sub keeps_running ($self) {
    return !!( $self->flag('keep_running') || $self->supervisor );
}

sub supervisor ($self) {
    return $self->line && $self->line->supervisor;
}

sub http_flag ($self) {
    my $text = $self->flag('http_listen') // return undef;
    my ($address) = eval { parse_value( parameter('http_listen'), $text ) }
        or $self->usage_error( '--http_listen ' . error_text($@) );
    return $address;
}

sub run ($self) {
    if ( defined $self->flag('conf_dir') && !$self->line ) {
        require MasterHA::Command::Supervisor;
        return MasterHA::Command::Supervisor->new( command => $self )->run;
    }
    $self->log->prefix( MasterHA::Config->app_of( $self->flag('conf') ) . ': ' )
        if $self->line && ( $self->log->is_on_stderr || $self->flag_given('log_output') );
    if ( $self->flag('check_only') ) {
        $self->check_only;
        $self->log->info('Got exit code 0 (Not master dead).');
        return 1;    # no failover took place
    }
    $self->usage_error('--keep_running asks no questions, so it cannot go with --interactive=1.')
        if $self->keeps_running && $self->flag('interactive');
    $self->usage_error(
        '--new_master_host is for one failover, so it cannot go with --keep_running. Set candidate_master=1.')
        if $self->keeps_running && defined $self->flag('new_master_host');
    my $wants_reload;
    local $SIG{USR1} = sub (@) { $self->_loop ? $self->requests->wants_reload(1) : ( $wants_reload = 1 ) };
    return $self->supervise( sub () { $self->_manage( \$wants_reload ) } );
}

# A service manager sends TERM to restart us, and a failover that is half done serves nobody.
sub on_signal ( $self, $name ) {
    my $is_patient = $self->keeps_running || $self->flag('finish_on_term');
    $self->_must_stop(1);
    $self->_tell( is_stopping => 1 );
    my $is_busy = $self->_is_failing_over || $self->_has_followers_at_work;
    return $self->SUPER::on_signal($name) if $name ne 'TERM' || !$is_patient || !$is_busy;
    return $self->log->warning('Got signal TERM, so stopping once the failover has ended. INT would abort it.');
}

sub _manage ( $self, $wants_reload ) {
    my $first  = $self->unresolved_config->first;
    my $listen = $self->http_flag // $first->http_listen;
    $self->_tell( workdir => $first->manager_workdir, http_listen => $listen );
    $self->_claim_status;
    $self->log->info("MasterHA $MasterHA::VERSION is starting.");
    my $code = eval {
        $self->_as_monitor( sub () { $self->_open($listen) } );
        $self->requests->wants_reload(1) if $$wants_reload;
        $self->_serve;
    };
    my $error         = $@;
    my $was_cut_short = $self->_is_failing_over || $self->_is_aborted && $self->_has_followers_at_work;
    my $late_error    = eval { $self->_end_aftermath($error); 1 } ? undef : $@;
    $self->_close;
    die $late_error if $late_error;
    return $code    if defined $code;
    die $error      if !$self->keeps_running || error_kind($error) ne 'signal' || $was_cut_short;
    $self->log->info( error_text($error) . '.' );
    return 0;
}

sub _has_followers_at_work ($self) {
    return $self->_aftermath && $self->_aftermath->failover;
}

sub _is_aborted ($self) {
    my $signal = $self->guard && $self->guard->signal;
    return $signal && $signal ne 'TERM';
}

sub _end_aftermath ( $self, $error ) {
    my $aftermath = $self->_aftermath or return;
    return $aftermath->abort($error) if $self->_is_aborted;
    $aftermath->finish;
    return $aftermath->wait_for_reports;
}

sub _start_aftermath ($self) {
    my $on_end = sub () {
        $self->cluster->reload_config if $self->flag('remove_dead_master_conf');
        $self->_loop->note_end_of_failover;
    };
    $self->_aftermath( MasterHA::Daemon::Aftermath->new( cluster => $self->cluster, on_end => $on_end ) );
    return $self->requests->on_idle( sub () { $self->_look_in_on_aftermath } );
}

sub _look_in_on_aftermath ($self) {
    $self->_aftermath->advance;
    return $self->_must_stop && !$self->_has_followers_at_work && $self->SUPER::on_signal('TERM');
}

# Load balancers may be waiting for a daemon, so a full disk does not keep it from starting. The pings write the file later.
sub _claim_status ($self) {
    my $leftover;
    my $error = attempt { $leftover = $self->status->claim };
    die $error if $error && !( $self->keeps_running && error_kind($error) eq 'disk' );
    $self->log->warning( error_text($_) ) for $error // $leftover // ();
    return;
}

sub _open ( $self, $listen ) {
    my $config = $self->config;
    succeed_earlier_manager( $self->cluster, $self->flag('take_over') );
    $self->_loop(
        $self->new_loop(
            may_fence               => 1,
            keeps_running           => $self->keeps_running,
            accepts_loss            => !!$self->flag('accept_loss'),
            on_turn                 => sub () { $self->_turn },
            must_wait_for_followers =>
                sub () { $self->_aftermath && $self->_aftermath->is_in_the_way( $self->markers ) },
        )
    );
    $self->board->show_servers( undef, undef );
    $self->board->set('INITIALIZING_MONITOR');
    $self->requests->start;
    $self->_loop->announcer->start( $self->board );
    $self->_start_aftermath if $self->keeps_running;
    $self->cluster->log_in_everywhere;    # the logins take as long as this
    warm_hosts( $self->cluster );
    warm_up();
    return if $self->supervisor || !defined $listen;

    my $http = MasterHA::Http::Process->new(
        listen   => $listen,
        clusters => [ { app => $config->app, workdir => $config->first->manager_workdir } ],
        log      => $self->log
    );
    return $self->_http( $http->start );
}

sub _tell ( $self, %message ) {
    return $self->line && $self->line->tell(%message);
}

sub _turn ($self) {
    state $has_told;
    $has_told ||= $self->_tell( has_checked => 1 ) if $self->cluster->last_survey;
    return $self->_http && $self->_http->keep_alive;
}

sub _close ($self) {
    return if !$self->_loop;
    $_->stop for $self->_loop, $self->requests, $self->_http // ();
    $self->board->view->remove;
    return $self->_loop->announcer->stop;
}

sub _serve ($self) {
    my $case = $self->_unfinished_failover;
    my $code = $self->_fail_over( $case // $self->_wait_for_death );
    $code = $self->_fail_over( $self->_wait_for_death ) until defined $code;
    return $code;
}

# Returns { dead, evidence }.
sub _wait_for_death ($self) {
    my $case;
    until ($case) {
        $self->guard( $self->requests->guard );
        $self->_as_monitor( sub () { $self->_check_request; $case = $self->_loop->run } );
        $case = $self->_unfinished_failover if !$case->{evidence};
    }
    return $case if !$case->{evidence};
    $self->log->info('Got exit code 20 (Master dead).');
    $self->cluster->reload_config if $self->cluster->may_have_stale_config;
    return { %$case, dead => $self->cluster->server_config( $case->{dead}->id ) // $case->{dead} };
}

sub _check_request ($self) {
    return if !defined $self->flag('new_master_host');
    return find_server( $self->config, map { $self->flag($_) } qw(new_master_host new_master_port) );
}

sub _as_monitor ( $self, $work ) {
    my $error = attempt { $work->() } or return;
    $self->log->info('Got exit code 1 (Not master dead).');
    $self->linger( CONFIG_ERROR => $self->flag('wait_on_monitor_error'), $error );
    die $error;
}

sub _unfinished_failover ($self) {
    my $journal = MasterHA::State::Journal->find( $self->cluster->state );
    return undef if !$journal || $journal->operation ne 'failover' || $self->requests->pause;
    return { dead => $self->dead_master_in($journal) };
}

# Returns the exit code, or undef if monitoring goes on.
sub _fail_over ( $self, $case ) {
    $self->_is_failing_over(1);
    $self->board->show_failover( $case->{dead} );
    my ( $failover, $code );
    my $is_done = eval {
        $self->_aftermath->make_way if $self->keeps_running;
        $failover = $self->_new_failover($case);
        $code     = $failover->run;
        $code //= $failover->finish         if $self->_must_stop;
        $self->_aftermath->adopt($failover) if !defined $code;
        1;
    };
    my $error = $is_done ? undef : $@;
    die $error if $error && error_kind($error) eq 'signal';
    $self->_is_failing_over(0);
    $self->_leave_master($failover)
        if $error && $failover && !$self->keeps_running && error_kind($error) ne 'master_alive';
    return $code // die $error if $self->_must_stop && !$self->_has_followers_at_work;

    # With the journal still open it could not be undone, and would be resumed and given up in a tight loop.
    if (   $error
        && error_kind($error) eq 'master_alive'
        && !$self->cluster->state->has_open_journal )
    {
        $self->log->warning( error_text($error) . '. Monitoring goes on.' );
        return undef;
    }
    return $self->_go_on( $case->{dead}, $error, $failover )                         if $self->keeps_running;
    $self->linger( FAILOVER_ERROR => $self->flag('wait_on_failover_error'), $error ) if $error || $code;
    return $code // die $error;
}

# With the journal open, the way on is to finish the failover.
sub _leave_master ( $self, $failover ) {
    my $master = $failover->old_master;
    return if $self->cluster->state->has_open_journal;
    MasterHA::Fence::Thaw->new( cluster => $self->cluster, config => $master->config )->start
        if $master->may_be_stopped_by_lease;
    return if !defined $master->fence_file;
    return $self->log->warning( $master->label
            . ' starts read-only, behind its fence. '
            . how_to_reopen( $self->config->path, $master->fence_file )
            . '.' );
}

sub _new_failover ( $self, $case ) {
    my $on_report = sub ( $call, $error ) { $self->_aftermath->report( $call, $error, $self->_loop->is_retrying ) };
    return $self->new_failover(
        $case->{dead},
        evidence    => $case->{evidence},
        on_writable => sub ($new) { $self->_announce($new) },
        will_watch  => sub () { $self->keeps_running && !$self->_must_stop },
        $self->keeps_running ? ( may_leave_followers => 1, on_report => $on_report ) : ()
    );
}

sub _announce ( $self, $new_master ) {
    $self->board->show_promotion($new_master);
    return ( $self->keeps_running || $self->_http ) && $self->_loop->refresher->start;
}

sub _go_on ( $self, $dead, $error, $failover ) {
    $self->_loop->has_started(1);
    $self->cluster->suspect( $self->cluster->server($dead) );
    if ($error) {
        $self->log->error( error_text($error) );
        $self->_loop->set_back(
            FAILOVER_ERROR => 'The failover did not succeed: ' . error_text($error),
            master         => $dead,
            kind           => error_kind($error),
            had_begun      => $failover && $failover->has_reported_failure ? 1 : 0
        );
        return undef;
    }
    $self->cluster->reload_config if $self->flag('remove_dead_master_conf');
    $self->log->info('Monitoring goes on, with the new master.');
    return undef;
}

sub new_view ($self) {
    return MasterHA::Report::View->new( state => $self->cluster->state );
}

sub show_status ( $self, $name ) {
    return $self->_loop ? $self->board->set($name) : $self->SUPER::show_status($name);
}

1;
