package MasterHA::Decision::Lineage;
use MasterHA::Class;

use List::Util                   qw(any first);
use MasterHA::Decision::Coverage qw(is_before);
use Types::Standard              qw(ArrayRef HashRef);

# Who was master when. A move is a failover or switchover that passed its commit point: it ends one master's term at
# tail_end in that master's binlog, and begins the next at start_position. Both positions stand for the same data.

# Closed journals, newest first.
has history => ( is => 'ro', isa => ArrayRef [HashRef], required => 1 );

has _moves => ( is => 'lazy', isa => ArrayRef );

sub _build__moves ($self) {
    return [ reverse grep { $_->{commit} } @{ $self->history } ];
}

# Oldest first.
sub moves ($self) {
    return @{ $self->_moves };
}

sub last_move ($self) {
    return $self->_moves->[-1];
}

sub moves_after ( $self, $move ) {
    return grep { $_->{id} gt $move->{id} } $self->moves;
}

sub moves_from ( $self, $id ) {
    return grep { $_->{old_master}{id} eq $id } $self->moves;
}

# The snapshot of the master. Servers that were left outside can look like a cluster of their own, so the history
# outranks the topology for as long as the two agree.
sub master_in ( $self, $topology, $outsider_id ) {
    my $latest   = $self->last_move;
    my $promoted = $latest && $topology->snapshot( $latest->{commit}{new_master}{id} );
    my @leaders  = grep { $_->is_writable && _has_followers( $topology, $_ ) } $topology->alive;
    if ( $promoted && !_follows( $topology, $promoted ) ) {
        return $promoted if $promoted->is_alive && $promoted->is_writable;
        @leaders = grep { !$self->deposition_of( $_->id ) } @leaders;
        return $promoted->is_alive ? $promoted : undef if !@leaders;
    }
    return $promoted                           if $promoted && any { $_ == $promoted } @leaders;
    return @leaders == 1 ? $leaders[0] : undef if @leaders;
    my @writable = grep { $_->is_writable && $_->id ne $outsider_id } $topology->alive;
    return @writable == 1 ? $writable[0] : undef;
}

# The move that took the master's role from this server, unless it has been a member since.
sub deposition_of ( $self, $id ) {
    my ($move) = reverse $self->moves_from($id);
    return $move && !_has_attached( $move, $id ) && !$self->was_member_after( $id, $move->{id} ) ? $move : undef;
}

# The move that left this replica behind, unless it has been a member since.
sub abandonment_of ( $self, $id ) {
    return first { _has_left_behind( $_, $id ) && !$self->was_member_after( $id, $_->{id} ) } $self->moves;
}

sub was_member_after ( $self, $id, $journal_id ) {
    return any { $_->{id} gt $journal_id && _shows_as_member( $_, $id ) } @{ $self->history };
}

# Those that a move left behind, and that have not come back.
sub still_left_behind ( $self, $move ) {
    return grep { !$self->was_member_after( $_, $move->{id} ) }
        map { $_->{id} } grep { defined $_->{error} } @{ $move->{outcome}{replicas} // [] };
}

# The move that ended the term in which $source_id wrote $position; undef if none has.
sub end_of_term ( $self, $source_id, $position ) {
    my ($began) = reverse grep { _has_begun( $_, $source_id, $position ) } $self->moves;
    return first { $_->{old_master}{id} eq $source_id } $began ? $self->moves_after($began) : $self->moves;
}

# Does that position lie in a term which began with this move, or later?
sub is_since ( $self, $move, $source_id, $position ) {
    return any { _has_begun( $_, $source_id, $position ) } $move, $self->moves_after($move);
}

# The move that next promoted the old master of this one.
sub return_after ( $self, $move ) {
    return first { $_->{commit}{new_master}{id} eq $move->{old_master}{id} } $self->moves_after($move);
}

# Did that move's old master begin a later term with a binlog that had started afresh?
sub was_reset_after ( $self, $move ) {
    my @starts = map { $_->{start_position} }
        grep { $_->{new_master}{id} eq $move->{old_master}{id} } map { $_->{commit} } $self->moves_after($move);
    return any { is_before( $_, $move->{commit}{tail_end} ) } @starts;
}

# The way from the end of that move's old master to the present master: { legs => [ { move, from, to }... ], start }.
# Undef if a master was changed without a record.
sub way_after ( $self, $move, $master_id ) {
    my @legs;
    for my $next ( $self->moves_after($move) ) {
        return undef if $next->{old_master}{id} ne $move->{commit}{new_master}{id} || !$next->{commit}{tail_end};
        push @legs, { move => $next, from => $move->{commit}{start_position}, to => $next->{commit}{tail_end} };
        $move = $next;
    }
    return undef if $move->{commit}{new_master}{id} ne $master_id || any { is_before( @$_{qw(to from)} ) } @legs;
    return { legs => \@legs, start => $move->{commit}{start_position} };
}

sub _has_begun ( $move, $source_id, $position ) {
    my $commit = $move->{commit};
    return $commit->{new_master}{id} eq $source_id && !is_before( $position, $commit->{start_position} );
}

sub _shows_as_member ( $entry, $id ) {
    return $entry->{server}{id} eq $id if $entry->{operation} eq 'rejoin';
    return $entry->{commit} && ( $entry->{replicas}{$id} || $entry->{old_master}{id} eq $id );
}

# A switchover that ended partly done may have failed at just that.
sub _has_attached ( $move, $id ) {
    return $move->{commit}{addresses}{$id} && !$move->{outcome}{exit_code};
}

sub _has_left_behind ( $move, $id ) {
    return any { $_->{id} eq $id && defined $_->{error} } @{ $move->{outcome}{replicas} // [] };
}

sub _has_followers ( $topology, $source ) {
    return any { $topology->is_receiving_from( $_, $source ) } $topology->alive;
}

sub _follows ( $topology, $snapshot ) {
    my $channel = $topology->channel_within($snapshot);
    return $channel && $channel->is_receiving;
}

1;
