package MasterHA::Operation::Rejoin::Prepare;
use MasterHA::Class;

use List::Util qw(all);
use MasterHA::Cluster;
use MasterHA::Decision::Lineage;
use MasterHA::Error          qw(attempt error_text fail);
use MasterHA::Fence::Stopped qw(end_if_stopped);
use MasterHA::Operation::Rejoin::PositionMatch;
use MasterHA::Operation::Rejoin::ServerState;
use MasterHA::State::Journal;
use Types::Standard qw(Bool Maybe Str);

# Gets a rejoin to where it can judge the server: the history, the journal, the master and the locks.

use constant LOCK_SECONDS => 10;

has caller_cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1, handles => [qw(log state)] );
has config         => ( is => 'ro', isa => 'MasterHA::Config::Server',                 required => 1 );
has guard          => ( is => 'ro', isa => 'MasterHA::Operation::Rejoin::MasterGuard', required => 1 );
has is_dry_run     => ( is => 'ro', isa => Bool, default => 0 );
has copied_after   => ( is => 'ro', isa => Maybe [Str] );

has cluster => ( is => 'lazy', isa => 'MasterHA::Cluster' );
has lineage => ( is => 'lazy', isa => 'MasterHA::Decision::Lineage' );
has journal => ( is => 'lazy', isa => 'MasterHA::State::Journal' );

# Also the servers that --remove_dead_master_conf has set aside, unless one of them no longer makes sense.
sub with_removed ( $class, $config, $log ) {
    return $config if $config->with_removed;
    my %arguments = ( conf => $config->path, with_removed => 1, map { $_ => $config->$_ } qw(global_conf overrides) );
    my $whole;
    my $error = attempt { $whole = ref($config)->load(%arguments)->resolve };
    $log->warning( 'Going on without the sections that were removed. ' . error_text($error) ) if $error;
    $log->hide( $whole->passwords )                                                           if $whole;
    return $whole // $config;
}

# Returns a ServerState. The survey that counts is one taken under the locks.
sub look ($self) {
    $_->refuse( kind => 'busy' ) for MasterHA::State::Journal->find( $self->state ) // ();
    my ( $cluster, $guard ) = ( $self->cluster, $self->guard );
    for ( 1 .. 3 ) {
        my $topology = $cluster->survey;
        my ( $own, $master ) = ( $self->_own_in($topology), $self->_master_in($topology) );
        my @servers = map { $cluster->server( $_->config ) } grep { $_ == $own || $_ == $master } $topology->alive;
        return $self->_target( $topology, $own, $master ) if $self->is_dry_run || all { $guard->holds($_) } @servers;
        $guard->lock( LOCK_SECONDS, @servers );
        $guard->master( $cluster->server( $master->config ) );
        MasterHA::Operation::Rejoin::PositionMatch->resume_source( $cluster, $self->journal );
    }
    fail( 'The SQL sessions keep breaking, so the failover lock cannot be held', kind => 'busy' );
}

sub open_journal ( $self, $channel ) {
    my $target = $channel->target;
    return $self->journal->note(
        master  => { map { $_ => $target->master->config->$_ } qw(id label) },
        gtid    => $channel->settings->{gtid},
        globals => $target->origin_globals,
    );
}

# The master's snapshot must be the later one, or what the server has just received would seem to be extra.
sub _target ( $self, $topology, $own, $master ) {
    return MasterHA::Operation::Rejoin::ServerState->new(
        topology => $topology,
        snapshot => $own,
        master   => $self->cluster->server( $master->config )->snapshot,
        map { $_ => $self->$_ } qw(cluster lineage journal guard is_dry_run copied_after),
    );
}

sub _own_in ( $self, $topology ) {
    my $label = $self->config->label;
    my $own   = $topology->snapshot( $self->config->id )
        // fail( "$label is not a server in " . $self->cluster->config->path );
    return $own if $own->is_alive;
    fail( "$label: its lease had stopped its mysqld, which has now been ended. Start it, then run this again",
        kind => 'unreachable' )
        if $own->is_dead
        && !$self->is_dry_run
        && $self->_is_replaced($topology)
        && end_if_stopped( $self->cluster, $self->config );
    fail( "$label: " . $own->error . ( $own->is_dead ? '. Start its mysqld, then run this again' : q{} ),
        kind => $own->is_dead ? 'unreachable' : 'sql' );
}

sub _is_replaced ( $self, $topology ) {
    my $master = $self->lineage->master_in( $topology, $self->config->id );
    return $master && $master->is_alive && $master->id ne $self->config->id;
}

sub _master_in ( $self, $topology ) {
    my $master = $self->lineage->master_in( $topology, $self->config->id );
    fail( $master->label . ' is the master, so it has nothing to rejoin' )
        if $master && $master->id eq $self->config->id;
    return $master if $master;
    my @states =
        map { $_->label . ( !$_->is_alive ? ': ' . $_->error : $_->is_writable ? ' is writable' : ' is read-only' ) }
        @{ $topology->snapshots };
    fail( 'Cannot tell which server is the master (' . join( '; ', @states ) . '). Fix that, or fail over, first' );
}

# Sessions of our own: the caller may be a manager that uses its own meanwhile, and passes over this very server.
sub _build_cluster ($self) {
    my $cluster = MasterHA::Cluster->new(
        subject => $self->config->id,
        config  => $self->with_removed( $self->caller_cluster->config, $self->log ),
        map { $_ => $self->$_ } qw(log state)
    );
    $cluster->suspect( $cluster->server($_) )
        for grep { $_->id ne $self->config->id && $self->lineage->deposition_of( $_->id ) } $cluster->config->servers;
    return $cluster;
}

sub _build_lineage ($self) {
    return MasterHA::Decision::Lineage->new( history => [ MasterHA::State::Journal->history( $self->state ) ] );
}

# Each run has a new id, so that it enters the history behind any move that came between two runs.
sub _build_journal ($self) {
    my $config  = $self->config;
    my $file    = MasterHA::State::Journal->rejoin_file( $config->id );
    my $earlier = MasterHA::State::Journal->find( $self->state, $file );
    undef $earlier if $earlier && $self->lineage->was_member_after( $config->id, $earlier->id );
    $self->log->info( 'Going on with the rejoin that is recorded in ' . $earlier->path . '.' ) if $earlier;
    my $journal = MasterHA::State::Journal->draft(
        $self->state, 'rejoin',
        $earlier ? %{ $earlier->data } : (),
        server => { map { $_ => $config->$_ } qw(id label hostname ip port section) }
    );
    $journal->file($file);
    return $journal;
}

1;
