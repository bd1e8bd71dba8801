package MasterHA::Node::Feed::PlainLog;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util                 qw(max);
use MasterHA::Node::Log::Event qw(MAGIC);

our @EXPORT_OK = qw(largest_transaction write_plain_log);

use constant CHUNK_SIZE => 1 << 16;

# Reads to the end, and so also finds any fault in the source.
sub largest_transaction ($reader) {
    my ( $largest, $size ) = ( 0, undef );
    while ( my $event = $reader->next_event ) {
        $size = 0 if $event->{first};
        $size // die "the start is inside a transaction\n";
        $largest = max $largest, $size += $event->{length};
    }
    die $reader->problem . "\n" if $reader->problem;
    return $largest;
}

# The reader's transactions, less the GTID set $have, in the form of a master's binlog. A piece will not do: with
# gtid_mode=ON, MySQL refuses the SQL that mysqlbinlog makes of two format descriptions in a row (error 1782).
sub write_plain_log ( $reader, $have, $emit ) {
    my ( $pending, $kind ) = ( MAGIC, q{} );
    while ( my $event = $reader->next_event ) {
        next if $have && $event->{gtid} && $have->has( @{ $event->{gtid} } );

        if ( $event->{first} && $kind ne _kind( $event->{format} ) ) {
            $kind = _kind( $event->{format} );
            $pending .= $event->{format}->patched( $event->{format}->end );
        }
        for ( my $offset = 0 ; $offset < $event->{length} ; $offset += CHUNK_SIZE ) {
            $pending .= $reader->bytes( $event, $offset, CHUNK_SIZE );
            $emit->( substr $pending, 0, length $pending, q{} ) if length $pending >= CHUNK_SIZE;
        }
    }
    die $reader->problem . "\n" if $reader->problem;

    # mysqlbinlog takes a log without a format description for a damaged one.
    $pending .= $reader->format->patched( $reader->format->end ) if !length $kind;
    $emit->($pending);
    return;
}

sub _kind ($format) {
    return join q{ }, $format->version, $format->checksums;
}

1;
