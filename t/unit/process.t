#!/usr/bin/env perl
use v5.26;
use warnings;
use FindBin;
use lib "$FindBin::Bin/../../node/lib";

use File::Temp qw(tempfile);
use IO::Socket::IP;
use POSIX ();
use Test::More;

# Stands in for a kernel that lets us list a process's descriptors but not follow them.
my $may_follow = 1;

BEGIN {
    *CORE::GLOBAL::readlink = sub {
        return CORE::readlink shift if $may_follow // 1;
        $! = POSIX::EACCES;    ## no critic (RequireLocalizedPunctuationVars)
        return undef;
    };
}

use MasterHA::Node::Clock             qw(wait_until);
use MasterHA::Node::Fence::LastBinlog qw(is_binlog_open);
use MasterHA::Node::Process
    qw(process_identity process_owner process_status is_running can_still_act signal_process all_pids);
use MasterHA::Node::Sockets qw(listeners peer_uid socket_inodes);

subtest 'a process is known by boot, pid and start time' => sub {
    my $pid = fork // die "fork: $!";
    if ( !$pid ) { local $0 = 'a) Z (b'; sleep 60; POSIX::_exit(0) }
    ok wait_until( 10, sub { process_status($pid)->{name} eq 'a) Z (b' } ), 'a name with brackets is read whole';
    my $child = process_identity($pid);
    is process_status($pid)->{parent}, $$, 'and so are the fields after it';
    is_deeply process_owner($pid), { uid => $<, effective_uid => $>, gid => 0 + $( }, 'it has our ids';
    ok scalar( grep { $_ == $pid } all_pids() ), 'it is listed';

    is signal_process( { %$child, start_time => $child->{start_time} - 1 }, 'KILL' ), 0, 'a reused pid gets no signal';
    is signal_process( { %$child, boot_id    => 'earlier' }, 'KILL' ), 0, 'nor does one from another boot';
    is signal_process( $child, 'STOP' ), 1, 'the process itself does';
    ok wait_until( 10, sub { process_status($pid)->{state} eq 'T' } ), 'it is frozen';
    ok is_running($child) && can_still_act($child),                    'which counts as running';

    signal_process( $child, 'KILL' );
    ok wait_until( 10, sub { process_status($pid)->{state} eq 'Z' } ), 'it is a zombie';
    ok !is_running($child) && !can_still_act($child),                  'which counts as gone';
    is process_identity($pid), undef, 'and has no identity';
    waitpid $pid, 0;
    ok !is_running($child), 'it stays gone once reaped';

    ok !eval { signal_process( { %$child, pid => $_ }, 0 ); 1 }, "pid $_ is refused" for 0, -1, 'self';
};

subtest 'a binlog that another process holds' => sub {
    my ( $binlog, $path ) = tempfile( SUFFIX => '.000001', UNLINK => 1 );
    my $pid = fork // die "fork: $!";
    if ( !$pid ) { sleep 60; POSIX::_exit(0) }
    is is_binlog_open($path) // 1, 1, 'is open, or unknown where some process is closed to us';
    $may_follow = 0;
    is is_binlog_open($path), undef, 'is unknown when descriptors cannot be followed';
    is socket_inodes($pid),   undef, 'as are its sockets';
    $may_follow = 1;
    kill KILL => $pid;
    waitpid $pid, 0;
    ok !is_binlog_open($path), 'and is not open once that process has ended';
};

for my $address ( '127.0.0.1', '::1' ) {
    subtest "sockets on $address" => sub {
        my $server = IO::Socket::IP->new( LocalHost => $address, Listen => 1 ) or plan skip_all => "no $address";
        my ( $port, $inode ) = ( $server->sockport, ( stat $server )[1] );
        is_deeply [ grep { $_->{address} eq $address } listeners($port) ],
            [ { address => $address, port => $port, uid => $>, inode => $inode } ], 'the listener';
        ok socket_inodes($$)->{$inode}, 'belongs to this process';

        my $client     = IO::Socket::IP->new( PeerHost => $address, PeerPort => $port ) or die "connect: $@";
        my $connection = $server->accept;
        is peer_uid($connection), $>, "the peer's uid";
        $client->close;
        is peer_uid($connection), undef, 'a peer that has gone has none, rather than root';
        $server->close;
        is_deeply [ grep { $_->{inode} == $inode } listeners($port) ], [], 'no listener after the close';
    };
}

done_testing;
