package MasterHA::Decision::Holdings;
use MasterHA::Class;

use List::Util               qw(all reduce);
use MasterHA::Node::Gtid     qw(gtid_set is_in_binlog_state);
use MasterHA::Node::Position qw(compare_positions);
use Types::Standard          qw(ArrayRef Bool InstanceOf Maybe Str);

# Who has received what from the master: by GTID sets in GTID mode, else by position.

has replicas => ( is => 'ro', isa => ArrayRef [ InstanceOf ['MasterHA::Decision::Replica'] ], required => 1 );
has uses_gtid => ( is => 'ro', isa => Bool, required => 1 );

# What the master had executed when it last answered, if we know.
has master_gtids => ( is => 'ro', isa => Maybe [Str] );

# Every transaction of the master's that some replica holds.
has wanted_gtids => ( is => 'lazy' );

sub furthest_read ($self) {
    return reduce { compare_positions( $a, $b ) >= 0 ? $a : $b } map { $_->channel->read // () } @{ $self->replicas };
}

# GTID sets are only partly ordered: it can be that no replica is the latest.
sub is_latest ( $self, $replica ) {
    return $replica->channel->held_gtids->reaches( $self->wanted_gtids ) if $self->uses_gtid;
    my $read = $replica->channel->read;
    return $read && compare_positions( $read, $self->furthest_read ) == 0;
}

# Transactions that did not come from the master. Promoted, it would hand them to every other server.
sub errant_gtids ( $self, $replica ) {
    return $self->_set if !$self->uses_gtid;
    return $replica->flavor eq 'mariadb' ? $self->_errant_on_mariadb($replica) : $self->_errant_on_mysql($replica);
}

sub _errant_on_mysql ( $self, $replica ) {
    my $extra     = $replica->channel->executed_gtids->minus( $self->_delivered );
    my %is_source = map { $_->source_uuid ? ( $_->source_uuid => 1 ) : () } $replica, @{ $replica->snapshot->channels };
    $extra = $extra->only( grep { !$is_source{s/:.*//r} } $extra->origins );
    $extra = $extra->minus( $_->retrieved_gtids ) for @{ $replica->snapshot->channels };
    return $extra->minus( $self->_set( $self->master_gtids ) ) if defined $self->master_gtids;

    # Without the master's word: its own writes, where no other replica has them.
    my @others = grep { $_->id ne $replica->id } @{ $self->replicas } or return $self->_set;
    $extra = $extra->minus( $_->channel->executed_gtids ) for @others;
    return $extra->only( $replica->snapshot->variable('server_uuid') );
}

# MariaDB keeps only the newest GTID of a domain, so a local write shows until replication has passed its number.
sub _errant_on_mariadb ( $self, $replica ) {
    my $own     = $replica->snapshot->server_id;
    my @written = grep { /-$own-/ } split /,/, $replica->snapshot->variable('gtid_binlog_state') // q{};
    my @known   = ( $self->_set( $self->master_gtids ), $replica->channel->held_gtids, $self->_delivered );
    my @errant  = grep {
        my @gtid = split /-/;
        all { !$_->has(@gtid) } @known
    } @written;
    return $self->_set( join ',', @errant );
}

sub _delivered ($self) {
    return reduce { $a->union($b) } $self->_set, map { $_->channel->retrieved_gtids } @{ $self->replicas };
}

sub _build_wanted_gtids ($self) {
    my @replicas = @{ $self->replicas };
    my @origins  = ( $self->_set( $self->master_gtids )->origins, map { $self->_our_origins($_) } @replicas );
    return $self->_latest_by_domain(@origins) if @replicas && $replicas[0]->flavor eq 'mariadb';
    return reduce { $a->union($b) } $self->_set, map { $self->_not_errant($_)->only(@origins) } @replicas;
}

sub _latest_by_domain ( $self, @domains ) {
    my %latest;
    for my $replica ( sort { $a->id cmp $b->id } @{ $self->replicas } ) {
        for my $gtid ( split /,/, $self->_not_errant($replica)->only(@domains)->text ) {
            my ( $domain, $server, $number ) = split /-/, $gtid;
            my $held = { replica => $replica, gtid => $gtid, server => $server, number => $number };
            $latest{$domain} = $held if !$latest{$domain} || _compare_holders( $held, $latest{$domain} ) > 0;
        }
    }
    return $self->_set( join ',', map { $_->{gtid} } values %latest );
}

# Two servers that write in one domain each count for themselves, so their numbers are the last thing to go by.
sub _compare_holders ( $one, $other ) {
    my $by_number = $one->{number} <=> $other->{number};
    return $by_number if $one->{server} == $other->{server};
    my @logged =
        map { is_in_binlog_state( $_->[0]{replica}->snapshot->variable('gtid_binlog_state'), $_->[1]{gtid} ) ? 1 : 0 }
        [ $one, $other ], [ $other, $one ];
    my @reads = map { $_->source_server_id && $_->read || () } map { $_->{replica}->channel } $one, $other;
    return $logged[0] <=> $logged[1] || @reads == 2 && compare_positions(@reads) || $by_number;
}

# A domain that it has neither logged nor received is left from an earlier life, and no binlog could supply it.
sub _live_domains ( $self, $replica ) {
    my ( $snapshot, $channel ) = ( $replica->snapshot, $replica->channel );
    my ( $held,     $state ) =
        ( $channel->in_its_domains( $channel->held_gtids ), $snapshot->variable('gtid_binlog_state') );
    return $held if !defined $state || !$snapshot->logs_replicated_events;
    return $held->only( $self->_set($state)->origins,
        $held->minus( $self->_set( $snapshot->variable('gtid_slave_pos') ) )->origins );
}

# A replica of several sources also holds transactions that are not this cluster's.
sub _our_origins ( $self, $replica ) {
    my $channel = $replica->channel;
    return $self->_our_domains($replica)         if $replica->flavor eq 'mariadb';
    return $self->_not_errant($replica)->origins if !$replica->has_other_channels;
    return $channel->retrieved_gtids->origins, $replica->source_uuid // ();
}

# MariaDB lists every domain in each channel's position: other channels' too, and those left from an earlier life,
# which nobody could supply. Those that the master has not named itself show by its server id.
sub _our_domains ( $self, $replica ) {
    my ( $held, $master ) = ( $replica->channel->held_gtids, $replica->channel->source_server_id );
    return $held->origins if !$replica->has_other_channels && !( $master && defined $self->master_gtids );
    return $master ? map { /\A(\d+)-$master-/ } split /,/, $held->text : ();
}

# What a MariaDB channel holds has no errant GTID, and subtracting one would take its whole domain away.
sub _not_errant ( $self, $replica ) {
    return $self->_live_domains($replica) if $replica->flavor eq 'mariadb';
    return $replica->channel->held_gtids->minus( $self->errant_gtids($replica) );
}

sub _set ( $self, $text = undef ) {
    my ($replica) = @{ $self->replicas };
    return gtid_set( $replica ? $replica->flavor : 'mysql', $text );
}

1;
