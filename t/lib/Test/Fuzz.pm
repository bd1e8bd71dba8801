package Test::Fuzz;
use v5.26;
use warnings;
use experimental 'signatures';

# Runs seeded cases in a child process, and reports each that ends in a Perl warning or error, even one that an eval
# has caught, or takes too much time or memory.

use Exporter 'import';
use IO::Handle;
use List::Util  qw(sum);
use POSIX       ();
use Time::HiRes qw(setitimer ITIMER_PROF);

our @EXPORT_OK = qw(fuzz);

use constant {
    CPU_SECONDS   => 10,
    STALL_SECONDS => 120,
    MOST_BYTES    => 48 << 20,    # above what the child began with
    ADDRESS_SPACE => 1 << 30,     # spares the machine
};

# $case draws all from rand. Takes seed, that of the first case; and cases, or seconds of CPU time. The limit on the
# CPU time of one case is case_seconds.
# Returns the number of cases, and { complaint => the first seed with it }.
sub fuzz ( $case, %run ) {
    my ( $next, $started, %found ) = ( $run{seed}, sum(times) );
    my $end = $run{seed} + ( $run{cases} // 9**9**9 );
    while ( $next < $end && ( my $seconds = ( $run{seconds} // 9**9**9 ) - sum(times) + $started ) > 0 ) {
        pipe my $reports, my $to_parent or die "Cannot make a pipe: $!\n";
        my $pid = fork // die "Cannot fork: $!\n";
        POSIX::_exit(
            eval { _work( $case, $to_parent, %run, seed => $next, end => $end, seconds => $seconds ) }
                // do { warn $@; 1 }
        ) if !$pid;
        close $to_parent or die "Cannot close a pipe: $!\n";

        my ( $seed, $is_stalled ) = $next;
        local $SIG{ALRM} = sub (@) { $is_stalled = kill KILL => $pid };
        alarm STALL_SECONDS;
        while ( my $line = readline $reports ) {
            alarm STALL_SECONDS;
            ( $seed, my $complaint ) = $line =~ /\A(\d+) ?(.*)/;
            $found{$complaint} //= $seed if length $complaint;
        }
        alarm 0;
        waitpid $pid, 0;
        my $death =
            $is_stalled ? 'it hangs' : $? == POSIX::SIGPROF ? 'it takes too long' : "it ends the process (status $?)";
        $found{$death} //= $seed if $?;
        $next = $seed + 1;
    }
    return $next - $run{seed}, \%found;
}

sub _work ( $case, $parent, %run ) {
    my ( $seed, $end, $seconds ) = @run{qw(seed end seconds)};
    system 'prlimit', "--pid=$$", '--as=' . ADDRESS_SPACE and die "Cannot limit the memory\n";
    $parent->autoflush(1);
    my $complain = sub ($text) {
        say {$parent} "$seed ", substr $text =~ s/, <\S+> \w+ \d+//r =~ s/".*"/"..."/sr =~ tr/ -~/ /cr, 0, 300;
    };
    local $SIG{__WARN__} = $complain;
    local $SIG{__DIE__}  = sub ($error) { $complain->($error) if defined $^S && $error =~ / at \S+ line \d+.*[.]\n\z/ };
    local $SIG{PIPE}     = 'IGNORE';
    my $limit = _peak_bytes() + MOST_BYTES;
    for ( ; $seed < $end && sum(times) < $seconds ; $seed++ ) {
        say {$parent} $seed;
        srand $seed;
        setitimer( ITIMER_PROF, $run{case_seconds} // CPU_SECONDS );
        eval { $case->(); 1 } or $complain->($@);
        next if _peak_bytes() < $limit;

        # Earlier cases have left some behind, so a new child runs this one again.
        $seed == $run{seed} ? $complain->('it takes too much memory') : say {$parent} $seed - 1;
        last;
    }
    return 0;
}

sub _peak_bytes () {
    open my $status, '<', '/proc/self/status' or die "Cannot read /proc/self/status: $!\n";
    return 1024 * ( map { /\AVmHWM:\s*(\d+)/ } readline $status )[0];
}

1;
