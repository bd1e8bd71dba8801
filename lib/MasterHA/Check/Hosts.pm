package MasterHA::Check::Hosts;
use MasterHA::Class;

use MasterHA::Cluster::Origin qw(origin_of);
use MasterHA::Decision::Disks qw(log_directories);
use MasterHA::Decision::Holdings;
use MasterHA::Error qw(attempt error_kind error_text or_undef);
use MasterHA::Fence::File;
use MasterHA::Node::Clock qw(now);
use MasterHA::Recovery::Binlogs;
use MasterHA::Recovery::RelayLogs;
use MasterHA::State::MasterRecord qw(load_record);
use Types::Standard               qw(ArrayRef HashRef Num);

# Tries on every host, all at once and without blocking, what a failover will need there. It changes nothing.

use constant { ANSWER_SECONDS => 15, LEASE_TRIAL_SECONDS => 600 };

# A failover may need the session next.
use constant SEARCH_SECONDS => 1;

has cluster  => ( is => 'ro', isa => 'MasterHA::Cluster',            required => 1 );
has topology => ( is => 'ro', isa => 'MasterHA::Decision::Topology', required => 1 );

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
    $self->_ask( $_, hello => {} ) for $master->config, $self->cluster->config->binlog_servers;
    $self->_check_fence($master) if $master->is_alive;
    $self->_check_holder($_) for $master, grep { $_ != $master && $_->is_mute } @{ $topology->snapshots };
    $self->_check_binlogs( $master->config, $self->_whereabouts($master) );
    $self->_check_replica($_) for $topology->replicas;
    $self->_describe_errant_transactions if $master->is_alive && $topology->uses_gtid;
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

sub _check_fence ( $self, $master ) {
    my ( $config, %server ) = ( $master->config, $self->_fence_arguments($master) );
    my $fence = sub ($found) { $self->_ask( $config, check_fence => { %server, identity => $found->{identity} } ) };
    return $self->_ask( $config, identify => \%server, $fence );
}

sub _check_holder ( $self, $server ) {
    return $server->config->fence && $self->_ask( $server->config, holder => { name => $server->id } );
}

sub _fence_arguments ( $self, $snapshot ) {
    return MasterHA::Fence::File->new( cluster => $self->cluster, config => $snapshot->config, snapshot => $snapshot )
        ->arguments;
}

sub _check_binlogs ( $self, $master, $where ) {
    return if !defined $where->{file};
    my $cluster = $self->cluster;
    my $own     = MasterHA::Recovery::Binlogs->new(
        host   => $cluster->host($master),
        config => $master,
        dir    => $where->{binlog_dir},
        stem   => $where->{binlog_stem}
    );
    my @copies =
        map { MasterHA::Recovery::Binlogs->for_binlog_server( $cluster->host($_), $master, $where ) }
        $cluster->config->binlog_servers;
    for my $binlogs ( $own, @copies ) {
        $binlogs->writer_id( $where->{server_id} );
        $self->_ask( $binlogs->config,
            check_logs => { logs => $binlogs->logs, file => $where->{file}, may_be_encrypted => 1 } );
    }
    return;
}

