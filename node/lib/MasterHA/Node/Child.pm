package MasterHA::Node::Child;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';

use MasterHA::Node::Clock qw(now seconds_left wait_until);
use MasterHA::Node::Spawn qw(spawn);

our @EXPORT_OK = qw(run_child run_program);

use constant MAX_OUTPUT => 1024 * 1024;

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
