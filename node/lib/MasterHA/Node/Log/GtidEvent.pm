package MasterHA::Node::Log::GtidEvent;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# What GTID events, Previous_gtids and Gtid_list say. A GTID is the list of parts that a set's has and add take.

use Exporter 'import';
use List::Util           qw(min);
use MasterHA::Node::Gtid qw(gtid_set);
use MasterHA::Node::Gtid::MySQL;
use MasterHA::Node::Log::Event qw(:all);

our @EXPORT_OK = qw(gtid_of gtid_text holds_its_gtid mariadb_flags transaction_length earlier_gtids);

use constant {
    TAGGED_UUID_FIELD   => 1,
    TAGGED_NUMBER_FIELD => 2,
    TAGGED_TAG_FIELD    => 3,
    TAGGED_LENGTH_FIELD => 8,
    TAGGED_FIELD_BYTES  => 256,    # more than those fields can take

    # Half a million intervals. A set takes some twenty times its size in memory.
    LONGEST_GTID_SET => 8 << 20,
};

# False only for a GTID event that the functions below cannot read.
sub holds_its_gtid ($bytes) {
    my $type = vec $bytes, 4, 8;
    return length $bytes >= HEADER_LENGTH + 13 if $type == MARIADB_GTID_EVENT;
    return length $bytes >= HEADER_LENGTH + 25 if $type == GTID_EVENT;
    return !!1                                 if $type != TAGGED_GTID_EVENT;
    my @fields = _tagged_fields($bytes);
    return
           defined $fields[TAGGED_UUID_FIELD]
        && defined $fields[TAGGED_NUMBER_FIELD]
        && MasterHA::Node::Gtid::MySQL->is_tag( $fields[TAGGED_TAG_FIELD] // q{} );
}

# Returns undef for an anonymous transaction, and for any other kind of event.
sub gtid_of ($bytes) {
    my $type = vec $bytes, 4, 8;
    if ( $type == MARIADB_GTID_EVENT ) {
        my ( $server, $number, $domain ) = unpack 'x5 V x10 Q< V', $bytes;
        return [ $domain, $server, $number ];
    }
    if ( $type == GTID_EVENT ) {
        my ( $uuid, $number ) = unpack 'x20 a16 Q<', $bytes;
        state( $last_uuid, $last_text );
        ( $last_uuid, $last_text ) = ( $uuid, _uuid_text($uuid) ) if $uuid ne ( $last_uuid // q{} );
        return [ $last_text, $number ];
    }
    return undef if $type != TAGGED_GTID_EVENT;
    my @fields = _tagged_fields($bytes);
    return [ _origin( @fields[ TAGGED_UUID_FIELD, TAGGED_TAG_FIELD ] ), $fields[TAGGED_NUMBER_FIELD] >> 1 ];    # signed
}

sub gtid_text ($gtid) {
    return join @$gtid == 3 ? '-' : ':', @$gtid;
}

sub mariadb_flags ($bytes) {
    return vec $bytes, HEADER_LENGTH + 12, 8;
}

# The length of the whole transaction, which MySQL records from 8.0 on; 0 if the event does not say.
sub transaction_length ($bytes) {
    return ( _tagged_fields($bytes) )[TAGGED_LENGTH_FIELD] // 0 if vec( $bytes, 4, 8 ) == TAGGED_GTID_EVENT;
    my $at = HEADER_LENGTH + 42 + 7;
    return 0 if length $bytes <= $at;
    $at += 7 if vec( $bytes, $at - 1, 8 ) & 0x80;    # a second commit time follows the first
    my $first = vec $bytes, $at, 8;
    my $width = { 252 => 2, 253 => 3, 254 => 8 }->{$first} // return $first;
    return _integer( substr $bytes, $at + 1, $width );
}

# The GTIDs written before a binlog began, as a list of sets; none if its header does not say.
# MariaDB gets a set for each server in each domain, since one set keeps only a domain's newest.
sub earlier_gtids ($file) {
    my $format = $file->format                                                                                // return;
    my $event  = $file->event_at( $format->end, $format->checksums )                                          // return;
    my $name   = { PREVIOUS_GTIDS_EVENT, 'Previous_gtids', GTID_LIST_EVENT, 'Gtid_list' }->{ $event->{type} } // return;
    my $length = $event->{length} - HEADER_LENGTH;
    $file->fault( $event->{offset}, "this $name event of $length bytes is too long to be read" )
        if $length > LONGEST_GTID_SET;
    my $body = $file->bytes( $event->{offset} + HEADER_LENGTH, $length );
    my $sets =
        $event->{type} == GTID_LIST_EVENT ? _gtid_list($body) : eval { [ MasterHA::Node::Gtid::MySQL->decode($body) ] };
    return @{ $sets // $file->fault( $event->{offset}, "corrupt $name event" ) };
}

sub _gtid_list ($body) {
    my $count = 0x0fffffff & _integer( substr $body, 0, 4 );
    return undef if length $body < 4 + 16 * $count;
    return [ map { gtid_set('mariadb')->add( unpack 'V V Q<', $_ ) } unpack "x4 (a16)$count", $body ];
}

# A tagged event is a version, a size, the last field that must be understood, and then numbered fields.
sub _tagged_fields ($bytes) {
    my $rest = substr $bytes, HEADER_LENGTH, TAGGED_FIELD_BYTES;
    _take_number( \$rest ) for 1 .. 3;
    my @fields;
    while ( length $rest && !defined $fields[TAGGED_LENGTH_FIELD] ) {
        my $field = _take_number( \$rest );
        last if $field > TAGGED_LENGTH_FIELD;
        $fields[$field] =
              $field == TAGGED_UUID_FIELD ? pack( 'C*', map { _take_number( \$rest ) & 0xff } 1 .. 16 )
            : $field == TAGGED_TAG_FIELD  ? _take_string( \$rest )
            :                               _take_number( \$rest );
    }
    return @fields;
}

# The count of low bits set in the first byte says how many more bytes follow.
sub _take_number ($rest) {
    my ( $first, $width ) = ( ord $$rest, 1 );
    $width++ while $first >> ( $width - 1 ) & 1;
    my $bytes = substr $$rest, 0, $width, q{};
    return $width > 8 ? _integer( substr $bytes, 1 ) : _integer($bytes) >> $width;
}

sub _take_string ($rest) {
    my $length = _take_number($rest);
    return substr $$rest, 0, min( $length, length $$rest ), q{};
}

sub _integer ($bytes) {
    return unpack 'Q<', pack 'a8', $bytes;
}

sub _origin ( $uuid, $tag ) {
    return join ':', _uuid_text($uuid), length $tag ? $tag : ();
}

sub _uuid_text ($uuid) {
    return join '-', unpack 'H8 H4 H4 H4 H12', $uuid;
}

1;
