package MasterHA::Operation::Rebuild::Target;
use MasterHA::Class;

use List::Util                   qw(any uniq);
use MasterHA::Decision::Coverage qw(is_before);
use MasterHA::Decision::Lineage;
use MasterHA::Decision::Rebuild;
use MasterHA::Error       qw(attempt fail);
use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Server::ConnectedReplicas;
use MasterHA::State::Journal;
use MasterHA::State::Rebuild;
use Types::Standard qw(HasMethods);

# The server that is being rebuilt: its record, its host, and where it stands in the cluster.

use constant { HOST_SECONDS => 3600, LOCK_SECONDS => 60, RECEIVE_SECONDS => 10 };

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster',        required => 1, handles => [qw(log state)] );
has config  => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1, handles => [qw(id label)] );

# What a rejoin knows and does.
has rejoiner => ( is => 'ro', isa => HasMethods [qw(channel_plan extras run)], required => 1 );

has guard => ( is => 'ro', isa => HasMethods [qw(check signal)], required => 1 );
has record => (
    is      => 'lazy',
    isa     => 'MasterHA::State::Rebuild',
    builder => sub ($self) { MasterHA::State::Rebuild->new( state => $self->state, id => $self->id ) }
);

sub server ($self) { return $self->cluster->server( $self->config ) }
sub host   ($self) { return $self->cluster->host( $self->config ) }

# The config of the recorded master or donor.
sub recorded ( $self, $role ) {
    my $server = $self->record->get($role);
    return $self->cluster->server_config( $server->{id} ) // fail("$server->{label} has left the config");
}

# For the node's requests about its files.
sub files ($self) {
    return map { $_ => $self->record->get($_) } qw(identity layout id);
}

sub call ( $self, $request, %arguments ) {
    return $self->host->call( $request, { $self->files, %arguments }, timeout => HOST_SECONDS );
}

# A Decision::Rebuild on the cluster as it is now.
sub look ( $self, %more ) {
    $_->refuse( kind => 'busy' ) for MasterHA::State::Journal->find( $self->state ) // ();
    my ( $cluster, $lineage ) = ( $self->cluster, $self->_lineage );
    $cluster->survey;
    my $topology = $cluster->last_survey;
    my $own      = $topology->snapshot( $self->id );
    fail( $self->label . ': ' . $own->error . ( $own->is_dead ? '. Start its mysqld, if need be with no data' : q{} ),
        kind => $own->is_dead ? 'unreachable' : 'sql' )
        if !$own->is_alive;
    my $found = $lineage->master_in( $topology, $self->id )
        // fail('Cannot tell which server is the master. Fix that, or fail over, first');
    my $master = $cluster->server( $found->config );

    # A server goes on listing a replica that has left it, so those that we have asked speak for themselves.
    my %is_asked = map { $_->server_id => 1 } $topology->alive;
    my $listed   = MasterHA::Server::ConnectedReplicas->new( server => $self->server )->hosts // {};
    return MasterHA::Decision::Rebuild->new(
        %more,
        topology      => $topology,
        target        => $own,
        master        => $master->snapshot,
        moves         => [ $lineage->moves ],
        followers     => scalar( grep { !$is_asked{$_} } keys %$listed ),
        acknowledgers => $master->semi_sync->status->{acknowledgers},
    );
}

sub require_safe ($self) {
    my $decision = $self->look;
    $self->refuse( $decision->dangers );
    return $decision;
}

sub refuse ( $self, @findings ) {
    return if !@findings;
    fail( join( "\n", $self->label . ' cannot be rebuilt:', map { $_->text } @findings ), kind => 'refused' );
}

sub last_move_id ($self) {
    my $move = $self->_lineage->last_move;
    return $move ? $move->{id} : q{};
}

# Returns the names of the channels that it has stopped. What only this server has acknowledged reaches another first.
sub stop_receiving ( $self, $decision ) {
    my @names = map { $_->name } grep { $_->receiver_runs } @{ $decision->target->channels } or return;
    $self->refuse( $decision->refusals );
    $self->server->replication($_)->stop_receiver for @names;
    $self->log->info( $self->label . ': stopped its IO thread.' );
    return @names if !$decision->target->acknowledges || !$decision->master->is_on('rpl_semi_sync_master_enabled');
    return @names if eval { $self->_wait_for_another_copy($decision); 1 };
    my $error = $@;
    attempt { $self->server->replication($_)->start_receiver } for @names;
    die $error;
}

# Again only if it has logged something since.
sub save_extras ($self) {
    my ( $record, $snapshot ) = ( $self->record, $self->server->snapshot );
    my $end  = $snapshot->binlog_position;
    my $mark = join q{ }, $record->get('id'), $snapshot->gtids->text, $end ? @$end{qw(file pos)} : ();
    return if $mark eq ( $record->get('saved_at') // q{} );
    my $extras = $self->rejoiner->extras( saves => 1 );
    $self->log->info($_) for @{ $extras->{lines} };
    return $record->note(
        saved_at => $mark,
        saved    => [ uniq @{ $record->get('saved')  // [] }, $extras->{path}  // () ],
        doubts   => [ uniq @{ $record->get('doubts') // [] }, $extras->{doubt} // () ],
    );
}

# The manager may be rejoining another server.
sub wait_for_lock ($self) {
    return wait_until( LOCK_SECONDS, sub () { $self->guard->check; !$self->state->is_locked } );
}

sub _wait_for_another_copy ( $self, $decision ) {
    my $cluster = $self->cluster;
    my $goal    = $cluster->server( $decision->master->config )->binlog_position;
    my @others  = map { $cluster->server( $_->config )->replication( $_->channel->name ) }
        grep { $_->id ne $self->id } $decision->topology->replicas_of( $decision->master );
    my $has_it = sub () {
        any { my $read = $_->channel->read; $read && !is_before( $read, $goal ) } @others;
    };
    return wait_until( RECEIVE_SECONDS, $has_it )
        || fail( $self->label . ' may hold commits that no other replica has received. Let one catch up first' );
}

sub _lineage ($self) {
    return MasterHA::Decision::Lineage->new( history => [ MasterHA::State::Journal->history( $self->state ) ] );
}

1;
