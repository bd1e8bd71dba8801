package Test::Cluster::Sandbox;
use v5.26;
use warnings;
use experimental 'signatures';

# Moves the running test into network, mount and PID namespaces of its own. The kernel ends everything in there when the
# test's first process ends, even by kill -9.

use Exporter            qw(import);
use POSIX               ();
use Test::Cluster::Util qw(find_program spew);

our @EXPORT_OK = qw(needs_root);

my @UNSHARE = qw(unshare --net --mount --pid --uts --fork --kill-child --mount-proc);
my $inside;

sub is_active () { return $inside }

sub needs_root ($what) {
    return if $inside;
    require Test::More;
    return Test::More::plan( skip_all => "$what needs root and namespaces" );
}

sub enter () {
    return                if $inside || $^C;
    return _become_init() if $$ == 1 && delete $ENV{MASTERHA_TEST_SANDBOX};
    return                if $> != 0 || $ENV{MASTERHA_TEST_LOOPBACK} || !-f $0 || !_is_possible();

    my $pid = fork // die "Cannot fork: $!\n";
    if ( !$pid ) {
        local $ENV{MASTERHA_TEST_SANDBOX} = 1;
        exec qw(setpriv --pdeathsig KILL), @UNSHARE, $^X, ( map { "-I$_" } grep { !ref } @INC ), $0, @ARGV;
        die "Cannot run setpriv: $!\n";
    }
    waitpid $pid, 0;
    POSIX::_exit( _exit_code($?) );
}

# Root in a container may lack the capabilities.
sub _is_possible () {
    return 0 if grep { !find_program($_) } qw(setpriv unshare nsenter ip nft ss);
    return system("@UNSHARE sh -c 'ip link add name probe type bridge && nft add table bridge probe' 2>/dev/null") == 0;
}

sub _become_init () {
    my $test = fork // die "Cannot fork: $!\n";
    if ($test) {
        1 until wait == $test;    # reaps orphans
        POSIX::_exit( _exit_code($?) );
    }
    _run('mount -t tmpfs -o mode=1777 tmpfs /dev/shm && ip link set lo up');
    spew( '/dev/shm/hosts', "127.0.0.1 localhost\n" );
    _run(     'mount --bind /dev/shm/hosts /etc/hosts && hostname manager'
            . ' && for dir in /etc/ssh /etc/mysql /run; do mount -t tmpfs -o mode=755 tmpfs $dir || exit; done' );
    $inside = 1;
    return;
}

sub _run ($script) {
    system($script) == 0 or die "Cannot set up the test's namespaces: '$script' failed\n";
    return;
}

sub _exit_code ($status) { return $status & 127 ? 128 + ( $status & 127 ) : $status >> 8 }

1;
