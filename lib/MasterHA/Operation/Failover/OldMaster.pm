package MasterHA::Operation::Failover::OldMaster;
use MasterHA::Class;

use MasterHA::Cluster::Demote;
use MasterHA::Decision::Lease qw(why_no_fence);
use MasterHA::Error           qw(attempt best_effort error_code error_text fail);
use MasterHA::Fence::File;
use MasterHA::Fence::LeaseWait;
use MasterHA::Node::Probe::Knock;
use MasterHA::Recovery::Binlogs;
use MasterHA::Routing::Hook qw(accept_ip_hook);
use MasterHA::Routing::Vip;
use MasterHA::Trips qw(count_trips trips_so_far);
use Types::Standard qw(Bool Enum HashRef Maybe Str);

# The dead master: keeping it from taking writes again, and reading what only it holds.

use constant { FENCE_SECONDS => 30, HOST_STAYS_UP => 10 };

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster',        required => 1, handles => ['log'] );
has config  => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1, handles => [qw(id label)] );
has record  => ( is => 'ro', isa => HashRef, required => 1 );

# As --ssh_reachable: 0 no, 1 yes, 2 find out.
has ssh_reachable => ( is => 'ro', isa => Enum [ 0, 1, 2 ], default => 2 );

# Asked just before each thing that we do to it. A dry run has none.
has recheck => ( is => 'rw', isa => 'MasterHA::Operation::Failover::Recheck' );

has binlogs => ( is => 'lazy', isa => 'MasterHA::Recovery::Binlogs' );
has is_reachable => ( is => 'lazy', isa => Bool, writer => '_set_is_reachable' );

# How it was fenced, or why it is not.
has [qw(is_fenced was_sent_fence was_touched)] => ( is => 'rwp', isa => Bool, default => 0 );
has fence_text                                 => ( is => 'rwp', isa => Str,  default => 'no fence was tried' );

# The file that makes it start read-only, as far as we know.
has fence_file => ( is => 'rwp', isa => Maybe [Str], lazy => 1, builder => 1 );

# Fenced, and no supervisor can bring it back writable.
has stays_down => ( is => 'rwp', isa => Bool, default => 0 );

has [qw(_keeps_vip _is_stopped_by_lease _was_shutting_down _has_host_answered)] =>
    ( is => 'rw', isa => Bool, default => 0 );

# The facts that Decision::Loss needs about its binlog.
has binlog_facts => ( is => 'ro', isa => HashRef, default => sub { { binlog_problem => 'it was not tried' } } );

sub host ($self) {
    return $self->cluster->host( $self->config );
}

sub _build_binlogs ($self) {
    return MasterHA::Recovery::Binlogs->new(
        host            => $self->host,
        config          => $self->config,
        dir             => $self->record->{binlog_dir},
        stem            => $self->record->{binlog_stem},
        why_unreachable => $self->is_reachable ? undef : 'its host cannot be reached over SSH',
    );
}

sub _build_fence_file ($self) {
    return $self->record->{is_armed} ? $self->record->{fence_file} : undef;
}

sub _build_is_reachable ($self) {
    return $self->ssh_reachable == 2 ? $self->_logs_in : $self->ssh_reachable;
}

# For a host that was silent. True if it has answered the last knock and lets us in; it is then to be fenced anew.
sub reach_again ($self) {
    return !!0 if $self->is_reachable || !$self->_has_host_answered || defined $self->config->shutdown_script;
    return !!0 if !$self->_logs_in;
    $self->log->info( 'The host of ' . $self->label . ' is back, so its binlog is read after all.' );
    $self->_set_is_reachable(1);
    $self->binlogs->why_unreachable(undef);
    $self->_is_stopped_by_lease(0);
    $self->_set_is_fenced(0);
    return !!1;
}

sub _logs_in ($self) {
    my $error = attempt { $self->host->call( 'hello', {}, timeout => $self->config->ssh_connection_timeout ) };
    $self->log->warning( error_text($error) ) if $error;
    return !$error;
}

# $meanwhile is called while we knock.
sub answers ( $self, $timeout, $meanwhile = sub () { } ) {
    my ( $config, $asked_at ) = ( $self->config, trips_so_far() );
    my $knock = MasterHA::Node::Probe::Knock->start( host => $config->ip, port => $config->port, timeout => $timeout );
    $meanwhile->();
    count_trips($asked_at);
    my $answer = $knock->answer;
    $self->_has_host_answered( !!( $answer->{connected} || $answer->{refused} || $answer->{answer} eq 'alive' ) );
    return $answer->{answer} eq 'alive';
}

# A server that greets us, but will not or cannot say more, may be writable, unless it has started behind our fence.
sub may_take_writes ( $self, @knock ) {
    return !!0 if !$self->answers(@knock);
    my $snapshot;
    my $error = attempt { $snapshot = $self->cluster->server( $self->config )->snapshot };
    return $error ? !$self->stays_down : $snapshot->is_writable;
}

