package MasterHA::Cluster;
use MasterHA::Class;

use List::Util qw(first);
use MasterHA::Cluster::Encryption;
use MasterHA::Cluster::Probes qw(probe_all);
use MasterHA::Cluster::Sources;
use MasterHA::Decision::Rebuilding qw(counts_during_rebuild);
use MasterHA::Decision::Retired    qw(counts_again);
use MasterHA::Decision::Topology;
use MasterHA::Error       qw(attempt error_text);
use MasterHA::Node::Clock qw(now seconds_left);
use MasterHA::Server;
use MasterHA::Server::Snapshot;
use MasterHA::Server::Survey qw(take_snapshots_after);
use MasterHA::Server::Wait   qw(has_job);
use MasterHA::State;
use MasterHA::State::Downtime qw(load_downtimes);
use MasterHA::State::Journal;
use MasterHA::State::Rebuild;
use Types::Standard qw(Bool HashRef Maybe Num Str);

# The configured servers and hosts, with the sessions that we keep to them from monitoring into a failover.

# How long a survey waits for a server that was well, one that has been slow, one that it has found down, and a retired one.
use constant { LOGIN_SECONDS => 5, SUSPECT_SECONDS => 1.5, DOWN_SECONDS => 0.5, RETIRED_SECONDS => 0.05 };

# This often a retired server gets as long as one that is down, since it may be far away.
use constant LONGER_LOOK_SECONDS => 30;

has config            => ( is => 'rwp', isa => 'MasterHA::Config',      required => 1 );
has log               => ( is => 'ro',  isa => 'MasterHA::Report::Log', required => 1 );
has keep_stdout_clean => ( is => 'ro',  isa => Bool, default => 0 );

has state      => ( is => 'lazy', isa => 'MasterHA::State' );
has encryption => ( is => 'lazy', isa => 'MasterHA::Cluster::Encryption', from    => [qw(state log)] );
has hooks      => ( is => 'lazy', isa => 'MasterHA::Hook::Scripts',       clearer => '_clear_hooks' );
has notify     => ( is => 'lazy', isa => 'MasterHA::Hook::Notify' );

# server_ids: what each server's was when it last answered.
# ssh_problems: by id, why the last health check could not log in.
has [qw(server_ids ssh_problems _servers _hosts _was_dead _is_suspect)] =>
    ( is => 'ro', isa => HashRef, default => sub { {} } );

has _sources => (
    is      => 'ro',
    isa     => 'MasterHA::Cluster::Sources',
    default => sub { MasterHA::Cluster::Sources->new },
    handles => ['addresses']
);
has _next_longer_look => ( is => 'rw', isa => Num, default => sub { now() + LONGER_LOOK_SECONDS } );

# By id, as Decision::Retired describes them: servers that an earlier failover or switchover left outside. A survey passes
# over them until they have rejoined.
has retired => ( is => 'ro', isa => HashRef, default => sub { {} } );

# The id of the server that this process rebuilds or rejoins. A survey passes over others that are being rebuilt.
has subject => ( is => 'ro', isa => Str, default => q{} );

# The id of a new master whose replicas are still being moved to it.
has promoted => ( is => 'rw', isa => Maybe [Str] );

# What the last survey saw, those servers included.
has last_survey => ( is => 'rwp', isa => 'MasterHA::Decision::Topology' );

sub _build_state ($self) {
    return $self->_with_mirror( MasterHA::State->for_config( $self->config ) );
}

