package Test::Cluster::ProcessTable;
use v5.26;
use warnings;
use experimental 'signatures';

# Finds a cluster's processes in /proc, so that each can be ended by its pid.

use Exporter            qw(import);
use List::Util          qw(any uniq);
use Test::Cluster::Util qw(slurp wait_for);

our @EXPORT_OK = qw(descendants end_processes_of is_alive program_of);

sub _pids () {
    return map { m{(\d+)\z} } glob '/proc/[0-9]*';
}

sub is_alive ($pid) { return scalar slurp("/proc/$pid/stat") =~ /.*\) [^ZX] /s }

sub program_of ($pid) {
    return ( readlink("/proc/$pid/exe") // slurp("/proc/$pid/comm") ) =~ s{.*/|\n}{}gr;
}

# Parents come before their children.
sub descendants ($root) {
    my %children;
    for my $pid ( _pids() ) {
        push $children{$1}->@*, $pid if slurp("/proc/$pid/stat") =~ /.*\) \S (\d+)/s;
    }
    my @found;
    my @queue = ($root);
    while ( my $pid = shift @queue ) {
        push @$_, ( $children{$pid} // [] )->@* for \@found, \@queue;
    }
    return @found;
}

# Also finds what has detached itself, such as a feeder or an SSH control master. A process that is being killed
# loses its environment and files before it has ended, so it is remembered.
sub end_processes_of ($dir) {
    my @killed;
    wait_for "the processes of $dir to end", sub {
        my @pids = grep { $_ != $$ && _belongs( $_, $dir ) && is_alive($_) } _pids();
        kill 'KILL', @pids;
        @killed = grep { is_alive($_) } uniq @killed, @pids;
        return !@pids && !@killed;
    };
    return;
}

sub _belongs ( $pid, $dir ) {
    return 1 if slurp("/proc/$pid/environ") =~ /(?:\A|\0)TEST_CLUSTER_DIR=\Q$dir\E\0/;

    # A new process title overwrites the environment. Someone's shell or pager in the directory is not ours.
    return 0 if program_of($pid) !~ /\A(?:perl|ssh|mysqld|mariadbd)/;
    my @places = ( slurp("/proc/$pid/cmdline"), map { readlink($_) // '' } "/proc/$pid/cwd", glob "/proc/$pid/fd/*" );
    return any { index( $_, "$dir/" ) >= 0 || $_ eq $dir } @places;
}

1;
