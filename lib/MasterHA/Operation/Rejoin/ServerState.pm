package MasterHA::Operation::Rejoin::ServerState;
use MasterHA::Class;

use List::Util                qw(first);
use MasterHA::Cluster::Origin qw(origin_of);
use MasterHA::Config::Server;
use MasterHA::Decision::Replica;
use MasterHA::Decision::Topology;
use MasterHA::Error qw(fail);
use MasterHA::Recovery::Binlogs;
use MasterHA::Recovery::Replica;
use MasterHA::Server::AdminLock qw(admin_lock_in);
use Types::Standard             qw(Bool HashRef InstanceOf Maybe Str);

# One look at the server that is to rejoin: what it is, what it follows, and who the master is.

has cluster  => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1, handles => [qw(log state)] );
has topology => ( is => 'ro', isa => 'MasterHA::Decision::Topology',             required => 1 );
has lineage  => ( is => 'ro', isa => 'MasterHA::Decision::Lineage',              required => 1 );
has journal  => ( is => 'ro', isa => 'MasterHA::State::Journal',                 required => 1 );
has guard    => ( is => 'ro', isa => 'MasterHA::Operation::Rejoin::MasterGuard', required => 1 );
has master   => ( is => 'ro', isa => 'MasterHA::Server::Snapshot',               required => 1 );
has snapshot =>
    ( is => 'ro', isa => 'MasterHA::Server::Snapshot', required => 1, handles => [qw(id label config flavor)] );
has is_dry_run => ( is => 'ro', isa => Bool, default => 0 );

# Its data is a copy, from after the move with this id; that is empty if there had been none.
has copied_after => ( is => 'ro', isa => Maybe [Str] );

# Its channel within the cluster, and another replica of the master.
has channel => ( is => 'lazy', isa => Maybe [ InstanceOf ['MasterHA::Server::Channel'] ] );
has sibling => ( is => 'lazy', isa => Maybe [ InstanceOf ['MasterHA::Decision::Replica'] ] );

# The move that it has not followed: as the old master, or as a replica.
has [qw(deposition abandonment)] => ( is => 'lazy', isa => Maybe [HashRef] );

sub _build_deposition  ($self) { return $self->lineage->deposition_of( $self->id ) }
sub _build_abandonment ($self) { return $self->is_rebuilt ? undef : $self->lineage->abandonment_of( $self->id ) }

sub server ($self) { return $self->cluster->server( $self->config ) }
sub host   ($self) { return $self->cluster->host( $self->config ) }

sub binlog ( $self, $snapshot = $self->snapshot ) {
    return $self->cluster->server( $snapshot->config )->binlog;
}

# How far a server's clock is ahead of ours. Both count whole seconds, so a difference of one may be none.
sub clock_offset ( $self, $snapshot = $self->snapshot ) {
    my $offset = $self->binlog($snapshot)->clock - time;
    return abs $offset > 1 ? $offset : 0;
}

sub refuse ( $self, $why, %details ) {
    fail( $self->label . " cannot rejoin: $why", %details );
}

# The id of the server in whose binlog its channel's positions are.
sub source_id ($self) {
    return $self->channel && $self->_source_of( $self->channel );
}

sub is_at_feeder ($self) {
    return $self->channel && !!$self->_feeding( $self->channel );
}

