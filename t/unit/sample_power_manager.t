use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";

use File::Copy qw(cp);
use IO::Socket::IP;
use Test::Cluster::ProcessTable qw(is_alive);
use Test::Cluster::Util         qw(eventually find_program slurp spew wait_for);
use Test::Files                 qw(checkout run_program scratch start_program);
use Test::More;
use Test::Peers qw(need_peer);

# No hardware here: the real ipmitool talks to OpenIPMI's simulator, and ssh, systemctl and the fence agent are
# stand-ins. t/cluster/sample_scripts.t has real SSH and a real mysqld.

my $dir = scratch(q{});
local $ENV{PATH} = "$dir/bin:$ENV{PATH}";

sub stand_in ( $name, $script ) {
    return spew( "$dir/bin/$name", "#!/bin/sh\ncd '$dir'\n$script\n", '755' );
}

sub free_port ($protocol) {
    return IO::Socket::IP->new( LocalHost => '127.0.0.1', LocalPort => 0, Proto => $protocol )->sockport;
}

my $PORT = free_port('tcp');

sub power_manager ( $command, $settings, @more ) {
    spew( "$dir/conf", "# comment\n[default]\noff_timeout=0\n[db1]\n$settings\n" );
    unlink "$dir/calls";
    my $run = run_program(
        q{},                checkout('samples/scripts/power_manager'),
        "--conf=$dir/conf", "--command=$command", qw(--host=db1 --ip=127.0.0.1),
        "--port=$PORT",     @more
    );
    return { %$run, said => $run->{out} . $run->{err}, power => slurp("$dir/power") =~ s/\s+//r };
}

sub ends_with ( $run, $exit, $power, $name ) {
    return is( "$run->{exit} $run->{power}", "$exit $power", $name ) || diag $run->{said};
}

sub switch_on () {
    return spew( "$dir/power", 'on' );
}

stand_in( ssh       => 'for last do :; done; exec sh -c "$last"' );
stand_in( systemctl => 'echo "$1" >>calls; [ "$1" != show ] || echo ActiveState=failed' );
stand_in( agent     => <<'SH' );
input=$(cat)
echo "$input" >agent.input
case $input in
    *mood=broken*) echo 'no route to the PDU'; exit 1 ;;
    *mood=deaf*action=off) ;;
    *mood=confused*) echo 'usage: agent'; exit 2 ;;
    *action=off) echo off >power ;;
    *action=status) grep -q on power || { echo 'Status: OFF'; exit 2; } ;;
esac
SH
my $AGENT = 'fence_agent=agent';

subtest 'a master that is fenced already' => sub {
    local $ENV{MASTERHA_FENCED} = 'yes';
    switch_on();
    ends_with power_manager( stopssh => "$AGENT\npid_file=$dir/gone" ), 10, 'on',  'keeps its host';
    ends_with power_manager( stop    => $AGENT ),                       0,  'off', 'unless that cannot be reached';
};

subtest 'a fence agent' => sub {
    switch_on();
    ends_with power_manager( status => "$AGENT\nagent_password=a b;#'\$x" ), 0, 'on', 'status changes nothing';
    is slurp("$dir/agent.input"), "password=a b;#'\$x\naction=status\n", 'parameters arrive as they are written';
    for my $mood (qw(broken deaf confused)) {
        ends_with power_manager( stop => "$AGENT\nagent_mood=$mood" ), 1, 'on', "a $mood one aborts the failover";
    }
    like power_manager( status => "$AGENT\nagent_mood=broken" )->{err}, qr/no route to the PDU/, 'the check says why';
    ends_with power_manager( stop   => "$AGENT\nservice=mariadb" ), 0, 'off', 'without SSH the host is switched off';
    ends_with power_manager( stop   => $AGENT ),                    0, 'off', 'a second time does no harm';
    ends_with power_manager( status => $AGENT ),                    0, 'off', 'nor does the check mind';
};

