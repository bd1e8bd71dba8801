package MasterHA::Node::Probe::Handshake;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';

our @EXPORT_OK = qw(take_packet reply_to describe_greeting greeting_offers_tls);

# A server counts each handshake that is dropped, and blocks the host at max_connect_errors. A witness is a replica,
# which could then not reconnect. A refused login is not counted, so a knock logs in as a user that does not exist.
use constant USER => 'masterha_knock';

use constant {
    GREETING => 0x0a,
    OK       => 0x00,
    ERROR    => 0xff,
    COM_QUIT => 0x01,
    SWITCH   => 0xfe,

    # LONG_PASSWORD, PROTOCOL_41, SECURE_CONNECTION, PLUGIN_AUTH
    CAPABILITIES => 0x1 | 0x200 | 0x8000 | 0x8_0000,
    CLIENT_SSL   => 0x800,
    LATIN1       => 8,
    MAX_PACKET   => 2048,
    MAX_SEQUENCE => 8,
};

# For a user that does not exist, MariaDB plays the plugin of one that does. These two count an empty answer as a broken
# handshake, but not one of a signature's length.
my %ANSWER_TO = map { $_ => "\x01" x 64 } qw(client_ed25519 parsec);

# Removes a whole packet from the buffer and returns { sequence, type, body }. Dies if this is no MySQL server.
sub take_packet ($buffer) {
    return undef if length $$buffer < 5;
    my ( $header, $type ) = unpack 'V C', $$buffer;
    my ( $length, $sequence ) = ( $header & 0xff_ffff, $header >> 24 );
    die "not a MySQL handshake\n"
        if !$length
        || $length > MAX_PACKET
        || $sequence > MAX_SEQUENCE
        || !$sequence && $type != GREETING && $type != ERROR;
    return undef if length $$buffer < 4 + $length;
    return { sequence => $sequence, type => $type, body => substr( substr( $$buffer, 0, 4 + $length, '' ), 5 ) };
}

# The next packet of a login with an empty password, or undef when the server has had its say.
sub reply_to ($packet) {
    my ( $type, $next ) = ( $packet->{type}, $packet->{sequence} + 1 );
    return undef if $type == ERROR;
    return _packet( 0,     chr COM_QUIT ) if $type == OK;    # an anonymous account let us in
    return _packet( $next, $ANSWER_TO{ unpack 'Z*', $packet->{body} } // '' ) if $type == SWITCH;
    return _packet( $next, '' )                                               if $type != GREETING;

    my ($plugin) = $packet->{body} =~ /\0([a-z0-9_]+)\0?\z/;
    return _packet( $next, pack 'V V C x23 Z* C Z*', CAPABILITIES, MAX_PACKET, LATIN1, USER, 0, $plugin // '' );
}

sub describe_greeting ($packet) {
    my $text =
        $packet->{type} == ERROR
        ? sprintf( 'error %d: %s', map { $_ // 0 } unpack 'v a*', $packet->{body} ) =~ s/: #[0-9A-Z]{5}/: /r
        : 'greeting from ' . unpack( 'Z*', $packet->{body} ) =~ s/\A5[.]5[.]5-//r;
    return $text =~ tr/ -~/?/cr;
}

# Undef for an error in place of the greeting. The capabilities follow the version, the session id and 9 bytes of salt.
sub greeting_offers_tls ($packet) {
    my ($capabilities) = $packet->{type} == GREETING && $packet->{body} =~ /\A[^\0]*\0.{13}(..)/s ? unpack 'v', $1 : ();
    return !defined $capabilities ? undef : $capabilities & CLIENT_SSL ? 1 : 0;
}

sub _packet ( $sequence, $payload ) {
    return pack( 'V', length($payload) | $sequence << 24 ) . $payload;
}

1;
