package MasterHA::Check;
use MasterHA::Class;

use MasterHA::Check::Accounts;
use MasterHA::Check::Hosts;
use MasterHA::Check::Locks;
use MasterHA::Check::Master;
use MasterHA::Check::OwnWrites qw(unwritten_replicas);
use MasterHA::Check::Secrets;
use MasterHA::Check::Setup;
use MasterHA::Check::Xa;
use MasterHA::Decision::Downtime qw(excuse_downtimes);
use MasterHA::Decision::Election;
use MasterHA::Decision::Failover;
use MasterHA::Decision::Finding qw(finding);
use MasterHA::Decision::Health;
use MasterHA::Decision::HostHealth;
use MasterHA::Decision::KnownLoss;
use MasterHA::Decision::LeaseHealth;
use MasterHA::Decision::Rehearsal;
use MasterHA::Decision::Retired     qw(corrected_findings);
use MasterHA::Error                 qw(attempt error_text or_undef);
use MasterHA::Node::Clock           qw(wait_until);
use MasterHA::Node::PrivateDir      qw(write_atomically);
use MasterHA::Node::Probe::Requests ();
use MasterHA::Server::Accounts;
use MasterHA::State::Journal;
use MasterHA::State::MasterRecord qw(facts_for_record load_record recall_server_ids);
use MasterHA::State::Wanted       qw(load_wanted);
use Types::Standard               qw(ArrayRef Bool HashRef);

# One health check of the whole cluster: a rehearsal of what a failover needs, which changes nothing.

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster',        required => 1 );
has markers => ( is => 'ro', isa => 'MasterHA::State::Markers', required => 1 );

# For Decision::Health.
has rules => ( is => 'ro', isa => HashRef, default => sub { {} } );

# A manager will monitor from now on, which lets a failover do more than one by hand.
has is_for_manager => ( is => 'ro', isa => Bool, default => 0 );

has topology => ( is => 'rwp',  isa => 'MasterHA::Decision::Topology' );
has election => ( is => 'lazy', isa => 'MasterHA::Decision::Election' );
has hosts    => ( is => 'lazy', isa => 'MasterHA::Decision::HostHealth' );
has findings => ( is => 'lazy', isa => ArrayRef );

# As State::MasterRecord describes it.
has record => ( is => 'lazy', isa => HashRef );

# The record as a failover would find it: the stored one, unless a monitor gives its own before findings are asked for.
has memory => ( is => 'rw', isa => HashRef, lazy => 1, builder => 1 );

has master_check => ( is => 'rwp', isa => 'MasterHA::Check::Master' );

has [qw(_host_checks _grants _known_process _seen_at)] => ( is => 'rw' );
has [qw(_setup_findings _server_findings _xa_damaged)] => ( is => 'rw', isa => ArrayRef, default => sub { [] } );

# The whole check, waiting for every answer.
sub run ($self) {
    $self->cluster->log_in_everywhere;
    $self->cluster->state->renew;
    attempt { recall_server_ids( $self->cluster->state, $self->cluster->server_ids ) };    # it may be another user's
    $self->start;
    wait_until( 9**9**9, sub () { $self->is_done } );    # the host checks have their own deadline
    $self->_setup_findings(
        [ MasterHA::Check::Setup->new( map { $_ => $self->$_ } qw(cluster topology hosts) )->findings ] );
    return $self;
}

# A repeat of $earlier, for the monitor: it asks the servers now, and the hosts' answers come in by is_done.
sub start ( $self, $earlier = undef ) {
    my $cluster  = $self->cluster;
    my $topology = $self->_set_topology( $cluster->survey );
    my $master   = $topology->master;
    $self->_seen_at(time);
    $self->_set_master_check( MasterHA::Check::Master->new( cluster => $cluster, topology => $topology )->ask );
    my ( $locks, $xa ) =
        map { $_->new( cluster => $cluster, topology => $topology ) } qw(MasterHA::Check::Locks MasterHA::Check::Xa);
    $self->_server_findings( [ $locks->findings, $xa->findings ] );
    $self->_xa_damaged( [ $xa->damaged_ids ] );

    my $is_same = $earlier && $master && $earlier->topology->master->id eq $master->id;
    $self->_grants(
        MasterHA::Server::Accounts->grants_on(
            grep { $_->is_connected } map { $cluster->server( $_->config ) } $topology->alive
        )
    );
    $self->_carry_setup_findings($earlier) if $is_same;
    $self->_carry_process($earlier)        if $is_same;
    $self->_host_checks(
        MasterHA::Check::Hosts->new(
            cluster  => $cluster,
            topology => $topology,
            earlier  => $is_same ? $earlier->hosts->answers : {}
        )->start
    );
    return $self;
}

