package MasterHA::Node::Purge::Guard;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use MasterHA::Node::Spawn qw(spawn);

# A process that runs $clean_up unless it is dismissed, even when we are killed outright. It shares our connection,
# so the server frees our lock only after the clean-up.
sub post ( $class, $clean_up ) {
    pipe my $orders, my $line or die "cannot make a pipe: $!\n";
    my $guard = sub () {
        undef $line;
        return 0 if sysread( $orders, my $word, 1 ) || eval { $clean_up->(); 1 };
        print {*STDERR} "relay_log_purge may still be on; turn it off: $@";
        return 1;
    };
    my $pid = spawn( $guard, leads => 'group', signals => { map { $_ => 'IGNORE' } qw(HUP INT QUIT TERM PIPE) } )
        // die "cannot fork: $!\n";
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
