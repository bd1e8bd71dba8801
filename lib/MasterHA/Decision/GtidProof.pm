package MasterHA::Decision::GtidProof;
use MasterHA::Class;

use List::Util           qw(any first max);
use MasterHA::Node::Gtid qw(gtid_set);
use Types::Standard      qw(ArrayRef Bool HashRef InstanceOf Maybe Str);

# May a server follow the master by GTID? Its snapshot must be the older of the two. Sets of GTIDs are text here,
# because a MariaDB position cannot hold two servers of one domain.

has [qw(server master)] => ( is => 'ro', isa => 'MasterHA::Server::Snapshot', required => 1 );

# The server's channel within the cluster.
has channel => ( is => 'ro', isa => Maybe [ InstanceOf ['MasterHA::Server::Channel'] ] );
has moves => ( is => 'ro', isa => ArrayRef [HashRef], default => sub { [] } );

# The id of the move that left it behind, unless it is replicating from the master.
has missed_id => ( is => 'ro', isa => Maybe [Str] );

# It has replicated nothing since it was the master.
has was_master => ( is => 'ro', isa => Bool, default => 0 );

# MariaDB: the newest sequence number that the cluster has, by domain and server.
has _known => ( is => 'lazy', isa => HashRef );

sub flavor ($self) { return $self->server->flavor }

# The set from which it goes on. A master's gtid_slave_pos is a leftover: it may be ahead of its own writes, and have
# domains that nobody else has, for which the next failover would wait in vain.
sub position ($self) {
    my $server = $self->server;
    return $server->gtids if $self->flavor eq 'mysql' || !$self->was_master;
    my @logged    = _parts( $server->variable('gtid_binlog_pos') );
    my %is_logged = map  { $_->[0] => 1 } @logged;
    my @held      = grep { $is_logged{ $_->[0] } || $self->_known->{ $_->[0] } || $self->_other_channels }
        _parts( $server->gtids->text );
    my %position = map { $_->[0] => $_ } @held,
        grep { $_->[1] == $server->server_id && $server->logs_replicated_events } @logged;
    return gtid_set( mariadb => _text( values %position ) );
}

# What it has executed and the cluster lacks.
sub extra ($self) {
    return $self->_foreign_to_mysql( $self->position ) if $self->flavor eq 'mysql';
    my $server = $self->server;

    # A domain that neither its binlog nor the cluster has came from another source, at some time.
    my $is_sure  = $server->logs_replicated_events || $self->_other_channels;
    my @position = grep { !$is_sure || $self->_known->{ $_->[0] } } _parts( $self->position->text );
    return _text( grep { !$self->_is_known(@$_) } @position, _parts( $server->variable('gtid_binlog_state') ) );
}

# Those of these GTIDs that the cluster lacks.
sub extra_among ( $self, $text ) {
    return $self->_foreign_to_mysql( gtid_set( mysql => $text ) ) if $self->flavor eq 'mysql';
    return _text( grep { !$self->_is_known(@$_) } _parts($text) );
}

# What waits in its relay log, and the cluster lacks.
sub extra_received ($self) {
    my $received = $self->channel ? $self->channel->retrieved_gtids : return q{};
    my $executed = $self->server->gtids;
    return $self->_foreign_to_mysql( $received->minus($executed) ) if $self->flavor eq 'mysql';
    return _text( grep { !$executed->has(@$_) && !$self->_is_known(@$_) } _parts( $received->text ) );
}

