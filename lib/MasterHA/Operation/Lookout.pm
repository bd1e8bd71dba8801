package MasterHA::Operation::Lookout;
use MasterHA::Class;

use List::Util            qw(min);
use MasterHA::Error       qw(attempt);
use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Operation::Cluster;
use MasterHA::Operation::Lookout::Alarms qw(load_alarms);
use MasterHA::Operation::Lookout::Sentry;
use MasterHA::Operation::Sidecar;
use Types::Standard qw(InstanceOf Maybe Object);

# Watches for the return of old masters. That can mean waiting for a slow host, so it is done in another process.

use constant { ROUND_SECONDS => 0.1, REJOIN_STOP_SECONDS => 2 };

has cluster => ( is => 'ro', isa => InstanceOf ['MasterHA::Operation::Cluster'], required => 1, handles => ['log'] );

has _sidecar => ( is => 'rw', isa     => Maybe [Object] );
has _brief   => ( is => 'rw', default => q{} );

# Call this often: it starts a new process only if the servers or the config have changed, or the last one has ended.
sub watch ( $self, @ids ) {
    return             if $self->_is_rejoining;    # a survey counts the server in again before the rejoin has tidied up
    return $self->stop if !@ids;
    my $brief = join ' ', $self->cluster->config->digest, @ids;
    return if $self->_sidecar && $brief eq $self->_brief && $self->_sidecar->is_running;
    $self->stop;
    $self->_brief($brief);
    my $job = sub ($sleep) { $self->_patrol( $sleep, @ids ) };
    return $self->_sidecar(
        MasterHA::Operation::Sidecar->new( name => 'the lookout', log => $self->log, job => $job )->start );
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

sub _is_rejoining ($self) {
    return $self->_sidecar && $self->_sidecar->is_running && $self->cluster->state->is_locked;
}

# In the child. With none to watch it idles, or it would be started again and again.
sub _patrol ( $self, $sleep, @ids ) {
    my $cluster = MasterHA::Operation::Cluster->new(
        config  => $self->_config_with(@ids),
        log     => $self->log,
        retired => { %{ $self->cluster->retired } },
    );
    my @sentries = map { MasterHA::Operation::Lookout::Sentry->new( cluster => $cluster, config => $_ ) }
        map { $cluster->server_config($_) // () } @ids;
    while (1) {
        $_->look for @sentries;
        $sleep->( @sentries ? min( ROUND_SECONDS, $cluster->config->first->ping_interval ) : 1 );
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
