package MasterHA::Config::Resolver;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util            qw(uniq);
use MasterHA::Error       qw(fail);
use MasterHA::Node::Clock qw(now seconds_left);
use Socket                qw(getaddrinfo getnameinfo AI_NUMERICHOST NI_NUMERICHOST NIx_NOSERV SOCK_STREAM);

our @EXPORT_OK = qw(resolve_names);

# Returns { name => its first address }, without the names that did not resolve within $timeout seconds.
sub resolve_names ( $timeout, @names ) {
    my ( %address, @to_look_up );
    for my $name ( uniq @names ) {
        my $literal = _address( $name, AI_NUMERICHOST );
        if ($literal) { $address{$name} = $literal }
        else          { push @to_look_up, $name }
    }
    return { %address, @to_look_up ? _look_up( now() + $timeout, @to_look_up ) : () };
}

# The system's resolver cannot be interrupted, so it runs in a child that can be killed.
sub _look_up ( $deadline, @names ) {
    require POSIX;
    pipe my $from_child, my $to_parent or fail("Cannot look up host names: $!.");
    my $pid = fork // fail("Cannot look up host names: $!.");
    if ( !$pid ) {
        eval { syswrite $to_parent, "$_ " . ( _address( $_, 0 ) // '' ) . "\n" for @names; 1 } or POSIX::_exit(1);
        POSIX::_exit(0);
    }
    undef $to_parent;

    my $answers = '';
    while ( my $remaining = seconds_left($deadline) ) {
        vec( my $readable = '', fileno $from_child, 1 ) = 1;
        next if select( $readable, undef, undef, $remaining ) < 1;
        last if !sysread $from_child, $answers, 65_536, length $answers;
    }
    local $? = 0;
    kill KILL => $pid;
    waitpid $pid, 0;
    return $answers =~ /^(\S+) (\S+)\n/mg;
}

sub _address ( $name, $flags ) {
    my ( $error, $first ) = getaddrinfo( $name, '', { socktype => SOCK_STREAM, flags => $flags } );
    return undef if $error || !$first;
    return ( getnameinfo( $first->{addr}, NI_NUMERICHOST, NIx_NOSERV ) )[1];
}

1;
