package MasterHA::Json;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use JSON::PP ();

our @EXPORT_OK = qw(comparable decode_bytes);

# Reads the JSON that we write, whose strings are bytes. JSON::PP marks them as characters, and a driver, a file name or
# a hook's argument would then get each byte encoded once more.

my $JSON = JSON::PP->new->latin1;

sub decode_bytes ($text) {
    return _as_bytes( $JSON->decode($text) );
}

# Whether a value is a number does not survive every journey, so data is compared as this text.
sub comparable ($value) {
    return '{' . join( ',', map { comparable($_) } %$value{ sort keys %$value } ) . '}' if ref $value eq 'HASH';
    return '[' . join( ',', map { comparable($_) } @$value ) . ']'                      if ref $value eq 'ARRAY';
    return defined $value ? length($value) . ":$value" : 'null';
}

sub _as_bytes ($value) {
    return { map { _as_bytes($_) } %$value }             if ref $value eq 'HASH';
    return [ map { _as_bytes($_) } @$value ]             if ref $value eq 'ARRAY';
    utf8::downgrade( $value, 1 ) or utf8::encode($value) if utf8::is_utf8($value);
    return $value;
}

1;