sub is_done ($self) {
    return !!0 if !$self->_host_checks->are_done;
    for my $config ( $self->cluster->config->servers ) {
        $self->cluster->ssh_problems->{ $config->id } = $self->hosts->answer( $config, 'hello' )->{error};
    }
    return !!1;
}

sub has_live_master ($self) {
    my $master = $self->topology && $self->topology->master;
    return $master && $master->is_alive;
}

sub errors ($self) {
    return grep { $_->is_error } @{ $self->findings };
}

# What would make a failover refuse or fail now.
sub obstacles ($self) {
    return grep { $_->effect eq 'fails' } @{ $self->findings };
}

# What would leave it late or incomplete.
sub handicaps ($self) {
    return grep { $_->effect eq 'degrades' } @{ $self->findings };
}

sub alarms ($self) {
    return grep { $_->is_alarm } @{ $self->findings };
}

# As Decision::Rehearsal lists them.
sub protections ($self) {
    return if !$self->has_live_master;
    return MasterHA::Decision::Rehearsal->new(
        semi_sync => $self->record->{semi_sync},
        map { $_ => $self->$_ } qw(topology hosts)
    )->protections;
}

# Could the manager fail over now?
sub readiness ($self) {
    return $self->obstacles ? 'no' : $self->handicaps ? 'degraded' : 'yes';
}

sub _build_memory ($self) {
    my ( $master, $record ) = ( $self->topology->master, {} );
    attempt { $record = load_record( $self->cluster->state, $master->id ) } if $master;    # it may be another user's
    return { %$record, watched_until => undef };
}

