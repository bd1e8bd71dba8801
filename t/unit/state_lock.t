use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);

use Fcntl                 qw(:flock);
use MasterHA::Error       qw(attempt);
use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Process::Background;
use POSIX       ();
use Test::Files qw(read_file scratch);
use Test::Http  qw(state_of);
use Test::More;

# The work dir's lock, and who has to make way for a failover.

my $state = state_of('app');

# Deaf to TERM, with a child that has inherited the lock.
sub holder ($take_lock) {
    pipe my $is_ready, my $to_parent or die "pipe: $!";
    my $pid = fork // die "fork: $!";
    if ( !$pid ) {
        local $SIG{TERM} = 'IGNORE';
        my $has_child = $take_lock->();
        syswrite $to_parent, 'x' if !$has_child || fork;
        sleep 30;
        POSIX::_exit(0);
    }
    undef $to_parent;
    sysread $is_ready, my $byte, 1;
    return $pid;
}

my $rejoin = holder( sub () { $state->lock_for_rejoin('192.0.2.1:3306'); 1 } );
kill STOP => $rejoin;
is $state->stop_rejoin,      '192.0.2.1:3306', 'a rejoin is stopped, even a frozen one';
is attempt { $state->lock }, undef,            'with its children';
waitpid $rejoin, 0;
$state->unlock;

$state->lock_for_rejoin('192.0.2.1:3306');
$state->unlock;
is $state->running_rejoin, undef, 'a process that has finished its rejoin is left alone';

my $repair = holder( sub () { $state->gives_way(1); $state->lock_for_rejoin('192.0.2.1:3306'); 0 } );
is attempt { $state->lock }, undef, q{a manager's own rejoin gives way to any command};
waitpid $repair, 0;
$state->unlock;

my $other = holder( sub () { $state->lock; 0 } );
is $state->stop_rejoin, undef, 'and so is any other operation';
ok $state->is_locked, 'which keeps its lock';
kill KILL => $other;
waitpid $other, 0;

open my $asker, '<', $state->path('lock') or die "lock: $!";
flock $asker, LOCK_SH or die "flock: $!";
ok !$state->is_locked, 'one who only asks is no operation';
close $asker or die "lock: $!";

my $job = MasterHA::Process::Background->new(
    name => 'the job',
    log  => MasterHA::Report::Log->new( file => scratch('log') ),
    job  => sub ($) { die "no luck\n" }
)->start;
wait_until( 20, sub () { !$job->is_running } );
like read_file( scratch('log') ), qr/The job has failed: no luck/, 'a background job that dies says why';

done_testing;
