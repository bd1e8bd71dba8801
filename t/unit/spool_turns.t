use v5.26;
use warnings;
use experimental 'signatures';

use Fcntl      qw(LOCK_EX LOCK_NB);
use File::Temp qw(tempdir);
use MasterHA::Recovery::Spool;
use MasterHA::Report::Log;
use MasterHA::State;
use POSIX ();
use Test::More;
use Time::HiRes ();

my $state = MasterHA::State->new( workdir => tempdir( CLEANUP => 1 ), app => 'app' );
my $spool = MasterHA::Recovery::Spool->new( state => $state, log => MasterHA::Report::Log->new, name => 'one' );
my $file  = 'db1-bin.000002';

sub others_must_wait () {
    my $held;
    my $look = sub () {
        open my $lock, '<', $state->directory('cuts') . '/2' or die "cannot open the lock: $!";
        $held = !flock $lock, LOCK_EX | LOCK_NB;
        close $lock or die "close: $!";
    };
    $spool->in_turn( $file, $look );
    return $held;
}

# Another process has the turn, and goes on to $ending once we wait for it.
sub others_must_wait_after ($ending) {
    pipe my $has_turn, my $tell    or die "pipe: $!";
    pipe my $held_up,  my $release or die "pipe: $!";
    my $pid = fork // die "fork: $!";
    if ( !$pid ) {
        undef $release;
        POSIX::_exit(
            eval {
                $spool->in_turn( $file, sub () { undef $tell; readline $held_up; $ending->() } );
                0;
            } // 1
        );
    }
    undef $tell;
    readline $has_turn;
    local *Time::HiRes::sleep = sub (@) { undef $release };
    my $held = others_must_wait();
    waitpid $pid, 0;
    return $held;
}

ok others_must_wait_after( sub () { } ), 'after one that found nothing to cut, the turn is exclusive';
ok !others_must_wait_after( sub () { die "no source\n" } ), 'after one that failed, nobody queues';
ok others_must_wait(),                                      'one who comes later has an exclusive turn again';
ok others_must_wait_after( sub () { } ),                    'and the failure is forgotten';

done_testing;
