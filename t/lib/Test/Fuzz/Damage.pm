package Test::Fuzz::Damage;
use v5.26;
use warnings;
use experimental 'signatures';

# Damages a log event by event. It then mostly repairs lengths, positions and checksums, so that the damage gets past
# the first check. Nothing here uses the code under test.

use Compress::Raw::Zlib qw(crc32);
use Compress::Zlib      qw(compress);
use Exporter 'import';
use List::Util     qw(min shuffle);
use Test::Logs     qw(split_events);
use Test::Property qw(chance pick);

our @EXPORT_OK = qw(damage_bytes gtid_set_bytes noise number write_damaged);

use constant { HEADER => 'V C V V V v', FORMAT => 15, HOLE => 56 << 20, MEGABYTE => 1 << 20 };

my @FIELDS = qw(time type server_id length end flags);
my @TYPES  = ( 0, 2 .. 5, 13 .. 19, 23, 26 .. 30, 33 .. 35, 38, 40, 42, 160 .. 166, 255 );

# Each takes the events, and the index of one.
my @DAMAGES = (
    ( sub ( $all, $at ) { $all->[$at]{body} = damage_bytes( $all->[$at]{body} ) } ) x 6,
    (
        sub ( $all, $at ) {
            substr( $all->[$at]{body}, rand pick( 4, 30, length $all->[$at]{body} ) ) = q{}
                if length $all->[$at]{body} > 30;
        }
    ) x 2,
    sub ( $all, $at ) { $all->[$at]{body} = noise( rand pick( 1, 10, 40 ) ) },
    ( sub ( $all, $at ) { $all->[$at]{type} = pick(@TYPES) } ) x 3,
    sub ( $all, $at ) { $all->[$at]{flags} ^= pick( 1, 2, 0x20, 0x40, 0x80 ) },
    sub ( $all, $at ) { $all->[$at]{ pick(qw(time server_id)) } = pick( 0, 1, 2, number() ) },
    sub ( $all, $at ) {
        $all->[$at]{claimed_end} = pick( 0, number(), $all->[$at]{end} + pick( -1, 1 ) * int rand 200 );
    },
    sub ( $all, $at ) { $all->[$at]{claimed_length} = number() },
    sub ( $all, $at ) { $all->[$at]{has_crc} ^= 1 },
    sub ( $all, $at ) { splice @$all, $at, pick( 1, 1, 2, 5 ) },
    sub ( $all, $at ) { splice @$all, $at, 0, { %{ pick(@$all) }, was => 0 } },
    sub ( $all, $at ) { @$all[ $at, $at - 1 ] = @$all[ $at - 1, $at ] },
    sub ( $all, $at ) {
        $_->{end} = 0 for grep { chance(0.7) } @$all[ $at .. $#$all ];
    },
    ( sub ( $all, $at ) { %{ $all->[$at] } = ( %{ $all->[$at] }, _invention() ) } ) x 3,
    ( sub ( $all, $at ) { splice @$all, $at, 0, { %{ $all->[$at] }, _invention(), was => 0 } } ) x 3,
    \&_repeat,
    sub ( $all, $at ) { $all->[$at]{hole} = HOLE if chance(0.05) },
);

sub number () {
    return pick( 0 .. 4, 18, 19, 23, 127, 128, 251 .. 255, 1 << 16, 1 << 24, 2**31 - 1, 2**31, 2**32 - 1,
        int rand 2000 );
}

sub _long_number () {
    return pick( number(), 1 << 32, 1 << 56, ( 1 << 63 ) - 1, 1 << 63, ~0 );
}

sub noise ($length) {
    return join q{}, map { chr rand 256 } 1 .. $length;
}

sub damage_bytes ($bytes) {
    my $at    = int rand pick( 8, 48, length $bytes ) % ( 1 + length $bytes );
    my $patch = pick( chr( number() & 255 ), pack( 'V', number() ), pack( 'Q<', _long_number() ), noise( 1 + rand 4 ) );
    substr $bytes, $at, pick( ( length $patch ) x 6, 0, length $bytes ), $patch;
    return $bytes;
}

# As MySQL encodes one: sometimes huge, out of order, or with counts that lie.
sub gtid_set_bytes () {
    my ( $origins, $intervals ) = @{ chance(0.03) ? pick( [ 1, 40_000 ], [ 10_000, 1 ] ) : [ int rand 3, int rand 4 ] };
    my $has_tags = chance(0.3);
    my $count    = chance(0.1) ? _long_number() : $origins;
    my $bytes    = pack 'Q<', $has_tags ? 1 << 56 | $count << 8 | 1 : $count;
    for my $origin ( 1 .. $origins ) {
        my @starts = map { 3 * $_ } 1 .. $intervals;
        @starts = pick( 0, 1 ) ? reverse @starts : shuffle @starts if chance(0.5);
        $bytes .= pack( 'x12 N', $origin ) . ( $has_tags ? pick( "\0", "\2a", "\6:-,", "\xfe" ) : q{} );
        $bytes .= pack 'Q<*', chance(0.1) ? _long_number() : $intervals,
            map { $intervals < 9 && chance(0.3) ? ( _long_number(), _long_number() ) : ( $_, $_ + 1 ) } @starts;
    }
    return $bytes;
}

# The fields of an event that no server would write.
sub _invention () {
    state $bomb = compress( ' ' x ( 8 * MEGABYTE ) );
    my $query = "\0" x 14;
    my $name  = pick(
        ( map { sprintf 'bin.%06d', $_ } 0 .. 7 ),
        'bin.1', 'bin.' . '9' x pick( 10, 20, 400 ),
        'other.000002', 'relay.000003', '../bin.000002', "b\nin.000002", 'bin', q{}
    );
    my $text =
        pick( 'BEGIN', 'COMMIT', 'XA START x', 'CREATE TABLE t', map { $_ x 4000 } '/*', '/**/', '`a', ' ', '#', 'a.' );
    my @kinds = (
        ( sub () { [ 4, pack 'Q< a*', pick( 4, 4, _long_number() ), $name ] } ) x 4,
        sub () { [ 35,  gtid_set_bytes() ] },
        sub () { [ 163, pack( 'V', number() ) . noise( pick( 0, 7, 16, 40 ) ) ] },
        sub () {
            [ 163, chance(0.1) ? pack( 'V (V V Q<)*', 20_000, map { ( $_, 1, 1 ) } 1 .. 20_000 ) : q{} ]
        },
        sub () { [ 165, $query . pack( 'C N', 0x84, number() ) . pick( $bomb, compress($text), noise(9), q{} ) ] },
        sub () { [ 2,   $query . $text ] },
        sub () { [ pick( 19, 33, 34, 40, 42, 162 ), noise( rand 60 ) ] },
    );
    my ( $type, $body ) = @{ pick(@kinds)->() };
    return type => $type,
        body    => $body,
        $type == 4 && chance(0.5) ? ( flags => 0x20, end => 0 ) : ();
}

# Such as a loop of Rotates.
sub _repeat ( $all, $at ) {
    my @loop = grep { length $_->{body} < 999 && !$_->{hole} } @$all[ $at .. min( $#$all, $at + rand 4 ) ];
    return splice @$all, $at, 0, map { +{ %$_, was => 0 } } (@loop) x ( chance(0.05) ? 500 : 2 );
}

# $others are logs whose events may stray in.
sub write_damaged ( $path, $log, @others ) {
    my @events = _parse($log);
    for ( 1 .. pick( 1, 1, 1, 2, 3, 6 ) ) {
        my $at = int rand( chance(0.25) && @events > 3 ? 3 : @events );
        if    ( chance(0.08) ) { splice @events, $at, pick( 0, 1 ), { %{ pick( _parse( pick(@others) ) ) }, was => 0 } }
        elsif (@events)        { pick(@DAMAGES)->( \@events, $at ) }
    }
    unlink $path;
    open my $file, '>:raw', $path or die "Cannot write $path: $!\n";
    print {$file} "\xfebin";
    my ( $shift, $moves_ends ) = ( 0, chance(0.8) );
    for my $event (@events) {
        my $length = 19 + length( $event->{body} ) + ( $event->{hole} // 0 ) + 4 * $event->{has_crc};
        $shift += $length - $event->{was} if $moves_ends && $event->{end};
        $event->{length} = $event->{claimed_length} // $length;
        $event->{end}    = ( $event->{claimed_end} // ( $event->{end} && $event->{end} + $shift ) ) % 2**32;
        _write_event( $file, $event );
    }
    close $file or die "Cannot write $path: $!\n";
    return truncate $path, chance(0.1) ? rand -s $path : -s $path;
}

sub _parse ($log) {
    return map {
        my %event = ( was => length );
        @event{ @FIELDS, 'body' } = unpack HEADER . ' a*', $_;
        $event{has_crc} = $event{type} == FORMAT || crc32($_) == 0x2144df1c ? 1 : 0;
        substr( $event{body}, -4 ) = q{} if $event{has_crc};
        \%event;
    } split_events($log);
}

# The checksum of a format description leaves out its in-use flag.
sub _write_event ( $file, $event ) {
    my $bytes = pack HEADER . ' a*', @$event{ @FIELDS, 'body' };
    print {$file} $bytes;
    vec( $bytes, 17, 8 ) &= 0xfe if $event->{type} == FORMAT;
    my $crc = crc32($bytes);
    if ( my $hole = $event->{hole} ) {
        seek $file, $hole, 1 or die "Cannot seek: $!\n";
        $crc = crc32( "\0" x MEGABYTE, $crc ) for 1 .. $hole / MEGABYTE;
    }
    return $event->{has_crc} && print {$file} pack 'V', chance(0.002) ? 0 : $crc;
}

1;
