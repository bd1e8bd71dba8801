package MasterHA::Command::Prompt;
use MasterHA::Class;
use re '/a';

# Questions on stdout, answers from stdin. Has no state, so the methods work on the class too.

use IO::Handle;

sub confirm ( $self, $question ) {
    return ( $self->ask("$question (yes/NO): ") // '' ) =~ /\Ay/i ? 1 : 0;
}

sub confirm_unless_declined ( $self, $question ) {
    return ( $self->ask("$question (YES/no): ") // 'no' ) =~ /\An/i ? 0 : 1;
}

# Prints the text as it is, and returns the trimmed answer, or undef at the end of the input.
sub ask ( $self, $text ) {
    STDOUT->printflush($text);
    my $answer = _read_line();
    STDOUT->printflush("\n") if !defined $answer || !-t STDIN;    ## no critic (ProhibitInteractiveTest)
    return defined $answer ? $answer =~ s/\A\s+|\s+\z//gr : undef;
}

# From a terminal, which does not show it. Every character counts.
sub ask_secret ( $self, $text ) {
    require POSIX;
    my $terminal = POSIX::Termios->new;
    $terminal->getattr(0) or return undef;
    my $flags = $terminal->getlflag;
    my $set   = sub ($value) { $terminal->setlflag($value); $terminal->setattr( 0, POSIX::TCSANOW() ) };
    my $quit  = sub (@) { $set->($flags); print {*STDERR} "\n"; exit 1 };
    local @SIG{qw(INT TERM QUIT HUP)} = ($quit) x 4;

    $set->( $flags & ~POSIX::ECHO() );
    STDERR->printflush($text);
    my $answer = _read_line();
    $set->($flags);
    STDERR->printflush("\n");
    return defined $answer ? $answer =~ s/\n\z//r : undef;
}

# A byte at a time: piped answers that are meant for a hook must stay in the pipe.
sub _read_line () {
    return undef if !defined fileno STDIN;
    my $line = '';
    while ( $line !~ /\n\z/ && length $line < 4096 ) {
        my $count = sysread STDIN, $line, 1, length $line;
        next if !defined $count && $!{EINTR};
        last if !$count;
    }
    return length $line ? $line : undef;
}

1;
