package MasterHA::Node::Log::Landmark;
use v5.26;
use warnings;
use experimental 'signatures';

# Finds a transaction boundary near a wanted position without reading what lies before it.

use Exporter 'import';
use List::Util                 qw(max min);
use MasterHA::Node::Log::Event qw(:all);

our @EXPORT_OK = qw(nearest_boundary);

use constant { NEAR => 1 << 12, FAR => 1 << 19 };

# The type byte of a GTID or Xid event, then a server id and a length below 256.
my $LANDMARK = do {
    my $types = join q{}, map { sprintf '\x%02x', $_ } XID_EVENT, GTID_EVENT, ANONYMOUS_GTID_EVENT, TAGGED_GTID_EVENT,
        MARIADB_GTID_EVENT;
    qr/[$types](?=.{5}\0\0\0)/s;
};

# $known is a boundary { offset, pos } in $file. Returns the boundary to walk from to reach master position $pos
# (undef: the end of the file): the start of a GTID event or the end of an Xid just before it, or else $known.
# A landmark counts only if its end_log_pos is as far from its offset as at $known, and its checksum is right.
sub nearest_boundary ( $file, $known, $pos, $checksums ) {
    my $shift  = $known->{pos} - $known->{offset};
    my $target = defined $pos ? min( $pos - $shift, $file->size ) : $file->size;
    return $known if $target <= $known->{offset};
    for my $distance ( NEAR, FAR ) {
        my $base  = max( $known->{offset}, $target - $distance );
        my $bytes = $file->bytes( $base, $target - $base + 256 );
        my @candidates;
        push @candidates, $-[0] - 4 while $bytes =~ /$LANDMARK/g;
        for my $at ( reverse grep { $_ >= 0 } @candidates ) {
            my $boundary = _boundary( substr( $bytes, $at, 256 ), $base + $at + $shift, $checksums ) // next;
            return { offset => $boundary - $shift, pos => $boundary } if $boundary - $shift <= $target;
        }
        last if $base == $known->{offset};
    }
    return $known;
}

sub _boundary ( $bytes, $pos, $checksums ) {
    return undef if length $bytes < HEADER_LENGTH;
    my ( $type, $length, $end ) = @{ parse_header($bytes) }{qw(type length end_log_pos)};
    return undef if $length > length $bytes || $length < HEADER_LENGTH + 8;
    return undef if $end != ( ( $pos + $length ) & POSITION_MASK );
    return undef if $checksums && !has_valid_crc( substr $bytes, 0, $length );
    return $type == XID_EVENT ? $pos + $length : $pos;
}

1;
