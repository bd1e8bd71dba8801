package MasterHA::Report::Fields;
use v5.26;
use warnings;
use experimental 'signatures';

use Encode ();
use Exporter 'import';
use JSON::PP ();

our @EXPORT_OK = qw(texts numbers flags as_text as_bytes server_name);

# Copies named fields out of the state files, each with one type. Unknown stays undef, and nothing unnamed gets out.

sub texts ( $from, @names ) {
    return map { $_ => as_text( $from->{$_} ) } @names;
}

sub numbers ( $from, @names ) {
    return map { $_ => defined $from->{$_} ? 0 + $from->{$_} : undef } @names;
}

sub flags ( $from, @names ) {
    return map { $_ => !defined $from->{$_} ? undef : $from->{$_} ? JSON::PP::true : JSON::PP::false } @names;
}

# A server's id has its address. People know it by this.
sub server_name ($server) {
    my $host = as_text( $server->{hostname} ) // return undef;
    return ( $host =~ /:/ ? "[$host]" : $host ) . ":$server->{port}";
}

# The manager's strings are bytes. Those that are not UTF-8 become U+FFFD.
sub as_text ($bytes) {
    return undef if !defined $bytes;
    my $text = "$bytes";
    return $text =~ /[^\0-\x7f]/ && utf8::downgrade( $text, 1 ) ? Encode::decode( 'UTF-8', $text ) : $text;
}

# The way back, for print_json: all strings in $data as UTF-8.
sub as_bytes ($data) {
    return JSON::PP->new->decode( JSON::PP->new->utf8->encode( [$data] ) )->[0];
}

1;
