package MasterHA::Process::Background;
use MasterHA::Class;

use MasterHA::Error qw(error_kind error_text fail);
use MasterHA::Process::StopSignal;
use POSIX           ();
use Time::HiRes     ();
use Types::Standard qw(CodeRef Object Str);

# A job that may block, in a forked child that shares no session and no lock with the manager.

has name => ( is => 'ro', isa => Str,    required => 1 );
has log  => ( is => 'ro', isa => Object, required => 1 );

# Gets a function that sleeps for some seconds, and dies once the job should end.
has job => ( is => 'ro', isa => CodeRef, required => 1 );
has pid => ( is => 'rwp' );

sub start ($self) {
    my $guard = MasterHA::Process::StopSignal->new;
    my $pid   = fork;
    $self->log->error( 'Cannot start ' . $self->name . ": $!" ) if !defined $pid;
    $self->_work($guard)                                        if defined $pid && !$pid;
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
        local @SIG{qw(INT QUIT TERM)} =
            ( sub ( $name, @ ) { $guard->signal($name); fail( "Got signal $name", kind => 'signal' ) } ) x 3;
        _drop_inherited();
        $self->job->( sub ($seconds) { $guard->check; Time::HiRes::sleep($seconds); $guard->check } );
        1;
    };
    my $error = $@;
    eval { $self->log->error( ucfirst $self->name . ' has failed: ' . error_text($error) ) }
        if !$is_done && error_kind($error) ne 'signal';
    POSIX::_exit(0);
}

# Replaced rather than closed, so that no inherited handle can come to mean a new file.
sub _drop_inherited () {
    opendir my $listing, '/proc/self/fd' or fail("cannot list /proc/self/fd: $!");
    my @inherited = grep { /\A\d+\z/a && $_ > 2 && $_ != fileno $listing } readdir $listing;
    open my $nothing, '+<', '/dev/null' or fail("cannot open /dev/null: $!");
    POSIX::dup2( fileno $nothing, $_ ) for @inherited;
    return;
}

1;
