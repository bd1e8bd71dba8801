package MasterHA::Hook::Program;
use MasterHA::Class;
use re '/a';

# What a hook's command line would start. It is known only where no shell has to run to find out.

use List::Util       qw(first);
use Text::ParseWords qw(shellwords);
use Types::Standard  qw(ArrayRef Enum Str);

use constant { MAX_BYTES => 1024 * 1024, MAX_WRAPPERS => 3 };

my $WORD     = qr/(?: \\. | '[^']*+' | "(?:\\.|[^"\\])*+" | [^\s;&|()<>'"\\]++ )++/x;
my $OPERATOR = qr/&&|[|][|]?|;/;
my $SIMPLE   = qr/(?: \s++ | [<>]&?+ | $WORD )*+/x;
my $PREFIX   = qr/(?: \s++ | \w+=$WORD? | (?: exec | env | nice | nohup | timeout \s+ [\d.]+[smh]? ) (?=\s) )*+/x;

# For each language: its interpreters, and those of their switches that change nothing for the swap.
my %LANGUAGE = (
    perl   => [ qr/perl[\d.]*/,                 qr/-[wWXtT]+|-I.+/ ],
    python => [ qr/(?:platform-)?python[\d.]*/, qr/-[bBEIOqsSu]+/ ],
    shell  => [ qr/(?:ba|da)?sh/,               qr/-[efuvx]+/ ],
);

# Shell text on either side of the interpreter, its switches and the script.
has [qw(head tail)] => ( is => 'ro', isa => Str, required => 1 );

has language                   => ( is => 'ro', isa => Enum [ keys %LANGUAGE ], required => 1 );
has [qw(interpreter switches)] => ( is => 'ro', isa => ArrayRef [Str], required => 1 );
has [qw(script text)]          => ( is => 'ro', isa => Str, required => 1 );

# Dies with the reason if it cannot be sure.
sub behind ( $class, $command, $wrappers = 0 ) {
    my ( $earlier, $prefix, $last ) = $command =~ /\A((?:$SIMPLE$OPERATOR)*+)($PREFIX)($SIMPLE)\z/;
    die "only a shell can tell what its command line does\n"
        if !length $last || $command =~ /`|\$[{]?[(\@*#\d]|\bPATH=|(?:\A|\s)(?:#|shift\b|set\s)/;

    my @words  = ( _take_word( \$last ) );
    my $is_run = _language_of( $words[0] );
    push @words, _take_word( \$last ) while $is_run && ( @words == 1 || $words[-1] =~ /\A-/ );
    my $name = pop @words;
    die "$name depends on the commands before it\n" if length $earlier && $name !~ m{\A/};

    my $script = $name =~ m{/} ? $name : $is_run ? "./$name" : _in_path($name);
    die "$name cannot be run\n" if !$is_run && !-x $script;
    my $text    = _read($script);
    my @shebang = $text =~ /\A#!(.*)/ ? split /[ \t]+/, $1 =~ s/\A[ \t]+//r : ();
    my %how     = _interpreter( $script, $is_run ? @words : @shebang ? @shebang : '/bin/sh' );

    # perl obeys that line even when it is given the script by name.
    die "$script has a #! line for another program\n"
        if $how{language} eq 'perl' && @shebang && { _interpreter( $script, @shebang ) }->{language} ne 'perl';

    my $wrapped = $how{language} eq 'shell' && $wrappers < MAX_WRAPPERS && $prefix !~ /env|nice|nohup|timeout/;
    if ( $wrapped && defined( my $inner = _wrapped_command($text) ) ) {
        return $class->behind( "$earlier$prefix" . $inner . $last, $wrappers + 1 );
    }
    return $class->new( %how, head => "$earlier$prefix", tail => $last, script => $script, text => $text );
}

sub _take_word ($text) {
    $$text =~ s/\A\s*($WORD)// or die "its command line names no script\n";
    my $word = $1;
    die "only a shell can tell what $word is\n" if $word =~ /[\$*?\[{~\\]/;
    return ( shellwords($word) )[0] // q{};
}

sub _language_of ($program) {
    return first { $program =~ m{(?:\A|/)$LANGUAGE{$_}[0]\z} } keys %LANGUAGE;
}

sub _in_path ($name) {
    return ( first { -f && -x } map { ( length $_ ? $_ : q{.} ) . "/$name" } split /:/, $ENV{PATH} // q{} )
        // die "$name is not in the PATH\n";
}

sub _read ($script) {
    die "$script is no file\n" if !-f $script;
    open my $file, '<:raw', $script or die "$script cannot be read\n";
    read $file, my ($text), MAX_BYTES;
    close $file or die "$script cannot be read\n";
    die "$script is no Perl, Python or shell script\n" if $text =~ /\0/;
    return $text;
}

sub _interpreter ( $script, @words ) {
    my @env = $words[0] =~ m{/env\z} ? shift @words : ();
    shift @words if @env && ( $words[0] // q{} ) eq '-S';
    my ( $program, @switches ) = @words;
    my $language = _language_of( $program // q{} ) // die "$script is no Perl, Python or shell script\n";
    die "$script is run with $_\n" for grep { !/\A(?:$LANGUAGE{$language}[1])\z/ } @switches;
    return ( language => $language, interpreter => [ @env, $program ], switches => \@switches );
}

# Of a script that does nothing but give its arguments to another program.
sub _wrapped_command ($text) {
    my @lines = grep { !/\A\s*(?:#|\z)/ } split /\n/, $text;
    return undef if @lines != 1;
    my ($command) = $lines[0] =~ m{\A\s*(?:exec\s+)?((?:['"]?/|perl|python)[^\$`;&|<>(){}\\]*?)\s+"\$\@"\s*\z};
    return $command;
}

1;
