package MasterHA::Operation::Failover::Promotion;
use MasterHA::Class;
extends 'MasterHA::Operation::Failover::Part';

use MasterHA::Cluster::Repoint;
use MasterHA::Error qw(attempt error_kind error_text fail);
use MasterHA::Fence::Arming;
use MasterHA::Fence::File;
use MasterHA::Node::Clock qw(now);
use MasterHA::Operation::Failover::Followers;
use MasterHA::Operation::Failover::SemiSync;
use MasterHA::Operation::Failover::WritableReplicas;
use MasterHA::Routing::Hook qw(accept_ip_hook);
use MasterHA::Routing::Vip;
use MasterHA::State::MasterRecord qw(semi_sync_to_carry);
use Types::Standard               qw(Bool HashRef Maybe Str);

# What happens to the chosen server, from the commit point on. Nothing here chooses again or extends the tail.

use constant ANSWER_SECONDS => 2;

# A knock that has gone beside a recheck which took longer than this is repeated.
use constant STALE_KNOCK_SECONDS => 0.05;

has survivor   => ( is => 'ro', isa => 'MasterHA::Recovery::Replica', required => 1, handles => [qw(config label)] );
has old_master => ( is => 'ro', isa => 'MasterHA::Operation::Failover::OldMaster', required => 1 );
has options    => ( is => 'ro', isa => HashRef, required => 1 );

has attach    => ( is => 'lazy', isa => 'MasterHA::Cluster::Repoint' );
has followers => ( is => 'lazy', isa => 'MasterHA::Operation::Failover::Followers' );
has semi_sync => ( is => 'lazy', isa => 'MasterHA::Operation::Failover::SemiSync' );

# For the report: what had to be done about an old master that came back.
has old_master_note => ( is => 'rwp', isa => Maybe [Str] );

has _addresses   => ( is => 'lazy', isa => HashRef );
has _is_detached => ( is => 'rw',   isa => Bool, default => 0 );
has _vip_error   => ( is => 'rw',   isa => Maybe [Str] );

sub _build_attach ($self) {
    return MasterHA::Cluster::Repoint->new(
        cluster     => $self->cluster,
        source      => $self->config,
        old_source  => $self->old_master->config,
        source_user => $self->survivor->origin->{user},
    );
}

sub _build_followers ($self) {
    return MasterHA::Operation::Failover::Followers->new(
        survivors  => $self->survivors,
        new_master => $self->survivor,
        attach     => $self->attach,
        options    => {
            should_repoint        => $self->options->{skip_change_master}           ? 0 : 1,
            should_wait_for_gtids => $self->options->{wait_until_gtid_in_sync} // 1 ? 1 : 0,
        },
    );
}

sub _build_semi_sync ($self) {
    my $settings = semi_sync_to_carry( $self->journal->get('record') ) // $self->survivor->origin->{semi_sync};
    return MasterHA::Operation::Failover::SemiSync->new(
        new_master => $self->survivor,
        followers  => $self->followers,
        log        => $self->log,
        settings   => $self->options->{skip_change_master} ? undef : $settings,
    );
}

# The recheck before the commit point, which also shows that the lock here is ours. Returns where its binlog ends.
sub recheck_for_start ($self) {
    $self->_addresses;    # which may take a request to its host
    my $server = $self->survivor->server;
    my $rows   = $self->old_master->recheck->verify_before( 'the commit point',
        $server->id => $server->dialect->show_binlog_status )->{ $server->id };
    return $server->binlog_end($rows)->{position} if $rows && $self->guard->holds($server);
    $self->guard->verify($server);
    return $server->binlog_position;
}

sub commit ( $self, %facts ) {
    my ( $survivors, $survivor ) = ( $self->survivors, $self->survivor );
    $self->guard->check;
    return $self->journal->note(
        commit => {
            %facts,
            new_master  => { map { $_ => $self->config->$_ } qw(id label hostname ip port) },
            tail_top    => $self->tail->top,
            tail_end    => $self->tail->end,
            goal_gtids  => $survivors->uses_gtid ? $survivors->goal_gtids->text : undef,
            start_gtids => $survivor->channel->executed_gtids->text,
            addresses   => $self->_addresses,
        }
    );
}

sub announce ($self) {
    my ( $commit, $survivors ) = ( $self->journal->get('commit'), $self->survivors );
    my $start = $commit->{start_position};
    $self->log->info( 'New master is ' . $self->label );
    $self->log->info( $self->attach->hint( $start, $survivors->uses_gtid, $survivors->flavor ) );
    $self->log->info(
        "Master Recovery succeeded. File:Pos:Exec_Gtid_Set: $start->{file}, $start->{pos}, $commit->{start_gtids}")
        if $survivors->uses_gtid;
    return;
}