subtest 'over SSH' => sub {
    switch_on();
    ends_with power_manager( stopssh => "$AGENT\nservice=mariadb" ), 10, 'on', 'a systemd unit is stopped';
    is slurp("$dir/calls"), "show\nstop\nkill\nshow\n", 'before it is killed, so that it is not restarted';
    ends_with power_manager( stopssh => $AGENT, "--pid_file=$dir/pid" ), 0, 'off',
        'if we do not know what restarts it, the power goes';

    cp( find_program('sleep'), "$dir/bin/mysqld" ) or die "cp: $!";
    my $safe = stand_in( mysqld_safe => 'for try in 1 2; do mysqld 20 & echo $! >pid; wait; done' );
    my ( undef, $finish ) = start_program( q{}, $safe );
    my $pid = wait_for 'the stand-in for mysqld', sub { slurp("$dir/pid") =~ /(\d+)\n/ && 0 + $1 };
    wait_for 'its name', sub { slurp("/proc/$pid/comm") eq "mysqld\n" };
    switch_on();
    ends_with power_manager( stopssh => "$AGENT\npid_file=$dir/pid" ), 10, 'on', 'mysqld is killed by its pid file';
    ok !is_alive($pid), 'and is gone';
    is $finish->()->{signal}, 9, 'and so is mysqld_safe';
    ends_with power_manager( stopssh => "$AGENT\npid_file=$dir/pid" ), 0, 'off',
        'one that had gone already may be restarting';

    switch_on();
    spew( "$dir/pid", "$$\n" );
    ends_with power_manager( stopssh => "$AGENT\npid_file=$dir/pid" ), 0, 'off',
        'a process of another name is left alone';

    switch_on();
    my $listener = IO::Socket::IP->new( LocalHost => '127.0.0.1', LocalPort => $PORT, Listen => 1 ) or die "listen: $@";
    stand_in( seq => 'echo 1' );    # one look is enough
    ends_with power_manager( stopssh => "$AGENT\nservice=other" ), 0, 'off',
        'a port that stays open shows the wrong unit';
    undef $listener;

    switch_on();
    stand_in( ssh => 'exit 255' );
    ends_with power_manager( stopssh => "$AGENT\nservice=mariadb" ), 0, 'off', 'SSH that fails after all';
};

subtest 'mistakes' => sub {
    switch_on();
    for my $case (
        [ 'no section \[db9\]',             $AGENT, '--host=db9' ],
        [ 'line 5: .*no setting ipmi_hots', 'ipmi_hots=x' ],
        [ 'needs either ipmi_host or',      'service=mariadb' ],
        [ 'unknown argument --hots$',       $AGENT, '--hots=secret' ],
        )
    {
        my ( $error, @how ) = @$case;
        my $run = power_manager( stop => @how );
        like "$run->{exit} $run->{power} $run->{err}", qr/\A1 on power_manager: .*$error/, $error;
    }
    stand_in( $_ => 'echo Chassis Power is on' ) for qw(ipmitool fence_apc);
    is power_manager(
        status => q{},
        '--conf=' . checkout('samples/scripts/power_manager.conf'), "--host=$_.example.com"
        )->{exit}, 0, "the sample file has $_"
        for qw(db1 db2);
};

subtest 'IPMI' => sub {
    my ( $port, @simulator ) = ( free_port('udp'), need_peer('ipmi_sim') );
    stand_in( ipmitool => 'echo "$@" >>calls; exec ' . join( q{ }, map { "'$_'" } need_peer('ipmitool') ) . ' "$@"' );
    my $chassis = stand_in( chassis => <<~'SH' );
        case $* in
            'set power 0') echo off >power ;;
            'get power') grep -q on power && echo power:1 || echo power:0 ;;
        esac
        SH
    spew( "$dir/lan.conf", <<~"END" );
        name "test"
        set_working_mc 0x20
        startlan 1
        addr 127.0.0.1 $port
        priv_limit admin
        allowed_auths_admin md5
        guid 00112233445566778899aabbccddeeff
        endlan
        chassis_control "$chassis"
        user 2 true "masterha" "s3cret" admin 10 md5
        END
    spew( "$dir/emu", "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 1 1 1 0x9f 1 1\nmc_enable 0x20\n" );
    my ( $pid, $finish ) = start_program( q{}, @simulator, '-n', '-c', "$dir/lan.conf", '-f', "$dir/emu", '-s', $dir );
    ok eventually( sub { slurp('/proc/net/udp') =~ sprintf ' 0100007F:%04X ', $port }, 10 ), 'the simulator listens';

    my $bmc = "ipmi_host=127.0.0.1\nipmi_user=masterha\nipmi_options=-p $port -C 3\nipmi_password=";
    switch_on();
    ends_with power_manager( status => "${bmc}s3cret" ), 0, 'on',  'status changes nothing';
    ends_with power_manager( stop   => "${bmc}wrong" ),  1, 'on',  'a wrong password aborts the failover';
    ends_with power_manager( stop   => "${bmc}s3cret" ), 0, 'off', 'the host is switched off';
    unlike slurp("$dir/calls"), qr/s3cret/, 'with no password in the arguments';
    kill KILL => $pid;
    $finish->();
};

done_testing;
