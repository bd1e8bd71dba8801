package MasterHA::Command::Monitoring;
use MasterHA::Class;
extends 'MasterHA::Command';

use MasterHA::Cluster;
use MasterHA::Error       qw(ensure error_text fail);
use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Report::StatusFile;
use MasterHA::State::Markers;
use POSIX           ();
use Types::Standard qw(HasMethods Maybe);

# What the commands that watch or replace a master share: their flags, the status file and stop signals.

has cluster  => ( is => 'lazy', isa => 'MasterHA::Cluster' );
has markers  => ( is => 'lazy', isa => 'MasterHA::State::Markers' );
has status   => ( is => 'lazy', isa => 'MasterHA::Report::StatusFile' );
has board    => ( is => 'lazy', isa => 'MasterHA::Report::Board' );
has requests => ( is => 'lazy', isa => 'MasterHA::Daemon::Requests' );

# That of the operation which is under way.
has guard => ( is => 'rw', isa => Maybe [ HasMethods ['signal'] ] );

sub monitor_flags ($self) {
    return (
        'wait_on_monitor_error=i'       => 0,
        'ignore_fail_on_start'          => 0,
        'skip_ssh_check|skip_check_ssh' => 0,
        'check_only'                    => 0,
        'check_repl_health'             => 0,
        'seconds_behind_master=i'       => 30,
        'monitor_only'                  => 0,
        'interactive=i'                 => 0,
    );
}

sub failover_flags ($self) {
    return (
        'new_master_host=s'                               => undef,
        'new_master_port=i'                               => undef,
        'remove_dead_master_conf|remove_orig_master_conf' => 0,
        'dead_master_host=s'                              => undef,
        'dead_master_ip=s'                                => undef,
        'dead_master_port=i'                              => undef,
        'ssh_reachable=i'                                 => 2,
        'last_failover_minute=i'                          => 480,
        'ignore_last_failover'                            => 0,
        'wait_on_failover_error=i'                        => 0,
        'skip_save_master_binlog'                         => 0,
        'skip_change_master'                              => 0,
        'skip_disable_read_only'                          => 0,
        'wait_until_gtid_in_sync=i'                       => 1,
        'ignore_binlog_server_error'                      => 0,
    );
}

sub _build_cluster ($self) {
    return MasterHA::Cluster->new(
        config            => $self->config,
        log               => $self->log,
        keep_stdout_clean => $self->prints_json
    );
}

sub _build_markers ($self) {
    my %flags =
        $self->options->has_flag('ignore_last_failover')
        ? (
        are_ignored          => $self->flag('ignore_last_failover'),
        last_failover_minute => $self->flag('last_failover_minute')
        )
        : ();
    return MasterHA::State::Markers->new( config => $self->config, %flags );
}

sub _build_status ($self) {
    my $config = $self->unresolved_config;
    return MasterHA::Report::StatusFile->new( workdir => $config->first->manager_workdir, app => $config->app );
}

sub _build_board ($self) {
    require MasterHA::Report::Board;
    return MasterHA::Report::Board->new( cluster => $self->cluster, status => $self->status, view => $self->new_view );
}

sub _build_requests ($self) {
    require MasterHA::Daemon::Requests;
    return MasterHA::Daemon::Requests->new( map { $_ => $self->$_ } qw(cluster board supervisor) );
}

# Only masterha_manager has these.
sub new_view   ($self) { return undef }
sub supervisor ($self) { return undef }

sub prompt ($self) {
    require MasterHA::Command::Prompt;
    return $self->flag('interactive') ? MasterHA::Command::Prompt->new : undef;
}

sub health_rules ( $self, $checks_replication = $self->flag('check_repl_health') ) {
    return {
        excuses_ignore_fail => $self->flag('ignore_fail_on_start'),
        max_lag             => $checks_replication ? $self->flag('seconds_behind_master') : undef,
    };
}

# The start-up checks alone. Dies if they find an error.
sub check_only ($self) {
    require MasterHA::Check;
    require MasterHA::Report::Topology;
    my $checkup = MasterHA::Check->new(
        cluster => $self->cluster,
        markers => $self->markers,
        rules   => $self->health_rules
    )->run;
    MasterHA::Report::Topology::log_checkup( $self->log, $checkup );
    fail( 'The checks found ' . $checkup->errors . ' error(s)', kind => 'check' ) if $checkup->errors;
    return;
}

sub new_loop ( $self, %arguments ) {
    require MasterHA::Daemon::Loop;
    $self->guard( $self->requests->guard );
    return MasterHA::Daemon::Loop->new(
        %arguments,
        rules => $self->health_rules,
        map { $_ => $self->$_ } qw(cluster board requests markers prompt)
    );
}

sub new_failover ( $self, $dead, %arguments ) {
    require MasterHA::Operation::ChooseMaster;
    my @switches =
        qw(ssh_reachable remove_dead_master_conf skip_save_master_binlog skip_change_master skip_disable_read_only wait_until_gtid_in_sync ignore_binlog_server_error accept_loss);
    my %options = map { $_ => $self->flag($_) } @switches;
    $options{requested} = MasterHA::Operation::ChooseMaster::find_server( $self->cluster->config,
        map { $self->flag($_) } qw(new_master_host new_master_port) )->id
        if defined $self->flag('new_master_host');
    my $failover = MasterHA::Operation::Failover->new(
        cluster => $self->cluster,
        markers => $self->markers,
        dead    => $dead,
        options => \%options,
        %arguments
    );
    $self->guard( $failover->guard );
    return $failover;
}

# A failover that was killed at its very end may have taken its master out of the config already.
sub dead_master_in ( $self, $journal ) {
    my $old = $journal->get('old_master');
    return $self->cluster->server_config( $old->{id} ) // do {
        fail(     "$old->{label}, the old master of the unfinished failover in "
                . $journal->path
                . ', is no longer in the config. Put it back' )
            if !$journal->get('outcome');
        MasterHA::Config::Server->new( section => $old->{section}, own => { %$old{qw(hostname ip port)} } );
    };
}

# Runs $work as the leader of a process group, which masterha_stop signals. The status file goes when it ends.
sub supervise ( $self, $work ) {
    POSIX::setpgid( 0, 0 ) if !$self->flag('interactive');
    $self->on_stop_signal( sub ($name) { $self->on_signal($name) } );
    my $remove_status = sub () {
        eval { $self->status->remove }
    };    # there is none if the config is broken
    return ensure { $work->() } $remove_status;
}

# The guard remembers it, in case some eval swallows the exception.
sub on_signal ( $self, $name ) {
    $self->guard->signal($name) if $self->guard;
    fail( "Got signal $name, so stopping", kind => 'signal' );
}

sub show_status ( $self, $name ) {
    return $self->status->set($name);
}

# So that a supervisor which restarts us at once does not spin, and masterha_check_status can show why.
sub linger ( $self, $status, $seconds, $error = undef ) {
    return                                  if !$seconds;
    $self->log->error( error_text($error) ) if $error;
    $self->show_status($status);
    $self->log->info("Waiting $seconds seconds before exiting.");
    wait_until( $seconds, sub () { 0 } );
    return;
}

1;
