#!/usr/bin/env perl
use v5.26;
use warnings;

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);
use Test::More;

use JSON::PP                qw(decode_json);
use MasterHA::Error         qw(error_kind);
use MasterHA::Node::Clock   qw(wait_until);
use MasterHA::Node::Process qw(process_identity);
use MasterHA::Report::StatusFile;
use POSIX       ();
use Test::Files qw(scratch write_file read_file run_command start_program);

my $workdir = scratch('app1');
my $conf    = write_file( 'app1.cnf',
    "[server default]\nmanager_workdir=$workdir\nmanager_log=/l\n[server1]\nhostname=x.invalid\n" );
my @BY_CONF = ( "--conf=$conf", '--global_conf=' . write_file( 'empty.cnf', '' ) );
my @BY_DIR  = ( '--app=app1',   "--status_dir=$workdir" );
my $path    = "$workdir/app1.master_status.health";

sub status_file { return MasterHA::Report::StatusFile->new( workdir => $workdir, app => 'app1' ) }

sub outcome {
    my @command = @_;
    my $run     = run_command(@command);
    return "$run->{exit} $run->{out}$run->{err}";
}
sub check { my @flags = @_; return outcome( 'masterha_check_status', @flags ) }
sub stop { my @flags = @_; return outcome( 'masterha_stop', @BY_DIR, @flags ) }

my @children;

END {
    local $? = $?;
    kill KILL => $_ for grep { waitpid( $_, POSIX::WNOHANG ) == 0 } @children;
}

