package MasterHA::Node::Log::Excerpt;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# A walk whose ends may lie inside transactions, as the positions of MHA's node commands do. It answers like a Walker,
# but the first and the last stretch may be parts of transactions.

use MasterHA::Node::Log::Events;
use MasterHA::Node::Log::Walk qw(walk);
use MasterHA::Node::Position  qw(position_text);

# Takes logs, from and, optionally, to.
sub new ( $class, %options ) {
    return bless { %options, walker => walk( %options, inside => [qw(from to)], in_runs => 1 ) }, $class;
}

sub format      ($self) { return $self->{walker}->format }
sub from        ($self) { return $self->{walker}->from }
sub end         ($self) { return $self->{clipped_at} // $self->{walker}->end }
sub ends_in_gap ($self) { return $self->{walker}->ends_in_gap }
sub torn        ($self) { return $self->{walker}->torn }

sub problem ($self) {
    my ($gap) = @{ $self->{walker}->gaps };
    return 'the replica never received ' . join ' to ', map { position_text($_) } @$gap{qw(from to)} if $gap;
    return $self->{ends_in_unfinished} ? undef : $self->{walker}->problem;
}

sub next_stretch ($self) {
    while ( my $stretch = $self->{walker}->next_stretch // $self->_unfinished ) {
        my ( $from, $to ) = map { _position_inside( $stretch, $_ ) } $self->from, $self->{to};
        return $stretch if !$from && !$to;
        $self->{clipped_at} = $self->{to} if $to;
        my $part = _clip( $stretch, $from // $stretch->{start}, $to // $stretch->{end} );
        return $part if @{ $part->{ranges} };
    }
    return undef;
}

# The transaction that the logs end in, if the excerpt ends in it too.
sub _unfinished ($self) {
    my ( $walker, $to ) = @$self{qw(walker to)};
    my $open = $walker->unfinished;
    return undef if $self->{ends_in_unfinished}  || !$to || !$open || $open->{headless} || !$walker->torn;
    return undef if $open->{file} ne $to->{file} || $open->{start} >= $to->{pos} || $open->{end} < $to->{pos};
    return undef if !$walker->end && !( $self->from->{file} eq $open->{file} && $self->from->{pos} > $open->{start} );
    @$self{qw(ends_in_unfinished clipped_at)} = ( 1, $to );
    return $self->from->{file} eq $open->{file} && $self->from->{pos} == $open->{end} ? undef : $open;
}

sub _position_inside ( $stretch, $position ) {
    return undef if !$position || $position->{file} ne $stretch->{file};
    return $position->{pos} > $stretch->{start} && $position->{pos} < $stretch->{end} ? $position->{pos} : undef;
}

sub _clip ( $transaction, $from, $to ) {
    my ( $events, @ranges ) = MasterHA::Node::Log::Events->new($transaction);
    while ( my $event = $events->next_event ) {
        for my $pos ( grep { $event->{start} < $_ && $_ < $event->{end} } $from, $to ) {
            die "$transaction->{file}:$pos is not on a boundary: it lies inside an event\n";
        }
        next if $event->{end} <= $from || $event->{end} > $to;
        if ( @ranges && $ranges[-1][0] == $event->{log} && $ranges[-1][1] + $ranges[-1][2] == $event->{offset} ) {
            $ranges[-1][2] += $event->{length};
        }
        else { push @ranges, [ @$event{qw(log offset length)} ] }
    }
    return { %$transaction, start => $from, end => $to, ranges => \@ranges };
}

1;
