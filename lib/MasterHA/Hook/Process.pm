package MasterHA::Hook::Process;
use MasterHA::Class;

# One run of a user's shell command, in a process group of its own, with a deadline.
# If the object goes away first, as when a signal handler dies through wait(), the group is ended.

use MasterHA::Hook::Result;
use MasterHA::Node::Clock qw(now wait_until);
use MasterHA::Node::Spawn qw(spawn_program);
use POSIX                 qw(WNOHANG);
use Time::HiRes           ();
use Types::Standard       qw(ArrayRef Bool FileHandle HashRef InstanceOf Maybe Num Str);

# Seconds between TERM and KILL. A hook that is no longer wanted must not hold up a failover.
use constant { GRACE => 1, CANCEL_GRACE => 0.05, POLL => 0.0005 };

has command                   => ( is => 'ro', isa => Str, required => 1 );
has timeout                   => ( is => 'ro', isa => Num, required => 1 );
has arguments                 => ( is => 'ro', isa => ArrayRef [Str], default => sub { [] } );
has environment               => ( is => 'ro', isa => HashRef [Str],  default => sub { {} } );
has [qw(stdin stdout stderr)] => ( is => 'ro', isa => Maybe [FileHandle] );

# Gets neither our stdin nor the terminal.
has in_background => ( is => 'ro', isa => Bool, default => 0 );

has trace => ( is => 'ro', isa => Maybe [ InstanceOf ['MasterHA::Hook::Trace'] ] );

has [qw(_pid _parent _deadline _terminal _result)] => ( is => 'rw' );

sub start ($self) {
    $self->_parent($$);
    $self->_deadline( now() + $self->timeout );
    $self->_terminal( _our_terminal() ) if !$self->in_background;

    # The configured text is for the shell to read. Our arguments are not, so they go in as positional parameters.
    my @arguments = $self->arguments->@*;
    my $pid       = spawn_program(
        [ '/bin/sh', '-c', $self->command . ( @arguments ? ' "$@"' : '' ), 'sh', @arguments ],
        leads   => 'group',
        streams => [ $self->stdin // $self->_stdin, $self->stdout, $self->stderr ],
        prepare => sub () { $self->_prepare_child },
        failure => 126,
    );
    $self->_finish( exit_code => 126, text => "could not be started: $!" ) if !$pid;
    $self->_pid($pid);
    return $self;
}

# Never waits for a running hook, but does enforce the deadline.
sub is_done ($self) {
    return 1 if $self->_result;
    if ( defined( my $status = $self->_reap ) ) {
        $self->_ended($status);
    }
    elsif ( now() >= $self->_deadline ) {
        $self->_end_group( $self->in_background ? CANCEL_GRACE : GRACE );
        $self->_finish( exit_code => 124, text => 'did not finish within ' . $self->timeout . ' s' );
    }
    return $self->_result ? 1 : 0;
}

# Undef while it runs.
sub result ($self) {
    return $self->is_done ? $self->_result : undef;
}

sub wait ( $self, $meanwhile = undef ) {
    until ( $self->is_done ) {
        $meanwhile->() if $meanwhile;
        Time::HiRes::sleep(POLL);
    }
    return $self->_result;
}

sub cancel ($self) {
    return if $self->_result || !$self->_pid;
    $self->_end_group( $self->in_background ? CANCEL_GRACE : GRACE );
    $self->_finish( exit_code => 128 + POSIX::SIGTERM, text => 'was cancelled' );
    return;
}

sub DEMOLISH ( $self, $in_global_destruction ) {
    return if !$self->_pid || $self->_parent != $$ || $self->_result;
    return kill KILL => -$self->_pid if $in_global_destruction;
    return $self->cancel;
}

# The wait status, -1 if somebody else collected it, or undef while the hook runs.
sub _reap ($self) {
    local $? = 0;
    my $pid = waitpid $self->_pid, WNOHANG;
    return $pid > 0 ? 0 + $? : $pid < 0 ? -1 : undef;
}

sub _ended ( $self, $status ) {
    return $self->_finish( exit_code => 125, text => 'ended with an unknown exit code' ) if $status < 0;
    my $signal          = $status & 127;
    my $was_interrupted = $self->_terminal && ( $signal == POSIX::SIGINT || $signal == POSIX::SIGQUIT );
    $self->_end_group(CANCEL_GRACE) if $was_interrupted;
    $self->_finish( MasterHA::Hook::Result->from_status($status)->%* );

    # Ctrl-C went to the hook alone, because it had the terminal, but was meant for us too.
    kill $signal, $$ if $was_interrupted;
    return;
}

sub _finish ( $self, %result ) {
    $self->_give_terminal_to(getpgrp) if $self->_terminal;
    $self->_result( MasterHA::Hook::Result->new(%result) );
    return;
}

# Only the foreground process group may read the terminal, so a hook in a group of its own has to borrow it.
# Undef if there is none, or we run in the background.
sub _our_terminal () {
    open my $device, '+<', '/dev/tty' or return undef;
    return ( POSIX::tcgetpgrp( fileno $device ) // -1 ) == getpgrp() ? $device : undef;
}

sub _give_terminal_to ( $self, $group ) {
    local $SIG{TTOU} = 'IGNORE';
    return POSIX::tcsetpgrp( fileno $self->_terminal, $group );
}

sub _end_group ( $self, $grace ) {
    my $group = -$self->_pid;
    kill $_ => $group for qw(TERM CONT);
    return if wait_until( $grace, sub { $self->_reap; !kill 0, $group } );
    kill KILL => $group;
    wait_until( GRACE, sub { defined $self->_reap } );
    return;
}

## no critic (RequireLocalizedPunctuationVars)
sub _prepare_child ($self) {
    if ( $self->_terminal ) {
        $self->_give_terminal_to($$);
        $SIG{TSTP} = 'IGNORE';    # Ctrl-Z would stop the hook while no shell is there to take the terminal back
    }
    $self->trace->leave if $self->trace;
    @ENV{ keys $self->environment->%* } = values $self->environment->%*;
    return;
}

# Undef for ours. A background process that reads a terminal is stopped, and ssh reads its stdin.
sub _stdin ($self) {
    return undef if !$self->in_background && ( $self->_terminal || !POSIX::isatty(0) );
    open my $nothing, '<', '/dev/null' or return undef;
    return $nothing;
}

1;