# Before it takes a write it stops looking like a replica, so that a manager without our journal refuses to begin.
# Returns the answer to Server::Xa's question, if that could go along.
sub detach ($self) {
    my $survivor = $self->survivor;
    $self->_let_clients_in;
    return                       if !$survivor->channel || !$survivor->channel->is_in_use || $self->keeps_channel;
    $survivor->replication->stop if $survivor->channel->receiver_runs || $survivor->channel->applier_runs;
    return                       if !$self->_may_delete_relay_logs;
    my ( $server, $prepared ) = ( $survivor->server );
    $survivor->before_deleting_relay_logs(
        sub (@check) {
            my ( $batch, @results ) =
                [ @check, $survivor->replication->statement( RESET => 'ALL' ), $server->xa->question ];
            my $error = attempt { $server->batch_into( \@results, $batch, $survivor->replication->STOP_SECONDS ) };
            die $error if @results <= @check;
            $prepared = $results[ @check + 1 ];
        }
    );
    $self->_is_detached(1);
    return $prepared;
}

# True if the address by which clients know the master has been moved here.
sub activate_address ( $self, $facts ) {
    $self->_before_opening('giving the virtual IP to') if $self->_vip->is_configured( $self->config );
    my $error = attempt { $self->_vip->add_to( $self->config ) };
    $self->log->error( $self->_vip_error( error_text($error) ) ) if $error;
    $self->_before_opening('the start hook of')                  if defined $self->config->master_ip_failover_script;
    my $result = $self->cluster->hooks->ip_start(
        master        => $self->old_master->config,
        new_master    => $self->config,
        ssh_reachable => $self->journal->get('commit')->{ssh_reachable},
        facts         => $facts
    );
    return accept_ip_hook( $self->log, start => $result ) if $result;
    return $self->_vip->is_configured( $self->config ) && !$error ? 1 : 0;
}

# Why clients that know only the virtual IP do not get here, or undef.
sub address_problem ($self) {
    return $self->_vip_error // $self->_vip->verify( $self->config );
}

sub open_for_writes ($self) {
    $self->_before_opening('opening');
    if ( $self->options->{skip_disable_read_only} ) {
        MasterHA::Operation::Failover::WritableReplicas->new( survivors => $self->survivors )
            ->reopen( $self->survivor );
        return $self->log->info( $self->label . ': leaving read_only as it is.' );
    }
    $self->survivor->server->make_writable;
    return $self->log->info( $self->label . ' is writable.' );
}

sub opened_as ( $self, %turned_on ) {
    return undef if $self->options->{skip_disable_read_only};
    my $survivor = $self->survivor;
    return MasterHA::Fence::Arming->opened_as( $survivor->snapshot, $survivor->settings->{name},
        %turned_on, semi_sync => $self->semi_sync->turned_on );
}

# An old master that is back and writable stays the only writer, unless the new one has been opened already.
sub rule_out_old_master ( $self, @knock ) {
    my $old_master = $self->old_master;
    return if !$old_master->may_take_writes(@knock);
    my ( $old, $new ) = ( $old_master->label, $self->label );
    fail(
        "$old is back and writable, and may have taken writes that $new lacks. Stop it or make it read-only, and run this again",
        kind => 'rival'
    ) if !$self->survivor->server->is_writable;
    $old_master->make_read_only;
    return $self->_set_old_master_note(
        "$old: WARN: It came back writable and was made read-only. It may hold writes that $new lacks.");
}

# It can die while the replicas are moved. The rest of this failover must then not wait for it, or the next one would.
# Returns a line for the report if it has.
sub look_for_life ($self) {
    my $survivor = $self->survivor;
    my $error    = attempt { $survivor->server->value( 1, ANSWER_SECONDS ) } or return;
    $survivor->relay_logs->why_unreachable( error_text($error) ) if error_kind($error) eq 'timeout';
    return if error_kind($error) ne 'timeout' && !attempt { $survivor->server->twin->connect(1) };
    return $self->label . ': WARN: It was opened for writes, and has since stopped answering.';
}

