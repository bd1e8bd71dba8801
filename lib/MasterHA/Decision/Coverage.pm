package MasterHA::Decision::Coverage;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util               qw(reduce);
use MasterHA::Node::Gtid     qw(gtid_set);
use MasterHA::Node::Position qw(compare_positions);

our @EXPORT_OK = qw(route furthest earliest is_before gtids_in unproved_gtids);

# What a replica lacks, and which pieces of the tail hold it. A piece is { from, end, last_commit, gtids, gaps }.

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
