package MasterHA::Daemon::OldMasters;
use MasterHA::Class;

use List::Util qw(min);
use MasterHA::Cluster;
use MasterHA::Daemon::OldMasters::Watcher;
use MasterHA::Error       qw(attempt);
use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Process::Background;
use MasterHA::State::Alarms qw(load_alarms);
use Types::Standard         qw(InstanceOf Maybe Object);

# Watches for the return of old masters. That can mean waiting for a slow host, so it is done in another process.

use constant { ROUND_SECONDS => 0.1, REJOIN_STOP_SECONDS => 2 };

has cluster => ( is => 'ro', isa => InstanceOf ['MasterHA::Cluster'], required => 1, handles => ['log'] );

has _sidecar => ( is => 'rw', isa => Maybe [Object] );

# What it was started with: { digest, ids }.
has _brief => ( is => 'rw' );

# Now, or an upgrade could mix two versions of the code in one rejoin.
sub BUILD ( $self, $ ) {
    require MasterHA::Operation::Rejoin if grep { $_->auto_rejoin } $self->cluster->config->servers;
    return;
}

# Call this often. A server that has rejoined is no reason to stop the process: it may still be taking the virtual IP
# from that host, and ends by itself.
sub watch ( $self, @ids ) {
    my $is_running = $self->_sidecar && $self->_sidecar->is_running;
    return if $is_running ? $self->cluster->state->is_locked : !@ids;    # it may be in the middle of a rejoin
    my ( $digest, $brief ) = ( $self->cluster->config->digest, $self->_brief );
    return if $is_running && $digest eq $brief->{digest} && !grep { !$brief->{ids}{$_} } @ids;
    $self->stop;
    return if !@ids;
    $self->_brief( { digest => $digest, ids => { map { $_ => 1 } @ids } } );
    my $job = sub ($sleep) { $self->_patrol( $sleep, @ids ) };
    return $self->_sidecar(
        MasterHA::Process::Background->new( name => 'the lookout', log => $self->log, job => $job )->start );
}

# A rejoin gets a moment to let go of its locks in good order.
sub stop ($self) {
    my ( $sidecar, $state ) = ( $self->_sidecar // return, $self->cluster->state );
    $sidecar->ask_to_stop;
    wait_until( REJOIN_STOP_SECONDS, sub () { !$sidecar->is_running || !$state->is_locked } );
    $sidecar->stop;
    return $self->_sidecar(undef);
}

# Those about servers that are still outside.
sub alarms ($self) {
    my ( $retired, @alarms ) = ( $self->cluster->retired );
    attempt { @alarms = load_alarms( $self->cluster->state ) } if %$retired;
    return grep { $retired->{ $_->{id} } && $_->{at} >= $retired->{ $_->{id} }{since} } @alarms;
}

# In the child. With none to watch it idles, or it would be started again and again.
sub _patrol ( $self, $sleep, @ids ) {
    my $cluster = MasterHA::Cluster->new(
        config  => $self->_config_with(@ids),
        log     => $self->log,
        retired => { %{ $self->cluster->retired } },
    );
    my @sentries = map { MasterHA::Daemon::OldMasters::Watcher->new( cluster => $cluster, config => $_ ) }
        map { $cluster->server_config($_) // () } @ids;
    $sleep->(1) while !@sentries;
    while ( @sentries = grep { !$_->is_done } @sentries ) {
        $_->look for @sentries;
        $sleep->( min( ROUND_SECONDS, $cluster->config->first->ping_interval ) );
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
