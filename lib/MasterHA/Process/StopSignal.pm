package MasterHA::Process::StopSignal;
use MasterHA::Class;

use MasterHA::Error qw(fail);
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

1;
