package MasterHA::Daemon::Requests;
use MasterHA::Class;

use File::Spec                    ();
use MasterHA::Config::Fingerprint qw(changed_keys fingerprint READ_AT_START);
use MasterHA::Control::Listener;
use MasterHA::Error       qw(attempt error_text fail);
use MasterHA::Node::Clock qw(now seconds_left);
use MasterHA::Process::StopSignal;
use MasterHA::State::Pause qw(forget_pause is_over load_pause pause_text save_pause);
use Types::Standard        qw(ArrayRef Bool CodeRef Int Maybe Num);

# What others ask of a running manager, by signal or through the control socket. Every idle moment is spent here.

use constant LOOK_UP_PINGS => 30;

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1, handles => ['log'] );
has board => ( is => 'ro', isa => 'MasterHA::Report::Board', required => 1 );

# Carries a stop signal that some eval has swallowed.
has guard =>
    ( is => 'ro', isa => 'MasterHA::Process::StopSignal', default => sub { MasterHA::Process::StopSignal->new } );

# Called after each wait.
has on_idle => ( is => 'rw', isa => Maybe [CodeRef] );

# Called before a pause is confirmed, since whoever has asked for it may change a server at once.
has on_pause => ( is => 'rw', isa => Maybe [CodeRef] );

# The pid of a supervisor that we must not outlive.
has supervisor => ( is => 'ro', isa => Maybe [Int] );

# The first is set by SIGUSR1; the others are cleared by whoever acts on them. A look is a check that cuts none short.
has [qw(wants_reload wants_check wants_look has_new_config)] => ( is => 'rw', isa => Bool, default => 0 );

has pause                                              => ( is => 'rwp' );
has _holders                                           => ( is => 'rw', isa => ArrayRef, default => sub { [] } );
has _next_look_up                                      => ( is => 'rw', isa => Num,      default => 0 );
has [qw(_listener _complaint _shown_config _in_force)] => ( is => 'rw' );

sub start ($self) {
    $self->_listener( MasterHA::Control::Listener->new( state => $self->cluster->state ) );
    $self->keep_listening;
    return if defined $self->_complaint && !-O $self->cluster->state->path;
    my $pause = load_pause( $self->cluster->state ) or return;
    return $self->_begin_pause($pause);
}

