package MasterHA::Decision::Topology;
use MasterHA::Class;

use List::Util                  qw(all any first uniq);
use MasterHA::Decision::Finding qw(finding);
use MasterHA::Decision::Replica;
use Types::Standard qw(ArrayRef HashRef InstanceOf Maybe Str);

# Who is the master, and who follows whom. The master is discovered, never configured.

# In config order, which every list here keeps.
has snapshots => ( is => 'ro', isa => ArrayRef [ InstanceOf ['MasterHA::Server::Snapshot'] ], required => 1 );

# The addresses of each name that a channel uses for its source.
has addresses => ( is => 'ro', isa => HashRef [ArrayRef], default => sub { {} } );

# The server_id that each server had when it last answered, by id: a dead one is still known by it.
has remembered_ids => ( is => 'ro', isa => HashRef, default => sub { {} } );

# The id of a new master that may have no replica yet.
has promoted => ( is => 'ro', isa => Maybe [Str] );

# Each live server's id => [ { channel, source }... ], for its channels that follow a configured server.
has _replicas       => ( is => 'ro',   isa      => HashRef, default => sub { {} } );
has _links          => ( is => 'lazy', isa      => HashRef );
has uses_gtid       => ( is => 'lazy', init_arg => undef );
has _master_choices => ( is => 'lazy', isa      => ArrayRef );

sub master ($self) {
    my $choices = $self->_master_choices;
    return @$choices == 1 ? $choices->[0] : undef;
}

# The server that takes the writes: the master, or with no master the only one that could.
sub writer ($self) {
    my @writable = grep { $_->is_writable } $self->alive;
    my $master   = $self->master // ( @writable == 1 ? $writable[0] : undef );
    return $master && $master->is_alive && $master->is_writable ? $master : undef;
}

sub alive ($self) {
    return grep { $_->is_alive } @{ $self->snapshots };
}

sub snapshot ( $self, $id ) {
    return first { $_->id eq $id } @{ $self->snapshots };
}

# Servers other than the master that did not give us their state.
sub absent ($self) {
    return grep { !$_->is_alive && !$self->_is_master($_) } @{ $self->snapshots };
}

sub replicas ($self) {
    my $master = $self->master or return;
    return $self->replicas_of($master);
}

