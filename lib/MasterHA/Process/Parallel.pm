package MasterHA::Process::Parallel;
use MasterHA::Class;

use MasterHA::Error qw(error_text fail);
use Parallel::ForkManager;
use POSIX           ();
use Storable        qw(freeze thaw);
use Time::HiRes     ();
use Types::Standard qw(HashRef Str);

# Runs one job per server, each in a process of its own, so that none waits for another.

use constant POLL_SECONDS => 0.002;

# A private one, since Parallel::ForkManager would trust a result file in it.
has directory => ( is => 'ro', isa => Str, required => 1 );

# By name: what the job returned, or { error => text }.
has results => ( is => 'ro', isa => HashRef, default => sub { {} } );

# By name: { reader, bytes }. Results come through pipes, because the disk may be full.
has _pipes => ( is => 'ro', isa => HashRef, default => sub { {} } );
has _forks => ( is => 'lazy', isa => 'Parallel::ForkManager' );

sub _build__forks ($self) {
    my ( $results, $pipes ) = ( $self->results, $self->_pipes );
    my $forks = Parallel::ForkManager->new( 1000, $self->directory );
    $forks->run_on_finish(
        sub ( $, $code, $name, $signal, @ ) {
            my $bytes = _read( delete $pipes->{$name} );
            $results->{$name} = eval { thaw($bytes) }
                // { error => 'its process ended ' . ( $signal ? "on signal $signal" : "with code $code" ) };
        }
    );
    return $forks;
}

# $job returns a hash of plain data.
sub start ( $self, $name, $job ) {
    pipe my $reader, my $writer or fail("Cannot make a pipe: $!");
    binmode $_ for $reader, $writer;
    $reader->blocking(0);
    $self->_pipes->{$name} = { reader => $reader, bytes => q{} };
    return if $self->_forks->start($name);
    %{ $self->_pipes } = ();
    undef $reader;

    # The drivers' clean-up at exit would end the parent's sessions, and its locks with them. The latest END runs first.
    eval 'END { POSIX::_exit($?) } 1' or POSIX::_exit(1);    ## no critic (ProhibitStringyEval)
    my $result = eval { $job->() } // { error => error_text($@) };
    print {$writer} freeze($result);
    return $self->_forks->finish( close($writer) ? 0 : 1 );
}

sub are_running ($self) {
    _read($_) for values %{ $self->_pipes };
    $self->_forks->reap_finished_children;
    return scalar $self->_forks->running_procs;
}

sub wait ($self) {
    Time::HiRes::sleep(POLL_SECONDS) while $self->are_running;
    return $self->results;
}

sub stop ( $self, $signal = 'TERM' ) {
    kill $signal => $self->_forks->running_procs;
    return $self->wait;
}

# Does not block. Returns all that has come so far.
sub _read ($pipe) {
    1 while sysread $pipe->{reader}, $pipe->{bytes}, 2**16, length $pipe->{bytes};
    return $pipe->{bytes};
}

1;