# Monitoring matters more than the socket, so trouble with it is only logged.
sub keep_listening ($self) {
    return if !$self->_listener;
    my $error = attempt { $self->_listener->open };
    my $text  = $error && error_text($error);
    $self->log->warning("masterha_ctl and --pause_manager cannot reach this manager. $text")
        if $text && $text ne ( $self->_complaint // q{} );
    return $self->_complaint($text);
}

# A server that is down may have come back under its name, at another address. One that answers stays where it is.
sub follow_names ($self) {
    my ( $config, $survey, $master ) = ( $self->cluster->config, $self->cluster->last_survey, $self->board->master );
    return if !$survey || !$master || seconds_left( $self->_next_look_up );
    my %is_down = map { $_->id => 1 } grep { $_->is_dead && $_->id ne $master->id } @{ $survey->snapshots };
    return if !%is_down || !$config->is_current;
    $self->_next_look_up( now() + LOOK_UP_PINGS * $master->ping_interval );

    my %stays;
    return if attempt {
        %stays = map { $_->id => 1 } $config->reload->servers
    };
    my @moved = grep { !$stays{ $_->id } } $config->servers;
    return if !@moved || grep { !$is_down{ $_->id } } @moved;
    $self->log->info( $_->label . ' is down, and its name has a new address.' ) for @moved;
    return $self->_read_config;
}

sub stop ($self) {
    return $self->_listener && $self->_listener->close;
}

# Returns after $seconds, or sooner if one of @descriptors is readable or a request has come.
sub wait ( $self, $seconds, @descriptors ) {
    my @own     = $self->_listener ? $self->_listener->descriptors : ();
    my $watched = q{};
    vec( $watched, $_, 1 ) = 1 for @own, @descriptors;
    $self->_check_signals;
    $self->_show_config;
    my $found = select $watched, undef, undef, $self->wants_reload ? 0 : $seconds;
    $self->_check_signals;
    $self->_serve                          if $found > 0 && grep { vec $watched, $_, 1 } @own;
    $self->_reload                         if $self->wants_reload;
    $self->_end_pause('The pause is over') if $self->pause && is_over( $self->pause );
    $self->on_idle->()                     if $self->on_idle;
    return;
}

# Why the first of those who want us out of the way does; or undef.
sub hold ($self) {
    my ($holder) = @{ $self->_holders };
    return $holder && $holder->{hold};
}

sub end_monitoring ($self) {
    return $self->hold || $self->has_new_config;
}

# To be called once the monitor lock is released and nothing of ours is at work.
sub grant_holds ($self) {
    $self->_listener->answer($_) for grep { !$_->{is_granted}++ } @{ $self->_holders };
    return;
}

sub _check_signals ($self) {
    $self->guard->check;
    fail( 'The supervisor has ended, so stopping', kind => 'signal' )
        if $self->supervisor && getppid != $self->supervisor;
    return;
}

sub _serve ($self) {
    my %handler = (
        hold   => \&_take_hold,
        pause  => \&_take_pause,
        resume => \&_take_resume,
        reload => \&_take_reload,
        rescan => \&_take_rescan
    );
    my $listener = $self->_listener;
    for my $caller ( $listener->poll ) {
        my $command = $caller->{request}{command} // q{};
        if ( $command eq 'refresh' ) {
            $self->wants_check(1);
            $self->cluster->expect_retired;
            $self->_read_config;
        }
        elsif ( $command eq 'check' ) { $self->wants_look(1) }
        elsif ( !$caller->{is_gone} ) {
            my $handler = $handler{$command} // sub (@) { fail('The manager does not know that request') };
            my $error   = attempt { $self->$handler($caller) };
            $listener->answer( $caller, error => error_text($error) ) if $error;
        }
    }
    $self->_holders( [ grep { !$_->{is_gone} } @{ $self->_holders } ] );
    return $self->_show;
}

sub _take_hold ( $self, $caller ) {
    $caller->{hold} = { by => 'hold', reason => $caller->{request}{reason}, since => time, until => undef };
    return push @{ $self->_holders }, $caller;
}

sub _take_pause ( $self, $caller ) {
    my ( $reason, $seconds ) = @{ $caller->{request} }{qw(reason seconds)};
    fail('The length of a pause is a whole number of seconds') if defined $seconds && $seconds !~ /\A[1-9]\d*\z/a;
    $self->_begin_pause( save_pause( $self->cluster->state, $reason, $seconds ) );
    $self->on_pause->() if $self->on_pause;
    return $self->_listener->answer( $caller, pause => $self->pause );
}

sub _take_resume ( $self, $caller ) {
    my $pause = $self->pause;
    forget_pause( $self->cluster->state );
    $self->_end_pause('Resumed') if $pause;
    return $self->_listener->answer( $caller, pause => $pause );
}

sub _take_reload ( $self, $caller ) {
    my $before = $self->_show_config;
    $self->_reload('Asked to reload')
        or fail(q{The manager could not read the config, and goes on with the one that it had. See its log});
    my $in_force = $self->_show_config;
    return $self->_listener->answer(
        $caller,
        changed       => [ changed_keys( $before,   $in_force ) ],
        need_restart  => [ changed_keys( $in_force, fingerprint( $self->cluster->config ) ) ],
        is_supervised => $self->supervisor ? 1 : 0
    );
}

sub _take_rescan ( $self, $caller ) {
    kill USR1 => $self->supervisor if $self->supervisor;
    return $self->_listener->answer($caller);
}

# Returns the fingerprint of what is in force. A failover reads the config too.
sub _show_config ($self) {
    my ( $config, $before ) = ( $self->cluster->config, $self->_in_force );
    return $before if $before && $config == $self->_shown_config;
    my $in_force = { %{ fingerprint($config) }, $before ? %$before{ READ_AT_START() } : () };
    $self->_shown_config($config);
    $self->board->show_config(
        fingerprint => $in_force,
        overrides   => $config->overrides,
        global_conf => $config->global_conf && File::Spec->rel2abs( $config->global_conf )
    );
    return $self->_in_force($in_force);
}

sub _begin_pause ( $self, $pause ) {
    $self->_set_pause($pause);
    $self->wants_check(1);
    $self->log->warning( 'Paused ' . pause_text($pause) . ': the manager watches, but changes nothing.' );
    return $self->_show;
}

sub _end_pause ( $self, $how ) {
    $self->_set_pause(undef);
    $self->wants_check(1);
    $self->log->info("$how: the manager acts again.");
    return $self->_show;
}

sub _show ($self) {
    return $self->board->show_pause( $self->pause // $self->hold );
}

sub _reload ( $self, $cause = 'Got signal USR1' ) {
    $self->wants_reload(0);
    $self->wants_check(1);
    $self->log->reopen;
    $self->log->info("$cause, so reopening the log and reading the config again.");
    return $self->_read_config;
}

# Monitoring starts afresh only if something has changed: log rotation should not leave the master unwatched.
# False if the files cannot be used.
sub _read_config ($self) {
    my $cluster = $self->cluster;
    my $before  = $cluster->config;
    return !!0 if !$cluster->reload_config;
    return !!1 if $before->digest eq $cluster->config->digest;
    $self->log->info('The config has changed.');
    $self->log->warning($_) for $cluster->config->warnings;
    $self->log->warning("The new $_ takes effect when the manager is restarted.")
        for grep { ( $before->first->$_ // q{} ) ne ( $cluster->config->first->$_ // q{} ) } READ_AT_START;
    return $self->has_new_config(1);
}

1;
