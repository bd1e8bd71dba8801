package MasterHA::Host::Ssh;
use MasterHA::Class;

use Fcntl           qw(F_GETFL F_SETFL O_NONBLOCK);
use POSIX           ();
use Types::Standard qw(FileHandle Int);

use MasterHA::Error            qw(fail);
use MasterHA::Host::SshOptions qw(login_options faster_cipher);
use MasterHA::Node::Process    qw(process_status);
use MasterHA::Node::Spawn      qw(spawn_program);

use constant { F_SETPIPE_SZ => 1031, PIPE_SIZE => 1024 * 1024 };

# One ssh child, and our ends of its three pipes, which never block.
has [qw(input output errors)] => ( is => 'ro', isa => FileHandle, required => 1 );
has pid                       => ( is => 'ro', isa => Int,        required => 1 );
has start_time                => ( is => 'ro', isa => Int,        required => 1 );

my %unreaped;    # pid => start time

sub start ( $class, $config, $command, $is_local = 0 ) {
    _reap();
    my @options = login_options($config);
    my $target  = $config->ssh_ip // $config->ssh_host;

    pipe my $their_input, my $input        or fail("Cannot make a pipe for ssh: $!");
    pipe my $output,      my $their_output or fail("Cannot make a pipe for ssh: $!");
    pipe my $errors,      my $their_errors or fail("Cannot make a pipe for ssh: $!");
    for my $end ( $input, $output, $errors ) {
        binmode $end;
        fcntl $end, F_SETFL, fcntl( $end, F_GETFL, 0 ) | O_NONBLOCK;
    }

    # With room for the node's code, a login finishes while the manager is busy elsewhere.
    fcntl $_, F_SETPIPE_SZ, PIPE_SIZE for $input, $output;

    my $words = sub () {
        return ( '/bin/sh', '-c', $command ) if $is_local;
        return ( 'ssh', @options, faster_cipher( _effective_config( @options, '--', $target ) ),
            '--', $target, $command );
    };

    # In a session of its own, it has no terminal, and no share in the signals sent to the manager's group.
    my %how = ( leads => 'session', streams => [ $their_input, $their_output, $their_errors ] );
    my $pid = spawn_program( $words, %how, signals => { HUP => 'DEFAULT' } ) // fail("Cannot start ssh: $!");
    return $class->new(
        input      => $input,
        output     => $output,
        errors     => $errors,
        pid        => $pid,
        start_time => ( process_status($pid) // {} )->{start_time} // 0,
    );
}

# Forked children may hold copies of the pipes, so closing ours is not enough. Only its parent may end it.
sub stop ($self) {
    return if !_is_our_child( $self->pid, $self->start_time );
    kill KILL => $self->pid, -$self->pid;    # the group holds a ProxyCommand
    $unreaped{ $self->pid } = $self->start_time;
    return _reap();
}

sub _reap () {
    local $? = 0;
    for my $pid ( keys %unreaped ) {
        delete $unreaped{$pid} if !_is_our_child( $pid, $unreaped{$pid} ) || waitpid $pid, POSIX::WNOHANG;
    }
    return;
}

sub _is_our_child ( $pid, $start_time ) {
    my $status = process_status($pid);
    return $status && $status->{parent} == $$ && $status->{start_time} == $start_time;
}

# Runs in the child, and so under the login's deadline. run_program would start a group that stop does not reach.
sub _effective_config (@arguments) {
    local ( $/, $? ) = ( undef, 0 );
    open my $output, '-|', '/bin/sh', '-c', 'exec ssh -G "$@" 2>&1 </dev/null', 'sh', @arguments or return '';
    my $text = <$output>;
    return close($output) ? $text // '' : '';
}

1;
