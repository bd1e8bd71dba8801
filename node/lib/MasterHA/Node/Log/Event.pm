package MasterHA::Node::Log::Event;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Compress::Raw::Zlib ();
use Exporter 'import';

my %CONSTANTS;

BEGIN {
    %CONSTANTS = (
        MAGIC         => "\xfebin",
        FIRST_OFFSET  => 4,
        HEADER_LENGTH => 19,
        CRC_LENGTH    => 4,
        CRC_RESIDUE   => 0x2144df1c,    # the CRC32 of any bytes followed by their own CRC32
        POSITION_MASK => 0xffffffff,    # end_log_pos wraps at 4 GB

        IN_USE_FLAG     => 0x01,
        PROVEN_FLAG     => 0x02,        # ours, on a bit that servers no longer use: see rotate_event
        ARTIFICIAL_FLAG => 0x20,
        RELAY_LOG_FLAG  => 0x40,

        QUERY_EVENT               => 2,
        STOP_EVENT                => 3,
        ROTATE_EVENT              => 4,
        INTVAR_EVENT              => 5,
        RAND_EVENT                => 13,
        USER_VAR_EVENT            => 14,
        FORMAT_DESCRIPTION_EVENT  => 15,
        XID_EVENT                 => 16,
        BEGIN_LOAD_QUERY_EVENT    => 17,
        EXECUTE_LOAD_QUERY_EVENT  => 18,
        TABLE_MAP_EVENT           => 19,
        INCIDENT_EVENT            => 26,
        HEARTBEAT_EVENT           => 27,
        IGNORABLE_EVENT           => 28,
        ROWS_QUERY_EVENT          => 29,
        GTID_EVENT                => 33,
        ANONYMOUS_GTID_EVENT      => 34,
        PREVIOUS_GTIDS_EVENT      => 35,
        XA_PREPARE_EVENT          => 38,
        TRANSACTION_PAYLOAD_EVENT => 40,
        TAGGED_GTID_EVENT         => 42,
        ANNOTATE_ROWS_EVENT       => 160,
        BINLOG_CHECKPOINT_EVENT   => 161,
        MARIADB_GTID_EVENT        => 162,
        GTID_LIST_EVENT           => 163,
        START_ENCRYPTION_EVENT    => 164,
        COMPRESSED_QUERY_EVENT    => 165,
    );
}
use constant \%CONSTANTS;
use constant ROWS_EVENTS => ( 23 .. 25, 30 .. 32, 39, 166 .. 171 );

our @EXPORT_OK = (
    keys %CONSTANTS,
    'ROWS_EVENTS',
    qw(may_differ_in_length unwrap),
    qw(parse_header has_valid_crc with_crc build_event rotate_event rotate_target ends_master_file is_gtid_event)
);
our %EXPORT_TAGS = ( all => \@EXPORT_OK );

sub parse_header ($bytes) {
    my %header;
    @header{qw(time type server_id length end_log_pos flags)} = unpack 'V C V V V v', $bytes;
    return \%header;
}

sub is_gtid_event ($type) {
    return
           $type == MARIADB_GTID_EVENT
        || $type == GTID_EVENT
        || $type == ANONYMOUS_GTID_EVENT
        || $type == TAGGED_GTID_EVENT;
}

# In MariaDB's relay logs these may not fill the stretch from the previous event's end to their own: the replica stores
# statements and rows uncompressed, and gets the Annotate_rows before a Table_map only if it would log it.
sub may_differ_in_length ($type) {
    state $types = { map { $_ => 1 } QUERY_EVENT, TABLE_MAP_EVENT, ROWS_EVENTS };
    return $types->{$type};
}

# The position closest to $near that has this end_log_pos.
sub unwrap ( $end_log_pos, $near ) {
    my $half = ( POSITION_MASK + 1 ) / 2;
    my $pos  = $near + ( $end_log_pos - $near + $half ) % ( 2 * $half ) - $half;
    return $pos < 0 ? $end_log_pos : $pos;
}

sub has_valid_crc ($bytes) {
    return Compress::Raw::Zlib::crc32($bytes) == CRC_RESIDUE;
}

sub with_crc ($bytes) {
    return $bytes . pack 'V', Compress::Raw::Zlib::crc32($bytes);
}

# Takes type, server_id, body and checksums; time, end_log_pos and flags default to 0.
sub build_event (%event) {
    my $length = HEADER_LENGTH + length( $event{body} ) + ( $event{checksums} ? CRC_LENGTH : 0 );
    my $bytes  = pack 'V C V V V v a*', $event{time} // 0, @event{qw(type server_id)}, $length,
        ( $event{end_log_pos} // 0 ) & POSITION_MASK, $event{flags} // 0, $event{body};
    return $event{checksums} ? with_crc($bytes) : $bytes;
}

# An artificial Rotate. Its CRC, if any, follows the format description that precedes it in the stream.
# $skipped tells a later reader what lies between the stream's last position and this one: 'nothing' (we have proved
# that no transaction does), 'gap' (some may), or undef for the Rotate that starts a stream.
sub rotate_event ( $position, $server_id, $checksums, $skipped = undef ) {
    $skipped //= q{};
    return build_event(
        type      => ROTATE_EVENT,
        server_id => $skipped eq 'gap' ? 0 : $server_id,
        flags     => ARTIFICIAL_FLAG | ( $skipped eq 'nothing' ? PROVEN_FLAG : 0 ),
        body      => pack( 'V V a*', $position->{pos} & POSITION_MASK, $position->{pos} >> 32, $position->{file} ),
        checksums => $checksums,
    );
}

# The position that a Rotate names. A replica may have added or removed the CRC, so the bytes decide.
sub rotate_target ($bytes) {
    $bytes = substr $bytes, 0, -CRC_LENGTH() if has_valid_crc($bytes);
    return undef if length $bytes < HEADER_LENGTH + 8;
    my ( $low, $high, $file ) = unpack 'x19 V V a*', $bytes;
    return $file =~ /\A[^\0]+[.]\d+\z/a ? { file => $file, pos => $high << 32 | $low } : undef;
}

# Whether a Rotate in a relay log is the last event of the master's file. Those that the replica makes up, to note
# where the master resumed, are not always marked artificial.
sub ends_master_file ( $rotate, $target ) {
    return !!( $rotate->{server_id}
        && $rotate->{end_log_pos}
        && !( $rotate->{flags} & ARTIFICIAL_FLAG )
        && $target->{pos} == FIRST_OFFSET );
}

1;
