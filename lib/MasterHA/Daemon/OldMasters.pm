package MasterHA::Daemon::OldMasters;
use MasterHA::Class;

use List::Util qw(min);
use MasterHA::Cluster;
use MasterHA::Daemon::OldMasters::Watcher;
use MasterHA::Error qw(attempt);
use MasterHA::Process::Background;
use MasterHA::State::Alarms qw(load_alarms);
use Types::Standard         qw(HashRef);

# Watches for the return of old masters, and of the replicas that were left behind with them. That can mean waiting for
# a slow host, a rejoin or a hook, so each server has a process of its own.

use constant ROUND_SECONDS => 0.1;

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1, handles => ['log'] );

# By server id: { process, digest of what it was started with }.
has _lookouts => ( is => 'ro', isa => HashRef, default => sub { {} } );

# Now, or an upgrade could mix two versions of the code in one rejoin.
sub BUILD ( $self, $ ) {
    require MasterHA::Operation::Rejoin if grep { $_->auto_rejoin } $self->cluster->config->servers;
    return;
}

# Call this often. A server that has rejoined is no reason to stop its process: that may still be taking the virtual IP
# from the host, and ends by itself.
sub watch ( $self, @ids ) {
    my $lookouts = $self->_lookouts;
    return if !@ids && !%$lookouts;
    my $digest = join "\0", $self->cluster->config->digest, $self->cluster->promoted // ();
    for my $id ( keys %$lookouts ) {
        my $process = $lookouts->{$id}{process};
        $process->stop          if $lookouts->{$id}{digest} ne $digest && !$self->_is_rejoining($process);
        delete $lookouts->{$id} if !$process->is_running;
    }
    for my $id ( grep { !$lookouts->{$_} } @ids ) {
        my $job     = sub ($sleep) { $self->_patrol( $sleep, $id ) };
        my $process = MasterHA::Process::Background->new( name => 'the lookout', log => $self->log, job => $job );
        $lookouts->{$id} = { process => $process->start, digest => $digest };
    }
    return;
}

sub stop ($self) {
    my @processes = map { $_->{process} } values %{ $self->_lookouts };
    $_->stop for grep                          { !$self->_is_rejoining($_) } @processes;
    $self->cluster->state->stop_rejoin if grep { $_->is_running } @processes;
    $_->stop for @processes;
    %{ $self->_lookouts } = ();
    return;
}

# Those about servers that are still outside.
sub alarms ($self) {
    my ( $retired, @alarms ) = ( $self->cluster->retired );
    attempt { @alarms = load_alarms( $self->cluster->state, $retired ) } if %$retired;
    return @alarms;
}

sub _is_rejoining ( $self, $process ) {
    my $rejoin;
    attempt { $rejoin = $self->cluster->state->running_rejoin };
    return $rejoin && $process->is_running && $rejoin->{process}{pid} == $process->pid;
}

# In the child. With none to watch it idles, or it would be started again and again.
sub _patrol ( $self, $sleep, $id ) {
    my %retired = %{ $self->cluster->retired };
    my $cluster = MasterHA::Cluster->new(
        config   => $self->_config_with( keys %retired ),
        log      => $self->log,
        retired  => \%retired,
        promoted => $self->cluster->promoted
    );
    my $config = $cluster->server_config($id);
    $sleep->(1) while !$config;
    my $watcher = MasterHA::Daemon::OldMasters::Watcher->new( cluster => $cluster, config => $config );
    until ( $watcher->is_done ) {
        $watcher->look;
        $sleep->( min( ROUND_SECONDS, $config->ping_interval ) );
    }
    return;
}

# --remove_dead_master_conf sets a section aside, but that server may come back all the same.
sub _config_with ( $self, @ids ) {
    my $config = $self->cluster->config;
    return $config if !grep { !$self->cluster->server_config($_) } @ids;
    attempt {
        $config = ref($config)->load(
            conf         => $config->path,
            with_removed => 1,
            map { $_ => $config->$_ } qw(global_conf overrides)
        )->resolve;
    };
    return $config;
}

1;
