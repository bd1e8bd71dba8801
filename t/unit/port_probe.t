use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);

use IO::Socket::IP;
use MasterHA::Monitor::PortProbe;
use MasterHA::Node::Clock qw(wait_until);
use Test::More;
use Test::Snapshots qw(server_config);

# Which answers of the master's port are followed by another knock at once. The usual pace here is never.

sub state_after ( $timeout, $action, $awaited ) {
    my $listener = IO::Socket::IP->new( LocalHost => '127.0.0.1', Listen => 5 );
    my $probe    = MasterHA::Monitor::PortProbe->new(
        config      => server_config( 1, ip => '127.0.0.1', port => $listener->sockport ),
        has_witness => 0
    );
    my %timing = ( pace => 9**10, quick_pace => 0, timeout => $timeout );
    $probe->poll(%timing);
    $action->($listener);
    wait_until( 10, sub () { $probe->poll(%timing); ( $probe->state // q{} ) eq $awaited } );
    $probe->poll(%timing);
    return $probe;
}

is state_after( 20, sub ($listener) { $listener->close }, 'refused' )->state, 'refused',
    'a port that closes under the first knock is found to refuse';
is state_after( 20, sub ($listener) { $listener->accept->close; $listener->close }, 'refused' )->state, 'refused',
    'so is one that hangs up first';

my $frozen = state_after( 0.05, sub ($) { }, 'silent' );
is $frozen->state, 'silent', 'one that accepts and does not greet is silent';
is_deeply $frozen->_knocks, [], 'and its queue is not filled with knocks';

done_testing;
