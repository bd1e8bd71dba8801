package MasterHA::Config::Document;
use MasterHA::Class;
use re '/a';

# An INI file as a list of lines, from which its exact bytes can be put together again.

use Config::Tiny    ();
use MasterHA::Error qw(fail);
use Types::Standard qw(ArrayRef HashRef Maybe Str);

use constant { MAX_BYTES => 1024 * 1024, MAX_LINE_BYTES => 16 * 1024, MAX_LINES_HELD => 50_000 };

my $UTF8_BOM = "\xEF\xBB\xBF";
my $LINE_END = qr/\r{1,2}\n|\r|\n/;

# No-break and zero-width spaces and stray byte order marks, as they come with text pasted from a web page.
my $BLANK = qr/\s|\xC2\xA0|\xE2\x80[\x8B\xAF]|\xE3\x80\x80|$UTF8_BOM/;

has [qw(path text)] => ( is => 'ro', isa => Str, required => 1 );

# Each has number, text, end and section, and one of: is_header, key and value, problem, or nothing (a comment).
has lines => ( is => 'lazy', isa => ArrayRef [HashRef] );

has bom => ( is => 'ro', isa => Str, default => '' );
has wide_encoding => ( is => 'ro', isa => Maybe [Str] );

sub read ( $class, $path ) {
    open my $handle, '<:raw', $path or fail("Cannot read the config file $path: $!. Check its name and permissions.");
    return $class->from_handle( $handle, $path );
}

sub from_handle ( $class, $handle, $path ) {
    defined CORE::read( $handle, my $bytes, MAX_BYTES + 1 ) or fail("Cannot read the config file $path: $!.");
    fail("$path is larger than 1 MB, which no config file is. Check the file name.") if length $bytes > MAX_BYTES;

    my $encoding = _wide_encoding($bytes);
    $bytes = _recode( $bytes, $encoding, 'UTF-8', $path ) if $encoding;
    fail("$path holds binary data, not text. Check the file name, or save it as UTF-8.") if $bytes =~ /\0/;
    my $bom = $bytes =~ s/\A$UTF8_BOM// ? $UTF8_BOM : '';
    return $class->new( path => $path, text => $bytes, bom => $bom, wide_encoding => $encoding );
}

sub parse ( $class, $text ) {
    return $class->new( path => 'The text', text => $text )->lines->@*;
}

# A function that returns the next line, or undef. A line takes far more memory than its text, so none is kept.
sub line_reader ($self) {
    my ( $text, $number, $section ) = ( $self->text, 0 );
    return sub () {
        $text =~ /\G(?!\z)([^\r\n]*)($LINE_END|\z)/gc or return undef;
        my ( $content, $end ) = ( $1, $2 );
        my %line = _parse_line($content);
        $section = $line{section} if $line{is_header};
        return { %line, number => ++$number, text => $content, end => $end, section => $section };
    };
}

sub _build_lines ($self) {
    my ( $next_line, @lines ) = $self->line_reader;
    while ( my $line = $next_line->() ) {
        fail( $self->path . ' has over 50,000 lines, too many to edit. Check that it is a config file.' )
            if push( @lines, $line ) > MAX_LINES_HELD;
    }
    return \@lines;
}

sub line_end ($self) {
    my ($first) = $self->lines->@*;
    return $first && $first->{end} || "\n";
}

# The bytes of a file that holds this text and is saved as this one was.
sub encode ( $self, $text ) {
    my $bytes = $self->bom . $text;
    return $self->wide_encoding ? _recode( $bytes, 'UTF-8', $self->wide_encoding, $self->path ) : $bytes;
}

# Only the fixed words of a name may be in any case: MHA takes [server_a] and [server_A] for two servers.
sub section_name ( $class, $name ) {
    return 'server default' if $name =~ /\Aserver$BLANK+default\z/i;
    return $name =~ s/\A(server|binlog)/\L$1/ir;
}

# Config::Tiny is MHA's parser. It gets one line at a time, because it keeps neither line numbers nor order.
sub _parse_line ($text) {
    return ( problem => 'The line is longer than 16 kB. Check that this is a config file.' )
        if length $text > MAX_LINE_BYTES && $text !~ /\A\s*[#;]/;
    $text           =~ s/\A$BLANK+//;
    return if $text =~ /\A(?:[#;]|\x1A?\z)/;
    $text           =~ s/\A(\[[^\]=]*\])$BLANK*(?:[#;].*)?\z/$1/;

    return ( problem => 'The line starts with a terminal colour code. Copy the text again, without colours.' )
        if $text =~ /\A\e/;

    my $parsed = Config::Tiny->read_string($text)
        or return ( problem => 'Expected "key=value" or "[section]". Start a comment with #.' );
    my ( $section, $pairs ) = %$parsed;
    my ( $key,     $value ) = %$pairs;
    return ( is_header => 1, section => __PACKAGE__->section_name($section) ) if !defined $key;
    return ( key       => $key =~ s/$BLANK+\z//r =~ tr/A-Z/a-z/r, value => $value );
}

sub _wide_encoding ($bytes) {
    return 'UTF-32LE' if $bytes =~ /\A\xFF\xFE\0\0/;
    return 'UTF-32BE' if $bytes =~ /\A\0\0\xFE\xFF/;
    return 'UTF-16LE' if $bytes =~ /\A(?:\xFF\xFE|(?:[\t-~]\0){2})/;
    return 'UTF-16BE' if $bytes =~ /\A(?:\xFE\xFF|(?:\0[\t-~]){2})/;
    return undef;
}

sub _recode ( $bytes, $from, $to, $path ) {
    require Encode;
    return
        eval { Encode::encode( $to, Encode::decode( $from, $bytes, Encode::FB_CROAK() ) ) }
        // fail("$path: the text is not valid $from. Save the file again, as UTF-8.");
}

1;