# A process that owns the status file as a manager does.
sub start_manager {
    my ( $state, $prepare ) = @_;
    my $pid = fork // die $!;
    if ( !$pid ) {
        setpgrp;
        my $file = status_file();
        local $SIG{TERM} = sub { $file->remove; POSIX::_exit(1) };
        $prepare->() if $prepare;
        eval { $file->claim( $state, master => 'db1' ); sleep 60 };
        POSIX::_exit(0);
    }
    push @children, $pid;
    wait_until( 20, sub { ( read_file($path) // '' ) =~ /\A$pid\t/ } ) or die 'the manager did not start';
    return $pid;
}

like check(@BY_CONF), qr/\A1 The work directory \S+ of app1 does not exist/, 'no work dir';
like check(),         qr/\A1 Give --conf/,                                   'no flags';

subtest 'every status' => sub {
    my $file = status_file();
    is $file->claim,     undef,                         'claim makes the work dir';
    is read_file($path), "$$\t10:INITIALIZING_MONITOR", 'the file';
    is check(@BY_DIR),
        "10 app1 monitoring program is now on initialization phase(10:INITIALIZING_MONITOR). Wait for a while and try checking again.\n",
        'status 10';
    $file->set( 'PING_OK', master => 'db1' );
    is read_file($path), "$$\t0:PING_OK\tmaster:db1",                           'the file, with a master';
    is check(@BY_CONF),  "0 app1 (pid:$$) is running(0:PING_OK), master:db1\n", 'status 0';

    utime 1, time - 100, $path;
    is check(@BY_DIR) =~ s/behinds 1\d\d /behinds N /r,
        "32 $path behinds N seconds!\napp1 is running, but master_ping.health is too old(32:TIMESTAMP_OLD). Maybe process hangs? master:db1\n",
        'status 32';
    like check( @BY_DIR, '--ping_limit=500' ), qr/\A0 /, '--ping_limit';
    $file->touch;
    cmp_ok $file->read->{age}, '<', 100, 'touch';

    for (
        [ PING_FAILING     => '20 app1 master maybe down(20:PING_FAILING). master:db1' ],
        [ PING_FAILED      => '21 app1 master maybe down(21:PING_FAILED). master:db1' ],
        [ CONFIG_ERROR     => '31 app1 servers are not correctly configured(31:CONFIG_ERROR).' ],
        [ FAILOVER_RUNNING => '50 app1 master is down and failover is running(50:FAILOVER_RUNNING). master:db1' ],
        [ FAILOVER_ERROR   => '51 app1 master is down and failover was not successful(51:FAILOVER_ERROR). master:db1' ],
        )
    {
        $file->set( $_->[0] );
        is check( @BY_DIR, '--log_output=/l' ), "$_->[1]\nCheck /l for details.\n", $_->[0];
    }
    my $run = run_command( 'masterha_check_status', @BY_CONF, '--format=json' );
    is_deeply [ $run->{exit}, decode_json( $run->{out} )->@{qw(code status pid master log)} ],
        [ 51, 51, 'FAILOVER_ERROR', $$, 'db1', '/l' ], 'JSON';

    unlink $path;
    $file->set('PING_OK');
    mkdir scratch($_) for qw(service service/masterha_app1 service/other app0);
    my @all = ( '--all', '--basedir=' . scratch(''), '--service_dir=' . scratch('service') );
    like check(@all), qr/\A0 app1 .*PING_OK.*\n\z/, '--all';
    mkdir scratch('service/masterha_app0');
    like check(@all), qr/\A1 app0 is stopped.*\napp1 .*PING_OK.*\n\z/, '--all with one stopped';

    $file->remove;
    is check(@BY_DIR), "2 app1 is stopped(2:NOT_RUNNING).\n", 'status 2';
};

subtest 'the file is ours alone' => sub {
    my $file   = status_file();
    my $victim = write_file( 'victim', 'precious' );
    symlink $victim, $path or die $!;
    like $file->claim, qr/left behind/, 'a planted symlink';
    is read_file($victim), 'precious', 'is not followed';

    waitpid fork || do { $file->remove; POSIX::_exit(0) }, 0;
    ok -e $path, 'a child does not remove it';
    unlink $path;
    rmdir $workdir or die $!;
    write_file( $workdir, '' );
    ok !$file->set('PING_OK'), 'a failed write is not fatal';
    unlink $workdir;
    $file->touch;
    is read_file($path), "$$\t0:PING_OK", 'and touch makes up for it';

    unlink $path;
    my $pid = start_manager('PING_OK');
    $file->touch;
    $file->remove;
    like read_file($path), qr/\A$pid\t/, q{another manager's file is left alone};
    ok !eval { $file->claim; 1 }, 'and cannot be claimed';
    is error_kind($@), 'busy', 'busy';
    kill KILL => $pid;
    wait_until( 20, sub { !process_identity($pid) } );
    like $file->claim, qr/left behind/, 'until it is dead, even if not yet reaped';
    $file->remove;
};

subtest 'masterha_stop' => sub {
    my $pid = start_manager('PING_OK');
    is stop(), "0 Stopped app1 successfully.\n", 'stops a manager';
    ok !process_identity($pid) && !-e $path, 'which is gone';

    my $hook_file = scratch('hook.pid');
    $pid = start_manager(
        'FAILOVER_RUNNING',
        sub {
            @SIG{qw(INT TERM)} = ('IGNORE') x 2;    ## no critic (RequireLocalizedPunctuationVars)
            write_file(
                $hook_file,
                fork
                    || do { setpgrp; sleep 60; POSIX::_exit(0) }
            );
        }
    );
    is stop(), "1 Currently Failover is running on app1. Should not stop.\n", 'not a failover';
    is stop(qw(--abort --abort_timeout=0)), "0 Forced stopped app1.\n",       'unless told to';
    ok wait_until( 20, sub { !process_identity( read_file($hook_file) ) } ), 'and then its hook too';

    $pid = start_manager( 'PING_OK', sub { $SIG{TERM} = 'IGNORE' } );    ## no critic (RequireLocalizedPunctuationVars)
    like stop('--abort_timeout=0'), qr/\A1 Failed to stop app1\.\nPid $pid is still running/, 'one that will not end';
    kill KILL => $pid;

    ($pid) = start_program( '', qw(sleep 60) );
    push @children, $pid;
    unlink $path;
    write_file( $path, "$pid\t0:PING_OK\tmaster:db1" );
    is stop('--abort'), "0 MHA Manager is not running on app1(2:NOT_RUNNING).\n", 'a reused pid';
    ok process_identity($pid), 'is not signalled';

    # MHA's own manager takes no lock.
    my $old = write_file( 'masterha_manager', 'open my $f, ">", shift; print $f "$$\t0:PING_OK"; close $f; sleep 60' );
    ($pid) = start_program( '', $^X, $old, $path );
    push @children, $pid;
    wait_until( 20, sub { read_file($path) =~ /\A$pid\t/ } );
    is stop(), "0 Stopped app1 successfully.\n", 'a manager from before the upgrade';
};

done_testing;
