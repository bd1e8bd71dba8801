package MasterHA::Node::Session::Command;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use MasterHA::Node;
use MasterHA::Node::Session;

# The command line of masterha_node. Returns the exit code.
sub run (@arguments) {
    my $words = @arguments ? "@arguments" : 'session';
    return _usage( 0, \*STDOUT ) if $words =~ /\A--?h(?:elp)?\z/i;
    if ( $words =~ /\A--?v(?:ersion)?\z/i ) {
        say "masterha_node version $MasterHA::Node::VERSION.";
        return 0;
    }
    return _announce( @arguments[ 1, 2 ] ) if @arguments == 3 && $arguments[0] eq 'announce';
    return _usage( 1, \*STDERR, "Unknown arguments: $words" ) if $words ne 'session';
    return _usage( 1, \*STDERR, 'masterha_node talks to a manager, not a terminal.' )
        if -t STDIN;    ## no critic (ProhibitInteractiveTest)

    my $exit_code = eval { MasterHA::Node::Session::serve() };
    print {*STDERR} "masterha_node: $@" if !defined $exit_code;
    return $exit_code // 1;
}

sub _announce ( $address, $interface ) {
    require MasterHA::Node::Vip::Announcer;
    return 0 if eval { MasterHA::Node::Vip::Announcer->announce_once( $address, $interface ); 1 };
    print {*STDERR} "masterha_node: $@";
    return 1;
}

sub _usage ( $exit_code, $output, $message = undef ) {
    require Pod::Usage;
    Pod::Usage::pod2usage(
        -message => $message,
        -verbose => $exit_code ? 0 : 1,
        -output  => $output,
        -exitval => 'NOEXIT'
    );
    return $exit_code;
}

1;
