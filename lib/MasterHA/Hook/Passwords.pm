package MasterHA::Hook::Passwords;
use v5.26;
use warnings;
use experimental 'signatures';
use re '/a';

# Keeps a hook's password arguments out of the process list. Each is replaced by the name of a variable, and the script's
# interpreter is given a few lines that put the value back before the script starts. They are on the interpreter's own
# command line, where neither perl -T nor python -I can pass over them.

use Exporter 'import';
use MasterHA::Hook::Program;
use MasterHA::Node::Shell qw(shell_quoted);

our @EXPORT_OK = qw(hide_passwords is_password why_visible);

my %SWAP = ( perl => \&_in_perl, python => \&_in_python, shell => \&_in_shell );

# The ways in which a shell script can tell that it is read with ".", and might then do nothing.
my $ASKS_IF_SOURCED = qr{
    ^return\b | [(]\s*return\b | \breturn\b[ \d]*[&2]> | FUNCNAME.*\b(?:main|source)\b | BASH_ARG | \$[-_]\W | \bcaller\b.*[>|]
}xm;

my $STARTS_PROGRAM = qr{exec|sudo|ssh|env|nohup|timeout|perl|python[\d.]*|(?:ba)?sh|[^\s=#]*/\S+};
my $PASSES_ON      = qr/(?:^[ \t]*$STARTS_PROGRAM|^[^#\n]*\bgetopt)[ \t].*\$[{]?[\@*]/m;

sub is_password ($argument) {
    return scalar $argument =~ /\A--\w+_password=/;
}

# Returns the command, the arguments and the variables to run instead; where that is not sure to work, the same.
sub hide_passwords ( $command, @arguments ) {
    my @secret = grep { is_password( $arguments[$_] ) && $arguments[$_] =~ /=./s } keys @arguments;
    return ( $command, [], {} ) if @secret && _takes_no_arguments($command);
    my $program = @secret && eval { _program($command) } or return ( $command, \@arguments, {} );

    my %hidden;
    for my $index (@secret) {
        my ( $flag, $name ) = ( $arguments[$index] =~ s/=.*//sr, "MASTERHA_ARGUMENT_$index" );
        ( $hidden{$name}, $arguments[$index] ) = ( $arguments[$index], "$flag=$name" );
    }
    my @words = ( $program->interpreter->@*, $SWAP{ $program->language }->( $program, sort keys %hidden ) );
    my $start = shell_quoted( @words, $program->script );
    return ( $program->head . $start . $program->tail, \@arguments, \%hidden );
}

# Why that command's passwords would show all the same, or undef.
sub why_visible ($command) {
    return undef if _takes_no_arguments($command);
    my $program = eval { _program($command) } or return $@ =~ s/\n\z//r;
    return undef if $program->language ne 'shell' || $program->text !~ $PASSES_ON;
    return $program->script . ' gives its arguments to another program';
}

sub _takes_no_arguments ($command) {
    return $command =~ /\s#\z/ && $command !~ /\$[{]?[\@*#\d]|\b(?:for|getopts|eval|source)\b|(?:\A|\s)[.]\s/;
}

sub _program ($command) {
    my $program = MasterHA::Hook::Program->behind($command);
    die $program->script . " looks at how it was started\n"
        if $program->language eq 'shell' && $program->text =~ $ASKS_IF_SOURCED;
    return $program;
}

sub _in_perl ( $program, @ ) {
    my $swap =
        '/^--\w+=(MASTERHA_ARGUMENT_\d+)\z/ or next; $_ = delete $ENV{$1}; ${^UNICODE} & 32 and utf8::decode($_)';
    return $program->switches->@*, "-M5; BEGIN { for (\@ARGV) { $swap } }";
}

# For Python 2 and 3. The script runs as __main__, with its own directory first in the path.
sub _in_python ( $program, @ ) {
    return $program->switches->@*, '-c', <<~'PYTHON';
        def start():
            import sys
            has_path = sys.path[0] == ""
            del sys.argv[0], sys.path[:has_path], globals()["start"]
            import os
            script = globals()["__file__"] = os.path.abspath(sys.argv[0])
            sys.path[:0] = [os.path.dirname(os.path.realpath(script))] * has_path
            for index, argument in enumerate(sys.argv):
                name = argument.partition("=")[2]
                if name.startswith("MASTERHA_ARGUMENT_"):
                    sys.argv[index] = os.environ.pop(name, argument)
            with open(script, "rb") as source:
                return compile(source.read(), script, "exec")
        exec(start())
        PYTHON
}

# The switches come after the swap, or -x would print it. Under sshd, bash -c would read ~/.bashrc.
sub _in_shell ( $program, @names ) {
    my $cases = join ' ', map { "--*=$_) MASTERHA_WORD=\$$_;;" } @names;
    return $program->interpreter->[-1] =~ /bash\z/ ? '--norc' : (), '-c', join '; ',
        qq{for MASTERHA_WORD do shift; case \$MASTERHA_WORD in $cases esac; set -- "\$\@" "\$MASTERHA_WORD"; done},
        "unset MASTERHA_WORD @names", ( map { "set $_" } $program->switches->@* ), '. "$0"';
}

1;
