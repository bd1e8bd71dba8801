package MasterHA::Process::Background;
use MasterHA::Class;

use MasterHA::Error       qw(error_kind error_text fail);
use MasterHA::Node::Spawn qw(spawn);
use MasterHA::Process::StopSignal;
use POSIX           ();
use Time::HiRes     ();
use Types::Standard qw(CodeRef Str);

# A job that may block, in a forked child that shares no session and no lock with the manager.

has name => ( is => 'ro', isa => Str, required => 1 );
has log => ( is => 'ro', isa => 'MasterHA::Report::Log', required => 1 );

# Gets a function that sleeps for some seconds, and dies once the job should end.
has job => ( is => 'ro', isa => CodeRef, required => 1 );
has pid => ( is => 'rwp' );

sub start ($self) {
    my $guard = MasterHA::Process::StopSignal->new;
    my $stop  = sub ( $name, @ ) { $guard->signal($name); fail( "Got signal $name", kind => 'signal' ) };
    my %how   = ( keeps => [ 0, 1, 2 ], signals => { map { $_ => $stop } qw(INT QUIT TERM) } );
    my $pid   = spawn( sub () { $self->_work($guard) }, %how );
    $self->log->error( 'Cannot start ' . $self->name . ": $!" ) if !defined $pid;
    $self->_set_pid($pid);
    return $self;
}

sub is_running ($self) {
    local $? = 0;
    $self->_set_pid(undef) if $self->pid && waitpid $self->pid, POSIX::WNOHANG;
    return !!$self->pid;
}

sub stop ($self) {
    return if !$self->is_running;    # also in a forked copy of the manager, which is not its parent
    local $? = 0;
    kill KILL => $self->pid;
    waitpid $self->pid, 0;
    return $self->_set_pid(undef);
}

sub _work ( $self, $guard ) {
    my $is_done = eval {
        local $0 = $0 =~ s/ .*//sr . ': ' . $self->name;
        $self->job->( sub ($seconds) { $guard->check; Time::HiRes::sleep($seconds); $guard->check } );
        1;
    };
    my $error = $@;
    eval { $self->log->error( ucfirst $self->name . ' has failed: ' . error_text($error) ) }
        if !$is_done && error_kind($error) ne 'signal';
    return 0;
}

1;
