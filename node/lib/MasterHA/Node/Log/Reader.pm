package MasterHA::Node::Log::Reader;
use v5.26;
use warnings;
use experimental 'signatures';

# The events of a source's whole, verified transactions, one by one, from any event boundary.

use MasterHA::Node::Log::Events;
use MasterHA::Node::Log::Walk qw(walk);
use MasterHA::Node::Position  qw(position_text);

# Takes logs, from and, optionally, to.
sub new ( $class, %options ) {
    my $walker = walk( %options, inside => ['from'] );
    my $self   = bless { walker => $walker }, $class;
    $self->_next_transaction;
    $self->{format} = $self->{transaction} ? $self->{transaction}{format} : $walker->end && $walker->format;
    @$self{qw(file pos)} = @{ $walker->from // {} }{qw(file pos)};
    return $self;
}

# The master's format description at `from`; undef if the source is of no use.
sub format ($self) { return $self->{format} }

# These answer after the last event. `end` may lie past it, behind a rotation or a file's header.
sub problem     ($self) { return $self->{problem}     // $self->{walker}->problem }
sub end         ($self) { return $self->{walker}->end // $self->{walker}->from }
sub ends_in_gap ($self) { return $self->{walker}->ends_in_gap }

# { type, length, file, start, end, first, last, gtid, format, skipped }. If the event does not start where the one
# before it (or `from`) ended, `skipped` says what lies between: 'nothing' that counts, or a 'gap'.
sub next_event ($self) {
    while ( my $transaction = $self->{transaction} ) {
        my $event = $self->{events}->next_event;
        if ( !$event ) {
            $self->_next_transaction;
            next;
        }
        my $is_same_file = $transaction->{file} eq $self->{file};
        if ( $is_same_file && $event->{start} < $self->{pos} ) {
            next if $event->{end} <= $self->{pos};
            $self->{problem} = position_text($self) . ' is not on a boundary: it lies inside an event';
            delete $self->{transaction};
            last;
        }
        my $is_first = $event->{start} == $transaction->{start};
        $event->{skipped} = $transaction->{after_gap} ? 'gap' : 'nothing'
            if $is_first && !( $is_same_file && $event->{start} == $self->{pos} );
        @$event{qw(file format gtid first)} =
            ( @$transaction{qw(file format)}, $transaction->{gtids}[0], $is_first ? 1 : 0 );
        @$self{qw(file pos)} = @$event{qw(file end)};
        return $event;
    }
    return undef;
}

sub bytes ( $self, $event, $offset = 0, $length = $event->{length} ) {
    $length = $event->{length} - $offset if $length > $event->{length} - $offset;
    return $event->{log}->bytes( $event->{offset} + $offset, $length );
}

sub _next_transaction ($self) {
    my $transaction = $self->{transaction} = $self->{walker}->next_stretch;
    $self->{events} = $transaction && MasterHA::Node::Log::Events->new($transaction);
    return;
}

1;