# A file from its time as a replica would make it read-only at its next restart. That is wanted only while it is watched.
sub settle_fence ( $self, $is_watched ) {
    my ( $survivor, $config ) = ( $self->survivor, $self->config );
    my $file =
        MasterHA::Fence::File->new( cluster => $self->cluster, config => $config, snapshot => $survivor->snapshot );
    my $error = $survivor->relay_logs->why_unreachable // attempt {
        $self->guard->verify( $survivor->server );    # or it may be a later failover's fence
        $file->lift;
    };
    return if !$config->fence;
    return $self->log->warning(
        $self->label . ': if it has a fence file, it restarts read-only: ' . error_text($error) )
        if $error;
    return if !$is_watched;
    $error = attempt { $file->arm( MasterHA::Fence::Arming->facts_of( $survivor->server->snapshot ), was => q{} ) };
    return $error && $self->log->warning( $self->label . ' is not armed: ' . error_text($error) );
}

# Returns 'done', 'skipped' or the reason why not.
sub reset_channel ($self) {
    my $survivor = $self->survivor;
    return 'skipped' if $self->keeps_channel;
    return 'done'    if $self->_is_detached;
    my $error = attempt {
        my $channel = $survivor->replication->find or return;
        fail('its relay logs are the only copy of events that another replica lacks')
            if $channel->is_in_use && %{ $self->survivors->dropped } && !$self->_may_delete_relay_logs;
        $self->guard->verify( $survivor->server );
        $survivor->replication->remove;
    };
    return $error ? error_text($error) : 'done';
}

sub keeps_channel ($self) {
    return $self->options->{skip_change_master} || $self->config->skip_reset_slave;
}

# A host that is up refuses at once, so there we can afford to wait for a slow greeting.
sub _before_opening ( $self, $step ) {
    my $timeout = $self->journal->get('commit')->{ssh_reachable} ? 0.25 : 0.05;
    my ( $began, $seconds ) = ( now() );
    $self->rule_out_old_master( $timeout, sub () { $self->_recheck($step); $seconds = now() - $began } );
    return $seconds > STALE_KNOCK_SECONDS ? $self->rule_out_old_master($timeout) : ();
}

sub _recheck ( $self, $step ) {
    my $label = $self->label;
    if ( my $error = attempt { $self->old_master->recheck->verify_before("$step $label") } ) {
        $self->_yield_to_rivals if error_kind($error) eq 'stale';
        die $error;
    }
    fail( "Stopped before $step $label, because our session with it has ended, and its lock with it", kind => 'lock' )
        if !$self->guard->holds( $self->survivor->server );
    return;
}

# The virtual IP and the start hook may have let clients in already.
sub _yield_to_rivals ($self) {
    my ( $server, $rivals ) = ( $self->survivor->server, join ' and ', @{ $self->old_master->recheck->rivals } );
    return if !length $rivals || !$self->guard->holds($server);
    attempt { $self->_vip->remove_from( $self->config ) };
    my $error = attempt {
        return if !$server->is_writable;
        $server->make_read_only;
        $self->log->error( $self->label . " had been opened, and is read-only again because $rivals takes writes." );
    };
    return $error
        && $self->log->error( $self->label . " may be taking writes beside $rivals: " . error_text($error) );
}

# By replica. A rerun tells by the address whether one has been repointed.
sub _build__addresses ($self) {
    my ( $origins, %addresses ) = ( $self->journal->get('replicas') );
    for my $id ( keys %$origins ) {
        my $old = $origins->{$id}{channel};
        my $new = $addresses{$id} = $self->attach->address( $old->{host} );
        fail( $self->label . ": its repl_host $new->{host} is the old master's address too. Give each server its own" )
            if $new->{host} eq $old->{host} && $new->{port} == $old->{port};
    }
    return \%addresses;
}

# Early, because offline_mode shuts out replicas as well, and a session keeps the access mode that it began with.
sub _let_clients_in ($self) {
    my ( $server, $snapshot ) = ( $self->survivor->server, $self->survivor->snapshot );
    for my $name ( grep { $snapshot->is_on($_) } $server->CLOSING_SWITCHES ) {
        $server->set_globals( $name => 'OFF' );
        $self->log->warning( $self->label . ": $name was ON, and is now OFF. Check its option file too." );
    }
    return;
}

sub _vip ($self) {
    return MasterHA::Routing::Vip->new( cluster => $self->cluster );
}

sub _may_delete_relay_logs ($self) {
    my $relay_logs = $self->survivor->relay_logs;
    return !!1 if $relay_logs->is_at_hand && $relay_logs->is_pinned;             # first, because it takes no round trip
    return !!1 if $self->followers->are_provided_for || $relay_logs->is_pinned;
    $self->survivors->protect_relay_logs( $self->survivor );
    return $self->followers->are_provided_for || !defined $self->survivor->relay_logs->why_unreachable;
}

1;
