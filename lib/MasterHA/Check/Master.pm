package MasterHA::Check::Master;
use MasterHA::Class;

use MasterHA::Check::BinlogEnd    qw(reset_findings);
use MasterHA::Check::StuckCommits qw(stuck_commits);
use MasterHA::Decision::Finding   qw(finding findings_that_apply);
use MasterHA::Decision::Quorum    qw(is_connected is_majority voters);
use MasterHA::Error               qw(attempt);
use MasterHA::Server::ConnectedReplicas;
use MasterHA::Server::SemiSync;
use Types::Standard qw(ArrayRef HashRef Maybe);

# What only the master can say: who replicates from it, and whether it can still take and log commits.

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1 );
has topology => ( is => 'ro', isa => 'MasterHA::Decision::Topology', required => 1, handles => ['master'] );

# The server ids of its replicas; and { settings, is_active, acknowledgers }. Each is undef if it has not said.
has connected => ( is => 'rwp', isa => Maybe [ArrayRef] );
has semi_sync => ( is => 'rwp', isa => Maybe [HashRef] );

# As Server::Events->schedule gives them.
has events => ( is => 'rwp', isa => Maybe [HashRef] );

has [qw(_unlisted _stuck _past_end)] => ( is => 'rw', isa => ArrayRef, default => sub { [] } );

sub ask ($self) {
    my $master = $self->master or return $self;
    attempt { $self->_ask_healthy } if $master->is_alive;
    attempt { $self->_ask_stalled } if $master->has_stalled;
    attempt { $self->_set_events( $self->_server->events->schedule($master) ) }
    if $master->is_alive;
    return $self;
}

sub findings ($self) {
    my $master = $self->master or return;
    return @{ $self->_stuck } if !$master->is_alive;
    return $self->_of_commits, @{ $self->_past_end }, $self->_of_unlisted, $self->_of_voters;
}

sub _server ($self) {
    return $self->cluster->server( $self->master->config );
}

sub _ask_healthy ($self) {
    my ( $cluster, $server ) = ( $self->cluster, $self->_server );
    if ( my $settings = MasterHA::Server::SemiSync->settings_in( $self->master ) ) {
        my $status = $server->semi_sync->status;
        $self->_set_semi_sync( { %$status{qw(is_active acknowledgers)}, settings => $settings } );
    }
    $self->_past_end( [ reset_findings( warning => $server, $self->topology ) ] );
    my $replicas = MasterHA::Server::ConnectedReplicas->new( server => $server );
    my $hosts    = $replicas->hosts // return;
    $self->_set_connected( [ sort keys %$hosts ] );
    return $self->_unlisted( [ $replicas->unlisted( [ $cluster->config->servers ], $cluster->server_ids, $hosts ) ] );
}

# It let us in and then left a question unanswered. If it answers this one, its binlog is what hangs.
sub _ask_stalled ($self) {
    my $server = $self->_server->connect(1);
    my $status = $server->semi_sync->status(1);
    my $dir    = ( $server->value( '@@GLOBAL.log_bin_basename', 1 ) // q{} ) =~ s{/[^/]*\z}{}r;
    return $self->_stuck( [ stuck_commits( $self->cluster, $server->config, $status, $dir ) ] );
}

sub _of_commits ($self) {
    my ( $master, @replicas ) = ( $self->master, $self->topology->replicas );
    my ( $used,   $limit )    = map { $master->variable($_) } qw(threads_connected max_connections);
    return findings_that_apply(
        $master,
        [
            $master->has_binlog && !$master->binlog_position,
            error => 'binlog_broken',
            'it has stopped writing its binlog, so no replica gets its commits',
            'See its error log and restart it; then rebuild the replicas',
            effect   => 'degrades',
            is_alarm => 1
        ],
        [
            $used && $used >= $limit,
            warning => 'no_connections_left',
            'it has no connections left (max_connections=' . ( $limit // 0 ) . '), so new clients are turned away',
            'End idle sessions, or raise max_connections',
            is_alarm => 1
        ],
        [
            @replicas && !grep( { $_->channel->is_receiving } @replicas ),
            warning => 'nobody_receives',
            'no replica is receiving from it, so its new commits are on its own host alone',
            'Get the IO threads running',
            effect   => 'degrades',
            is_alarm => 1
        ],
    );
}

sub _of_unlisted ($self) {
    my @names    = @{ $self->_unlisted } or return;
    my $topology = $self->topology;
    my $known    = grep { !$_->is_alive || $_->acknowledges }
        grep { $_ != $self->master && is_connected( $topology, $_, $self->connected ) } @{ $topology->snapshots };
    my $cause = 'it also serves ' . join( ' and ', @names ) . ', which the config does not list';
    return finding(
        error => 'unlisted_semi_sync_replica',
        $self->master,
        "$cause. A semi-sync replica among those may be alone in holding an acknowledged commit",
        'Add it to the config, or turn semi-sync off on it', effect => 'degrades'
    ) if $self->semi_sync && $self->semi_sync->{acknowledgers} > $known;
    return finding(
        warning => 'unlisted_replica',
        $self->master,
        "$cause. A failover or switchover leaves such a replica behind",
        'Add it to the config, with no_master=1 if it may not be promoted'
    );
}

sub _of_voters ($self) {
    my @voters  = voters( $self->topology, $self->connected ) or return;
    my @missing = grep { !$_->is_alive } @voters;
    return if is_majority( @voters - @missing, scalar @voters );
    return finding(
        warning => 'no_majority',
        undef,
        sprintf(
            'the manager cannot reach %s, which the master may still serve, so a master that went silent would not be replaced',
            join ' or ', map { $_->label } @missing
        ),
        'Restore that connection',
        effect => 'degrades'
    );
}

1;
