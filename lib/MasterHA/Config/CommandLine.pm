package MasterHA::Config::CommandLine;
use v5.26;
use warnings;
use experimental 'signatures';
use re '/a';

# As much of the shell's syntax as it takes to see where a hook's appended arguments land.

use Exporter 'import';

our @EXPORT_OK = qw(without_comment last_command);

# A stretch in which # and ; mean nothing.
my $PROTECTED = qr{
    (?<any> \\. | '[^']*+' | (?&expansion) | " (?: \\. | (?&expansion) | [^"\\] )*+ " )
    (?(DEFINE) (?<expansion> `[^`]*+` | \$\{ [^\}]*+ \} | \$\( (?: (?&any) | [^)] )*+ (?:\)|\z) ) )
}xs;

# A lone # at the end stays: it is how one keeps the arguments from a program that would refuse them.
sub without_comment ($command) {
    return _masked($command) =~ /(?:\A|(?<=[\s;&|]))#(?!\s*\z)|\A#/
        ? substr( $command, 0, $-[0] ) =~ s/\s+\z//r
        : $command;
}

# What follows the last ; or && or |, which is what gets the arguments.
sub last_command ($command) {
    return _masked($command) =~ /\A.*(?:;|&&|[|])\s*/s ? substr $command, $+[0] : $command;
}

sub _masked ($command) {
    return $command =~ s/($PROTECTED)/'x' x length $1/ger;
}

1;
