package MasterHA::Recovery::HeadStart;
use MasterHA::Class;

use List::Util                   qw(max sum0);
use MasterHA::Decision::Coverage qw(first_part is_before may_come_first);
use MasterHA::Error              qw(attempt error_kind);
use Types::Standard              qw(HashRef Int);

# Hands out the route of a replica that is far behind in parts, so that it applies one while the next is cut and sent.
# Only a stretch that leaves nothing out is safe to apply before the rest is known. Where there is none, the parts end.

# The parts grow, so that a large gap makes few pieces; but slowly, so that the applier does not wait for the next.
use constant { FIRST_BYTES => 2 << 20, GROWTH => 1 / 4 };

has goal => ( is => 'ro', isa => 'MasterHA::Recovery::Goal', required => 1, handles => [qw(tail guard)] );
has survivor => ( is => 'ro', isa => 'MasterHA::Recovery::Replica', required => 1 );

has _at => ( is => 'rw', isa => HashRef );
has _bytes => ( is => 'rw', isa => Int, default => 0 );

# Undef if the replica is near enough for one part, or must wait for the proof of the whole. A second round does.
sub first_part_from ( $self, $position ) {
    my ( $goal, $survivor, $end ) = ( $self->goal, $self->survivor, $self->tail->end );
    return undef if $self->_at || !$position || !$end || !is_before( $position, $end );
    return undef if $self->tail->is_near_end($position);

    # On MariaDB, only the whole stream shows which of it a replica with a stale position already has.
    my $is_mariadb = $survivor->flavor eq 'mariadb';
    return undef if $is_mariadb && ( $goal->uses_gtid || $survivor->settings->{gtid} ) && !$survivor->is_placed;
    my $lacking = $goal->uses_gtid && !$is_mariadb && $goal->goal_gtids->minus( $survivor->channel->executed_gtids );
    return undef if $lacking && $lacking->is_empty;

    $self->_at($position);
    my $part = $self->next_part;
    return undef if !$part || !$part->{hole} || $lacking && !may_come_first( $lacking, @{ $part->{pieces} } );
    return $part;
}

# Whoever asks for the whole route afterwards is told why no source has the rest.
sub next_part ($self) {
    my ( $tail, $at, $size, $route ) = ( $self->tail, $self->_at, max FIRST_BYTES, int $self->_bytes * GROWTH );
    $self->guard->check;
    my $error = attempt { $route = $tail->route_from( $at, $size ) };
    return error_kind($error) eq 'hole' ? undef : die $error if $error;

    my $part = first_part( $route->{pieces}, $at, $tail->end, $size );
    return undef if !$part->{last_commit};
    $self->_at( $part->{last_commit} );
    $self->_bytes( $self->_bytes + sum0 map { $_->{bytes} } @{ $part->{pieces} } );
    return $part;
}

1;
