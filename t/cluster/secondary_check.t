#!/usr/bin/env perl
use v5.26;
use warnings;
use FindBin;
use lib "$FindBin::Bin/../lib";

use Test::Cluster;
use Test::More;

my ( $cluster, $master, $first, $second, @witnesses );

sub check_gives {
    my ( $flags, $exit_code, $stdout, $name ) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $run = $cluster->run(
        'masterha_secondary_check',
        ( map { ( '-s', $_ ) } @witnesses ),
        '--user=' . $cluster->ssh->user,
        '--port=' . $first->ssh_port,
        '--options=' . $cluster->ssh->options,
        '--master_host=' . $master->hostname,
        '--master_ip=' . $master->ip,
        '--master_port=' . $master->port,
        @$flags
    );
    is $run->exit . ': ' . $run->stdout, "$exit_code: $stdout", $name or diag $run->stderr;
    return $run->stderr;
}

sub dead_lines {
    my ( $what, @hosts ) = @_;
    return join '', map { "Monitoring server $_ is reachable, Master is not $what from $_. OK.\n" } @hosts;
}

for my $combination ( usually('mariadb:position') ) {
    $cluster = Test::Cluster->new(%$combination);
    ( $master, $first, $second ) = map { $cluster->server($_) } qw(db1 db2 db3);

    # On loopback each sshd has a port of its own, and the command takes one port for all.
    @witnesses = map { $_->hostname } $first, $first->ssh_port == $second->ssh_port ? $second : ();
    my @insert = ( '--ping_type=INSERT', '--master_user=mha', '--master_password=' . $cluster->password('mha') );

    my $alive = "Master is reachable from $witnesses[0]!\n";

    check_gives [], 3, $alive, 'a live master';
    like check_gives(
        [ '--master_host=' . 'x' x 70 ],
        2, "Monitoring server $witnesses[0] is NOT reachable!\n",
        'a bad name'
        ),
        qr/does not resolve/, 'is not death';

    like check_gives( \@insert, 3, $alive, 'a failing write' ),
        qr/Table 'infra[.]chk_masterha' doesn't exist|Unknown database 'infra'/, 'is not death';
    $master->sql($_)
        for 'CREATE DATABASE infra', 'CREATE TABLE infra.chk_masterha (`key` tinyint PRIMARY KEY, val int unsigned)';
    is check_gives( \@insert, 3, $alive, 'a good write' ),        '', 'needs no remark';
    is $master->value('SELECT COUNT(*) FROM infra.chk_masterha'), 1,  'and is there';
    my $remark = check_gives [ @insert, q{--master_password=a b'$(exit)} ], 3, $alive, 'a wrong password';
    ok $remark =~ /Access denied/ && $remark !~ /exit/, 'is not death, and is not shown';

    my $blocker = $master->connect;
    $blocker->do('FLUSH TABLES WITH READ LOCK');
    check_gives \@insert, 3, $alive, "a backup's lock is no stall";
    $blocker->do($_) for 'UNLOCK TABLES', 'BEGIN', 'UPDATE infra.chk_masterha SET val = 0';
    my @all = splice @witnesses, 1;
    check_gives \@insert, 0, dead_lines( writable => @witnesses ), 'a write that hangs behind another is';
    push @witnesses, @all;
    $blocker->do('ROLLBACK');

    $master->freeze;
    check_gives ['--timeout=3'], 3, $alive, 'an open port is reachable';
    check_gives [ '--timeout=3', @insert ], 0, dead_lines( writable => @witnesses ),
        'but not writable without a greeting';

    $master->thaw->crash;
    like check_gives( ['--no_such_flag'], 0, dead_lines( reachable => @witnesses ), 'a dead master' ), qr/no_such_flag/,
        'with a warning for an unknown flag';
    ( @witnesses > 1 ? $second : $first )->stop_sshd;
    check_gives [], 2,
        dead_lines( reachable => @witnesses[ 0 .. $#witnesses - 1 ] )
        . "Monitoring server $witnesses[-1] is NOT reachable!\n",
        'a witness that is down';

    @witnesses = ();
    check_gives [],                  0, '', 'no witnesses';
    check_gives ['--master_port=0'], 1, '', 'a bad port';
    is $cluster->run('masterha_secondary_check')->exit, 1, '--master_host is required';
    $cluster->stop;
}

done_testing;
