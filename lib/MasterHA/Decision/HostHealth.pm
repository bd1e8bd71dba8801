package MasterHA::Decision::HostHealth;
use MasterHA::Class;

use List::Util                    qw(any none);
use MasterHA::Decision::Disks     qw(full_disk);
use MasterHA::Decision::Finding   qw(finding findings_that_apply);
use MasterHA::Decision::Reopening qw(how_to_reopen);
use Types::Standard               qw(ArrayRef HashRef Str);

# What the hosts' answers say: can logs be read, events be fed, the master be fenced, and a death be witnessed?

use constant LOW_DISK_BYTES => 100_000_000;

has topology => ( is => 'ro', isa => 'MasterHA::Decision::Topology', required => 1 );
has binlog_servers => ( is => 'ro', isa => ArrayRef, default => sub { [] } );

# By config section and request: the node's answer, or { error }. A failed login has only the error of hello.
has answers => ( is => 'ro', isa => HashRef, required => 1 );

# The manager's own, as hello gives it.
has machine => ( is => 'ro', isa => Str, required => 1 );

sub answer ( $self, $server, $request ) {
    my $config = $server->can('config') ? $server->config : $server;
    return $self->answers->{ $config->section }{$request} // {};
}

# Did that request succeed?
sub works ( $self, $server, $request ) {
    my $answer = $self->answer( $server, $request );
    return %$answer && !defined $answer->{error};
}

sub findings ($self) {
    my $topology = $self->topology;
    my $master   = $topology->master or return;
    return (
        $master->is_alive ? $self->_of_master($master) : (),
        ( map { $self->_of_replica($_) } $topology->replicas ),
        ( map { $self->_of_binlog_server($_) } @{ $self->binlog_servers } ),
        $self->_of_witnesses,
    );
}

