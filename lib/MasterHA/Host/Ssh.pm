package MasterHA::Host::Ssh;
use MasterHA::Class;

use Fcntl           qw(F_DUPFD F_GETFL F_SETFL O_NONBLOCK);
use POSIX           ();
use Types::Standard qw(Bool FileHandle Int);

use MasterHA::Error            qw(fail);
use MasterHA::Host::SshOptions qw(login_options option_words sets_option faster_cipher faster_key_exchange);
use MasterHA::Node::Process    qw(process_status);

use constant { F_SETPIPE_SZ => 1031, PIPE_SIZE => 1024 * 1024 };

# One ssh child, and our ends of its three pipes, which never block.
has [qw(input output errors)] => ( is => 'ro', isa => FileHandle, required => 1 );
has pid                       => ( is => 'ro', isa => Int,        required => 1 );
has start_time                => ( is => 'ro', isa => Int,        required => 1 );

# Before 7.6, ssh can learn new host keys only by also accepting changed ones, with a warning. We must then refuse.
has accepts_changed_key => ( is => 'ro', isa => Bool, required => 1 );

my %unreaped;    # pid => start time

sub start ( $class, $config, $command, $is_local = 0 ) {
    _reap();
    my $is_old  = _is_old();
    my @options = login_options( $config, $is_old ? 'no' : 'accept-new' );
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

    my $pid = _spawn(
        [ $their_input, $their_output, $their_errors ],
        sub {
            return ( '/bin/sh', '-c', $command ) if $is_local;
            my $effective = _output_of( 'ssh', '-G', @options, '--', $target );
            push @options, faster_key_exchange($effective), faster_cipher($effective);
            return ( 'ssh', @options, '--', $target, $command );
        }
    );
    return $class->new(
        input               => $input,
        output              => $output,
        errors              => $errors,
        pid                 => $pid,
        start_time          => ( process_status($pid) // {} )->{start_time} // 0,
        accepts_changed_key => $is_old && !sets_option( 'StrictHostKeyChecking', option_words( $config->ssh_options ) ),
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

# Signals are held across the fork, or a Ctrl-C could run the manager's handlers in the child.
sub _spawn ( $streams, $command_line ) {
    my ( $all, $before ) = ( POSIX::SigSet->new, POSIX::SigSet->new );
    $all->fillset;
    POSIX::sigprocmask( POSIX::SIG_BLOCK, $all, $before );
    my $pid = fork;
    _become( $streams, $command_line ) if defined $pid && !$pid;
    my $error = $!;
    POSIX::sigprocmask( POSIX::SIG_SETMASK, $before );
    return $pid // fail("Cannot start ssh: $error");
}

sub _become ( $streams, $command_line ) {
    eval {
        POSIX::setsid();    # no terminal, and no share in the signals sent to the manager's group
        local @SIG{qw(HUP INT QUIT TERM PIPE ALRM CHLD __DIE__)} = ('DEFAULT') x 8;
        local $SIG{__WARN__} = sub (@) { };
        POSIX::sigprocmask( POSIX::SIG_SETMASK, POSIX::SigSet->new );

        my @copies = map { fcntl $_, F_DUPFD, 3 } @$streams;
        POSIX::dup2( $copies[$_], $_ ) for 0 .. 2;
        _close_inherited();
        my @command = $command_line->();
        exec { $command[0] } @command or die "cannot run $command[0]: $!\n";
    };
    POSIX::write( 2, "$@", length "$@" );
    POSIX::_exit(127);
}

# An SQL socket that lived on in ssh would keep the manager's locks after its death.
sub _close_inherited () {
    opendir my $listing, '/proc/self/fd' or die "cannot list /proc/self/fd: $!\n";
    POSIX::close($_) for grep { /\A[0-9]+\z/ && $_ > 2 } readdir $listing;
    return;
}

sub _is_old () {
    state $version = _output_of(qw(ssh -V));
    my ( $major, $minor ) = $version =~ /OpenSSH_([0-9]+)[.]([0-9]+)/ or return 0;
    return $major < 7 || $major == 7 && $minor < 6;
}

# Only for `ssh -V`, which reads nothing, and `ssh -G`, which runs in the child and so under the login's deadline.
sub _output_of (@command) {
    local ( $/, $? ) = ( undef, 0 );
    open my $output, '-|', '/bin/sh', '-c', 'exec "$@" 2>&1 </dev/null', 'sh', @command or return '';
    my $text = <$output>;
    return close($output) ? $text // '' : '';
}

1;
