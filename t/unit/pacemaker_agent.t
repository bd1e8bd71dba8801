use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);
use Test::More;

use MasterHA::Node::Clock qw(wait_until);
use Test::Files           qw(checkout read_file run_program scratch write_file);

# The resource agent after a crash. The manager is a stand-in that starts a hook in a process group of its own.

plan skip_all => 'needs ps and setsid' if system 'command -v ps >/dev/null && command -v setsid >/dev/null';

my $dir = scratch('bin');
mkdir $dir;
chmod 0755, write_file( "$dir/masterha_manager", <<"PERL" ), write_file( "$dir/masterha_check_status", <<"SH" );
#!$^X
my \$hook = fork || do { setpgrp; \$SIG{TERM} = 'IGNORE'; sleep 60; exit };
open my \$file, '>', '$dir/pids' or die;
syswrite \$file, "\$\$ \$hook";
sleep 60;
PERL
#!/bin/sh
echo "\\"pid\\": \$(cut -d' ' -f1 '$dir/pids')"
SH
local @ENV{qw(OCF_RESKEY_config OCF_RESKEY_bindir HA_RSCTMP)} = ( write_file( 'app.cnf', '' ), $dir, scratch('run') );

sub agent   ($action) { return run_program( '', checkout('samples/pacemaker/manager'), $action )->{exit} }
sub is_live ($pid)    { return ( read_file("/proc/$pid/stat") // '' ) =~ /.*\) [^ZX] /s ? 1 : 0 }

sub start_and_crash () {
    is agent('start') . agent('monitor'), '00', 'started';
    my ( $manager, $hook ) = split ' ', read_file("$dir/pids");
    kill KILL => $manager;
    wait_until( 30, sub () { !is_live($manager) } );
    ok is_live($hook), 'the hook outlives the manager';
    return $hook;
}

my $hook = start_and_crash();
is agent('monitor'), 1, 'a crash is a failure, not a clean stop';
is agent('stop'),    0, 'stop';
ok !is_live($hook), 'leaves nothing running';
is agent('monitor'), 7, 'and only then is it stopped';

$hook = start_and_crash();
is agent('start'), 0, 'a start without a stop';
ok !is_live($hook), 'ends the hook too';

( undef, $hook ) = split ' ', read_file("$dir/pids");
is agent('stop') . is_live($hook), '00', 'as does the stop of a live manager';

done_testing;
