package MasterHA::Node::Log::Landmark;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# Finds a transaction boundary near a wanted position without reading what lies before it. A landmark is the start of
# a GTID event or the end of an Xid. A boundary is { offset, pos }; its shift is the difference between the two.

use Compress::Raw::Zlib ();
use Exporter 'import';
use List::Util                 qw(first max min);
use MasterHA::Node::Log::Event qw(:all);

our @EXPORT_OK = qw(nearest_boundary nearest_relay_boundary last_landmark);

use constant { NEAR => 1 << 12, FAR => 1 << 19, SHORT_WALK => 1 << 24, LONGEST_LANDMARK => 255 };

# The type byte, then a server id and a length that fits one byte.
my $LANDMARK = do {
    my $types = join q{}, map { sprintf '\x%02x', $_ } XID_EVENT, GTID_EVENT, ANONYMOUS_GTID_EVENT, TAGGED_GTID_EVENT,
        MARIADB_GTID_EVENT;
    qr/[$types](?=.{5}\0\0\0)/s;
};

# The boundary to walk from to reach master position $pos (undef: the end of the file): the last landmark up to there
# that has the shift of the $known boundary, or else $known itself. Inside or behind a large transaction there is none
# nearby, and we bisect.
sub nearest_boundary ( $file, $known, $pos, $checksums ) {
    my $shift  = $known->{pos} - $known->{offset};
    my $target = defined $pos ? min( $pos - $shift, $file->size ) : $file->size;
    for my $distance ( $target > $known->{offset} ? ( NEAR, FAR ) : () ) {
        my $base = max( $known->{offset}, $target - $distance );
        for my $offset ( reverse _candidates( $file, $base, $target ) ) {
            my $landmark = _landmark( $file, $offset, $checksums ) // next;
            next if $landmark->{offset} > $target || !_has_shift( $landmark, $shift );
            return { offset => $landmark->{offset}, pos => $landmark->{offset} + $shift };
        }
    }
    return $known if !$checksums || $target - $known->{offset} < SHORT_WALK;
    my $found = _bisect( $file, $known, $target + $shift );
    return $known if $found == $known || $found->{offset} > $target || !_has_shift( $found, $shift );
    return { offset => $found->{offset}, pos => $found->{offset} + $shift };
}

# In a relay log the shift grows wherever the master left something out, as MariaDB does with every Annotate_rows
# unless the replica logs its updates. Then we bisect. A user's data can look like events, so what that finds counts
# only if sound events lead from it to the end of the file.
sub nearest_relay_boundary ( $file, $known, $pos, $checksums ) {
    my ($final) = map { _landmark( $file, $_, 1 ) // () }
        reverse _candidates( $file, max( $known->{offset}, $file->size - NEAR ), $file->size );
    return nearest_boundary( $file, $known, $pos, $checksums )
        if !$checksums || $final && _has_shift( $final, $known->{pos} - $known->{offset} );
    my $found = _bisect( $file, $known, $pos );
    return $known if $found->{offset} - $known->{offset} < $file->size - $found->{offset};    # walking is cheaper
    return _leads_to_end( $file, $found->{offset} ) ? $found : $known;
}

# The offset of the last landmark's event, if one lies near the end of the file and sound events lead from it to there.
sub last_landmark ($file) {
    return first { _landmark( $file, $_, 1 ) && _leads_to_end( $file, $_ ) }
        reverse _candidates( $file, max( 0, $file->size - NEAR ), $file->size );
}

sub _has_shift ( $landmark, $shift ) {
    return $landmark->{pos} == ( ( $landmark->{offset} + $shift ) & POSITION_MASK );
}

sub _bisect ( $file, $low, $pos ) {
    my $high = $file->size;
    while ( $high - $low->{offset} > NEAR ) {
        my $middle   = ( $low->{offset} + $high ) >> 1;
        my $landmark = _first_landmark( $file, $middle, min( $high, $middle + 8 * FAR ) );
        if   ( $landmark && $landmark->{pos} <= ( $pos // POSITION_MASK ) ) { $low  = $landmark }
        else                                                                { $high = $middle }
    }
    return $low;
}

sub _first_landmark ( $file, $from, $to ) {
    for ( my $base = $from ; $base < $to ; $base += NEAR ) {
        for my $offset ( _candidates( $file, $base, $base + NEAR ) ) {
            return _landmark( $file, $offset, 1 ) // next;
        }
    }
    return undef;
}

sub _leads_to_end ( $file, $offset ) {
    while ( $offset < $file->size ) {
        my $event = eval { $file->event_at( $offset, 1 ) } // return !!0;
        my ( $buffer, $at )   = $file->window( $offset += $event->{length}, 0 );
        my ( $first,  $size ) = ( $at, length $$buffer );
        while ( $at + HEADER_LENGTH <= $size ) {
            my $length = unpack 'V', substr $$buffer, $at + 9, 4;
            last if $at + $length > $size || Compress::Raw::Zlib::crc32( substr $$buffer, $at, $length ) != CRC_RESIDUE;
            $at += $length;
        }
        $offset += $at - $first;
    }
    return !!1;
}

# The offsets from $from to $to at which a landmark's event may start.
sub _candidates ( $file, $from, $to ) {
    my $bytes = $file->bytes( $from, $to - $from + HEADER_LENGTH );
    my @offsets;
    push @offsets, $from + $-[0] - 4 while $bytes =~ /$LANDMARK/g;
    return grep { $_ >= $from && $_ <= $to } @offsets;
}

sub _landmark ( $file, $offset, $checksums ) {
    my $bytes = $file->bytes( $offset, LONGEST_LANDMARK );
    return undef if length $bytes < HEADER_LENGTH;
    my ( $type, $length, $end ) = unpack 'x4 C x4 V V', $bytes;
    return undef if !$end || $length > length $bytes || $length < HEADER_LENGTH + 8;
    return undef if $checksums && !has_valid_crc( substr $bytes, 0, $length );
    return { offset => $offset + $length, pos => $end } if $type == XID_EVENT;
    return { offset => $offset, pos => ( $end - $length ) % ( POSITION_MASK + 1 ) };
}

1;
