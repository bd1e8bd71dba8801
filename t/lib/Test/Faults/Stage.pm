package Test::Faults::Stage;
use v5.26;
use Moo;
use experimental 'signatures';

# A running cluster with its machines and its daemon, as a set-up describes them. It serves many rounds.

use List::Util qw(first);
use Test::Cluster::Build;
use Test::Cluster::Util qw(wait_for);
use Test::Faults::Clock;
use Test::Faults::Cluster;
use Test::Faults::Inspection qw(options_of);
use Test::Faults::Machine;
use Test::Faults::Manager;

use constant SQL_SECONDS => 5;

has [qw(combination setup)] => ( is => 'ro', required => 1 );

# More keys for [server default].
has settings => ( is => 'ro', default => sub { {} } );

has [qw(cluster manager channel_options)] => ( is => 'rwp', init_arg => undef );
has _machines                             => ( is => 'rw' );

sub servers  ($self) { return $self->cluster->servers }
sub machines ($self) { return $self->_machines->@* }
sub hook     ($self) { return $self->cluster->hook }

sub machine ( $self, $name ) {
    return first { $_->name eq $name } $self->machines;
}

sub start ($self) {
    my ( $setup, $build ) = ( $self->setup, Test::Cluster::Build->named( $self->combination->{build} ) );
    my %env = $setup->choice('clocks') ? Test::Faults::Clock::environment() : ();
    Test::Faults::Clock::set(0);
    my $cluster = $self->_set_cluster(
        Test::Faults::Cluster->new( $self->combination->%*, $setup->cluster_arguments($build), mysqld_env => \%env ) );
    $self->_machines( [ map { Test::Faults::Machine->new( server => $_ ) } $self->servers ] );
    $self->_prepare($_) for $self->servers;
    $self->_set_channel_options( options_of( $cluster->server('db2') ) );
    $self->_configure;
    $self->_set_manager( Test::Faults::Manager->new( cluster => $cluster, env => \%env ) );
    $self->manager->start->wait_for_log( qr/succeeded, waiting until MySQL doesn't respond/, 60 );
    return $self;
}

sub _prepare ( $self, $server ) {
    my ( $setup, $cluster ) = ( $self->setup, $self->cluster );
    $server->sql_unlogged(
        'GRANT CREATE ON app.* TO app',
        "CREATE USER admin IDENTIFIED BY '" . $cluster->password('app') . "'",
        'GRANT ALL ON *.* TO admin'
    );
    my %options = $setup->channel_options( $server->build, $cluster->gtid );
    if ( %options && $server->replica_status ) {
        $server->change_source( undef, %options );
        wait_for $server->name . ' to replicate again', sub { $server->is_replicating };
    }
    Test::Faults::Clock::wrap_perl($server) if $setup->choice('clocks');
    return $server->sql_seconds(SQL_SECONDS);
}

# The log is kept out of the work dir, which may fill.
sub _configure ($self) {
    my ( $setup, $cluster ) = ( $self->setup, $self->cluster );
    my @hooks = $setup->choice('hooks') ? qw(master_ip_failover_script master_ip_online_change_script) : ();
    return $cluster->write_config(
        $setup->server_sections,
        default => {
            manager_log   => $cluster->dir . '/manager.log',
            ping_interval => $setup->choice('ping_interval') || undef,
            ( map { $_ => $self->hook->command } @hooks ), $self->settings->%*,
        }
    );
}

sub stop ($self) {
    return $self->cluster && $self->cluster->stop;
}

1;