# Why a replica's host cannot confirm the master's death: { text, is_blind }, or undef.
sub _why_no_witness ( $self, $replica ) {
    my $master  = $self->topology->master;
    my $machine = $self->answer( $replica, 'hello' )->{machine} // return { text => 'it cannot be reached over SSH' };
    return { text => "it is the manager's own host" } if $machine eq $self->machine;
    return { text => "it is the master's own host", is_blind => 1 }
        if $machine eq ( $self->answer( $master, 'hello' )->{machine} // q{} )
        || $replica->config->ip eq $master->config->ip;
    my $knock = $self->answer( $replica, 'knock' );
    return undef if ( $knock->{answer} // q{} ) eq ( $master->is_dead ? 'dead' : 'alive' );
    my $text = sprintf 'it cannot see the master at %s (%s)', $replica->channel->source_text,
        $knock->{detail} // $knock->{error} // 'not asked';
    return { text => $text, is_blind => 1 };
}

sub witnesses ($self) {
    return grep { !defined $self->_why_no_witness($_) } $self->topology->replicas;
}

# Why the built-in fence would not hold, or undef.
sub why_no_fence ($self) {
    my $master = $self->topology->master;
    return 'fence is off'                        if !$master->config->fence;
    return 'its host cannot be reached over SSH' if !$self->works( $master, 'hello' );
    my ( $process, $fence ) = map { $self->answer( $master, $_ ) } qw(identify check_fence);
    return $process->{why} // $process->{error} // 'its process is not known' if !$process->{identity};
    return $fence->{effective} ? undef : $fence->{error} // join '; ',
        @{ $fence->{problems} // ['it was not checked'] };
}

sub _of_master ( $self, $master ) {
    my @findings = (
        _of_fence_file( $master, $self->answer( $master, 'check_fence' ), 1 ),
        _of_missing_fence( $master, $self->why_no_fence )
    );
    if ( my $error = $self->answer( $master, 'hello' )->{error} ) {
        return @findings,
            finding(
            warning => 'no_ssh',
            $master, $error, 'Without SSH, commits that are only in its binlog are lost in a failover',
            effect => 'degrades'
            );
    }
    my $error = $self->answer( $master, 'check_logs' )->{error} // return @findings;
    return @findings,
        finding(
        $self->_severity_of_logs( $self->answer( $master, 'check_logs' ) ),
        'binlog_unreadable', $master, $error,
        'Let ssh_user read the binlogs; commits that are only there are lost in a failover',
        effect => 'degrades'
        );
}

sub _of_full_disk ( $self, $replica ) {
    my $disk = full_disk( $replica->snapshot, $self->answer( $replica, 'free_bytes' ) ) // return;
    return finding(
        warning => 'replica_disk_full',
        $replica, "$disk is full, so it can apply nothing more", 'Make room there. A failover would leave it behind',
        effect => 'degrades'
    );
}

sub _of_replica ( $self, $replica ) {
    my $severity = $replica->config->ignore_fail ? 'warning' : $self->_severity_of_logs( {} );
    my $feeding  = $self->_effect_of_not_feeding;
    if ( my $error = $self->answer( $replica, 'hello' )->{error} ) {
        return finding(
            $severity, 'no_ssh', $replica, $error,
            'Without SSH its relay logs cannot be read, and it cannot be fed the events that it lacks',
            effect => $feeding
        );
    }
    my ( $logs, $place, $clients ) = map { $self->answer( $replica, $_ ) } qw(check_logs check_place check_clients);
    my $is_low = defined $place->{free_bytes} && $place->{free_bytes} < LOW_DISK_BYTES;
    return _of_fence_file( $replica, $self->answer( $replica, 'check_fence' ), 0 ), $self->_of_full_disk($replica),
        findings_that_apply(
        $replica,
        [
            $logs->{error},
            $severity eq 'error' ? $self->_severity_of_logs($logs) : $severity,
            'relay_log_unreadable',
            $logs->{error},
            'Let ssh_user read its relay logs',
            effect => $self->topology->uses_gtid && $replica->snapshot->logs_replicated_events ? 'none' : 'degrades'
        ],
        [
            $place->{error},                     $severity,
            'remote_workdir',                    $place->{error},
            'Check remote_workdir and its disk', effect => $feeding
        ],
        [
            $is_low,
            warning => 'low_disk',
            sprintf( 'remote_workdir has only %d MB free', ( $place->{free_bytes} // 0 ) / 1e6 ),
            'Make room for the events that it may lack'
        ],
        [
            $place->{why},
            note => 'no_feeder',
            'events would be replayed through mysqlbinlog, because ' . ( $place->{why} // q{} ),
            'That is slower, and does not work with replication filters'
        ],
        [
            $clients->{error}, $severity, 'no_clients', $clients->{error},
            'Install mysql and mysqlbinlog there, or set client_bindir',
            effect => $feeding
        ],
        );
}

# One that cannot be fed is left behind. But the end of the master's binlog, once read, must reach some new master.
sub _effect_of_not_feeding ($self) {
    my $topology = $self->topology;
    return 'degrades' if !$self->works( $topology->master, 'check_logs' );
    return ( any { !$_->config->no_master && $self->_can_be_fed($_) } $topology->replicas ) ? 'degrades' : 'fails';
}

# With MySQL's GTIDs, events can be replayed from the manager's host.
sub _can_be_fed ( $self, $replica ) {
    return $replica->flavor eq 'mysql' && $replica->channel->gtid_use && !$replica->config->requires_tls
        if $self->answer( $replica, 'hello' )->{error};
    return none { $self->answer( $replica, $_ )->{error} } qw(check_place check_clients);
}

# GTID clusters can do without log files; and nothing that the user does makes encrypted ones readable.
sub _severity_of_logs ( $self, $answer ) {
    return $self->topology->uses_gtid || $answer->{is_encrypted} ? 'warning' : 'error';
}

sub _of_binlog_server ( $self, $config ) {
    my $error = $self->answer( $config, 'hello' )->{error} // $self->answer( $config, 'check_logs' )->{error} // return;

    # With the master down, it is for the failover to say whether it can do without.
    return finding( $self->topology->uses_gtid && $self->topology->master->is_alive ? 'error' : 'warning',
        'binlog_server', $config, $error, "Check that it copies the master's binlogs into its master_binlog_dir" );
}

sub _of_witnesses ($self) {
    my @replicas = $self->topology->replicas or return;
    my @blind    = grep { ( $self->_why_no_witness($_) // {} )->{is_blind} } @replicas;
    my @findings = map {
        finding(
            note => 'not_a_witness',
            $_, 'it is no witness: ' . $self->_why_no_witness($_)->{text}, 'Its answer counts as unknown'
        )
    } @blind;
    return @findings if $self->witnesses || defined $self->topology->master->config->secondary_check_script;
    return @findings,
        finding(
        warning => 'no_witness',
        undef,
        "no replica's host can confirm the master's death, so a cut between manager and master may cause a failover",
        'Give the manager SSH to a replica on a third host, or set secondary_check_script'
        );
}

sub _of_missing_fence ( $master, $why ) {
    return if !$master->config->fence || !defined $why;
    return finding(
        warning => 'fence_ineffective',
        $master, "the fence would not hold: $why",
        'Until that is fixed, a crash waits out 3 ping intervals, and a master that has been replaced can restart '
            . 'writable. To do without the fence, set fence=off',
        effect => 'degrades'
    );
}

# $found is the answer to check_fence. A watched master has a file by rights, and so has a former one.
sub _of_fence_file ( $server, $found, $is_master ) {
    return if !$found->{present};
    my ( $file, $role ) = ( $found->{found} // $server->config->fence_option_file, $found->{role} // 'fenced' );
    return finding(
        warning => 'master_behind_fence',
        $server, 'it has restarted behind its fence, and is read-only', how_to_reopen( 'FILE', $file )
    ) if $is_master && $found->{has_restarted} && !$server->is_writable;
    return if $role eq ( $is_master ? 'armed' : 'replica' );
    return finding(
        warning => 'fence_file_present',
        $server,
        "$file is still there, so its next start is read-only" . ( $role eq 'replica' ? q{} : ' with replication off' ),
        $is_master ? 'Remove that file' : 'Run masterha_rejoin for it, or remove that file'
    );
}

1;
