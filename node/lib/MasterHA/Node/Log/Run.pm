package MasterHA::Node::Log::Run;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# The fast path: a run of ordinary transactions (GTID event, body, Xid) that lie side by side in a file's buffer.
# It stops before any transaction that is unusual or faulty, and leaves that one to the walk event by event.
# Statements need no reading here: one that ends a transaction is followed by a GTID event, not by an Xid.

use Compress::Raw::Zlib ();
use Exporter 'import';
use MasterHA::Node::Log::Event     qw(:all);
use MasterHA::Node::Log::GtidEvent qw(holds_its_gtid);

our @EXPORT_OK = qw(scan_run);

use constant { OPENER => 1, BODY => 2, CLOSER => 3, SHORTEST_EVENT => HEADER_LENGTH + CRC_LENGTH };

my @ROLE;
$ROLE[$_] = OPENER for GTID_EVENT, ANONYMOUS_GTID_EVENT, TAGGED_GTID_EVENT, MARIADB_GTID_EVENT;
$ROLE[$_] = CLOSER for XID_EVENT,  TRANSACTION_PAYLOAD_EVENT;
$ROLE[$_] = BODY
    for QUERY_EVENT, COMPRESSED_QUERY_EVENT, INTVAR_EVENT, RAND_EVENT, USER_VAR_EVENT, TABLE_MAP_EVENT,
    ROWS_QUERY_EVENT, ANNOTATE_ROWS_EVENT, ROWS_EVENTS;

# From this length on, a GTID event can be read whatever it holds. That spares the usual ones a call.
my @SOUND_FROM;
@SOUND_FROM[ MARIADB_GTID_EVENT, GTID_EVENT, ANONYMOUS_GTID_EVENT, TAGGED_GTID_EVENT ] = ( 32, 44, 0, ~0 );

# Scans from $offset, which is master position `pos`, for at most `most` transactions (0: any number) that end by
# position `limit`. With `inexact`, lengths need not add up to positions (see may_differ_in_length).
# Returns the run's length, the position of its end, and the GTID event of each of its transactions.
sub scan_run ( $file, $offset, %scan ) {
    my ( $buffer, $first ) = $file->window( $offset, HEADER_LENGTH );
    my ( $checksums, $most,   $limit, $size )      = ( @scan{qw(checksums most)}, $scan{limit} // ~0, length $$buffer );
    my ( $at,        $whole,  $pos,   $whole_pos ) = ( $first, $first, @scan{qw(pos pos)} );
    my ( $type,      $length, $end,   $role, $opener, $lacks_positions, @openers );
    while ( $at + SHORTEST_EVENT <= $size ) {
        ( $type, $length, $end ) = unpack 'C x4 V V', substr $$buffer, $at + 4, 13;
        $role = $ROLE[$type] or last;
        last if $length < SHORTEST_EVENT || $at + $length > $size || ( $role == OPENER ) != ( $at == $whole );
        last if $checksums && Compress::Raw::Zlib::crc32( substr $$buffer, $at, $length ) != CRC_RESIDUE;
        if ( $end != ( $pos += $length ) ) {
            last if $role == OPENER;
            if    ( !$end ) { $lacks_positions = 1 }
            elsif ( $scan{inexact} && $end > $pos - $length && ( $lacks_positions || may_differ_in_length($type) ) ) {
                $pos = $end;
            }
            else { last }
        }
        if ( $role == OPENER ) {
            $opener = substr $$buffer, $at, $length;
            last if $length < $SOUND_FROM[$type] && !holds_its_gtid($opener);
        }
        $at += $length;
        next if $role != CLOSER;
        last if $pos > $limit;
        ( $whole, $whole_pos, $lacks_positions ) = ( $at, $pos );
        last if push( @openers, $opener ) == $most;
    }
    return $whole - $first, $whole_pos, \@openers;
}

1;
