package MasterHA::Decision::Rehearsal;
use MasterHA::Class;

use MasterHA::Decision::LeaseHealth;
use MasterHA::Decision::Loss;
use Types::Standard qw(HashRef Maybe);

# If the master died now: where would missing events come from, and what stands against loss and two writers?

has topology  => ( is => 'ro', isa => 'MasterHA::Decision::Topology',   required => 1 );
has hosts     => ( is => 'ro', isa => 'MasterHA::Decision::HostHealth', required => 1 );
has semi_sync => ( is => 'ro', isa => Maybe [HashRef] );

# Each is { name, available, detail }.
sub sources ($self) {
    my ( $topology, $hosts ) = ( $self->topology, $self->hosts );
    my @sources = (
        $self->_log_source( 'the binlogs of', $topology->master ),
        ( map { $self->_log_source( 'the relay logs of', $_ ) } $topology->replicas ),
        map { $self->_log_source( 'the binlog server', $_ ) } @{ $hosts->binlog_servers },
    );
    return @sources if !$topology->uses_gtid;
    return @sources, map {
        _entry(
            'replication from ' . $_->label,
            $_->snapshot->logs_replicated_events ? undef : 'log_slave_updates is off',
            'by GTID'
        )
    } $topology->replicas;
}

# Each is { name, against, available, detail }. Most are settings of the master, which it must be there to tell us.
sub protections ($self) {
    my ( $hosts, $master ) = ( $self->hosts, $self->topology->master );
    return if !$master->is_alive;
    my $config    = $master->config;
    my @witnesses = map { $_->config->hostname } $hosts->witnesses;
    push @witnesses, 'secondary_check_script' if defined $config->secondary_check_script;
    my $weakness = $self->_semi_sync_weakness;
    my $no_lease = MasterHA::Decision::LeaseHealth->new( hosts => $hosts )->why_no_lease;
    my $no_fence = $hosts->answer( $master, 'check_fence' )->{starts_read_only}
        && !$config->fence ? undef : $hosts->why_no_fence;

    my %against = (
        'loss' => [
            _entry(
                'binlog_rescue',
                $self->_log_source( q{}, $master )->{available} ? undef : "the master's binlog cannot be read",
                'if only mysqld dies, its last commits are read from its binlog'
            ),
            _entry(
                'sync_binlog',
                ( $master->variable('sync_binlog') // 0 ) == 1 ? undef
                : 'sync_binlog is not 1, so a reboot can lose the end of the binlog',
                'the binlog survives a reboot'
            ),
            _entry(
                'lossless_semi_sync',
                $weakness && "$weakness, so commits can be lost with the master's host",
                "no acknowledged commit is lost with the master's host"
            ),
        ],
        'two writers' => [
            _entry( 'fence', $no_fence, 'a crashed master restarts read-only, and the failover need not wait' ),
            _entry(
                'cut_off_master',
                $no_lease && $weakness && !defined $config->shutdown_script
                ? "it could go on taking writes, since there is no lease: $no_lease"
                : undef,
                !$no_lease  ? 'its lease runs out'
                : $weakness ? 'shutdown_script is called'
                :             'it cannot acknowledge writes without its replicas'
            ),
            _entry(
                'witnesses', @witnesses ? undef : 'nobody but the manager judges whether the master is dead',
                join ', ',   @witnesses
            ),
        ],
    );
    return map {
        my $risk = $_;
        map { +{ %$_, against => $risk } } @{ $against{$risk} }
    } sort keys %against;
}

sub _semi_sync_weakness ($self) {
    my $semi_sync = $self->semi_sync // return 'semi-sync is off';
    return 'semi-sync has fallen back to asynchronous replication' if !$semi_sync->{is_active};
    return MasterHA::Decision::Loss->weakness_of($semi_sync);
}

sub _log_source ( $self, $what, $server ) {
    my ( $login, $logs ) = map { $self->hosts->answer( $server, $_ ) } qw(hello check_logs);
    my $problem = $login->{error} ? 'no SSH' : $logs->{dir} ? undef : $logs->{error} // 'not checked';
    return _entry( "$what " . $server->label, $problem, 'in ' . ( $logs->{dir} // q{} ) );
}

sub _entry ( $name, $problem, $detail ) {
    return { name => $name, available => defined $problem ? 0 : 1, detail => $problem // $detail };
}

1;
