package MasterHA::Daemon::Supervisor::Child;
use MasterHA::Class;

use List::Util qw(max min);
use MasterHA::Config;
use MasterHA::Error       qw(error_text);
use MasterHA::Node::Clock qw(now seconds_left);
use MasterHA::Node::Spawn qw(spawn);
use POSIX                 ();
use Types::Standard       qw(Bool Num Str);

# One config, and the process that manages it: restarted at once if it dies, and ever later if it keeps dying.

use constant LONGEST_WAIT => 60;

has path => ( is => 'ro', isa => Str, required => 1 );
has log => ( is => 'ro', isa => 'MasterHA::Report::Log', required => 1 );

has [qw(pid workdir)]              => ( is => 'rwp' );
has started_at                     => ( is => 'rwp', isa => Num,  default => 0 );
has [qw(is_starting is_dismissed)] => ( is => 'rwp', isa => Bool, default => 0 );
has [qw(_due_at _wait _status)]    => ( is => 'rw',  isa => Num,  default => 0 );

# Someone has told the manager itself to stop, as masterha_stop does.
has _was_stopped => ( is => 'rw', isa => Bool, default => 0 );

sub app ($self) {
    return MasterHA::Config->app_of( $self->path );
}

sub is_due ($self) {
    return !$self->pid && !$self->is_dismissed && !seconds_left( $self->_due_at );
}

sub start ( $self, $manage ) {
    my %signals = ( USR1 => 'IGNORE', map { $_ => 'DEFAULT' } grep { ref $SIG{$_} } qw(INT HUP QUIT TERM CHLD) );
    my $pid     = spawn( sub () { _become($manage) }, signals => \%signals );
    my $why     = "$!";

    $self->_set_started_at( now() );
    return $self->_try_again("cannot be started: $why") if !$pid;
    $self->_set_pid($pid);
    $self->_set_is_starting(1);
    $self->_was_stopped(0);
    return $self->log->info( $self->app . ": started its manager (pid $pid)." );
}

sub signal ( $self, $name ) {
    return $self->pid && kill $name => $self->pid;
}

sub hear ( $self, $message ) {
    $self->_set_workdir( $message->{workdir} ) if defined $message->{workdir};
    $self->_set_is_starting(0)                 if $message->{has_checked};
    $self->_was_stopped(1)                     if $message->{is_stopping};
    return;
}

sub renew ($self) {
    $self->_was_stopped(0) if $self->is_dismissed;
    $self->_set_is_dismissed(0);
    $self->$_(0) for qw(_due_at _wait);
    return;
}

sub dismiss ( $self, $signal ) {
    $self->_set_is_dismissed(1);
    return $self->signal($signal);
}

sub has_just_ended ($self) {
    local $? = 0;
    return !!0 if !$self->pid || !waitpid $self->pid, POSIX::WNOHANG;
    $self->_status($?);
    return !!1;
}

sub note_end ($self) {
    my $status = $self->_status;
    $self->_set_pid(undef);
    $self->_set_is_starting(0);
    return if $self->is_dismissed;
    return $self->_try_again(
        $status & 127 ? 'was killed by signal ' . ( $status & 127 ) : 'ended with code ' . ( $status >> 8 ) )
        if !$self->_was_stopped;
    $self->_due_at( 9**9**9 );
    return $self->log->warning( $self->app . ': its manager was stopped. SIGUSR1 to the supervisor starts it again.' );
}

sub _try_again ( $self, $what ) {
    $self->_wait(0) if now() - $self->started_at > LONGEST_WAIT;
    my $wait = $self->_wait;
    $self->_due_at( now() + $wait );
    $self->_wait( min( LONGEST_WAIT, max( 1, 2 * $wait ) ) );
    return $self->log->error(
        $self->app . ": its manager $what. Starting it again " . ( $wait ? "in $wait s." : 'now.' ) );
}

sub _become ($manage) {
    srand;
    my $code = eval { $manage->() };
    print {*STDERR} error_text($@), "\n" if !defined $code;
    return $code // 1;
}

1;
