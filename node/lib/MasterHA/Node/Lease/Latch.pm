package MasterHA::Node::Lease::Latch;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# systemd follows each SIGTERM with a SIGCONT, and a stopped mysqld could commit what its clients have queued before it
# shuts down. Signals do not wake a process that is traced, so this one traces it and reads them first: SIGTERM ends
# mysqld, and SIGCONT alone lets it go on. Without the latch, or after its death, mysqld is merely stopped.

use Exporter 'import';
use MasterHA::Node::Clock         qw(wait_until);
use MasterHA::Node::Detach        qw(detach);
use MasterHA::Node::Fence::Arming qw(is_going_down);
use MasterHA::Node::Process       qw(is_running process_status read_proc signal_process);
use POSIX                         ();
use Time::HiRes                   ();

our @EXPORT_OK = qw(latch);

use constant { PTRACE_SEIZE => 0x4206, STOP_SECONDS => 5, LOOK_SECONDS => 0.01 };

# The number of that system call, by ELF machine: x86-64; AArch64 and RISC-V; i386, PowerPC 64, s390 and ARM.
my %PTRACE = ( 62 => 101, 183 => 117, 243 => 117, map { $_ => 26 } 3, 21, 22, 40 );

# For a process that has just been sent SIGSTOP.
sub latch ( $process, $port ) {
    my $call = $PTRACE{ _machine() } // return;
    my $work = sub ($started) { $started->(); _seize( $call, $process ) && _keep( $process, $port ) };
    return eval { detach( "masterha_node latch on mysqld $process->{pid}", [], $work ) };
}

# A thread that was traced before the stop had begun would take the SIGSTOP for itself.
sub _seize ( $call, $process ) {
    my $pid = 0 + $process->{pid};
    return !!0 if !wait_until( STOP_SECONDS, sub () { _state($process) eq 'T' } );
    return !!0 if syscall( $call, PTRACE_SEIZE, $pid, 0, 0 ) != 0;
    syscall $call, PTRACE_SEIZE, 0 + $_, 0, 0 for grep { $_ != $pid } map { m{(\d+)\z} } glob "/proc/$pid/task/*";
    return !!1;
}

# Our exit lets go of every thread. A host that shuts down may end us before it turns to mysqld.
sub _keep ( $process, $port ) {
    my $must_end;
    local $SIG{TERM} = sub (@) { $must_end = 1 };
    while ( _state($process) eq 't' ) {
        my ($low) = ( read_proc("$process->{pid}/status") // q{} ) =~ /^ShdPnd:\s*\w*(\w{8})$/m or return;
        my ( $has_term, $has_cont ) = map { hex($low) & 1 << $_ - 1 } POSIX::SIGTERM, POSIX::SIGCONT;
        return signal_process( $process, 'KILL' ) if $has_term || $must_end && is_going_down( $process, $port );
        return                                    if $has_cont || $must_end;
        Time::HiRes::sleep(LOOK_SECONDS);
    }
    return;
}

sub _machine () {
    open my $perl, '<:raw', '/proc/self/exe' or return 0;
    my $length = read $perl, my $header, 20;
    return $length && $length == 20 ? unpack 'x18 S', $header : 0;
}

sub _state ($process) {
    return is_running($process) && ( process_status( $process->{pid} ) // {} )->{state} || q{};
}

1;
