package MasterHA::Node::Log::Splice;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# Joins files into one log that mysqlbinlog reads, going by offsets rather than master positions. A transaction may
# run on from one file into the next. Left out are the files' own events, and any torn copy of a transaction.

use MasterHA::Node::Log::Event qw(:all);
use MasterHA::Node::Log::Transaction;

my %IS_LEFT_OUT = map { $_ => 1 } STOP_EVENT, PREVIOUS_GTIDS_EVENT, BINLOG_CHECKPOINT_EVENT,
    GTID_LIST_EVENT, IGNORABLE_EVENT;

# Takes a sink for the bytes and, optionally, keep_parts: whether the log may start and end inside a transaction.
sub new ( $class, %options ) {
    $options{sink}->(MAGIC);
    return bless { %options, transactions => 0 }, $class;
}

sub transactions ($self) { return $self->{transactions} }

# The first format description, and with it the make of server that wrote the events.
sub format ($self) { return $self->{first_format} }

# Adds a File from $offset on. $format is the description in force there, if not the file's first.
sub add ( $self, $file, $offset = FIRST_OFFSET, $format = undef ) {
    $format //= $file->format // $file->fault( $file->size, 'truncated: the file ends inside its header' );
    $self->{first_format} //= $format;
    while ( my $event = $file->event_at( $offset, $format->checksums ) ) {
        $offset += $event->{length};
        if    ( $event->{format} ) { $format = $event->{format} }
        elsif ( $event->{type} == ROTATE_EVENT ) {
            $self->{resumes_at} = ( rotate_target( $event->{bytes} ) // {} )->{pos};
        }
        elsif ( !$IS_LEFT_OUT{ $event->{type} } ) { $self->_take( $file, $event, $format ) }
    }
    $file->fault( $offset, 'there is no whole event here: the file is truncated, or the position is wrong' )
        if $offset != $file->size;
    return;
}

# Returns true if the log ended inside a transaction, which has then been left out unless parts are kept.
sub finish ($self) {
    my $open = delete $self->{open};
    $self->_write($open)                                            if $open            && $self->{keep_parts};
    $self->{sink}->( $self->format->patched( $self->format->end ) ) if !$self->{format} && $self->format;
    return !!$open;
}

sub _take ( $self, $file, $event, $format ) {
    my ( $type, $length, $end ) = @$event{qw(type length end_log_pos)};
    $file->fault( $event->{offset}, 'Incident event: the master says that changes are missing from its binlog' )
        if $type == INCIDENT_EVENT;
    $self->_drop_torn_copy( $file, $event ) if $self->{open} && is_gtid_event($type);
    $self->_require_next( $file, $event )   if $self->{open};
    delete $self->{resumes_at};

    my $open = $self->{open} //= MasterHA::Node::Log::Transaction->new( $event, { pos => $end - $length }, $format );
    $file->fault( $event->{offset}, 'this is the middle of a transaction whose start is in none of the files before' )
        if $open->{headless} && !$self->{keep_parts};
    $self->_write( delete $self->{open} ) if $open->add( $file, $event, $end || $open->{end} + $length );
    return;
}

# An unfinished transaction may be followed only by a new start from the same place.
sub _drop_torn_copy ( $self, $file, $event ) {
    my $open = delete $self->{open};
    return                      if $open->{start} == $event->{end_log_pos} - $event->{length};
    return $self->_write($open) if $open->{headless};
    return $file->fault( $event->{offset}, "the rest of the transaction at position $open->{start} is missing" );
}

# MariaDB's lengths need not add up, so at the join of two files only a Rotate or an exact fit proves the next event.
sub _require_next ( $self, $file, $event ) {
    my ( $open, $end, $resumes_at ) = ( $self->{open}, $event->{end_log_pos}, $self->{resumes_at} );
    my $fits = !$end || $end == ( ( $open->{end} + $event->{length} ) & POSITION_MASK );
    $fits ||= $open->{lacks_positions}
        || may_differ_in_length( $event->{type} )
        && $end > $open->{end}
        if $open->{format}->flavor eq 'mariadb'
        && ( defined $resumes_at || $self->{keep_parts} || $open->{ranges}[-1][0] == $file );
    return if $fits && ( $resumes_at // $open->{end} ) == $open->{end};
    return $file->fault( $event->{offset}, "this event does not continue the transaction from position $open->{end}" );
}

sub _write ( $self, $transaction ) {
    my $format = $transaction->{format};
    $self->{sink}->( $format->patched( $format->end ) ) if !$self->{format} || !$format->is_like( $self->{format} );
    $self->{format} = $format;
    $_->[0]->each_chunk( @$_[ 1, 2 ], $self->{sink} ) for @{ $transaction->{ranges} };
    $self->{transactions}++;
    return;
}

1;