# What it once wrote and no longer has. A replica passes over events with its own server_id, so it would never get them.
sub lost ($self) {
    my ( $server, $position ) = ( $self->server, $self->position );
    if ( $self->flavor eq 'mysql' ) {
        my @origins = map { values %{ $_->{replicas} // {} } } @{ $self->moves };
        my %is_own  = map { $_ => 1 } $server->variable('server_uuid'),
            map { $_->{source_uuid} // () } grep { ( $_->{source_server_id} // -1 ) == $server->server_id } @origins;
        my $all = $self->master->gtids;
        return $all->only( grep { $is_own{s/:.*//r} } $all->origins )->minus($position)->text;
    }
    return _text( grep { $_->[1] == $server->server_id && !$position->has(@$_) } $self->_known_parts );
}

# What it must hold before the master's binlog can serve it. MySQL counts what it never logged as purged.
sub prerequisite ( $self, $purged ) {
    my $master = $self->master;
    return $purged if $self->flavor eq 'mysql' || $master->logs_replicated_events && !$master->config->disable_log_bin;
    return $purged->union( gtid_set( mariadb => $master->variable('gtid_slave_pos') ) );
}

# All that is not extra, as the node's list_transactions takes it.
sub shared ($self) {
    return $self->master->gtids->text if $self->flavor eq 'mysql';
    my %shared = map { ( "$_->[0]-$_->[1]" => $_->[2] ) } $self->_known_parts;
    for my $gtid ( _parts( $self->server->variable('gtid_binlog_state') ) ) {
        my $origin = "$gtid->[0]-$gtid->[1]";
        $shared{$origin} = $self->_fork_of(@$gtid) // $shared{$origin} // ( $self->_is_known(@$gtid) ? $gtid->[2] : 0 );
    }
    return join ',', map { "$_-$shared{$_}" } sort keys %shared;
}

sub _other_channels ($self) {
    my $own = $self->channel;
    return grep { length $_->source_host && !( $own && $_->name eq $own->name ) } @{ $self->server->channels };
}

sub _foreign_to_mysql ( $self, $gtids ) {
    my %is_other = map { ( $_->source_uuid // q{} ) => 1 } $self->_other_channels;
    my $extra    = $gtids->minus( $self->master->gtids );
    return $extra->only( grep { !$is_other{s/:.*//r} } $extra->origins )->text;
}

# A higher number from another server proves nothing: the two histories may have forked before it. Only for a third
# server that the master has no trace of, as after a restore from a backup, is the domain's position all there is.
sub _is_known ( $self, $domain, $server, $number ) {
    my $newest = $self->_known->{$domain} or return !!0;
    return !!0                           if defined $self->_fork_of( $domain, $server, $number );
    return $number <= $newest->{$server} if defined $newest->{$server};
    return $server != $self->server->server_id && $number < max values %$newest;
}

# A master that was deposed and later promoted again has newer numbers than those that were lost with its earlier
# term. Returns the last number of that term, if this GTID is one of the lost.
sub _fork_of ( $self, $domain, $server, $number ) {
    my @moves = @{ $self->moves };
    while ( my $move = shift @moves ) {
        next if !any { ( $_->{source_server_id} // -1 ) == $server } values %{ $move->{replicas} // {} };
        my $return = first { $_->{commit}{new_master}{id} eq $move->{old_master}{id} } @moves or next;
        my ( $ended, $resumed ) = map { _in_domain( $domain, $_->{commit}{start_gtids} ) } $move, $return;
        next               if $number <= $ended->[2];
        return $ended->[2] if $number <= $resumed->[2];

        # Its numbers reach into the later term, but it has not come through the one between.
        return $ended->[2]
            if $move->{id} eq ( $self->missed_id // q{} )
            && $self->_has_logged( $domain, $server, $number )
            && !$self->_has_logged(@$resumed);
    }
    return undef;
}

sub _has_logged ( $self, $domain, $server, $number ) {
    return !$number
        || any { $_->[0] == $domain && $_->[1] == $server && $_->[2] >= $number }
        _parts( $self->server->variable('gtid_binlog_state') );
}

sub _in_domain ( $domain, $text ) {
    return ( first { $_->[0] == $domain } _parts($text) ) // [ $domain, 0, 0 ];
}

sub _build__known ($self) {
    my @texts = (
        ( map { $self->master->variable($_) } qw(gtid_binlog_state gtid_slave_pos) ),
        map { $_->{commit}{start_gtids} } @{ $self->moves }
    );
    my %known;
    for my $gtid ( map { _parts($_) } @texts ) {
        my ( $domain, $server, $number ) = @$gtid;
        $known{$domain}{$server} = max $number, $known{$domain}{$server} // 0;
    }
    return \%known;
}

sub _known_parts ($self) {
    my $known = $self->_known;
    return map {
        my $domain = $_;
        map { [ $domain, $_, $known->{$domain}{$_} ] } keys %{ $known->{$domain} }
    } keys %$known;
}

sub _parts ($text) {
    return map { [ split /-/ ] } ( $text // q{} ) =~ /\b(\d+-\d+-\d+)\b/ag;
}

sub _text (@gtids) {
    my %texts = map { join( '-', @$_ ) => 1 } @gtids;
    return join ',', sort keys %texts;
}

1;
