package MasterHA::Cluster::Discovery;
use MasterHA::Class;

use List::Util qw(any first uniq);
use MasterHA::Cluster::Discovery::Address;
use MasterHA::Cluster::Discovery::Naming  qw(address_of best_address is_loopback name_for own_address);
use MasterHA::Cluster::Discovery::Refusal qw(refuse_login refuse_without_grants);
use MasterHA::Config::Server;
use MasterHA::Decision::Finding        qw(finding);
use MasterHA::Decision::ReplicaAddress qw(hosts_by_replica);
use MasterHA::Decision::Topology;
use MasterHA::Error qw(fail);
use MasterHA::Server::ConnectedReplicas;
use Types::Standard qw(ArrayRef HashRef);

# Walks from some servers to their sources and replicas. It logs in only where the user, a channel or a source's list of
# replicas points, and takes in only the server that was meant. Where whole branches could stay hidden, it fails.

# As in [server default].
has settings => ( is => 'ro', isa => HashRef, required => 1 );

# What the user should know, and the check cannot tell.
has findings => ( is => 'ro', isa => ArrayRef, default => sub { [] } );

# Each member is { places, is_listed, has_replicas }. Its places are its Discovery::Address objects.
has _members => ( is => 'ro', isa => ArrayRef [HashRef], default => sub { [] } );

# Replicas and sources that were named and not reached: { server_id, of (a member), port, tried (places) }.
has [qw(_lost_replicas _lost_sources)] => ( is => 'ro', isa => ArrayRef [HashRef], default => sub { [] } );
has _places => ( is => 'ro', isa => HashRef, default => sub { {} } );

# Takes [ host, port ] pairs. Returns { hostname, ip, port, binlog_dir, repl_user, is_master, is_indirect } for each
# server, the master first.
sub run ( $self, @starts ) {
    for my $start (@starts) {
        my $place = $self->_visit( user => @$start ) // fail("The name '$start->[0]' does not resolve. Check --host.");
        $place->is_alive ? $self->_admit($place) : refuse_login($place);
    }
    my ( $members, $next ) = ( $self->_members, 0 );
    while ( my $member = $members->[ $next++ ] ) {
        $self->_find_replicas($member);
        $self->_find_source($member);
        my $place = $member->{places}[0];
        $self->_note_alias( $member, report => $place->report_host, $place->snapshot->variable('port') );
    }
    $self->_require_source($_) for @{ $self->_lost_sources };
    my @servers = $self->_servers;
    $_->server->disconnect for values %{ $self->_places };
    fail(     $members->[0]{places}[0]->label
            . " is no replica, and has none that can be found.\n"
            . join( q{}, map { $_->text . "\n" } @{ $self->findings } )
            . 'A source knows only the replicas that are connected. Name others with a further --host=HOST:PORT.' )
        if @servers < 2;
    return @servers;
}

# Undef for a name that does not resolve. What a server calls localhost is its own host, not ours.
sub _visit ( $self, $named_by, $host, $port, $teller = undef ) {
    return undef if !length $host || !$port;
    my $ip = address_of($host);
    ( $host, $ip ) = ( $teller->config->hostname, $teller->ip )
        if $teller && is_loopback($host) && !is_loopback( $teller->ip );
    return undef if !defined $ip;

    my $config = MasterHA::Config::Server->new(
        section   => 'server',
        own       => { hostname => $host, port => $port },
        inherited => $self->settings
    );
    my $place = $self->_places->{"$ip:$port"} //=
        MasterHA::Cluster::Discovery::Address->new( config => $config->set_addresses( $ip, $ip ) );
    $place->names->{$named_by} //= $host;
    refuse_without_grants( $place, 'it does not show its replication status' )
        if $place->snapshot->state eq 'refusing' && $place->server->is_connected;
    return $place;
}

sub _admit ( $self, $place ) {
    my $members = $self->_members;
    my $member  = first { $_->{places}[0]->identity eq $place->identity } @$members;
    push @$members, $member = { places => [] } if !$member;
    $member->{places} = [ uniq @{ $member->{places} }, $place ];
    return $member;
}

sub _note_alias ( $self, $member, @address ) {
    my $known = $member->{places}[0];
    my $place = $self->_visit( @address, $known );
    return $place && $place->is_alive && $place->identity eq $known->identity && $self->_admit($place);
}