# For one that comes back after another has been promoted.
sub make_read_only ($self) {
    return MasterHA::Cluster::Demote->new( server => $self->cluster->server( $self->config ) )->run;
}

# True if something was done about the address by which clients know it.
sub withdraw_address ( $self, $facts ) {
    my $was_removed = $self->_remove_vip;
    return $was_removed if !defined $self->config->master_ip_failover_script;
    $self->_before('the stop hook of');
    $self->_set_was_touched(1);
    my $result = $self->cluster->hooks->ip_stop(
        master        => $self->config,
        ssh_reachable => $self->is_reachable,
        facts         => $facts
    );
    return accept_ip_hook( $self->log, stop => $result );
}

# When it has turned out to be alive. What a user's hook did, we cannot undo.
sub give_address_back ($self) {
    return if !$self->is_reachable;
    return best_effort { $self->_vip->add_to( $self->config ) } $self->log;
}

sub fence_facts ($self) {
    return {
        is_fenced => $self->is_fenced ? 1 : 0,
        text      => $self->fence_text,
        by_lease  => $self->_is_stopped_by_lease ? 1 : 0,
        file      => $self->fence_file,
        keeps_vip => $self->_keeps_vip ? $self->config->master_vip : undef,
        $self->_was_shutting_down ? ( was_shutting_down => 1 ) : (),
    };
}

