package MasterHA::Process::StopSignal;
use MasterHA::Class;

use MasterHA::Error qw(ensure fail);
use POSIX           ();
use Types::Standard qw(Maybe Str);

# Tells a long job when to end: on a stop signal, and in a forked child when its parent has gone.

has _owner => ( is => 'ro', default => sub { $$ } );

# Set by the signal handler, in case some eval has swallowed its exception.
has signal => ( is => 'rw', isa => Maybe [Str] );

# Cheap enough for every turn of a waiting loop.
sub check ($self) {
    fail( 'Got signal ' . $self->signal, kind => 'signal' ) if defined $self->signal;
    fail( 'The manager has ended',       kind => 'signal' ) if $$ != $self->_owner && getppid != $self->_owner;
    return;
}

# For short work that must not be left half done: TERM takes effect after it. INT still does at once.
sub hold_during ( $class, $work ) {
    my $before = POSIX::SigSet->new;
    POSIX::sigprocmask( POSIX::SIG_BLOCK(), POSIX::SigSet->new( POSIX::SIGTERM() ), $before );
    ensure { $work->() } sub () { POSIX::sigprocmask( POSIX::SIG_SETMASK(), $before ) };
    return;
}

1;
