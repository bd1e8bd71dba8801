package MasterHA::Node::Frame;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';

our @EXPORT_OK = qw(frame take_frame encode decode is_number
    GREETING PROTOCOL CHUNK_SIZE REQUEST DATA UPLOAD_END PROGRESS RESULT FAILURE);

# The node prints GREETING, PROTOCOL and a newline; whatever comes before that is a shell profile's noise.
# Frames follow: a type, the number of the request, a length, a payload. Requests are answered one by one, in order.
use constant {
    GREETING => "\0masterha_node session ",
    PROTOCOL => 1,

    REQUEST    => 'Q',    # to the node: [ name, arguments, whether an upload follows ]
    DATA       => 'D',    # either way: bytes of a stream
    UPLOAD_END => 'Z',    # to the node: empty, or why the upload was given up
    PROGRESS   => 'P',    # to the manager: facts
    RESULT     => 'R',    # to the manager: the answer
    FAILURE    => 'F',    # to the manager: why the request died

    HEADER_SIZE => 9,
    CHUNK_SIZE  => 128 * 1024,
    MAX_PAYLOAD => 64 * 1024 * 1024,
};

sub frame ( $type, $id, $payload ) {
    die 'a message of ' . length($payload) . " bytes is too large for the session\n" if length $payload > MAX_PAYLOAD;
    return pack 'a N N/a*', $type, $id, $payload;
}

# Removes the first frame from the buffer and returns its type, id and payload, or nothing while it is incomplete.
sub take_frame ($buffer) {
    return if length $$buffer < HEADER_SIZE;
    my ( $type, $id, $length ) = unpack 'a N N', $$buffer;
    die "something else is writing into the session\n" if $type !~ /[QDZPRF]/ || $length > MAX_PAYLOAD;
    return                                             if length $$buffer < HEADER_SIZE + $length;
    substr $$buffer, 0, HEADER_SIZE, '';
    return ( $type, $id, substr $$buffer, 0, $length, '' );
}

# JSON's data model, but with bytes for strings. JSON::PP would cost 20 ms a login and a millisecond a request,
# and it returns text, which Perl re-encodes when it is used as a file name.
sub encode ($value) {
    return 'u' if !defined $value;
    my $kind = ref $value;
    return pack 'a (N/a*)*', 'h', map { ( _bytes($_), encode( $value->{$_} ) ) } keys %$value if $kind eq 'HASH';
    return pack 'a (N/a*)*', 'a', map { encode($_) } @$value                                  if $kind eq 'ARRAY';
    return $value ? 'n1' : 'n0'                              if $kind eq 'JSON::PP::Boolean';
    die "a $kind reference cannot travel over the session\n" if $kind;
    return is_number($value) ? "n$value" : 's' . _bytes($value);
}

sub decode ($bytes) {
    my $kind = substr $bytes, 0, 1, '';
    return $bytes     if $kind eq 's';
    return 0 + $bytes if $kind eq 'n';
    return undef      if $kind eq 'u';
    my @parts = unpack '(N/a*)*', $bytes;
    return [ map { decode($_) } @parts ]            if $kind eq 'a';
    die "a garbled message came over the session\n" if $kind ne 'h' || @parts % 2;
    my %hash = @parts;
    $_ = decode($_) for values %hash;
    return \%hash;
}

# Numbers stay numbers, since answers end up in JSON reports. "&" works on digits only if an operand is a number.
sub is_number ($value) {
    no warnings 'numeric';    ## no critic (ProhibitNoWarnings)
    return !utf8::is_utf8($value) && length( ( my $empty = '' ) & $value ) && 0 + $value eq $value;
}

sub _bytes ($string) {
    utf8::downgrade( $string, 1 ) or utf8::encode($string);
    return $string;
}

1;