# $meanwhile is called while its host is at work.
sub fence ( $self, $meanwhile = sub () { } ) {
    my ( $is_on, $identity ) = ( $self->config->fence, $self->record->{identity} );
    return $self->_not_fenced('its host cannot be reached over SSH') if !$self->is_reachable;
    return $self->_not_fenced('fence is off')                        if !$is_on && !$identity;

    my %process = ( port => $self->config->port, pid_file => $self->config->master_pid_file );
    my ( $answer, $error );
    $error = attempt { $identity //= $self->host->call_repeatable( identify => \%process, timeout => 10 )->{identity} };
    ( $answer, $error ) = $self->_send_fence( $identity, $meanwhile ) if !$error;
    return $self->_not_fenced( error_text($error) ) if $error;
    my $file = $answer->{file};
    $self->_set_fence_file($file) if defined $file;
    if ( my @killed = @{ $answer->{killed} } ) {
        $self->_set_was_touched(1);
        $self->_was_shutting_down( !!$answer->{was_shutting_down} );
        $self->log->warning( $self->label . ": ended its mysqld (pid @killed)." );
    }
    return $self->_not_fenced( $is_on ? $answer->{why} : 'fence is off' )
        if !$answer->{confirmed};
    $self->_set_stays_down(1);
    my $state = $answer->{is_flushing} ? 'has closed its binlog to shut down' : 'is gone';
    return $self->_fenced(
        "its mysqld $state, and " . ( defined $file ? "$file makes it start read-only" : 'starts read-only' ) );
}

# With its process gone the lease has nothing to stop, and must not take the virtual IP from that host later.
sub dismiss_lease ($self) {
    return if !$self->config->fence || !$self->_is_known_gone;
    return attempt { $self->host->ask( lease => { name => $self->id, do => 'dismiss' } ) };
}

# %known is as Fence::LeaseWait takes it.
sub wait_out_lease ( $self, $guard, %known ) {
    my $facts = $self->record->{lease};
    return if !$facts || $self->is_fenced || $self->_is_known_gone;
    my $wait = MasterHA::Fence::LeaseWait->new( facts => $facts, %known, map { $_ => $self->$_ } qw(cluster config) );
    my $why  = why_no_fence( $self->record, $wait->run( sub () { $guard->check } ) );
    $self->_is_stopped_by_lease(1);
    return defined $why ? $self->_not_fenced($why) : $self->_fenced('its lease has run out, which stops its mysqld');
}

# For a failover that has promoted nobody.
sub may_be_stopped_by_lease ($self) {
    return !!0 if !$self->record->{lease} || $self->stays_down;
    return !( $self->record->{port_refuses} && $self->ssh_reachable == 1 );
}

sub _is_known_gone ($self) {
    return $self->is_reachable && ( $self->is_fenced || $self->record->{port_refuses} );
}

# For a failover that is given up. A daemon goes on watching, and reopens it if it restarts.
sub take_back_fence ( $self, $is_watched ) {
    return if !$self->config->fence || !$self->is_reachable;
    my $error = attempt { $self->_set_fence_file( $self->_file->take_back( $self->record, $is_watched ) ) };
    return $self->log->error( $self->label . ': its fence is still there: ' . error_text($error) ) if $error;
    return $self->_not_fenced('the fence was lifted when the failover was given up');
}

# Before shutdown_script, which may switch the host off; and again after it, if only that made the binlog final.
sub rescue_binlog ( $self, $tail ) {
    my ( $binlogs, $facts, $newest ) = ( $self->binlogs, $self->binlog_facts );
    my ( $from, $answer ) = ( $tail->end );

    # Its host answers in order, so this tells of the time before the cut.
    attempt { $answer = $binlogs->ask( last_binlog => { logs => $binlogs->logs, file => $from && $from->{file} } ) };
    $facts->{binlog_problem} = $tail->extend_from($binlogs);
    attempt { $newest = $answer->() } if $answer;
    for ( 1 .. 2 ) {
        last if !defined $facts->{binlog_problem} || $self->host->is_open;
        $facts->{binlog_problem} = $tail->extend_from($binlogs);
    }
    $facts->{binlog_is_final} =
        $self->is_fenced || $newest && ( $newest->{is_open} // !$newest->{closed} ) == 0 ? 1 : 0;
    $facts->{binlog_is_durable} ||= $self->_is_durable( $newest, $from );
    $self->log->warning( 'Cannot read ' . $binlogs->label . " to the end: $facts->{binlog_problem}" )
        if defined $facts->{binlog_problem};
    return;
}

sub run_shutdown_script ( $self, $tail, $facts, $may_read_binlog ) {
    return if !defined $self->config->shutdown_script;
    $self->_before('shutdown_script on');
    $self->_set_was_touched(1);
    my $result = $self->cluster->hooks->shutdown(
        master        => $self->config,
        ssh_reachable => $self->is_reachable,
        facts         => $facts
    );
    fail( 'shutdown_script ' . $result->text, kind => 'hook' ) if !$result->is_ok( 0, HOST_STAYS_UP );

    my $is_off = $result->is_ok;
    $self->_set_stays_down(1) if $is_off;
    $self->_fenced( 'shutdown_script ' . ( $is_off ? 'switched its host off' : 'stopped its mysqld' ) )
        if !$self->is_fenced;
    $self->binlogs->why_unreachable( $is_off ? 'shutdown_script switched its host off' : undef );
    my $was_read = $self->binlog_facts->{binlog_is_final} && !defined $self->binlog_facts->{binlog_problem};
    $self->rescue_binlog($tail) if !$is_off && !$was_read && $may_read_binlog;
    return;
}

# After the login, which can take seconds.
sub _before ( $self, $step ) {
    $self->is_reachable;
    return $self->recheck->verify_before( "$step " . $self->label );
}

# Returns the answer and the error. A session that has died gets a second request, after a second look.
sub _send_fence ( $self, $identity, $meanwhile ) {
    my %request = ( $self->_file->arguments, identity => $identity, timeout => FENCE_SECONDS );
    $request{logs}           = { stem => $self->record->{binlog_stem} };
    $request{needless_lease} = $self->id if $self->_is_known_gone;
    my ( $answer, $error );
    for ( 1 .. 2 ) {
        $self->_before('fencing');
        $self->_set_was_sent_fence( $self->config->fence );
        $error = attempt {
            my $request = $self->host->ask( fence => \%request );
            $meanwhile->();
            $answer = $request->result( timeout => 10 );
        };
        last if !$error || error_code($error) ne 'lost_session';
    }
    return $answer, $error;
}

# A host that we cannot reach keeps it; the report says so.
sub _remove_vip ($self) {
    return 0                                     if !$self->_vip->is_configured( $self->config );
    $self->_before('taking the virtual IP from') if $self->is_reachable;
    my $error =
        $self->is_reachable ? attempt { $self->_vip->remove_from( $self->config ) } : 'Its host keeps the virtual IP.';
    $self->log->warning( error_text($error) ) if $error;
    $self->_keeps_vip( $error ? 1 : 0 );
    return $error ? 0 : 1;
}

sub _file ($self) {
    return MasterHA::Fence::File->new(
        known_path => $self->record->{fence_file},
        map { $_ => $self->$_ } qw(cluster config)
    );
}

sub _vip ($self) {
    return MasterHA::Routing::Vip->new( cluster => $self->cluster );
}

# Unsynced writes survive a crash of mysqld, but not one of its host.
sub _is_durable ( $self, $newest, $from ) {
    return 1 if ( $self->record->{sync_binlog} // 0 ) == 1;
    return 1
        if $newest && $from && $newest->{written_this_boot} && $newest->{newest} eq $from->{file} && !$newest->{closed};
    my ( $identity, $seen ) = ( $self->record->{identity} );
    attempt { $seen = $self->binlogs->call( inspect => { identity => $identity, logs => $self->binlogs->logs } ) }
    if $identity;
    return $seen && $seen->{same_boot} ? 1 : 0;
}

sub _fenced ( $self, $how ) {
    $self->_set_is_fenced(1);
    $self->_set_fence_text($how);
    return $self->log->info( 'Fenced ' . $self->label . ": $how." );
}

sub _not_fenced ( $self, $why ) {
    $self->_set_is_fenced(0);
    $self->_set_fence_text($why);
    return $self->log->info( $self->label . " is not fenced: $why." );
}

1;
