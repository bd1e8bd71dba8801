package MasterHA::Node::Feed::Wire;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use MasterHA::Node::Clock      qw(now seconds_left);
use MasterHA::Node::Log::Event qw(HEADER_LENGTH);

use constant {
    MAX_PAYLOAD   => 0xFF_FFFF,
    MAX_COMMAND   => 4 << 20,                       # a replica's longest packet is its GTID set
    FLUSH_SIZE    => 256 << 10,
    HUNG_UP       => "the replica has hung up\n",
    AUTOCOMMIT    => 2,
    LENGTH_OFFSET => 9,                             # in an event's header
};

# The server's end of a connection: MySQL's packets, written through a buffer.

sub new ( $class, $socket ) {
    return bless { socket => $socket, sequence => 0, out => q{} }, $class;
}

sub receive ( $self, $seconds ) {
    $self->flush;
    my $deadline = now() + $seconds;
    my $header   = unpack 'V', $self->_read( 4, $deadline );
    my $length   = $header & MAX_PAYLOAD;
    die HUNG_UP if $length > MAX_COMMAND;
    $self->{sequence} = ( $header >> 24 ) + 1;
    return $self->_read( $length, $deadline );
}

sub send ( $self, $payload ) {
    $self->{out} .= pack( 'V', length($payload) | ( $self->{sequence}++ & 0xFF ) << 24 ) . $payload;
    $self->flush if length $self->{out} >= FLUSH_SIZE;
    return;
}

# Sends the whole events at the start of $bytes (less than a full packet), and returns their length. The hot loop.
sub send_events ( $self, $bytes ) {
    my ( $at, $size, $sequence, $out ) = ( 0, length $bytes, $self->{sequence}, q{} );
    while ( $at + HEADER_LENGTH <= $size ) {
        my $length = unpack 'V', substr $bytes, $at + LENGTH_OFFSET, 4;
        last if $at + $length > $size;
        $out .= pack( 'V x', $length + 1 | ( $sequence++ & 0xFF ) << 24 ) . substr $bytes, $at, $length;
        $at += $length;
    }
    $self->{sequence} = $sequence;
    $self->{out} .= $out;
    $self->flush if length $self->{out} >= FLUSH_SIZE;
    return $at;
}

# A payload of any size, which send_part then delivers bit by bit.
sub begin ( $self, $length ) {
    $self->{unannounced} = $length;
    $self->_next_packet;
    return;
}

sub send_part ( $self, $bytes ) {
    while ( length $bytes ) {
        my $part = substr $bytes, 0, $self->{room}, q{};
        $self->{out} .= $part;
        $self->{room} -= length $part;
        $self->_next_packet if !$self->{room} && $self->{continues};
    }
    $self->flush if length $self->{out} >= FLUSH_SIZE;
    return;
}

sub is_inside_packet ($self) {
    return !!$self->{room};
}

sub send_ok ($self) {
    return $self->send( pack 'C C C v v', 0, 0, 0, AUTOCOMMIT, 0 );
}

sub send_error ( $self, $code, $message ) {
    return $self->send( pack( 'C v', 0xFF, $code ) . '#HY000' . substr $message, 0, 500 );
}

# A result set of short strings; undef is NULL.
sub send_rows ( $self, $columns, @rows ) {
    my $end = pack 'C v v', 0xFE, 0, AUTOCOMMIT;
    $self->send( pack 'C', scalar @$columns );
    $self->send( pack '(C/a)6 C v V C v C x2', 'def', (q{}) x 3, $_, q{}, 12, 33, 255, 0xFD, 0, 0 ) for @$columns;
    $self->send($end);
    $self->send( join q{}, map { defined ? pack 'C/a', $_ : "\xFB" } @$_ ) for @rows;
    return $self->send($end);
}

# A replica whose relay log is full may stop reading for any time; if it ends, the kernel tells us.
sub flush ($self) {
    while ( length $self->{out} ) {
        my $written = syswrite( $self->{socket}, $self->{out} ) // ( $!{EINTR} ? 0 : die HUNG_UP );
        substr $self->{out}, 0, $written, q{};
    }
    return;
}

# Lets $seconds pass, unless the replica hangs up.
sub idle ( $self, $seconds ) {
    $self->flush;
    my $deadline = now() + $seconds;
    while ( $self->_is_readable($deadline) ) {
        sysread $self->{socket}, my $ignored, 4096 or die HUNG_UP;
    }
    return;
}

# A full packet says that another follows, even an empty one.
sub _next_packet ($self) {
    my $length = $self->{unannounced} < MAX_PAYLOAD ? $self->{unannounced} : MAX_PAYLOAD;
    $self->{out} .= pack 'V', $length | ( $self->{sequence}++ & 0xFF ) << 24;
    $self->{unannounced} -= $length;
    @$self{qw(room continues)} = ( $length, $length == MAX_PAYLOAD );
    return;
}

sub _read ( $self, $length, $deadline ) {
    my $bytes = q{};
    while ( length $bytes < $length ) {
        $self->_is_readable($deadline) or die HUNG_UP;
        sysread $self->{socket}, $bytes, $length - length $bytes, length $bytes or die HUNG_UP;
    }
    return $bytes;
}

sub _is_readable ( $self, $deadline ) {
    while ( my $seconds = seconds_left($deadline) ) {
        vec( my $readable = q{}, fileno $self->{socket}, 1 ) = 1;
        return 1 if select( $readable, undef, undef, $seconds ) > 0;
    }
    return 0;
}

1;
