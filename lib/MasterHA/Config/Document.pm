package MasterHA::Config::Document;
use MasterHA::Class;
use re '/a';

# An INI file as a list of lines, from which its exact bytes can be put together again.

use Config::Tiny    ();
use Encode          ();
use File::BOM       qw(get_encoding_from_bom);
use MasterHA::Error qw(fail);
use Types::Standard qw(ArrayRef HashRef Str);

use constant { MAX_BYTES => 1024 * 1024, MAX_LINE_BYTES => 16 * 1024, MAX_LINES_HELD => 50_000 };

my $LINE_END = qr/\r{1,2}\n|\r|\n/;

# No-break and zero-width spaces and stray byte order marks, as they come with text pasted from a web page.
my $BLANK = qr/\s|\xC2\xA0|\xE2\x80[\x8B\xAF]|\xE3\x80\x80|\xEF\xBB\xBF/;

has [qw(path text)] => ( is => 'ro', isa => Str, required => 1 );

# Each has number, text, end and section, and one of: is_header, key and value, problem, or nothing (a comment).
has lines => ( is => 'lazy', isa => ArrayRef [HashRef] );

has bom      => ( is => 'ro', isa => Str, default => '' );
has encoding => ( is => 'ro', isa => Str, default => 'UTF-8' );

sub read ( $class, $path ) {
    open my $handle, '<:raw', $path or fail("Cannot read the config file $path: $!. Check its name and permissions.");
    return $class->from_handle( $handle, $path );
}

sub from_handle ( $class, $handle, $path ) {
    defined CORE::read( $handle, my $bytes, MAX_BYTES + 1 ) or fail("Cannot read the config file $path: $!.");
    fail("$path is larger than 1 MB, which no config file is. Check the file name.") if length $bytes > MAX_BYTES;

    my ( $encoding, $bom_length ) = get_encoding_from_bom($bytes);
    my $bom  = substr $bytes, 0, $bom_length, '';
    my $text = _recode( $bytes, $encoding ||= 'UTF-8', 'UTF-8', $path );
    fail("$path holds binary data, not text. Check the file name, or save it as UTF-8.") if $text =~ /\0/;
    return $class->new( path => $path, text => $text, bom => $bom, encoding => $encoding );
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
    return $self->bom . _recode( $text, 'UTF-8', $self->encoding, $self->path );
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
    $value = _quoted_value( $text, $value ) // $value;
    return ( key => $key =~ s/$BLANK+\z//r =~ tr/A-Z/a-z/r, value => $value );
}

# Config::Tiny takes " ; " for a comment also between quotes, and leaves the first of them open.
sub _quoted_value ( $text, $cut ) {
    my ($quote) = $cut =~ /\A(["'])(?!.*\1\z)/s or return undef;
    return $text =~ /\A[^=]*=\s*($quote.*\s;\s.*$quote)\s*\z/s ? $1 : undef;
}

# What is not UTF-16 or UTF-32 stays as it is, valid or not: a password in Latin-1 must reach the server unchanged.
sub _recode ( $bytes, $from, $to, $path ) {
    return $bytes if $from eq $to;
    return
        eval { Encode::encode( $to, Encode::decode( $from, $bytes, Encode::FB_CROAK() ) ) }
        // fail("$path: the text is not valid $from. Save the file again, as UTF-8.");
}

1;
