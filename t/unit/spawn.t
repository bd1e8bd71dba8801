#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(node/lib t/lib);
use Test::More;

use Fcntl                 qw(F_SETFD);
use MasterHA::Node::Spawn qw(spawn spawn_program);
use POSIX                 ();

sub status_of ($pid) {
    waitpid $pid, 0;
    return $?;
}

# The exit code, and what the program wrote to either stream.
sub run ( $command, %how ) {
    pipe my $reader, my $writer or die $!;
    my $pid = spawn_program( $command, streams => [ undef, $writer, $writer ], %how );
    undef $writer;
    my $output = join q{}, <$reader>;
    return ( status_of($pid) >> 8 ) . " $output";
}

# As a driver's socket does, this would survive an exec.
pipe my $socket, my $peer or die $!;
fcntl $socket, F_SETFD, 0 or die $!;
my $link = '/proc/self/fd/' . fileno $socket;

is status_of( spawn( sub () { 3 } ) ) >> 8, 3, 'a child exits with what its work returns';
is status_of( spawn( sub () { readlink($link) eq '/dev/null' ? 0 : 1 }, keeps => [ 0, 1, 2 ] ) ), 0,
    'and lets go of what it does not keep';
is run( [ 'sh',   '-c', "test -e $link || echo closed" ] ), "0 closed\n", 'a program gets only its streams';
is run( [ 'test', '-e', $link ], inherits => 1 ),           '0 ',         'unless it inherits';
like run( ['/no/such'] ),                 qr{\A127 cannot run /no/such: No such file}, 'one that cannot run says why';
like run( ['/no/such'], failure => 126 ), qr/\A126 /, 'with the exit code that was asked for';

{
    local $SIG{TERM} = sub (@) { POSIX::_exit(9) };
    my @statuses = map {
        my $pid = spawn( sub () { sleep 30 }, leads => 'group', signals => { TERM => 'DEFAULT' } );
        kill TERM => -$pid;
        status_of($pid);
    } 1 .. 20;
    is_deeply \@statuses, [ (POSIX::SIGTERM) x 20 ], "a signal sent at once finds the group, and not our handler";
}

{
    local @SIG{qw(HUP PIPE)} = ('IGNORE') x 2;
    is run( [ $^X, '-e', 'print map { $SIG{$_} // "-" } qw(HUP PIPE)' ] ), '0 IGNORE-',
        'a program inherits nohup, but not that we ignore broken pipes';
}

done_testing;
