#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(node/lib t/lib);
use Test::More;

use IO::Select;
use MasterHA::Node::Clock        qw(wait_until);
use MasterHA::Node::Lease::Latch qw(latch);
use MasterHA::Node::Process      qw(process_identity process_status read_proc);
use POSIX                        ();

plan skip_all => 'Only root may trace what is not its child here'
    if $> && ( read_proc('sys/kernel/yama/ptrace_scope') // 0 ) > 0;

# Like a mysqld, it answers what is queued before it heeds SIGTERM. Returns its pid, and where it would answer.
sub stopped_server () {
    pipe my $answers, my $writer or die $!;
    my $pid = fork // die $!;
    if ( !$pid ) {
        local $SIG{TERM} = 'IGNORE';
        kill STOP => $$;
        syswrite $writer, 'committed';
        POSIX::_exit(0);
    }
    latch( process_identity($pid), 0 );
    ok wait_until( 10, sub () { process_status($pid)->{state} eq 't' } ), 'it is latched';
    return $pid, $answers;
}

sub answer ( $pid, $answers ) {
    IO::Select->new($answers)->can_read(10) or kill KILL => $pid;
    my $text = readline($answers) // 'nothing';
    waitpid $pid, 0;
    return "$text, status $?";
}

for my $case ( [ 'nothing, status 9', qw(TERM CONT) ], [ 'committed, status 0', 'CONT' ],
    [ 'nothing, status 9', 'KILL' ] )
{
    my ( $expected, @signals ) = @$case;
    my ( $pid,      $answers ) = stopped_server();
    kill $_ => $pid for @signals;
    is answer( $pid, $answers ), $expected, "@signals: $expected";
}

my ( $pid, $answers ) = stopped_server();
my ($latch) = read_proc("$pid/status") =~ /^TracerPid:\s*([1-9]\d*)/m or die 'nothing traces it';
kill KILL => $latch;
ok wait_until( 10, sub () { process_status($pid)->{state} eq 'T' } ), 'it stays stopped when the latch is killed';
kill CONT => $pid;
is answer( $pid, $answers ), 'committed, status 0', 'and can go on';

done_testing;
