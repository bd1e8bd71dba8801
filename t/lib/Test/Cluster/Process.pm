package Test::Cluster::Process;
use v5.26;
use Moo;
use experimental 'signatures';

# A child in a process group of its own, with its output in files.

use POSIX               qw(WNOHANG);
use Test::Cluster::Util qw(eventually give_up slurp spew wait_for);

has command  => ( is => 'ro', required => 1 );
has dir      => ( is => 'ro', required => 1 );
has env      => ( is => 'ro', default  => sub { {} } );
has stdin    => ( is => 'ro', default  => '' );
has timeout  => ( is => 'ro', default  => 60 );
has log_file => ( is => 'ro' );
has cwd      => ( is => 'ro' );
has pid      => ( is => 'rwp' );
has exit     => ( is => 'rwp' );

sub BUILD ( $self, $ ) {
    state $count = 0;
    my $files = $self->{files} = $self->dir . '/output/' . ++$count;
    spew( "$files.in", $self->stdin );
    $self->{log_start} = $self->log_file && -s $self->log_file || 0;

    my $pid = fork // give_up("Cannot fork: $!");
    $self->_exec if !$pid;
    setpgrp $pid, $pid;    # on both sides, so that the group exists whichever runs first
    $self->_set_pid($pid);
    return;
}

sub _exec ($self) {
    setpgrp 0, 0;
    my %env = ( %ENV, TEST_CLUSTER_DIR => $self->dir, $self->env->%* );
    local %ENV = map { $_ => $env{$_} } grep { defined $env{$_} } keys %env;
    local @SIG{qw(INT TERM HUP QUIT PIPE)} = ('DEFAULT') x 5;
    open STDOUT, '>>', "$self->{files}.out" or POSIX::_exit(126);
    open STDERR, '>>', "$self->{files}.err" or POSIX::_exit(126);
    open STDIN,  '<',  "$self->{files}.in"  or POSIX::_exit(126);
    chdir( $self->cwd // $self->dir )               or POSIX::_exit(126);
    exec { $self->command->[0] } $self->command->@* or POSIX::_exit(127);
}

sub name   ($self) { return substr join( ' ', $self->command->@* ), 0, 300 }
sub stdout ($self) { return slurp("$self->{files}.out") }
sub stderr ($self) { return slurp("$self->{files}.err") }

# All that it has said: what the log file gained while it ran, then stderr, then stdout.
sub log ($self) {
    my $logged = $self->log_file ? slurp( $self->log_file ) : '';
    $logged = substr $logged, 0, $self->{log_end} if defined $self->{log_end};
    $logged = substr $logged, $self->{log_start} if $self->{log_start} <= length $logged;
    return $logged . $self->stderr . $self->stdout;
}

sub is_running ($self) {
    return 0 if defined $self->exit;
    local $? = 0;
    return 1 if !waitpid $self->pid, WNOHANG;
    $self->_set_exit( $? & 127 ? 128 + ( $? & 127 ) : $? >> 8 );
    $self->{log_end} = $self->log_file && -s $self->log_file || 0;
    return 0;
}

sub wait_for_log ( $self, $pattern, $seconds = 30 ) {
    return wait_for "$pattern from " . $self->name, sub {
        my $was_running = $self->is_running;
        return 1 if $self->log =~ $pattern;
        return 0 if $was_running;
        give_up( sprintf "%s ended with %d before it logged %s:\n%s", $self->name, $self->exit, $pattern, $self->log );
    }, $seconds;
}

sub finish ( $self, $seconds = $self->timeout ) {
    return $self->exit if eventually( sub { !$self->is_running }, $seconds );
    $self->kill;
    return give_up( $self->name . " was still running after $seconds s" );
}

# Finishes, and dies unless it succeeded.
sub check ($self) {
    return $self if $self->finish == 0;
    return give_up( sprintf "%s ended with %d:\n%s", $self->name, $self->exit, $self->log );
}

sub signal ( $self, $signal ) {
    CORE::kill $signal, $self->pid if $self->is_running;
    return $self;
}

sub kill ($self) {
    CORE::kill 'KILL', -$self->pid, $self->pid if $self->is_running;
    wait_for $self->name . ' to die', sub { !$self->is_running };
    return $self;
}

1;
