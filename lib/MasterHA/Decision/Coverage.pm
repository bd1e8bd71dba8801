package MasterHA::Decision::Coverage;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util               qw(reduce sum0);
use MasterHA::Node::Gtid     qw(gtid_set);
use MasterHA::Node::Position qw(compare_positions);

our @EXPORT_OK = qw(route first_part bytes_for furthest earliest is_before gtids_in may_come_first unproved_gtids);

# What a replica lacks, and which pieces of the tail hold it. A piece is { from, end, last_commit, bytes, gtids, gaps }.

sub is_before ( $one, $other ) {
    return compare_positions( $one, $other ) < 0;
}

sub furthest (@positions) {
    return reduce { is_before( $a, $b ) ? $b : $a } grep { defined } @positions;
}

sub earliest (@positions) {
    return reduce { is_before( $b, $a ) ? $b : $a } grep { defined } @positions;
}

# Returns { pieces, last_commit, hole }: the pieces that lead from $from towards $to without a break, where their
# last transaction after $from ends (undef if there is none), and the first stretch { from, to } that none holds.
sub route ( $pieces, $from, $to ) {
    my ( $at, @used ) = ($from);
    while ( is_before( $at, $to ) ) {
        my $next = reduce { is_before( $a->{end}, $b->{end} ) ? $b : $a }
            grep { !is_before( $at, $_->{from} ) && is_before( $at, $_->{end} ) } @$pieces
            or last;
        push @used, $next;
        $at = $next->{end};
    }
    my $resumes = earliest( $to, grep { is_before( $at, $_ ) } map { $_->{from} } @$pieces );
    return {
        pieces      => \@used,
        last_commit => scalar furthest( grep { $_ && is_before( $from, $_ ) } map { $_->{last_commit} } @used ),
        hole        => is_before( $at, $to ) ? { from => $at, to => $resumes } : undef,
    };
}

# The route over the first of a route's pieces: enough to make up $bytes, but none from the first gap on.
sub first_part ( $pieces, $from, $to, $bytes ) {
    my @part;
    for my $piece (@$pieces) {
        last if @{ $piece->{gaps} } || bytes_for( $from, @part ) >= $bytes;
        push @part, $piece;
    }
    return route( \@part, $from, $to );
}

# The size of those pieces that have something for a replica at $from.
sub bytes_for ( $from, @pieces ) {
    return sum0 map { $_->{bytes} } grep { $_->{last_commit} && is_before( $from, $_->{last_commit} ) } @pieces;
}

# On MySQL: does a replica lack nothing that the master committed before what these pieces bring?
sub may_come_first ( $lacking, @pieces ) {
    my $rest = $lacking->minus( gtids_in( mysql => @pieces ) );
    return $lacking->minus($rest)->precedes($rest) && !$rest->contains($lacking);
}

# What these pieces, in order, bring.
sub gtids_in ( $flavor, @pieces ) {
    return reduce { $a->followed_by($b) } map { gtid_set( $flavor, $_ ) } q{}, map { $_->{gtids} } @pieces;
}

# The GTIDs of $wanted that neither the replica holds nor these pieces bring. A replica would accept a stream
# with a transaction missing and say nothing.
sub unproved_gtids ( $flavor, $wanted, $held, @pieces ) {
    $held = $held->union( gtid_set( $flavor, $_->{gtids} ) ) for @pieces;
    return $wanted->minus($held);
}

1;
