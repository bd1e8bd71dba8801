package MasterHA::Process::Parallel;
use MasterHA::Class;

use MasterHA::Error qw(error_text);
use Parallel::ForkManager;
use POSIX           ();
use Types::Standard qw(HashRef Str);

# Runs one job per server, each in a process of its own, so that none waits for another.

# A private directory, through which the results come back.
has directory => ( is => 'ro', isa => Str, required => 1 );

# By name: what the job returned, or { error => text }.
has results => ( is => 'ro', isa => HashRef, default => sub { {} } );
has _forks => ( is => 'lazy', isa => 'Parallel::ForkManager' );

sub _build__forks ($self) {
    my $results = $self->results;
    my $forks   = Parallel::ForkManager->new( 1000, $self->directory );
    $forks->set_waitpid_blocking_sleep(0.002);
    $forks->run_on_finish(
        sub ( $, $code, $name, $signal, $, $result = undef ) {
            $results->{$name} = $result
                // { error => 'its process ended ' . ( $signal ? "on signal $signal" : "with code $code" ) };
        }
    );
    return $forks;
}

# $job returns a hash of plain data.
sub start ( $self, $name, $job ) {
    return if $self->_forks->start($name);

    # The drivers' clean-up at exit would end the parent's sessions, and its locks with them. The latest END runs first.
    eval 'END { POSIX::_exit($?) } 1' or POSIX::_exit(1);    ## no critic (ProhibitStringyEval)
    my $result = eval { $job->() } // { error => error_text($@) };
    return $self->_forks->finish( 0, $result );
}

sub are_running ($self) {
    $self->_forks->reap_finished_children;
    return scalar $self->_forks->running_procs;
}

sub wait ($self) {
    $self->_forks->wait_all_children;
    return $self->results;
}

sub stop ( $self, $signal = 'TERM' ) {
    kill $signal => $self->_forks->running_procs;
    return $self->wait;
}

1;
