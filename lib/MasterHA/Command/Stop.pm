package MasterHA::Command::Stop;
use MasterHA::Class;

use List::Util            qw(max);
use MasterHA::Error       qw(fail error_text);
use MasterHA::Node::Clock qw(wait_until);

extends 'MasterHA::Command::StatusReader';

use constant KILL_SECONDS => 5;

sub flags ($self) {
    return { $self->SUPER::flags->%*, abort => 0, 'abort_timeout=i' => 5 };
}

sub run ($self) {
    return max 0, map { $self->_exit_code_for($_) } $self->apps;
}

sub _exit_code_for ( $self, $app ) {
    my ( $code, $line ) = eval { $self->_stop($app) };
    $self->report_error( error_text($@) ) if !defined $code;
    say $line // "Failed to stop $app.";
    return $code // 1;
}

sub _stop ( $self, $app ) {
    my ($file) = $self->locate($app);
    my $status = $file->read;
    return ( 0, "MHA Manager is not running on $app(2:NOT_RUNNING)." ) if !$status || !$status->{is_running};
    return ( 1, "Currently Failover is running on $app. Should not stop." )
        if $status->{name} eq 'FAILOVER_RUNNING' && !$self->flag('abort');

    my ( $manager, $seconds ) = ( $status->{process}, $self->flag('abort_timeout') );

    # A manager may put TERM off until its failover has ended.
    $manager->signal( $status->{name} eq 'FAILOVER_RUNNING' ? 'INT' : 'TERM' )
        or fail("Cannot signal pid $status->{pid}: $!. Run this as the user who runs the manager.");
    return ( 0, "Stopped $app successfully." ) if wait_until( $seconds, sub { !$manager->is_alive } );
    fail("Pid $status->{pid} is still running after $seconds s. Wait, or kill it with --abort.")
        if !$self->flag('abort');

    # Hooks have process groups of their own, and a killed manager cannot end them.
    $_->signal('KILL') for $manager, $manager->descendants;
    return ( 0, "Forced stopped $app." ) if wait_until( KILL_SECONDS, sub { !$manager->is_alive } );
    fail("Pid $status->{pid} has survived KILL, so it is stuck in the kernel. Check this host's disks and mounts.");
}

1;
