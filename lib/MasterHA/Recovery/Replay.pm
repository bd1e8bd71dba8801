package MasterHA::Recovery::Replay;
use MasterHA::Class;

use MasterHA::Decision::Coverage qw(gtids_in is_before route);
use MasterHA::Error              qw(attempt error_kind fail);
use MasterHA::Process::Progress;
use MasterHA::Server::AdminLock qw(admin_lock_in);
use MasterHA::Server::AdminWindow;

# The fallback where a feeder cannot serve: mysqlbinlog | mysql on the survivor's host. The server's position does
# not follow it, so the node keeps the record, and we move the position once the replay is whole.

has feed => (
    is       => 'ro',
    isa      => 'MasterHA::Recovery::Feed',
    required => 1,
    handles  => [qw(survivor spool config label log call)],
);

sub run ( $self, $job ) {
    my ( $survivor, $config ) = ( $self->survivor, $self->config );
    fail( $self->label . ': it has replication filters, which a replay through mysqlbinlog would ignore',
        kind => 'applier' )
        if %{ $survivor->channel->filters };
    $survivor->guard->verify( $survivor->server );
    my %client = map { $_ => $config->$_ } qw(port user password disable_log_bin client_bindir client_libdir ssl_mode);
    $client{keeps_tls} = $survivor->server->connection->is_encrypted ? 1 : 0;
    my $window = MasterHA::Server::AdminWindow->on( $survivor->server );
    my $error  = attempt {
        $window->open;
        $self->call(
            apply => { %$job, %client, host => $config->ip, may_begin_read_only => $window->is_needed ? 1 : 0 } );
    };

    # If the node has refused, nothing runs. Without its answer the replay may, and the next round closes the window.
    $window->close if $error && error_kind($error) !~ /\A(?:unreachable|timeout)\z/;
    return $error ? die $error : $self->finish( $window->is_needed ? $window : undef );
}

# Also for a replay that an earlier, killed run started: it went on by itself, and must not be repeated.
sub finish ( $self, $window = undef ) {
    my ( $survivor, $status ) = ( $self->survivor );
    my $progress = MasterHA::Process::Progress->new(
        log           => $self->log,
        guard         => $survivor->guard,
        what          => $self->label . ': replaying through mysqlbinlog',
        stall_seconds => $self->config->apply_stall_timeout,
        why_still     => sub ($seconds) {
            my $cause = $survivor->server->blockers->of_replay;
            $survivor->server->has_waited( $seconds, $cause );
            return $cause;
        },
    );
    $progress->wait(
        sub () {
            $status = $self->call('apply_status');
            return { done => $status->{state} ne 'running', mark => ( $status->{bytes} // 0 ) . ' bytes' };
        }
    );
    ( $window // $self->_earlier_window )->close;
    return if $status->{state} eq 'none';
    fail( $self->label . ": the replay stopped part way, so it may need a rebuild: $status->{error}",
        kind => 'applier' )
        if $status->{state} eq 'failed';

    my $executed = $survivor->refresh->executed;
    return                                 if $executed && !is_before( $executed, $status->{to} );
    $self->_advance_mariadb_gtids($status) if $survivor->flavor eq 'mariadb';
    return $survivor->put_back( $status->{to} );
}

sub _earlier_window ($self) {
    my $survivor = $self->survivor;
    return MasterHA::Server::AdminWindow->new(
        server => $survivor->server,
        lock   => { admin_lock_in( $survivor->origin->{globals} ) }
    );
}

sub _advance_mariadb_gtids ( $self, $status ) {
    my $survivor = $self->survivor;
    my @pieces   = @{ route( $self->spool->pieces, @$status{qw(from to)} )->{pieces} };
    my ( $held, $brought ) = ( $survivor->channel->executed_gtids, gtids_in( mariadb => @pieces ) );
    my @behind = grep { $survivor->is_placed || !$held->reaches( $brought->only($_) ) } $brought->origins;
    my $gtids  = $held->followed_by( $brought->only(@behind) );
    my $error  = attempt { $survivor->replication->set_gtid_slave_pos($gtids) };
    die $error if $error && $survivor->settings->{gtid};
    return;
}

1;
