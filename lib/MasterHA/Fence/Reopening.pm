package MasterHA::Fence::Reopening;
use MasterHA::Class;

use List::Util qw(first);
use MasterHA::Cluster::Locks;
use MasterHA::Decision::Reopening qw(why_not_reopen);
use MasterHA::Error               qw(best_effort ensure fail);
use MasterHA::Fence::Damage       qw(damage_of);
use MasterHA::Routing::Hook       qw(accept_ip_hook);
use MasterHA::Routing::Vip;
use MasterHA::Server::FencedStart;
use MasterHA::State::Journal;
use Types::Standard qw(Bool HashRef);

# Gives a master that has restarted read-only back to its clients. Each step may be repeated.

# In the state directory, from a failover that was given up after its stop hook.
use constant WITHDRAWN_FILE => 'withdrawn.json';

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster',        required => 1, handles => ['log'] );
has config  => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1, handles => [qw(id label)] );

# As Fence::Arming wrote them.
has facts => ( is => 'ro', isa => HashRef, required => 1 );

has [qw(has_watched should_be_writable)] => ( is => 'ro', isa => Bool, required => 1 );

sub note_stop_hook ( $class, $state, $config ) {
    return $state->save( { id => $config->id }, WITHDRAWN_FILE );
}

sub forget_stop_hook ( $class, $state ) {
    return -e $state->path(WITHDRAWN_FILE) && $state->remove(WITHDRAWN_FILE);
}

# The newest entry of the history in which a master was changed.
sub last_promotion_id ( $class, $state ) {
    return ( $class->last_promotion($state) // {} )->{id} // q{};
}

sub last_promotion ( $class, $state ) {
    my $last = MasterHA::State::Journal->last_move($state) // return undef;
    return $last->{commit} ? $last : first { $_->{commit} } MasterHA::State::Journal->moves( $state, 9**9 );
}

# Dies with the reason if it may not. The failover locks keep every other manager from beginning meanwhile.
sub run ( $self, $topology ) {
    my ( $cluster, $locks ) = ( $self->cluster, MasterHA::Cluster::Locks->new );
    $self->_prove( $topology, $topology );
    if ( my $damage = damage_of( $cluster, $topology, $self->facts ) ) {
        fail(
            "$damage->{why}. Stop it, so that a replica takes over; or set read_only=0, and rebuild the replicas",
            kind  => $damage->{has_whole_binlog} ? 'replaceable' : 'error',
            cause => $damage->{why}
        );
    }
    $locks->lock( 0, map { $cluster->server( $_->config ) } $topology->replicas );
    return ensure { $self->_open( $self->_prove( $cluster->survey, $topology ), $locks ); !!1 }
    sub () { $locks->unlock };
}

sub _prove ( $self, $topology, $checked ) {
    my $state = $self->cluster->state;
    my $why   = why_not_reopen(
        topology    => $topology,
        checked     => $checked,
        last_move   => $self->last_promotion($state),
        has_journal => $state->has_open_journal ? 1 : 0,
        map { $_ => $self->$_ } qw(id facts has_watched)
    );
    return defined $why ? fail($why) : $topology;
}

sub _open ( $self, $topology, $locks ) {
    my ( $server, $facts ) = ( $self->cluster->server( $self->config ), $self->facts );
    $self->_restore_semi_sync($topology) if $facts->{semi_sync};
    MasterHA::Server::FencedStart->new( server => $server )->allow_transactions;

    # Commits wait for an acknowledger. Not earlier: a replica whose session is ended as it logs in stops with error 1593.
    $self->_call_replicas($topology) if $facts->{semi_sync};
    if ( $self->should_be_writable ) {
        $self->_give_address;
        $locks->verify_all if $topology->replicas;
        $server->make_writable;
    }
    $self->_call_replicas($topology) if !$facts->{semi_sync};

    # What is only a best effort here must not keep clients from writing.
    best_effort { $server->set_globals( event_scheduler => 'ON' ) } $self->log if $facts->{runs_events};
    best_effort { $self->_start_channel($_) } $self->log for @{ $facts->{channels} // [] };
    return;
}

# A replica would try again only after its MASTER_CONNECT_RETRY.
sub _call_replicas ( $self, $topology ) {
    my $cluster = $self->cluster;
    for my $replica ( $topology->replicas ) {
        my $channel = $replica->channel;
        next if $channel->is_receiving || !$channel->receiver_runs || !$channel->applier_runs;
        my $replication = $cluster->server( $replica->config )->replication( $channel->name );
        best_effort { $replication->restart_receiver } $self->log;
    }
    return;
}

sub _restore_semi_sync ( $self, $topology ) {
    my ( $cluster, $master ) = ( $self->cluster, $topology->master );
    return $self->log->warning( $self->label . ': it had semi-sync, and has started without that plugin.' )
        if !defined $master->variable('rpl_semi_sync_master_enabled');
    return $cluster->server( $self->config )->semi_sync->turn_on( $master, $self->facts->{semi_sync} );
}

sub _give_address ($self) {
    my ( $cluster, $config ) = ( $self->cluster, $self->config );
    best_effort { MasterHA::Routing::Vip->new( cluster => $cluster )->add_to($config) } $self->log;
    return if ( ( $cluster->state->load(WITHDRAWN_FILE) // {} )->{id} // q{} ) ne $self->id;
    my $result = $cluster->hooks->ip_start( master => $config, new_master => $config, ssh_reachable => 1, facts => {} );
    accept_ip_hook( $self->log, start => $result ) if $result;
    return $self->forget_stop_hook( $cluster->state );
}

sub _start_channel ( $self, $name ) {
    my $replication = $self->cluster->server( $self->config )->replication($name);
    my $channel     = $replication->find or return;
    $replication->start_applier  if !$channel->applier_runs;
    $replication->start_receiver if !$channel->receiver_runs;
    return;
}

1;
