package MasterHA::Node::Log::Coverage;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# The proof of continuity: up to which master position a walk has accounted for every byte, as a transaction, as
# something that holds none, or as a gap. It also knows the wanted range, and dies if an end of it is not where one can be.

use MasterHA::Node::Position qw(compare_positions position_text);

# Takes from and to (both optional), source (for messages), and inside: which of the two may lie in a transaction.
sub new ( $class, %range ) {
    return bless { %range, gaps => [] }, $class;
}

sub from ($self) { return $self->{from} // $self->{origin} }
sub at   ($self) { return $self->{at} }
sub gaps ($self) { return $self->{gaps} }

sub begin ( $self, $position ) {
    $self->{origin} = $self->{at} = {%$position};
    return;
}

# What has been accounted for is no longer wanted.
sub begin_anew ($self) {
    @$self{qw(from gaps)} = ( { %{ $self->{at} } }, [] );
    return;
}

# A likely reason, should `from` turn out not to be held.
sub explain ( $self, $reason ) {
    $self->{reason} = $reason;
    return;
}

sub is_seeking ($self) {
    return $self->{from} && ( !$self->{at} || compare_positions( $self->{at}, $self->{from} ) < 0 );
}

sub is_complete ($self) {
    return $self->{to} && $self->{at} && compare_positions( $self->{at}, $self->{to} ) >= 0;
}

# Whether a hole that ends at $position would cost nothing.
sub is_unwanted ( $self, $position ) {
    return $self->{from} && compare_positions( $position, $self->{from} ) <= 0;
}

# The position in the current file that a run of transactions must not cross, if any.
sub next_bound ($self) {
    my $bound = $self->is_seeking ? $self->{from} : $self->{to};
    return $bound && $bound->{file} eq $self->{at}{file} ? $bound->{pos} : undef;
}

# Moves on over something that is known to hold no transaction.
sub pass ( $self, $position ) {
    $position   = $self->{to}  if $self->{to} && compare_positions( $position, $self->{to} ) > 0;
    $self->{at} = {%$position} if compare_positions( $position, $self->{at} ) > 0;
    return;
}

# The same for one event, inside which no position can lie.
sub pass_event ( $self, $end ) {
    $self->_refuse_inside( $end, 'an event', qw(from to) );
    return $self->pass($end);
}

# The same for the step to the next file; the present one ends at most $slack bytes further on.
sub pass_to_file ( $self, $position, $slack = 0 ) {
    my $at = $self->{at};
    for my $bound ( grep { defined } @$self{qw(from to)} ) {
        $self->_refuse_beyond($bound) if $bound->{file} eq $at->{file} && $bound->{pos} > $at->{pos} + $slack;
    }
    return $self->pass($position);
}

# Moves on over a stretch that the source left out and that may hold transactions.
sub pass_gap ( $self, $position ) {
    my $start = $self->is_seeking ? $self->{from} : $self->{at};
    $self->pass($position);
    return if compare_positions( $self->{at}, $start ) <= 0;
    my $previous = $self->{gaps}[-1];
    if ( $previous && !compare_positions( $previous->{to}, $start ) ) { $previous->{to} = $self->{at} }
    else { push @{ $self->{gaps} }, { from => $start, to => $self->{at} } }
    $self->{after_gap} = 1;
    return;
}

# Moves on over whole transactions. Returns true if they are wanted.
sub take ( $self, $stretch ) {
    my $end = { file => $stretch->{file}, pos => $stretch->{end} };
    if ( $self->is_unwanted($end) ) {
        $self->{at} = $end;
        return !!0;
    }
    $self->_require_from( $stretch->{format} ) if !$self->{holds_from};
    my %may_be_inside = map { $_ => 1 } $stretch->{headless} ? () : @{ $self->{inside} // [] };
    $self->_refuse_inside( $end, 'a transaction', grep { !$may_be_inside{$_} } qw(from to) );
    die "$self->{source}: the transaction that ends at ${\ position_text($end) } has no start\n"
        if $stretch->{headless};
    $stretch->{after_gap} = $self->take_gap;
    $self->{at}           = $end;
    return !!1;
}

# Whether there has been a gap since the last transaction.
sub take_gap ($self) {
    return delete $self->{after_gap};
}

# Dies unless the walk, now over, has covered the range.
sub require_range ( $self, $format ) {
    $self->_require_from($format);
    $self->_refuse_beyond( $self->{from} ) if $self->is_seeking;
    $self->_refuse_beyond( $self->{to} )   if $self->{to} && !$self->is_complete;
    return;
}

# Where the proof ends; undef if it never reached `from`.
sub proved_end ( $self, $format ) {
    return $self->{at} if !$self->is_seeking && $self->_holds_from($format);
    $self->{gaps} = [];
    return undef;
}

sub _holds_from ( $self, $format ) {
    my ( $origin, $from ) = @$self{qw(origin from)};
    return !!1 if !$from;
    return !!0 if !$origin;
    return compare_positions( $origin, $from ) <= 0
        || $format && $origin->{file} eq $from->{file} && $origin->{pos} <= $format->header_limit;
}

sub _require_from ( $self, $format ) {
    return if $self->{holds_from} = $self->_holds_from($format);
    my $held =
        $self->{origin} ? 'what is left starts at ' . position_text( $self->{origin} ) : 'no events of this master';
    $held = $self->{reason} // $held;
    die "$self->{source}: ${\ position_text( $self->{from} ) } is not held (purged, or never received): $held\n";
}

sub _refuse_inside ( $self, $end, $what, @bounds ) {
    for my $bound ( grep { defined } @$self{@bounds} ) {
        next if $bound->{file} ne $end->{file} || $bound->{pos} <= $self->{at}{pos} || $bound->{pos} >= $end->{pos};
        die "$self->{source}: ${\ position_text($bound) } is not on a boundary: "
            . "it lies inside $what from $self->{at}{pos} to $end->{pos}\n";
    }
    return;
}

sub _refuse_beyond ( $self, $bound ) {
    my $end = $self->{at} ? ', which is ' . position_text( $self->{at} ) : q{};
    die "$self->{source}: ${\ position_text($bound) } lies beyond the end of the last whole transaction$end\n";
}

1;
