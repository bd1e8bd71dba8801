package MasterHA::Node::Spawn;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# How the manager and the node start a child. The spawn functions return its pid, or undef with the cause in $!.

use Exporter 'import';
use Fcntl                 qw(F_DUPFD);
use MasterHA::Node::Clock qw(now seconds_left wait_until);

our @EXPORT_OK = qw(spawn spawn_program run_child run_program);

use constant MAX_OUTPUT => 1024 * 1024;

# The child exits with what $work returns. It runs no destructor.
#   signals   { name => handler }. Signals are held until these are set, so that none finds the parent's handler
#   leads     'group', or 'session', which also has no terminal
#   failure   its exit code if $work dies (127). The error goes to its stderr
#   keeps     the only descriptors that it may share with us
sub spawn ( $work, %how ) {
    require POSIX;
    my ( $all, $before ) = ( POSIX::SigSet->new, POSIX::SigSet->new );
    $all->fillset;
    POSIX::sigprocmask( POSIX::SIG_BLOCK(), $all, $before );
    my $pid = fork;

    # On both sides, so that the group exists before either goes on.
    POSIX::setpgid( $pid, $pid ) if defined $pid && ( $how{leads} // q{} ) eq 'group';
    _be_child( $work, %how )     if defined $pid && !$pid;
    POSIX::sigprocmask( POSIX::SIG_SETMASK(), $before );
    return $pid;
}

# $command is a list of words, or a function that returns them in the child. Takes the same, and:
#   streams   handles for its stdin, stdout and stderr; undef for one of ours
#   inherits  it also gets our descriptors that are not close-on-exec
#   prepare   a function that runs first in the child
sub spawn_program ( $command, %how ) {
    my @reset = ( qw(INT QUIT TERM PIPE ALRM CHLD), grep { ref $SIG{$_} } keys %SIG );
    my $work  = sub () {
        $how{prepare}->() if $how{prepare};
        my @copies = map { $_ && fcntl $_, F_DUPFD, 3 } $how{streams}->@*;
        POSIX::dup2( $copies[$_], $_ ) for grep { $copies[$_] } keys @copies;

        # An SQL socket that lived on in a program would keep the manager's locks after its death.
        POSIX::close($_) for $how{inherits} ? grep { $_ } @copies : _descriptors_but( 0, 1, 2 );
        my @words = ref $command eq 'CODE' ? $command->() : @$command;
        no warnings 'exec';    ## no critic (ProhibitNoWarnings)
        exec { $words[0] } @words or die "cannot run $words[0]: $!\n";
    };
    my %signals = ( ( map { $_ => 'DEFAULT' } @reset ), %{ $how{signals} // {} } );
    return spawn( $work, %how, signals => \%signals );
}

sub _be_child ( $work, %how ) {
    my $code = eval {
        POSIX::setsid() if ( $how{leads} // q{} ) eq 'session';
        my %signals = %{ $how{signals} // {} };
        @SIG{ keys %signals } = values %signals;    ## no critic (RequireLocalizedPunctuationVars)
        POSIX::sigprocmask( POSIX::SIG_SETMASK(), POSIX::SigSet->new );
        _let_go_of_all_but( $how{keeps}->@* ) if $how{keeps};
        $work->() // 0;
    };
    POSIX::write( 2, "$@", length "$@" ) if !defined $code;
    POSIX::_exit( $code // $how{failure} // 127 );
}

# Perl still has handles on these descriptors, so their numbers must stay taken.
sub _let_go_of_all_but (@kept) {
    my @others = _descriptors_but(@kept);
    open my $null, '+<', '/dev/null' or die "cannot open /dev/null: $!\n";
    POSIX::dup2( fileno $null, $_ ) for @others;
    return;
}

sub _descriptors_but (@kept) {
    opendir my $listing, '/proc/self/fd' or die "cannot list /proc/self/fd: $!\n";
    my %is_kept = map { $_ => 1 } @kept, fileno $listing;
    return grep { /\A\d+\z/a && !$is_kept{$_} } readdir $listing;
}

# Runs $work->($output_handle) in a child for at most $seconds. Returns { output, status, timed_out }.
sub run_child ( $seconds, $work ) {
    pipe my $reader, my $writer or die "cannot make a pipe: $!\n";
    binmode $_ for $reader, $writer;
    my $child = sub () {
        return 0 if eval { $work->($writer); 1 };
        syswrite $writer, "$@";
        return 127;
    };
    my $pid = spawn( $child, leads => 'group' ) // die "cannot fork: $!\n";
    undef $writer;

    local $? = 0;
    my $deadline  = now() + $seconds;
    my $output    = _read_until( $reader, $deadline );
    my $has_ended = sub () { waitpid $pid, POSIX::WNOHANG() };
    return { output => $output, status => $?, timed_out => 0 } if wait_until( seconds_left($deadline), $has_ended );

    kill KILL => $pid, -$pid;
    wait_until( 1, $has_ended );
    return { output => $output, status => -1, timed_out => 1 };
}

# The same for a program, whose errors join its output. $prepare runs in the child first.
sub run_program ( $seconds, $command, $prepare = undef ) {
    return run_child(
        $seconds,
        sub ($output) {
            POSIX::dup2( fileno $output, $_ ) for 1, 2;
            $prepare->() if $prepare;
            local $SIG{__WARN__} = sub (@) { };
            exec { $command->[0] } @$command or die "cannot run $command->[0]: $!\n";
        }
    );
}

sub _read_until ( $reader, $deadline ) {
    my $output = '';
    while ( my $left = seconds_left($deadline) ) {
        vec( my $bits = '', fileno $reader, 1 ) = 1;
        next if select( $bits, undef, undef, $left ) < 1;
        sysread $reader, $output, 65_536, length $output or last;
        $output = substr $output, -(MAX_OUTPUT) if length $output > MAX_OUTPUT;
    }
    return $output;
}

1;