sub points_at_master ($self) {
    return !$self->is_at_feeder && ( $self->source_id // q{} ) eq $self->master->id;
}

sub is_rebuilt ($self) {
    return defined $self->copied_after;
}

# Its position is of the present term, whatever a reset of the master's binlog has made it look like.
sub is_fresh_copy ($self) {
    my $move = $self->lineage->last_move;
    return $self->is_rebuilt && $self->copied_after eq ( $move ? $move->{id} : q{} ) && $self->points_at_master;
}

sub uses_gtid ($self) {
    my ( $master, $latest ) = ( $self->master, $self->lineage->last_move );
    return !!0 if $master->flavor ne $self->flavor;
    if ( my @replicas = $self->_siblings ) {
        return MasterHA::Decision::Topology->new(
            snapshots => [ $master, map { $_->snapshot } @replicas ],
            addresses => $self->topology->addresses
        )->uses_gtid;
    }
    return !!$latest->{uses_gtid}                      if $latest;
    return !$self->channel || $self->channel->gtid_use if $self->flavor eq 'mariadb';
    return ( $master->variable('gtid_mode') // q{} ) eq 'ON';
}

# Its channel as a failover's journal would have it, with the settings from before anyone borrowed the channel.
sub origin ($self) {
    my ( $channel, $journal ) = ( $self->channel, $self->journal );
    my $replica = MasterHA::Decision::Replica->new( snapshot => $self->snapshot, channel => $channel );
    my $feeding = $self->_feeding($channel);
    my $origin  = $feeding ? $feeding->{origin} : origin_of($replica);
    return {
        %$origin,
        channel => {
            %{ $origin->{channel} },
            gtid  => $journal->get('gtid') // $origin->{channel}{gtid},
            delay => $channel->delay
        },
        globals => { %{ $origin->{globals} }, %{ $journal->get('globals') // {} } },
    };
}

# The variables that feeding changes.
sub origin_globals ($self) {
    my $globals = $self->channel ? $self->origin->{globals} : $self->snapshot->variables;
    return { admin_lock_in($globals), %$globals{ grep { defined $globals->{$_} } 'slave_compressed_protocol' } };
}

sub survivor ( $self, $tag = $self->journal->id ) {
    return MasterHA::Recovery::Replica->new(
        tag => $tag,
        map { $_ => $self->$_ } qw(server host snapshot origin log guard)
    );
}

# The same, with the server as it is now.
sub refreshed ($self) {
    return ref($self)->new(
        snapshot => $self->server->snapshot,
        map { $_ => $self->$_ } qw(cluster topology lineage journal guard master is_dry_run copied_after)
    );
}

# A move's old master may have left the config since.
sub old_master_of ( $self, $move ) {
    my $old = $move->{old_master};
    return $self->cluster->server_config( $old->{id} ) // MasterHA::Config::Server->new(
        section   => $old->{section},
        own       => { %$old{qw(hostname ip port)} },
        inherited => $self->master->config->inherited
    )->set_addresses( @$old{qw(ip ip)} );
}

# $record says where they were when their server last answered.
sub binlogs_of ( $self, $config, $record = {} ) {
    my $snapshot = $self->topology->snapshot( $config->id );
    my $is_alive = $snapshot && $snapshot->is_alive;
    return MasterHA::Recovery::Binlogs->new(
        host   => $self->cluster->host($config),
        config => $config,
        dir    => $is_alive ? $snapshot->binlog_dir  : $record->{binlog_dir},
        stem   => $is_alive ? $snapshot->binlog_stem : $record->{binlog_stem},
    );
}

sub own_binlogs ($self) { return $self->binlogs_of( $self->config ) }

sub _build_channel ($self) {
    my $wanted = $self->config->repl_channel;
    return
        first { length $_->source_host && ( defined $wanted ? $_->name eq $wanted : $self->_source_of($_) ) }
        @{ $self->snapshot->channels };
}

sub _build_sibling ($self) {
    return first { $_->channel->is_receiving } $self->_siblings;
}

sub _siblings ($self) {
    my $topology = $self->topology;
    return map {
        my $channel = $topology->channel_to( $_, $self->master );
        $channel ? MasterHA::Decision::Replica->new( snapshot => $_, channel => $channel ) : ();
    } grep { $_->id ne $self->id } $topology->alive;
}

# The record comes first: an address may have moved to the new master, and a feeder has none of its own.
sub _source_of ( $self, $channel ) {
    my $feeding = $self->_feeding($channel);
    return $feeding->{source_id} if $feeding;
    my $missed = $self->abandonment;
    return $missed->{old_master}{id} if $missed && $self->_is_as_left( $channel, $missed );
    my $source = $self->topology->source_of($channel);
    return $source->id if $source && $source->id ne $self->id;
    my $move = first { _is_address_of( $channel, $_->{old_master} ) } $self->lineage->moves;
    return $move && $move->{old_master}{id};
}

sub _is_as_left ( $self, $channel, $move ) {
    my $origin = $move->{replicas}{ $self->id };
    return $channel->points_at( $origin->{channel} ) if $origin;
    return ( $move->{record}{sources}{ $self->id } // q{} ) eq $channel->source_text;
}

# { source_id, origin }, if an earlier rejoin or a failover has left that channel on a feeder.
sub _feeding ( $self, $channel ) {
    return undef if !$self->topology->may_be_feeder($channel);
    my $range = $self->journal->get('leg');
    return $range->{origin}{channel}{name} eq $channel->name ? $range : undef if $range;

    my $missed = $self->abandonment;
    my $origin = $missed && $missed->{replicas}{ $self->id };
    return undef if !$origin || $origin->{channel}{name} ne $channel->name;
    return undef if $channel->source_server_id && $channel->source_server_id != ( $origin->{source_server_id} // 0 );
    return { source_id => $missed->{old_master}{id}, origin => $origin };
}

sub _is_address_of ( $channel, $server ) {
    return grep { $channel->points_at( { host => $_, port => $server->{port} } ) } @$server{qw(hostname ip)};
}

1;
