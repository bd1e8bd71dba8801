package MasterHA::Config::Value;
use v5.26;
use warnings;
use experimental 'signatures';
use re '/a';    # values are bytes, and \xA0 is half a letter rather than a blank

use Exporter 'import';
use MasterHA::Config::CommandLine qw(without_comment);
use Socket                        qw(AF_INET AF_INET6 inet_ntop inet_pton);

our @EXPORT_OK = qw(parse_value);

# Each takes non-empty text and the parameter, and returns the value and any warnings, or dies with the cause.
my %PARSER = (
    text          => \&_text,
    path          => sub ( $text, $ ) { $text },
    absolute_path => \&_absolute_path,
    path_list     => sub ( $text, $ ) { $text =~ s/\s+//gr },
    secret        => sub ( $text, $ ) { $text },
    command       => \&_command,
    options       => sub ( $text, $ ) { $text =~ tr/'"//dr },
    host          => \&_host,
    login         => \&_login,
    boolean       => \&_boolean,
    choice        => \&_choice,
    port          => sub ( $text, $ ) { _whole_number( $text, 65_535 ) },
    count         => sub ( $text, $ ) { _whole_number( $text, 1_000_000 ) },
    seconds       => \&_seconds,

    address_with_prefix => \&_address_with_prefix,
    interface           => \&_interface,
    listen_address      => \&_listen_address,
);

# A # cannot be part of these, so it can only start a comment.
my %IS_ONE_WORD =
    map { $_ => 1 } qw(host login boolean choice port count seconds address_with_prefix interface listen_address);

# Returns the value (undef for an empty one) and warnings. Messages continue a sentence that starts with the key.
sub parse_value ( $parameter, $text ) {
    my $type = $parameter->{type};
    ( $text, my @of_comment ) = _uncomment( $text, $type );
    die "has a control character. Retype it.\n" if $text =~ ( $type eq 'secret' ? qr/\0/ : qr/[\0-\x08\x0a-\x1f\x7f]/ );

    ( $text, my @warnings ) = _unquote( $text, $type );
    $text =~ s/\A\s+|\s+\z//g             if $IS_ONE_WORD{$type};
    return $type eq 'boolean' ? 0 : undef if $text eq '';
    return ( $PARSER{$type}->( $text, $parameter ), @of_comment, @warnings );
}

# Names, labels and passwords can hold anything, so they lose nothing.
sub _uncomment ( $text, $type ) {
    return $text                           if $type eq 'secret' || $type eq 'text';
    return without_comment($text)          if $type eq 'command';
    return $text =~ s/(?:\A|\s+)[#;].*//sr if $IS_ONE_WORD{$type};

    my ($value) = $text =~ /\A("[^"]*"|'[^']*')\s+[#;]/;
    return $value if defined $value;
    return $text  if $text =~ /\A["'].*["']\z/s || $text !~ /(?:\A|\s)[#;]/;
    return ( $text,
        'looks as if it ends in a comment, but that whole path exists and is used. Quote it, or rename it.' )
        if $type eq 'path' && $text !~ /[\0\n]/ && -e $text;
    return $text =~ s/(?:\A|\s+)[#;].*//sr;
}

# Unless it is whole, our arguments are appended to it, so nothing may end the command before them.
sub _command ( $text, $parameter ) {
    $text = without_comment($text) =~ s/(?<!\\)\s*;\s*\z//r;
    return undef if $text !~ /\S/;
    return ( $text, "ends in '$1', so the command does not get its arguments. Remove that." )
        if !$parameter->{is_whole} && $text =~ /(?<!\\)([&|\\]|(?<=\s)#)\s*\z/;
    return $text;
}

sub _unquote ( $text, $type ) {
    return $text if $type eq 'options' || $type eq 'command' && $text =~ /\A(["'])(?:(?!\1).)*(?!\1)\S\1\s/;
    my ( $opening, $inner, $closing ) = $text =~ /\A(["'])(.*)(["'])\z/s;
    my @warnings;
    push @warnings, 'opens and closes with different quotes; both are dropped. Make them match.'
        if $opening && $opening ne $closing;
    $text = $inner              if $opening;
    return ( $text, @warnings ) if $type eq 'command';

    push @warnings, 'has typographic quotes, which count as part of the value. Use plain quotes.'
        if !$opening && $text =~ /\A\xE2\x80[\x98\x9C]/;
    push @warnings, 'ends in a quote. It is kept, whereas MHA dropped it. If it belongs there, quote the whole value.'
        if !$opening && $text =~ /["']\z/;
    return ( $text, @warnings );
}

sub _text ( $text, $ ) {
    return $text if $text !~ /\s#/;
    return ( $text, 'contains " #", which is part of the value. Start a comment with " ; ", or give it its own line.' );
}

sub _absolute_path ( $text, $ ) {
    die "must be an absolute path, not '$text'. Start it with /.\n" if $text !~ m{\A/};
    die "must name a file, not the directory '$text'.\n"            if $text =~ m{/\z};
    return $text;
}

sub _host ( $text, $ ) {
    $text =~ s/\A\[(.*:.*)\]\z/$1/;
    die "must not include a port, as '$text' does. Give the port on a line of its own.\n" if $text =~ /\A[^:]+:\d+\z/;
    return $text if $text =~ /\A[\w:][\w.:%-]{0,254}\z/;
    die "must be a host name or an IP address, not '" . _visible($text) . "'.\n";
}

sub _address_with_prefix ( $text, $ ) {
    my ( $address, $prefix ) = $text =~ m{\A([\da-f.:]+)/([1-9]\d*)\z}i;
    my $family = $text =~ /:/ ? AF_INET6 : AF_INET;
    my $packed = inet_pton( $family, $address // '' );
    return inet_ntop( $family, $packed ) . "/$prefix" if $packed && $packed =~ /[^\0]/ && $prefix <= 8 * length $packed;
    die "must be an IP address with its prefix length, such as 192.0.2.10/24, not '" . _visible($text) . "'.\n";
}

sub _interface ( $text, $ ) {
    return $text if $text =~ /\A\w[\w.-]{0,14}\z/;
    die "must be the name of a network interface, such as eth0 (no alias such as eth0:1), not '"
        . _visible($text) . "'.\n";
}

# Always ADDRESS:PORT afterwards.
sub _listen_address ( $text, $ ) {
    my ( $address, $port ) = $text =~ /\A(?:([\d.]+|\[[\da-f.:]+\]):)?(\d+)\z/i;
    $address //= '127.0.0.1';
    my $is_address = $address =~ /\A\[(.*)\]\z/ ? inet_pton( AF_INET6, $1 ) : inet_pton( AF_INET, $address );
    return "$address:" . ( 0 + $port ) if $is_address && $port && $port >= 1 && $port <= 65_535;
    die "must be a port, or an IP address and a port, such as 9306, 0.0.0.0:9306 or [::1]:9306, not '"
        . _visible($text) . "'.\n";
}

sub _login ( $text, $ ) {
    return $text if $text =~ /\A[^\s-]\S*\z/;
    die "must be a login name, not '$text'.\n";
}

sub _boolean ( $text, $parameter ) {
    return 0 if $text =~ /\A0\z/ || $parameter->{is_new} && $text =~ /\A(?:no|off|false)\z/i;
    return 1 if $text =~ /\A(?:[1-9]\d*|yes|on|true)\z/i;
    return ( 0, "is '$text', which is read as 0. MHA knows only 0 and 1, and may have taken it for 1. Write 0." )
        if $text =~ /\A(?:no|off|false)\z/i;
    die "must be 0 or 1, not '" . _visible($text) . "'.\n";
}

sub _choice ( $text, $parameter ) {
    my @choices = $parameter->{choices}->@*;
    my ($choice) = grep { lc eq lc $text =~ tr/-/_/r } @choices;
    return $choice // ( $parameter->{aliases} // {} )->{ lc $text }
        // die 'must be one of ' . join( ', ', @choices ) . ", not '" . _visible($text) . "'.\n";
}

sub _whole_number ( $text, $maximum ) {
    return 0 + $text if $text =~ /\A\d+\z/ && $text >= 1 && $text <= $maximum;
    die "must be a whole number from 1 to $maximum, not '" . _visible($text) . "'.\n";
}

sub _seconds ( $text, $ ) {
    return 0 + $text if $text =~ /\A(?:\d+(?:\.\d*)?|\.\d+)\z/ && $text >= 0.001 && $text <= 1e9;
    die "must be a positive number of seconds, such as 3 or 0.5, not '" . _visible($text) . "'.\n";
}

# These types are ASCII, and the culprit is often a character that an editor does not show.
sub _visible ($text) {
    return substr( $text, 0, 80 ) =~ s/([^ -~])/sprintf '\x%02X', ord $1/ger;
}

1;