sub _find_replicas ( $self, $member ) {
    my $source   = $member->{places}[0];
    my $replicas = MasterHA::Server::ConnectedReplicas->new( server => $source->server );
    my $listed   = $replicas->list // refuse_without_grants( $source, 'it does not list its replicas' )
        // fail( $source->label . ' does not list its replicas. Check the privileges of the account.' );
    $member->{has_replicas} = @$listed;

    my @missing = grep { !$self->_try_replica( $source, $_, report => $_->{host} ) } @$listed or return;
    my $hosts   = hosts_by_replica(
        missing => \@missing,
        found   => [ grep { $_->{names} } @$listed ],
        threads => [ $replicas->dump_threads ]
    );
    for my $replica (@missing) {
        next
            if any { $self->_try_replica( $source, $replica, thread => $_ ) }
            @{ $hosts->{ $replica->{server_id} } // [] };
        push @{ $self->_lost_replicas }, { tried => [], %$replica, of => $member };
    }
    return;
}

sub _try_replica ( $self, $source, $replica, $named_by, $host ) {
    my $place = $self->_visit( $named_by, $host, $replica->{port}, $source ) // return !!0;
    unshift @{ $replica->{tried} }, $place if !$place->is_alive;
    return !!0 if !$place->is_alive || $place->server_id != $replica->{server_id} || !$place->follows($source);
    $self->_admit($place)->{is_listed} = 1;
    $replica->{names} = [ $host, $place->ip ];
    return !!1;
}

# Of several channels, all but one lead to other clusters. A master's stopped channel is a leftover.
sub _find_source ( $self, $member ) {
    my $own      = $member->{places}[0];
    my @channels = $own->channels or return;
    my $leads    = $member->{has_replicas} && $own->snapshot->is_writable;
    return if $leads && ( @channels > 1 || !$channels[0]->receiver_runs );
    return push @{ $self->_lost_sources }, { of => $member } if @channels > 1;

    my ($channel) = @channels;
    my $place = $self->_visit( channel => $channel->source_host, $channel->source_port, $own );
    return $self->_admit($place)
        if $place && $place->is_alive && $place->server_id == ( $channel->source_server_id // $place->server_id );
    return $leads || push @{ $self->_lost_sources }, { of => $member, tried => [ $place // () ] };
}

# Without the master, its other replicas stay unknown.
sub _require_source ( $self, $lost ) {
    my $own = $lost->{of}{places}[0];
    return if any { $_ != $lost->{of} && $own->follows( $_->{places}[0] ) } @{ $self->_members };
    my $cause   = $own->label . ' replicates from ' . join ' and ', map { $_->source_text } $own->channels;
    my ($place) = @{ $lost->{tried} // fail("$cause. Start from the master of the cluster that you mean.") };
    refuse_login( $place, "$cause.\n" ) if $place && $place->snapshot->state eq 'refusing';
    my $why =
         !$place           ? 'that name does not resolve here'
        : $place->is_alive ? 'another server answers there'
        :                    $place->snapshot->error;
    fail(
        "$cause, which cannot be reached from here: $why.\nStart it, or give its address with a further --host=HOST:PORT."
    );
}

sub _servers ($self) {
    my @members     = @{ $self->_members };
    my @places      = map { $_->{best} = best_address( @{ $_->{places} } ) } @members;
    my $topology    = MasterHA::Decision::Topology->new( snapshots => [ map { $_->snapshot } @places ] );
    my $master      = $topology->master // ( @places == 1 ? $places[0] : undef );
    my %is_indirect = map { $_->host => 1 } grep { $_->code eq 'indirect_replica' } $topology->problems;
    $self->_doubt_address($_) for @places;

    my @servers =
        map { _server( $_, $is_indirect{ $_->label }, $master, scalar $topology->channel_within( $_->snapshot ) ) }
        @places;
    for my $lost ( @{ $self->_lost_replicas } ) {
        next if any { $_->server_id == $lost->{server_id} } @places;
        my $place = $self->_place_of( $lost, @servers ) // next;
        push @servers, _server( $place, $master && $lost->{of}{best}->id ne $master->id, $master );
    }
    @servers =
        sort { $b->{is_master} <=> $a->{is_master} || $a->{hostname} cmp $b->{hostname} || $a->{port} <=> $b->{port} }
        @servers;
    return @servers;
}

sub _server ( $place, $is_indirect, $master, $channel = undef ) {
    return {
        ( map { $_ => $place->$_ } qw(ip port) ),
        hostname    => name_for($place),
        repl_user   => $channel         && length $channel->user        ? $channel->user               : undef,
        binlog_dir  => $place->is_alive && $place->snapshot->has_binlog ? $place->snapshot->binlog_dir : undef,
        is_indirect => $is_indirect                         ? 1 : 0,
        is_master   => $master && $master->id eq $place->id ? 1 : 0,
    };
}

# One that does not let us in is listed all the same, so that the check goes on complaining of it.
sub _place_of ( $self, $lost, @servers ) {
    my %is_taken = map  { ( "$_->{ip}:$_->{port}" => 1 ) } @servers;
    my @tried    = grep { !$is_taken{ $_->id } } @{ $lost->{tried} };
    my $place    = ( first { !$_->snapshot->is_dead } @tried ) // $tried[0];
    my $source   = $lost->{of}{best};
    my $it       = "its replica with server_id $lost->{server_id}";
    refuse_without_grants( $source, "it does not show where $it is" ) if !$place;
    return $place                                                     if $place && !$place->snapshot->is_dead;
    push @{ $self->findings },
        $place
        ? finding(
        warning => 'replica_unreached',
        $source, "$it does not answer at " . $place->label . ', so any replicas below that one were not found',
        'Check its bind_address and the firewall. If it is no MySQL server, delete its section'
        )
        : finding(
        warning => 'replica_not_found',
        $source, "it does not say where $it is",
        'Add that one with masterha_conf_host, or delete the config and name it with a further --host'
        );
    return $place;
}

sub _doubt_address ( $self, $place ) {
    my $own = own_address($place) // return;
    return if $own eq $place->ip || defined $place->names->{report};
    return push @{ $self->findings },
        finding(
        warning => 'other_hostname',
        $place, 'it calls its host ' . $place->own_hostname . ", which is $own",
        'If the address in the config is a virtual IP, a proxy or localhost, put in one that stays with this server'
        );
}

1;
