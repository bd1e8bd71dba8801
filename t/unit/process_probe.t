use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);

use MasterHA::Host;
use MasterHA::Monitor::ProcessProbe;
use MasterHA::Node::Clock qw(wait_until);
use Test::FakeSsh         qw(fake_ssh ssh_config);
use Test::More;

# Whether a failover counts on SSH to a master's host whose last login has failed.

local $ENV{PATH} = fake_ssh() . ":$ENV{PATH}";

sub failed_probe ($words) {
    local $ENV{FAKE_SSH_BEFORE} = "echo 'ssh: connect to host db1.example port 22: $words' >&2; exit 255";
    my $probe =
        MasterHA::Monitor::ProcessProbe->new( host => MasterHA::Host->new( config => ssh_config() ), record => {} );
    wait_until( 30, sub () { $probe->poll( 0, 9**9 ); $probe->_has_failed } );
    return $probe;
}

is failed_probe('Connection refused')->reachability(3),   1, 'an sshd that has come back since is used';
is failed_probe('Connection timed out')->reachability(3), 0, 'a silent host is not waited for again';

my $probe = failed_probe('Connection refused');
local $ENV{FAKE_SSH_BEFORE} = 'exit 255';
is $probe->reachability(3), 0, 'nor is one that still fails in reach';

done_testing;
