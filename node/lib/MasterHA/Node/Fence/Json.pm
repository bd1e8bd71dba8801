package MasterHA::Node::Fence::Json;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';

use MasterHA::Node::Frame qw(is_number);

our @EXPORT_OK = qw(to_json from_json);

# JSON with bytes for strings. A minimal RHEL host has no JSON::PP. What we only pass on (true, false, fractions and
# huge numbers) is kept as a reference to its text.

my %UNESCAPED = ( b => "\b", f => "\f", n => "\n", r => "\r", t => "\t" );

sub to_json ($value) {
    return 'null' if !defined $value;
    my $kind = ref $value;
    return '{' . join( ',', map { _quoted($_) . ':' . to_json( $value->{$_} ) } sort keys %$value ) . '}'
        if $kind eq 'HASH';
    return '[' . join( ',', map { to_json($_) } @$value ) . ']' if $kind eq 'ARRAY';
    return $kind ? $$value : is_number($value) ? "$value" : _quoted($value);
}

# Dies if the text is anything else.
sub from_json ($text) {
    my $value = _value( \$text );
    return $text =~ /\G\s*\z/gc ? $value : die "not JSON\n";
}

sub _value ($text) {
    return _string($1)              if $$text =~ /\G\s*"((?:[^"\\]++|\\.)*+)"/gcs;
    return undef                    if $$text =~ /\G\s*null/gc;
    return 0 + $1                   if $$text =~ /\G\s*(-?[0-9]{1,18})(?![0-9.eE])/gc;
    return \"$1"                    if $$text =~ /\G\s*(true|false|-?[0-9][-+0-9.eE]*)/gc;
    return [ _items( $text, ']' ) ] if $$text =~ /\G\s*\[/gc;
    return { _items( $text, '}' ) } if $$text =~ /\G\s*\{/gc;
    die "not JSON\n";
}

sub _items ( $text, $end ) {
    my @items;
    until ( $$text =~ /\G\s*\Q$end\E/gc ) {
        die "not JSON\n" if @items && $$text !~ /\G\s*,/gc;
        push @items, _value($text);
        push @items, $$text =~ /\G\s*:/gc ? _value($text) : die "not JSON\n" if $end eq '}';
    }
    return @items;
}

sub _string ($escaped) {
    return $escaped =~ s{((?:\\u[0-9a-fA-F]{4})+)|\\(.)}{defined $2 ? $UNESCAPED{$2} // $2 : _utf8_of($1)}gesr;
}

sub _utf8_of ($escapes) {
    my $characters = join '', map { chr hex } $escapes =~ /u(....)/g;
    $characters =~
        s/([\x{D800}-\x{DBFF}])([\x{DC00}-\x{DFFF}])/chr 0x10000 + ( ord($1) - 0xD800 ) * 0x400 + ord($2) - 0xDC00/ge;
    utf8::encode($characters);
    return $characters;
}

sub _quoted ($bytes) {
    return '"' . $bytes =~ s/(["\\])/\\$1/gr =~ s/([\x00-\x1f])/sprintf '\u%04x', ord $1/ger . '"';
}

1;
