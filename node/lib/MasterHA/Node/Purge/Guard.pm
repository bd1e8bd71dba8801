package MasterHA::Node::Purge::Guard;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use POSIX ();

# A process that runs $clean_up unless it is dismissed, even when we are killed outright. It shares our connection,
# so the server frees our lock only after the clean-up.
sub post ( $class, $clean_up ) {
    pipe my $orders, my $line or die "cannot make a pipe: $!\n";
    my $pid = fork // die "cannot fork: $!\n";
    if ( !$pid ) {
        local @SIG{qw(HUP INT QUIT TERM PIPE)} = ('IGNORE') x 5;
        POSIX::setpgid( 0, 0 );
        POSIX::close( fileno $line );
        my $dismissed = sysread $orders, my $word, 1;
        my $is_clean  = $dismissed || eval { $clean_up->(); 1 };
        print {*STDERR} "relay_log_purge may still be on; turn it off: $@" if !$is_clean;
        POSIX::_exit( $is_clean ? 0 : 1 );
    }
    POSIX::setpgid( $pid, $pid );
    return bless { pid => $pid, line => $line }, $class;
}

sub dismiss ($self) {
    syswrite $self->{line}, 'x';
    return $self->finish;
}

sub finish ($self) {
    delete $self->{line};
    waitpid $self->{pid}, 0;
    return;
}

1;