sub _check_replica ( $self, $replica ) {
    my ( $config, $channel ) = ( $replica->config, $replica->channel );
    my $logs = MasterHA::Recovery::RelayLogs->describe( $replica->snapshot, origin_of($replica) );
    my $place =
        { workdir => $config->remote_workdir, name => join '-', $self->cluster->config->app, $config->port, "check$$" };
    my $clients = sub ($found) {
        return if $found->{feeder} && !$config->disable_log_bin;
        return $self->_ask( $config, check_clients => { map { $_ => $config->$_ } qw(client_bindir client_libdir) } );
    };
    $self->_ask( $config, hello      => {} );
    $self->_ask( $config, check_logs => { logs => $logs, may_be_encrypted => 1 } );
    $self->_ask(
        $config,
        check_place => { place => $place, mysql_port => $replica->snapshot->variable('port') },
        $clients
    );
    for my $dir ( log_directories( $replica->snapshot ) ) {
        my $note = sub ($found) { $self->answers->{ $config->section }{free_bytes}{$dir} = $found->{free_bytes} };
        $self->_ask( $config, free_space => { dir => $dir }, $note );
    }
    $self->_ask( $config, check_fence => { $self->_fence_arguments( $replica->snapshot ) } );
    $self->_check_lease($replica);

    # Each knock leaves a refused login in the master's log.
    my $knock = $self->earlier->{ $config->section }{knock};
    return $self->answers->{ $config->section }{knock} = $knock if $knock && ( $knock->{answer} // q{} ) eq 'alive';
    return $self->_ask( $config,
        knock => { host => $channel->source_host, port => $channel->source_port, timeout => 1 } );
}

# The replica's host says where it replicates from; the master's host sees that and knocks; and the first sees the knock.
# That leaves a refused login in the replica's log, so it is repeated seldom.
sub _check_lease ( $self, $replica ) {
    my ( $master, $config, $channel ) = ( $self->topology->master, $replica->config, $replica->channel );
    return if !$master->is_alive || !$master->config->fence || !$channel->is_receiving;
    my %route   = ( host => $config->ip, port => $config->port );
    my $earlier = $self->earlier->{ $config->section }{lease};
    my $result  = $self->answers->{ $config->section }{lease} = {};
    my $failed  = sub ($text) { $result->{error} = $text };

    my $seen = sub ($found) {
        return $failed->("its host does not see the master's host as $route{source}") if !%{ $found->{probes} };
        %$result = ( route => \%route, tried_at => now() );
    };
    my $knocked = sub ($found) {
        $route{source} = $found->{source};
        $self->_ask( $config, lease_probes => { %route{qw(source port)}, patience => 0.5 }, $seen, $failed );
    };
    my $placed = sub ($found) {
        return %$result = %$earlier
            if $earlier
            && $earlier->{route}
            && $earlier->{route}{address} eq $found->{address}
            && now() - $earlier->{tried_at} < LEASE_TRIAL_SECONDS;
        $route{address} = $found->{address};
        $self->_ask(
            $master->config,
            try_lease => { voter => \%route, port => $master->variable('port') },
            $knocked, $failed
        );
    };
    return $self->_ask(
        $config,
        lease_route => { host => $channel->source_host, port => $channel->source_port },
        $placed, $failed
    );
}

# Binlogs are searched once for each set of errant GTIDs.
sub _describe_errant_transactions ($self) {
    my ( $master, @replicas ) = ( $self->topology->master, $self->topology->replicas );
    my $holdings = MasterHA::Decision::Holdings->new(
        replicas     => \@replicas,
        uses_gtid    => 1,
        master_gtids => $master->gtids->text
    );
    for my $replica (@replicas) {
        my ( $errant, $config, $snapshot ) =
            ( $holdings->errant_gtids($replica), $replica->config, $replica->snapshot );
        next if $errant->is_empty || !$snapshot->has_binlog;
        my $known = $self->earlier->{ $config->section }{summarize_extra};
        if ( $known && ( $known->{gtids} // q{} ) eq $errant->text ) {
            $self->answers->{ $config->section }{summarize_extra} = $known;
            next;
        }
        my $binlogs = MasterHA::Recovery::Binlogs->new(
            host   => $self->cluster->host($config),
            config => $config,
            dir    => $snapshot->binlog_dir,
            stem   => $snapshot->binlog_stem
        );
        $self->_ask(
            $config,
            summarize_extra => {
                logs    => $binlogs->logs,
                flavor  => $replica->flavor,
                gtids   => $errant->text,
                known   => $master->variable('gtid_binlog_state'),
                seconds => SEARCH_SECONDS
            }
        );
    }
    return;
}

# @then are called with the answer, and with the text of the node's error.
sub _ask ( $self, $config, $name, $arguments, @then ) {
    my $host = $self->cluster->host($config);
    return if defined( ( $self->answers->{ $config->section }{hello} // {} )->{error} );
    my $error = attempt {
        $host->ask('preload') if !$host->is_open;    # so that a failover loads no code
        push @{ $self->_open },
            { config => $config, name => $name, then => \@then, request => $host->ask( $name, $arguments ) };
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
    my $then = $question->{then}[ $answer ? 0 : 1 ] or return;
    return $then->( $answer // error_text($error) );
}

# Of the master's current binlog. For one that does not answer, its replicas and the monitor's record speak.
sub _whereabouts ( $self, $master ) {
    return { ( map { $_ => $master->$_ } qw(binlog_dir binlog_stem server_id) ),
        file => $master->binlog_status->{File} }
        if $master->is_alive;
    my ($channel) = grep { $_->read } map { $_->channel } $self->topology->replicas or return {};
    my $record = ( or_undef { load_record( $self->cluster->state, $master->id ) } ) // {};
    return {
        %$record{qw(binlog_dir binlog_stem)},
        server_id => $channel->source_server_id,
        file      => $channel->read->{file}
    };
}

1;