sub _with_mirror ( $self, $state ) {
    my $is_wanted = $self->config->first->mirror_state;
    require MasterHA::Cluster::Mirror if $is_wanted;
    $state->mirror( $is_wanted ? $state->mirror // MasterHA::Cluster::Mirror->new( cluster => $self ) : undef );
    return $state;
}

# Hooks and hosts are loaded on demand: a switchover often needs neither.
sub _build_hooks ($self) {
    require MasterHA::Hook::Scripts;
    require MasterHA::Hook::Trace;
    return MasterHA::Hook::Scripts->new(
        trace => MasterHA::Hook::Trace->new( path => $self->state->path('hook.pid') ),
        map { $_ => $self->$_ } qw(log config keep_stdout_clean)
    );
}

sub _build_notify ($self) {
    require MasterHA::Hook::Notify;
    return MasterHA::Hook::Notify->new( log => $self->log, directory => $self->state->path('events') );
}

# Tells event_script, and neither waits nor fails. Takes text, server (a config), and any other details.
sub announce ( $self, $event, %details ) {
    return                                    if !defined $self->config->first->event_script;
    $details{server} = $details{server}->name if ref $details{server};
    return $self->notify->announce( $self->config, $event, %details );
}

# A file that cannot be read excuses nobody.
sub read_downtimes ($self) {
    my $downtimes = {};
    attempt { $downtimes = load_downtimes( $self->state ) };
    $_->downtime( $downtimes->{ $_->name } ) for grep { %$downtimes || $_->downtime } $self->config->servers;
    return;
}

sub server_config ( $self, $id ) {
    return first { $_->id eq $id } $self->config->servers;
}

sub server ( $self, $config ) {
    my $encryption = $self->encryption;
    return $self->_servers->{ $config->id } //=
        MasterHA::Server->new( config => $config, on_login => sub ($session) { $encryption->observe($session) } );
}

sub host ( $self, $config ) {
    require MasterHA::Host;
    return $self->_hosts->{ _host_key($config) } //= MasterHA::Host->new( config => $config );
}

# Leaves our sessions with that server and its host to whoever has them now. The next to ask gets new ones.
sub hand_over ( $self, $config ) {
    delete $self->_servers->{ $config->id };
    delete $self->_hosts->{ _host_key($config) };
    return;
}

# Starts the logins, and loads the node's code, so that neither is waited for later.
sub log_in_everywhere ($self) {
    attempt { $self->host($_)->ask('preload') } for $self->config->servers, $self->config->binlog_servers;
    return;
}

# Edits made while we monitored count. A file that has been broken since must not block a failover.
sub reload_config ($self) {
    my $config;
    if ( my $error = attempt { $config = $self->config->reload } ) {
        $self->log->warning( 'Going on with the config as it was read before. ' . error_text($error) );
        return !!0;
    }
    $self->log->hide( $config->passwords );
    my $state = $self->state;    # the work dir stays
    $self->_set_config($config);
    $self->_with_mirror($state);
    $self->_clear_hooks;
    for my $id ( keys %{ $self->_servers } ) {
        my $server_config = $self->server_config($id);
        $server_config ? $self->_servers->{$id}->config($server_config) : delete $self->_servers->{$id};
    }
    my %is_wanted = map { _host_key($_) => 1 } $config->servers, $config->binlog_servers;
    delete( $self->_hosts->{$_} )->close for grep { !$is_wanted{$_} } keys %{ $self->_hosts };
    return !!1;
}

# Takes a journal's old_master. A rejoin puts the section back.
sub remove_from_config ( $self, $server ) {
    my $path = $self->config->path;
    return if !$self->server_config( $server->{id} );
    require MasterHA::Config::Editor;
    MasterHA::Config::Editor->new( path => $path )->set_aside( $server->{section} );
    return $self->log->info("Deleted $server->{section} entry from $path .");
}

# False if the files are as they were, and every server and host answered where we know it. Binlog servers are not watched.
sub may_have_stale_config ($self) {
    return !!1 if !$self->config->is_current || $self->config->binlog_servers;
    return !!grep { $_ } values %{ $self->_was_dead }, values %{ $self->ssh_problems };
}

# $dead_id names a server that is known not to answer, and is not waited for. $opening is as Server::Survey takes it.
sub survey ( $self, $dead_id = q{}, $opening = sub ($) { return } ) {
    $self->read_downtimes;
    my @configs = $self->config->servers;
    my %is_rebuilding =
        map { $_ => 1 } grep { $_ ne $self->subject && $self->is_rebuilding($_) } map { $_->id } @configs;
    my %snapshots = $self->_still_dead( length $dead_id, \%is_rebuilding, grep { $_->id ne $dead_id } @configs );
    $snapshots{ $_->id } = _dead( $_, 'it does not answer' ) for grep { $_->id eq $dead_id } @configs;
    $snapshots{ $_->id } = $_
        for take_snapshots_after( $opening, map { $self->server($_) } grep { !$snapshots{ $_->id } } @configs );

    for my $snapshot ( values %snapshots ) {
        $self->_was_dead->{ $snapshot->id }  = $snapshot->is_dead;
        $self->server_ids->{ $snapshot->id } = $snapshot->server_id if $snapshot->is_alive;
    }
    %{ $self->_is_suspect } = ();
    $self->_sources->update(
        configs    => \@configs,
        channels   => [ map { @{ $_->channels } } values %snapshots ],
        server_ids => $self->server_ids,
        is_hurried => length $dead_id
    );
    my $retired = $self->retired;
    my $all     = $self->_topology_of( @snapshots{ map { $_->id } @configs } );
    $self->_set_last_survey($all);
    delete @$retired{
        grep { $snapshots{$_} && counts_again( $all, $snapshots{$_}, $retired, $self->is_rejoining($_) ) }
            keys %$retired
    };
    my %is_outside = (
        %$retired,
        map { $_ => 1 } grep { $_ ne $dead_id && !counts_during_rebuild( $all, $snapshots{$_} ) } keys %is_rebuilding
    );
    return %is_outside ? $self->_topology_of( grep { !$is_outside{ $_->id } } @{ $all->snapshots } ) : $all;
}

sub _topology_of ( $self, @snapshots ) {
    return MasterHA::Decision::Topology->new(
        snapshots      => \@snapshots,
        addresses      => $self->addresses,
        promoted       => $self->promoted,
        remembered_ids => $self->server_ids
    );
}

# Has a rejoin of it begun to change things, and not ended?
sub is_rejoining ( $self, $id ) {
    return !!-e $self->state->path( MasterHA::State::Journal->rejoin_file($id) );
}

# Has a rebuild of it begun, and not ended? It need not be running.
sub is_rebuilding ( $self, $id ) {
    return MasterHA::State::Rebuild->is_open( $self->state, $id );
}

# Could an operation be at work on this retired server? Not the rejoin of another, nor a failover that only has replicas
# left to move.
sub is_busy_with ( $self, $id ) {
    return !!0 if $self->promoted || !$self->state->is_locked;
    my $rejoin = $self->state->running_rejoin;
    return !$rejoin || $rejoin->{server} eq $id;
}

# A retired server has been heard from.
sub expect_retired ($self) {
    return $self->_next_longer_look(0);
}

# For a server that has stopped answering: the next survey gives it little time.
sub suspect ( $self, $server ) {
    $server->disconnect;
    $self->_is_suspect->{ $server->id } = 1 if !$self->_was_dead->{ $server->id };
    $self->_was_dead->{ $server->id }   = 1;
    $self->_next_longer_look( now() + LONGER_LOOK_SECONDS );
    return;
}

# The drivers connect one at a time and wait whole seconds. Servers that were down get a short knock, all at once.
# Nothing else runs during a login, so while the master must be pinged, every server gets a knock before one.
sub _still_dead ( $self, $is_hurried, $is_rebuilding, @configs ) {
    my %is_outside = ( %{ $self->retired }, %$is_rebuilding );
    my @suspects   = grep { !$self->server($_)->is_connected }
        grep { has_job() || ( $self->_was_dead->{ $_->id } // $is_outside{ $_->id } ) } @configs;
    my $is_longer = !$is_hurried && !seconds_left( $self->_next_longer_look );
    $self->_next_longer_look( now() + LONGER_LOOK_SECONDS ) if $is_longer;
    my @answers =
        probe_all( map { [ $_, $self->_patience_with( $_->id, $is_outside{ $_->id }, $is_longer ) ] } @suspects );
    return map { $suspects[$_]->id => _dead( $suspects[$_], "cannot connect: $answers[$_]{detail}" ) }
        grep { $answers[$_]{answer} eq 'dead' } keys @suspects;
}

sub _patience_with ( $self, $id, $is_outside, $is_longer ) {
    return LOGIN_SECONDS if !( $self->_was_dead->{$id} // $is_outside );
    return $is_longer ? DOWN_SECONDS : RETIRED_SECONDS if $is_outside;
    return $self->_is_suspect->{$id} ? SUSPECT_SECONDS : DOWN_SECONDS;
}

sub _dead ( $config, $why ) {
    return MasterHA::Server::Snapshot->new( config => $config, state => 'dead', error => $why );
}

# Each server has a session of its own, also on a shared host: children work on them at the same time.
sub _host_key ($config) {
    return join "\0", map { $config->$_ // q{} } qw(section id ssh_ip ssh_port ssh_user ssh_options node_command);
}

1;