sub _carry_setup_findings ( $self, $earlier ) {
    my ( $then, $now, @findings ) = ( $earlier->_grants, $self->_grants, @{ $earlier->_setup_findings } );
    if ( grep { ( $then->{$_} // q{} ) ne $now->{$_} } keys %$now ) {
        my $accounts =
            MasterHA::Check::Accounts->new( hosts => $earlier->hosts, map { $_ => $self->$_ } qw(cluster topology) );
        @findings = ( $accounts->privilege_findings, grep { $_->code ne 'missing_privileges' } @findings );
    }
    return $self->_setup_findings( \@findings );
}

# One check without SSH, or one that the crash overtakes, must not leave the fence without a process to look for.
sub _carry_process ( $self, $earlier ) {
    return if !$self->has_live_master || !$earlier->has_live_master;
    my ( $then, $now ) = map { $_->topology->master->variable('start_mark') } $earlier, $self;
    return $then eq $now && $self->_known_process( $earlier->record->{identity} );
}

sub _build_hosts ($self) {
    state $machine = MasterHA::Node::Probe::Requests::hello( {}, undef )->{machine};
    return MasterHA::Decision::HostHealth->new(
        topology       => $self->topology,
        answers        => $self->_host_checks->answers,
        binlog_servers => [ $self->cluster->config->binlog_servers ],
        machine        => $machine,
    );
}

sub _build_election ($self) {
    return MasterHA::Decision::Election->under_live_master( $self->topology, xa_damaged => $self->_xa_damaged );
}

sub _build_findings ($self) {
    my $health =
        MasterHA::Decision::Health->new( %{ $self->rules }, map { $_ => $self->$_ } qw(topology election hosts) );
    my @refusals = ( $self->_refusals, $self->markers->findings, $self->_of_workdir );
    my @others   = excuse_downtimes(
        $self->topology,                                                         $health->findings,
        $self->master_check->findings,                                           $self->hosts->findings,
        MasterHA::Decision::LeaseHealth->new( hosts => $self->hosts )->findings, @{ $self->_setup_findings },
        @{ $self->_server_findings },                                            $self->_of_rebuilds,
        MasterHA::Check::Secrets->new( cluster => $self->cluster )->findings
    );

    # What is both a finding and a reason to refuse is said once.
    my %refuses = map { $_->key => 1 } @refusals;
    my %is_said = map { $_->key => 1 } @others;
    return [
        corrected_findings(
            $self->topology, $self->_last_move,
            ( map { $refuses{ $_->key } ? $_->with_effect('fails') : $_ } @others ),
            grep { !$is_said{ $_->key } } @refusals
        )
    ];
}

# A survey leaves such a server out, so nothing else would tell of a rebuild that was interrupted.
sub _of_rebuilds ($self) {
    my $cluster = $self->cluster;
    return map {
        finding(
            warning => 'rebuilding',
            $_, 'its rebuild is unfinished', 'Unless that is running, run masterha_rejoin --rebuild again'
        )
    } grep { $cluster->is_rebuilding( $_->id ) } $cluster->config->servers;
}

# Only where the servers leave a doubt. The history may be another user's.
sub _last_move ($self) {
    my ( $move, @problems ) = ( undef, $self->topology->problems );
    attempt { $move = MasterHA::State::Journal->last_move( $self->cluster->state ) } if @problems;
    return $move;
}

# From the decisions that a failover itself would ask.
sub _refusals ($self) {
    my ( $topology, $memory ) = ( $self->topology, $self->memory );
    my $master   = $topology->master or return;
    my @refusals = MasterHA::Decision::Failover->new(
        topology        => $topology,
        record          => { %$memory, %{ $self->record }{ $self->has_live_master ? 'sources' : () } },
        is_monitored    => $self->is_for_manager || !!$memory->{watched_until},
        may_read_binlog => !!$self->hosts->works( $master, 'check_logs' ),
        is_unwritten    => unwritten_replicas( $self->cluster, $topology, $memory ),
    )->refusals;
    my $loss = MasterHA::Decision::KnownLoss->new(
        record      => $memory,
        max_seconds => $master->config->max_failover_loss,
        replicas    => [ $topology->replicas ],
        uses_gtid   => $topology->uses_gtid,
    )->refusal;
    my $is_current = $memory->{watched_until} || $self->is_for_manager && $self->has_live_master && !$memory->{is_old};
    return @refusals if !defined $loss        || !$is_current;
    return @refusals,
        finding(
        warning => 'replicas_behind',
        $master, "if its host were lost now, nobody would be promoted: $loss", 'Get a replica receiving again',
        effect   => 'fails',
        is_alarm => 1
        );
}

# The state directory is private, so a check that another user runs beside the manager leaves it alone.
sub _of_workdir ($self) {
    my $state = $self->cluster->state;
    my $owner = ( lstat $state->path )[4];
    my $probe = sprintf '%s/%s.check.%d', $state->workdir, $state->app, $$;
    my $journal;
    my $error = attempt {
        $state->make_workdir;
        write_atomically( $probe, "\0" x 8192 );
        unlink $probe;
        $journal = MasterHA::State::Journal->find($state) if !defined $owner || $owner == $>;
    };
    return finding(
        warning => 'manager_workdir',
        undef, error_text($error), 'A failover cannot begin without its journal: check manager_workdir and its disk',
        effect   => 'fails',
        is_alarm => 1
    ) if $error;
    return if !$journal || $state->holds_lock;    # a daemon ends its own failover before it begins another
    return finding(
        warning => 'open_journal',
        undef, sprintf( 'a %s is unfinished (%s)', $journal->operation, $journal->path ), 'Run its command again',
        effect => 'fails'
    );
}

sub _build_record ($self) {
    return {} if !$self->has_live_master;
    my ( $topology, $hosts ) = ( $self->topology, $self->hosts );
    my $master = $topology->master;
    my $fence  = $hosts->answer( $master, 'check_fence' );
    return {
        facts_for_record($master),
        seen_at          => $self->_seen_at,
        server_ids       => { %{ $self->cluster->server_ids } },
        sources          => { map { $_->id => $_->channel->source_text } $topology->replicas },
        position         => $master->binlog_position,
        gtids            => $topology->uses_gtid ? $master->gtids->text : undef,
        semi_sync        => $self->master_check->semi_sync,
        events           => $self->master_check->events,
        xa_damaged       => $self->_xa_damaged,
        identity         => $hosts->answer( $master, 'identify' )->{identity} // $self->_known_process,
        has_fence        => defined $hosts->why_no_fence ? 0 : 1,
        fence_file       => $fence->{file},
        starts_read_only => $fence->{starts_read_only} ? 1                                                     : 0,
        before_restart   => $fence->{has_restarted} ? $self->_before_restart( $master, $fence->{facts} // {} ) : undef,
    };
}

# The daemon may have turned semi-sync on since the fence file got its facts.
sub _before_restart ( $self, $master, $facts ) {
    my $wanted = ( or_undef { load_wanted( $self->cluster->state )->{master} } ) // {};    # it may be another user's
    $wanted = {} if ( $wanted->{id} // q{} ) ne $master->id;
    return {
        %$facts{qw(flush_log sync_binlog)},
        semi_sync => $facts->{semi_sync} // $wanted->{semi_sync_due} // $wanted->{facts}{semi_sync}
    };
}

1;
