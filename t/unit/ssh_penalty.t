use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);
use Test::More;

use MasterHA::Host;
use Test::FakeSsh qw(fake_ssh ssh_config);
use Test::Files   qw(read_file);

# sshd shuts out an address whose logins keep failing. The words are those of OpenSSH 10.

my $directory = fake_ssh();
local $ENV{PATH} = "$directory:$ENV{PATH}";

my $clock = 1000;
{
    no warnings qw(once redefine);    ## no critic (ProhibitNoWarnings)
    *MasterHA::Host::Penalty::now          = sub () { $clock };
    *MasterHA::Host::Penalty::seconds_left = sub ($deadline) { $deadline - $clock };
}

sub log_in ( $name, $words = undef ) {
    local $ENV{FAKE_SSH_BEFORE} = defined $words ? "echo '$words' >&2; exit 255" : '';
    return eval { MasterHA::Host->new( config => ssh_config( ssh_host => $name ) )->call('hello'); 'in' } // "$@";
}

sub tries ($name) { return scalar( () = read_file("$directory/calls") =~ /-- $name /g ) }

my $DENIED = 'dba@db1: Permission denied (publickey).';
like log_in( db1 => $DENIED ), qr/\ACannot log in over SSH to db1 .*\Q$DENIED\E\z/, "refusal $_" for 1 .. 6;
is tries('db1'),  2,    'of which sshd sees two';
is log_in('db2'), 'in', 'another host is not held back';
$clock += 5;
is log_in('db1'), 'in', 'five seconds later a mended key works';

log_in( db3 => 'ssh: connect to host db3 port 22: Connection refused' ) for 1 .. 4;
is tries('db3'), 4, 'a host that is down is tried every time';

like log_in( db4 => $_ ), qr/after failed logins from this address \(PerSourcePenalties\)/, "the cause of '$_'"
    for 'kex_exchange_identification: read: Connection reset by peer', 'Connection closed by 192.0.2.1 port 22';

done_testing;
