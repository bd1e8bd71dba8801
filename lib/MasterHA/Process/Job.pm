package MasterHA::Process::Job;
use MasterHA::Class;

use MasterHA::Error       qw(error_text fail);
use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Node::Spawn qw(spawn);
use MasterHA::Process::StopSignal;
use POSIX           qw(WNOHANG);
use Types::Standard qw(ArrayRef CodeRef);

# Work that has started something elsewhere, and must end that however its parent ends. It runs in a child, with a
# session of its own that neither Ctrl-Z nor a kill of the parent's group reaches. It is stopped when this object goes.

use constant { STOP_SECONDS => 5, ERROR_BYTES => 4000 };

# Gets a function to call often, which dies once the work should end.
has work => ( is => 'ro', isa => CodeRef, required => 1 );

# The handles that it needs.
has keeps => ( is => 'ro', isa => ArrayRef, default => sub { [] } );

has [qw(_pid _errors)] => ( is => 'rw' );
has error              => ( is => 'rwp' );

sub start ($self) {
    pipe my $errors, my $report or fail("Cannot make a pipe: $!");
    my $guard = MasterHA::Process::StopSignal->new;
    my $stop  = sub ( $name, @ ) { $guard->signal($name); $guard->check };
    my $child = sub () {
        return 0 if eval {
            $self->work->( sub (@) { $guard->check } );
            1;
        };
        syswrite $report, substr error_text($@), 0, ERROR_BYTES;
        return 1;
    };
    my @keeps = ( 0, 1, 2, map { fileno $_ } $report, @{ $self->keeps } );
    $self->_pid( spawn( $child, leads => 'session', keeps => \@keeps, signals => { TERM => $stop } )
            // fail("Cannot start a process: $!") );
    $self->_errors($errors);
    @{ $self->keeps } = ();    # a pipe ends only once we have let go of it too
    return $self;
}

sub has_ended ($self) {
    local $? = 0;
    return !!1 if !$self->_pid;
    return !!0 if !waitpid $self->_pid, WNOHANG;
    $self->_pid(undef);
    return !!1 if !$?;
    sysread $self->_errors, my ($text), ERROR_BYTES;
    $self->_set_error( $text || "a process of ours ended with status $?" );
    return !!1;
}

sub stop ($self) {
    return if $self->has_ended;
    kill TERM => $self->_pid;
    wait_until( STOP_SECONDS, sub () { $self->has_ended } ) or kill KILL => $self->_pid;
    return;
}

sub DEMOLISH ( $self, $ ) {
    return $self->stop;
}

1;
