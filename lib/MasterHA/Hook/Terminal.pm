package MasterHA::Hook::Terminal;
use MasterHA::Class;

# Only the foreground process group may read the terminal, so a hook in a group of its own has to borrow it.

use POSIX           ();
use Types::Standard qw(FileHandle);

has device => ( is => 'ro', isa => FileHandle, required => 1 );

# Undef if there is no terminal, or we run in the background.
sub if_ours ($class) {
    open my $device, '+<', '/dev/tty' or return undef;
    return ( POSIX::tcgetpgrp( fileno $device ) // -1 ) == getpgrp() ? $class->new( device => $device ) : undef;
}

sub give_to ( $self, $group ) {
    local $SIG{TTOU} = 'IGNORE';
    POSIX::tcsetpgrp( fileno $self->device, $group );
    return;
}

1;
