package MasterHA::Node::Log::Events;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# Steps through the events of a stretch that a walker has verified.

use MasterHA::Node::Log::Event qw(:all);

sub new ( $class, $transaction ) {
    return bless { transaction => $transaction, range => 0, used => 0, pos => $transaction->{start} }, $class;
}

# { type, length, start, end, and where it lies: log, offset }; undef after the last.
sub next_event ($self) {
    my $ranges = $self->{transaction}{ranges};
    my ( $log, $offset, $range_length ) = @{ $ranges->[ $self->{range} ] // return undef };
    $offset += $self->{used};
    my ( $type, $length, $end_log_pos ) = unpack 'x4 C x4 V V', $log->bytes( $offset, HEADER_LENGTH );
    if ( ( $self->{used} += $length ) >= $range_length ) {
        @$self{qw(range used)} = ( $self->{range} + 1, 0 );
        $log->release if $self->{range} < @$ranges;
    }

    # Lengths need not add up to positions: see may_differ_in_length.
    my ( $start, $end ) = ( $self->{pos}, $self->{pos} + $length );
    if ( $end_log_pos && $end_log_pos != $end ) {
        $end   = unwrap( $end_log_pos, $end );
        $start = $end - $length if $type == TABLE_MAP_EVENT;
    }
    $self->{pos} = $end;
    return { type => $type, length => $length, start => $start, end => $end, log => $log, offset => $offset };
}

1;