sub replicas_of ( $self, $source ) {
    return @{ $self->_replicas->{ $source->id } //= [ $self->_find_replicas($source) ] };
}

sub _find_replicas ( $self, $source ) {
    my @replicas;
    for my $snapshot ( grep { !$self->_is_master($_) } $self->alive ) {
        my $link = first { $_->{source}->id eq $source->id } @{ $self->_links->{ $snapshot->id } } or next;
        push @replicas, MasterHA::Decision::Replica->new( snapshot => $snapshot, channel => $link->{channel} );
    }
    return @replicas;
}

# Servers that no chain of live replicas connects to the master.
sub strays ($self) {
    my @reached    = $self->master // ();
    my %is_reached = map { $_->id => 1 } @reached;
    while ( my $source = shift @reached ) {
        push @reached, grep { !$is_reached{ $_->id }++ } $self->replicas_of($source);
    }
    return grep { !$is_reached{ $_->id } } @{ $self->snapshots };
}

# Its channel to another configured server, if it has one. The master's leads to a co-master.
sub channel_within ( $self, $snapshot ) {
    my ($link) = @{ $self->_links->{ $snapshot->id } // [] };
    return $link && $link->{channel};
}

# The same, if it leads to $source.
sub channel_to ( $self, $snapshot, $source ) {
    my ($link) = @{ $self->_links->{ $snapshot->id } // [] };
    return $link && $link->{source}->id eq $source->id ? $link->{channel} : undef;
}

sub is_receiving_from ( $self, $snapshot, $source ) {
    my $channel = $self->channel_to( $snapshot, $source );
    return !!( $channel && $channel->is_receiving );
}

sub source_of ( $self, $channel ) {
    my @snapshots  = @{ $self->snapshots };
    my $by_address = first { $self->_is_address_of( $channel, $_->config ) } @snapshots;
    my $server_id  = $channel->source_server_id // return $by_address;
    my @by_id      = grep { ( $_->server_id // $self->remembered_ids->{ $_->id } // -1 ) == $server_id } @snapshots;
    @by_id = grep { _has_uuid_of( $_, $channel ) } @by_id;
    return $by_address // ( @by_id == 1 ? $by_id[0] : undef );
}

# A feeder shows the dead master's identity, on the replica's own loopback.
sub may_be_feeder ( $self, $channel ) {
    return $channel->source_host eq '127.0.0.1' && !any { $self->_is_address_of( $channel, $_->config ) }
        @{ $self->snapshots };
}

sub _build_uses_gtid ($self) {
    my @replicas = $self->replicas or return !!0;
    return !!0                                     if uniq( map { $_->flavor } $self->alive ) > 1;
    return all { $_->channel->gtid_use } @replicas if $replicas[0]->flavor eq 'mariadb';
    return !!0                                     if !$self->_has_gtid_mode;
    return !!1                                     if any { $_->channel->gtid_use } @replicas;

    # GTIDs that each replica makes up for itself say nothing about the master's binlog.
    return ( any { $_->config->use_gtid_auto_pos } @replicas ) && !any { $_->channel->assigns_gtids } @replicas;
}

# As the log has it: 1 by GTID, 0 by position, and 2 by position although the servers have GTIDs.
sub failover_mode ($self) {
    return $self->uses_gtid ? 1 : $self->replicas && $self->_has_gtid_mode ? 2 : 0;
}

sub _has_gtid_mode ($self) {
    return all { ( $_->variable('gtid_mode') // q{} ) eq 'ON' } $self->alive;
}

# Why this is not one cluster under one master.
sub problems ($self) {
    my @choices = @{ $self->_master_choices };
    return $self->_no_master if !@choices;
    if ( @choices > 1 ) {
        my $names = join ' and ', map { $_->label . ( $_->is_alive ? q{} : ' (down)' ) } @choices;
        return finding(
            error => 'two_masters',
            undef,
            "$names each have replicas, and each is writable, down or no replica itself",
            'Set read_only=1 on all but the real master. If a failover was left half done, finish it by hand'
        );
    }
    my %is_direct = map { $_->id => 1 } $self->replicas;
    return map { $self->_misplaced($_) } grep { !$is_direct{ $_->id } && !$self->_is_master($_) } $self->alive;
}

sub _no_master ($self) {
    return finding(
        error => 'no_server',
        undef, 'no server could be asked, so the master is unknown', 'Fix the other errors first'
    ) if !$self->alive;
    if ( any { @$_ } values %{ $self->_links } ) {
        return finding(
            error => 'no_master',
            undef,
            'every server that has replicas is a read-only replica itself', 'Set read_only=0 on the real master'
        );
    }
    my @sources = uniq map { $_->source_text } grep { $_->is_in_use } map { @{ $_->channels } } $self->alive;
    return finding(
        error => 'no_replica',
        undef,
        'no live server replicates from a server in the config' . ( @sources ? " (sources seen: @sources)" : q{} ),
        'List the master and at least one of its replicas. If they know it by another address, set that as its repl_host'
    );
}

sub _misplaced ( $self, $snapshot ) {
    my ($link)    = @{ $self->_links->{ $snapshot->id } };
    my ($foreign) = grep { $_->is_in_use } @{ $snapshot->channels };
    if ( !$link && !$foreign ) {
        return finding(
            error => 'not_a_replica',
            $snapshot,
            'it is neither the master nor a replica, so it may be a second master',
            'Attach it with masterha_rejoin, or take it out of the config'
        );
    }
    return if $snapshot->config->multi_tier_slave;
    return finding(
        error => 'indirect_replica',
        $snapshot,
        sprintf( 'it replicates from %s, not from the master', $link ? $link->{source}->label : $foreign->source_text ),
        'Point it at the master, or set multi_tier_slave=1 in its section'
    );
}

sub _build__links ($self) {
    my %links;
    for my $snapshot ( $self->alive ) {
        my $wanted   = $snapshot->config->repl_channel;
        my @channels = grep { $_->is_in_use && ( !defined $wanted || $_->name eq $wanted ) } @{ $snapshot->channels };
        my @links    = grep { $_->{source}  && $_->{source}->id ne $snapshot->id }
            map { { channel => $_, source => scalar $self->source_of($_) } } @channels;

        # Another cluster's source may have our master's server id, but not its address.
        my @by_address = grep { $self->_is_address_of( $_->{channel}, $_->{source}->config ) } @links;
        $links{ $snapshot->id } = @by_address ? \@by_address : \@links;
    }
    return \%links;
}

sub _build__master_choices ($self) {
    my %is_source = map  { $_->{source}->id => 1 } map { @$_ } values %{ $self->_links };
    my @sources   = grep { $is_source{ $_->id } } @{ $self->snapshots };
    return [ $self->snapshot( $self->promoted ) // () ] if !@sources && defined $self->promoted;
    return \@sources                                    if @sources == 1;
    my @choices = grep { !$_->is_alive || $_->is_writable || !@{ $self->_links->{ $_->id } } } @sources;
    my @upper   = grep { !$self->_is_lost_tier($_) } @choices;
    return @upper == 1 && $self->_has_direct_replica( $upper[0] ) ? \@upper : \@choices;
}

# A server in the middle that is down looks like a dead master. The config can tell them apart.
sub _is_lost_tier ( $self, $source ) {
    return !$source->is_alive && $source->config->ignore_fail && !$self->_has_direct_replica($source);
}

sub _has_direct_replica ( $self, $source ) {
    return any { $_->{source} == $source }
        map { @{ $self->_links->{ $_->id } } } grep { !$_->config->multi_tier_slave } $self->alive;
}

sub _is_master ( $self, $snapshot ) {
    my $master = $self->master;
    return $master && $master->id eq $snapshot->id;
}

sub _is_address_of ( $self, $channel, $config ) {
    return !!0 if $channel->source_port != $config->port;
    my %is_its = map { lc() => 1 } $config->hostname, $config->ip, $config->repl_host // ();
    return any { $is_its{ lc() } } $channel->source_host, @{ $self->addresses->{ $channel->source_host } // [] };
}

sub _has_uuid_of ( $snapshot, $channel ) {
    my $uuid = $snapshot->variable('server_uuid');
    return !$uuid || !$channel->source_uuid || $uuid eq $channel->source_uuid;
}

1;
