package MasterHA::Node::Log::Run;
use v5.26;
use warnings;
use experimental 'signatures';

# The fast path: a run of ordinary transactions (GTID event, body, Xid) that lie side by side in a file's buffer.
# It stops before any transaction that is unusual or faulty, and leaves that one to the walk event by event.
# Statements need no reading here: one that ends a transaction is followed by a GTID event, not by an Xid.

use Compress::Raw::Zlib ();
use Exporter 'import';
use MasterHA::Node::Log::Event qw(:all);

our @EXPORT_OK = qw(scan_run);

use constant { OPENER => 1, BODY => 2, CLOSER => 3, SHORTEST_EVENT => HEADER_LENGTH + CRC_LENGTH };
use constant ROWS_EVENTS => ( 23 .. 25, 30 .. 32, 39, 166 .. 171 );

my @ROLE;
$ROLE[$_] = OPENER for GTID_EVENT, ANONYMOUS_GTID_EVENT, TAGGED_GTID_EVENT, MARIADB_GTID_EVENT;
$ROLE[$_] = CLOSER for XID_EVENT,  TRANSACTION_PAYLOAD_EVENT;
$ROLE[$_] = BODY
    for QUERY_EVENT, COMPRESSED_QUERY_EVENT, INTVAR_EVENT, RAND_EVENT, USER_VAR_EVENT, TABLE_MAP_EVENT,
    ROWS_QUERY_EVENT, ANNOTATE_ROWS_EVENT, ROWS_EVENTS;

# Scans from $offset, which is master position `pos`, for at most `most` transactions (0: any number) that end by
# position `limit`. Returns the run's length and the GTID event of each of its transactions.
sub scan_run ( $file, $offset, %scan ) {
    my ( $buffer, $first ) = $file->window( $offset, HEADER_LENGTH );
    my ( $checksums, $most, $shift ) = ( @scan{qw(checksums most)}, $scan{pos} - $first );
    my $size = length $$buffer;
    $size = $scan{limit} - $shift if defined $scan{limit} && $scan{limit} - $shift < $size;

    my ( $at, $whole, $last_header ) = ( $first, $first, $size - SHORTEST_EVENT );
    my ( $type, $length, $end, $role, $opener, @openers );
    while ( $at <= $last_header ) {
        ( $type, $length, $end ) = unpack 'C x4 V V', substr $$buffer, $at + 4, 13;
        $role = $ROLE[$type] or last;
        last if $length < SHORTEST_EVENT || $at + $length > $size;
        last if $end != $at + $length + $shift && ( $end || $role == OPENER );
        last if $checksums && Compress::Raw::Zlib::crc32( substr $$buffer, $at, $length ) != CRC_RESIDUE;
        last if ( $role == OPENER ) != ( $at == $whole );
        $opener = substr $$buffer, $at, $length if $role == OPENER;
        $at += $length;
        next if $role != CLOSER;
        $whole = $at;
        last if push( @openers, $opener ) == $most;
    }
    return $whole - $first, \@openers;
}

1;
