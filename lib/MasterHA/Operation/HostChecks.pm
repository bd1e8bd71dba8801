package MasterHA::Operation::HostChecks;
use MasterHA::Class;

use MasterHA::Error       qw(attempt error_kind error_text);
use MasterHA::Node::Clock qw(now);
use MasterHA::Operation::Failover::Binlogs;
use MasterHA::Operation::Failover::RelayLogs;
use MasterHA::Operation::Failover::Survivor;
use Types::Standard qw(ArrayRef HashRef InstanceOf Num);

# Tries on every host, all at once and without blocking, what a failover will need there. It changes nothing.

use constant ANSWER_SECONDS => 15;

has cluster  => ( is => 'ro', isa => InstanceOf ['MasterHA::Operation::Cluster'], required => 1 );
has topology => ( is => 'ro', isa => InstanceOf ['MasterHA::Decision::Topology'], required => 1 );

# The answers of the check before: what has once worked and rarely changes is not asked again.
has earlier => ( is => 'ro', isa => HashRef, default => sub { {} } );

# As Decision::HostHealth takes them.
has answers   => ( is => 'ro', isa => HashRef,  default => sub { {} } );
has _open     => ( is => 'rw', isa => ArrayRef, default => sub { [] } );
has _deadline => ( is => 'rw', isa => Num );

sub start ($self) {
    my $topology = $self->topology;
    my $master   = $topology->master or return $self;
    $self->_deadline( now() + ANSWER_SECONDS + $master->config->ssh_connection_timeout );
    $master->is_alive ? $self->_check_master($master) : $self->_ask( $master->config, hello => {} );
    $self->_check_replica($_) for $topology->replicas;
    for my $config ( $master->binlog_position ? $self->cluster->config->binlog_servers : () ) {
        my $copy = MasterHA::Operation::Failover::Binlogs->for_binlog_server( $self->cluster->host($config),
            $master->config, _whereabouts($master) );
        $self->_ask( $config, hello      => {} );
        $self->_ask( $config, check_logs => { logs => $copy->logs, file => $master->binlog_position->{file} } );
    }
    return $self;
}

# Does not block.
sub are_done ($self) {
    my @open = @{ $self->_open };
    $self->_open( [] );
    for my $question (@open) {
        $question->{request}->is_ready
            || now() > $self->_deadline ? $self->_collect($question) : push @{ $self->_open }, $question;
    }
    return !@{ $self->_open };
}

sub _check_master ( $self, $master ) {
    my ( $config, $position ) = ( $master->config, $master->binlog_position );
    my $binlogs = MasterHA::Operation::Failover::Binlogs->new(
        host   => $self->cluster->host($config),
        config => $config,
        dir    => $master->binlog_dir,
        stem   => $master->binlog_stem
    );
    my %process = map { $_ => $master->variable($_) } qw(port datadir pid_file);
    my $fence   = sub ($found) {
        $self->_ask( $config,
            check_fence => { identity => $found->{identity}, option_file => $config->fence_option_file } );
    };
    $self->_ask( $config, hello      => {} );
    $self->_ask( $config, identify   => \%process, $fence );
    $self->_ask( $config, check_logs => { logs => $binlogs->logs, file => $position && $position->{file} } );
    return;
}

sub _check_replica ( $self, $replica ) {
    my ( $config, $channel ) = ( $replica->config, $replica->channel );
    my $logs = MasterHA::Operation::Failover::RelayLogs->describe( $replica->snapshot,
        MasterHA::Operation::Failover::Survivor->origin_of($replica) );
    my $place =
        { workdir => $config->remote_workdir, name => join '-', $self->cluster->config->app, $config->port, "check$$" };
    my $clients = sub ($found) {
        return if $found->{feeder} && !$config->disable_log_bin;
        return $self->_ask( $config, check_clients => { map { $_ => $config->$_ } qw(client_bindir client_libdir) } );
    };
    $self->_ask( $config, hello      => {} );
    $self->_ask( $config, check_logs => { logs => $logs } );
    $self->_ask(
        $config,
        check_place => { place => $place, mysql_port => $replica->snapshot->variable('port') },
        $clients
    );
    $self->_ask( $config, check_fence => { option_file => $config->fence_option_file } )
        if defined $config->fence_option_file;

    # Each knock leaves a refused login in the master's log.
    my $knock = $self->earlier->{ $config->section }{knock};
    return $self->answers->{ $config->section }{knock} = $knock if $knock && ( $knock->{answer} // q{} ) eq 'alive';
    return $self->_ask( $config,
        knock => { host => $channel->source_host, port => $channel->source_port, timeout => 1 } );
}

sub _ask ( $self, $config, $name, $arguments, $then = undef ) {
    my $host = $self->cluster->host($config);
    return if defined( ( $self->answers->{ $config->section }{hello} // {} )->{error} );
    my $error = attempt {
        $host->ask('preload') if !$host->is_open;    # so that a failover loads no code
        push @{ $self->_open },
            { config => $config, name => $name, then => $then, request => $host->ask( $name, $arguments ) };
    };
    $self->answers->{ $config->section }{hello} = { error => error_text($error) } if $error;
    return;
}

sub _collect ( $self, $question ) {
    my ( $answers, $answer ) = ( $self->answers->{ $question->{config}->section } //= {} );
    my $error = attempt { $answer = $question->{request}->result( timeout => 0.001 ) };
    if ( $error && error_kind($error) ne 'node' ) {
        %$answers = ( hello => { error => error_text($error) } ) if !defined( ( $answers->{hello} // {} )->{error} );
        return;
    }
    $answers->{ $question->{name} } = $answer // { error => error_text($error) };
    return $answer && $question->{then} && $question->{then}->($answer);
}

sub _whereabouts ($master) {
    return { binlog_dir => $master->binlog_dir, binlog_stem => $master->binlog_stem };
}

1;
