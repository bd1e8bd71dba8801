use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster  qw(slurp);
use Test::DropIn   qw(label);
use Test::Failover qw(spread_replicas fail_over no_perl_noise);
use Test::More;

# MHA's flags, prompts and exit codes, for the commands that monitor and fail over.

sub ask ( $cluster, $answers, @arguments ) {
    my $master = $cluster->server('db1');
    return $cluster->run(
        'masterha_master_switch', '--master_state=dead',
        '--dead_master_host=' . $master->hostname,
        '--dead_master_ip=' . $master->ip,
        '--dead_master_port=' . $master->port,
        @arguments, { stdin => $answers }
    );
}

for my $combination ( usually('mariadb:position') ) {
    my $cluster = Test::Cluster->new( %$combination, servers => 4 );
    my ( $db1, $db2, $db3, $db4 ) = $cluster->servers;
    my %is = map { $_->name => label( $cluster, $_->name ) } $cluster->servers;
    $cluster->write_config( db4 => { ignore_fail => 1 } );

    subtest "$combination->{name}: --check_only" => sub {
        my $run = $cluster->run( 'masterha_master_monitor', '--check_only', '--no_such_flag' );
        is $run->exit, 0, 'masterha_master_monitor, with a flag that MHA ignored too';
        like $run->stderr, qr/Current Alive Master: .*Got exit code 0 \(Not master dead\)[.]/s, 'logs to stderr';
        is_deeply [ glob $cluster->workdir . '/*' ], [], 'and writes nothing';
        is $cluster->run( 'masterha_manager', '--check_only' )->exit, 1, 'masterha_manager exits 1 even so';

        $db3->stop_sql_thread;
        is $cluster->run( 'masterha_master_monitor', '--check_only' )->exit, 0, 'a stopped thread is only noted';
        is $cluster->run( 'masterha_master_monitor', qw(--check_only --check_repl_health) )->exit, 1,
            'except with --check_repl_health';
        $db3->start_sql_thread;
    };

    subtest "$combination->{name}: a live master is not failed over" => sub {
        my $run = fail_over($cluster);
        is $run->exit, 1, 'exit code';
        like $run->log, qr/\Q$is{db1}\E is alive/, 'reason';
    };

    $db4->crash;

    subtest "$combination->{name}: an error at the start" => sub {
        my $run = $cluster->spawn( 'masterha_manager', '--wait_on_monitor_error=60' );
        $run->wait_for_log(qr/Waiting 60 seconds/);
        like $run->log,
            qr/Dead Servers:\n.*  \Q$is{db4}\E\n.*--ignore_fail_on_start.*Got exit code 1 \(Not master dead\)/s,
            'a replica is down';
        is $cluster->run('masterha_check_status')->exit, 31, 'the status while it lingers';
        like $cluster->run('masterha_stop')->stdout, qr/^Stopped app successfully[.]/m, 'masterha_stop';
        is $run->finish, 1, 'exit code';
    };

    subtest "$combination->{name}: masterha_master_monitor" => sub {
        my ( $workdir, $log ) = map { $cluster->dir . "/elsewhere/$_" } qw(work monitor.log);
        my $monitor =
            $cluster->spawn( 'masterha_master_monitor', qw(--ignore_fail_on_start --skip_ssh_check -monitor_only),
            '--workdir', $workdir, "--log_output=$log", { log_file => $log } );
        $monitor->wait_for_log(qr/Ping\(SELECT\) succeeded, waiting until MySQL doesn't respond[.][.]/);
        is $cluster->run( 'masterha_check_status', "--workdir=$workdir" )->exit, 0,
            'runs in the work dir that it was given';
        is $cluster->run( 'masterha_check_repl', '--ignore_fail_on_start' )->exit, 0, 'the check runs beside it';
        my $second = $cluster->run( 'masterha_manager', '--ignore_fail_on_start' );
        is $second->exit, 1, 'a second manager does not';

        spread_replicas($cluster);
        $db1->crash;
        is $monitor->finish, 20, 'exit code';
        is $monitor->stdout,
            sprintf( "Master %s is dead!\nIP Address: %s Port: %d\n", $db1->hostname, $db1->ip, $db1->port ), 'output';
        ok $db2->replicates_from($db1) && !$db2->is_writable, 'it has not failed over';
        no_perl_noise($monitor);

        my $question = 'Master is not currently alive. Proceed? (yes/NO): ';
        for my $case ( [ "no\n", 1 ], [ "yes\n", 20 ] ) {
            my $run = $cluster->run( 'masterha_master_monitor', '--ignore_fail_on_start', { stdin => $case->[0] } );
            is_deeply [ $run->exit, index $run->stdout, $question ], [ $case->[1], 0 ],
                "with a dead master it asks, and exits $case->[1]";
        }
    };

    subtest "$combination->{name}: refusals" => sub {
        my @cases = (
            [ ['--dead_master_ip=192.0.2.1'], qr/--dead_master_ip is 192.0.2.1, but/ ],
            [ ['--dead_master_port=1'],       qr/is not a server in/ ],
            [ [ '--dead_master_host=' . $db4->hostname, '--dead_master_port=' . $db4->port ], qr/is not the master/ ],
            [ [ '--new_master_host=' . $db4->hostname ], qr/not a live, direct replica/ ],
        );
        for my $case (@cases) {
            my $run = fail_over( $cluster, @{ $case->[0] } );
            like $run->exit . ' ' . $run->log, qr/\A1 .*$case->[1]/s, "@{ $case->[0] }";
        }
        $cluster->write_config;
        like fail_over($cluster)->log, qr/\Q$is{db4}\E: it is not available .* ignore_fail=1/,
            'a dead replica without ignore_fail';
    };

    subtest "$combination->{name}: prompts" => sub {
        my $hook = $cluster->hook;
        $cluster->write_config(
            db2     => { candidate_master          => 1 },
            db4     => { ignore_fail               => 1 },
            default => { master_ip_failover_script => $hook->command }
        );
        my @questions = (
            "Master $is{db1} is dead. Proceed? (yes/NO): ",
            "Starting master switch from $is{db1} to $is{db2}? (yes/NO): ",
            'Continue? (yes/NO): ',
            'Enter new master host name: ',
            "Master switch to $is{db3}. OK? (yes/NO): ",
        );
        my $db3_name = $db3->hostname;
        my $stopped  = sub () {
            [ map { $_->replica_status->{Slave_IO_Running} eq 'No' } $db2, $db3 ]
        };
        my $before = $stopped->();
        for my $case ( [ q{}, 0 ], [ "yes\nno\nno\n", 2 ], [ "Y\nn\ny\n$db3_name\n\n", 4 ] ) {
            my $run = ask( $cluster, $case->[0] );
            is $run->exit . $run->stdout, join( "\n", "1$questions[0]", @questions[ 1 .. $case->[1] ], q{} ),
                'declined at question ' . ( $case->[1] + 1 );
        }
        is_deeply [ $hook->calls, glob $cluster->workdir . '/app.failover.*' ], [],
            'no hook has run, and no marker is set';
        is_deeply $stopped->(), $before, 'the replicas were not touched';

        my $logged = slurp( $cluster->log_file );
        my $run =
            ask( $cluster, "yes\nno\nyes\n$db3_name\nyes\n", '--remove_orig_master_conf', '--skip_disable_read_only' );
        is $run->stdout, join( "\n", @questions, q{} ), 'the operator names another server';
        is $run->exit,   10,                            'exit code 10, for the replica that is down';
        like $run->stderr,
            qr/^Started manual\(interactive\) failover[.].*^\Q$is{db4}\E: ERROR: .*^Master failover to \Q$is{db3}\E done, but recovery on slave partially failed[.]/ms,
            'the report';
        is slurp( $cluster->log_file ), $logged, 'goes to stderr alone';
        like slurp( $cluster->config_file ), qr/\[server1\]/, 'the config is edited only on exit code 0';
        ok !$db3->is_writable, '--skip_disable_read_only';
        $db3->sql('SET GLOBAL read_only = 0');
        $cluster->heal->is_intact( master => 'db3', replicas => ['db2'] );
    };
}

for my $combination ( usually('mysql-8.4:gtid') ) {
    subtest "$combination->{name}: a manager that starts with the master dead, and the flags that skip steps" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        spread_replicas($cluster);
        $db1->crash;
        my $run = $cluster->run(
            'masterha_manager',
            '--new_master_host=' . $db3->hostname,
            '--new_master_port=' . $db3->port,
            qw(--skip_change_master --skip_save_master_binlog)
        );
        is $run->exit, 0, 'exit code';
        ok $db3->is_writable && !$db2->is_writable, '--new_master_host';
        is_deeply [ map { $_->value('SELECT COUNT(DISTINCT id) FROM app.ledger') } $db2, $db3 ], [ 8, 8 ],
            "both are level, without the master's tail";
        ok $_->replicates_from($db1) && !$_->is_replicating, $_->name . ' still points at the old master'
            for $db2, $db3;
        unlike $run->log, qr/^loss verdict: none lost/m, 'the report does not claim that nothing is lost';
        no_perl_noise($run);
    };
}

done_testing;
