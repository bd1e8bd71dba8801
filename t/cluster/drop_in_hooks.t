use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Sys::Hostname  qw(hostname);
use Test::Cluster  qw(slurp);
use Test::DropIn   qw(label);
use Test::Failover qw(spread_replicas dead_switch fail_over no_perl_noise);
use Test::More;

# What scripts that were written for MHA see of a failover: hook calls, files, log lines and the report.

my $LONG = '-o ServerAliveInterval=60 -o ServerAliveCountMax=20 -o StrictHostKeyChecking=no -o ConnectionAttempts=5 '
    . '-o PasswordAuthentication=no -o BatchMode=yes';
my $PROBE = '-o StrictHostKeyChecking=no -o PasswordAuthentication=no -o BatchMode=yes -o ConnectTimeout=5';

sub hooks_of ($cluster) {
    my %parameter = qw(ip master_ip_failover_script shutdown shutdown_script report report_script);
    return map { $parameter{$_} => $cluster->hook($_)->command } keys %parameter;
}

sub address ( $prefix, $server ) {
    return "--${prefix}host=" . $server->hostname, "--${prefix}ip=" . $server->ip, "--${prefix}port=" . $server->port;
}

sub ssh_port ( $prefix, $server ) {
    return $server->ssh_port == 22 ? () : "--${prefix}ssh_port=" . $server->ssh_port;
}

sub arguments ($hook) {
    return [ map { $_->{args} } $hook->calls ];
}

sub status_of ($cluster) {
    my $run = $cluster->run('masterha_check_status');
    return $run->exit . ' ' . $run->stdout =~ s/\n.*//sr;
}

sub marker ( $cluster, $kind ) {
    return $cluster->workdir . "/app.failover.$kind";
}

for my $combination ( usually('mariadb') ) {
    subtest "$combination->{name}: a failover by the manager" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2,      $db3 )   = $cluster->servers;
        my ( $old, $new,      $other ) = map { label( $cluster, $_ ) } qw(db1 db2 db3);
        my ( $ip,  $shutdown, $report, $secondary ) = map { $cluster->hook($_) } qw(ip shutdown report secondary);
        $cluster->write_config(
            default => {
                hooks_of($cluster),
                secondary_check_script => $secondary->command,
                master_pid_file        => $db1->pid_file
            }
        );
        $shutdown->fail( stopssh => 10 );
        $ip->block('start');

        my $manager = $cluster->start_manager('--remove_dead_master_conf');
        my ( $pid, $host, $health ) =
            ( $manager->pid, $db1->hostname, $cluster->workdir . '/app.master_status.health' );
        is slurp($health),      "$pid\t0:PING_OK\tmaster:$host",                        'the status file';
        is status_of($cluster), "0 app (pid:$pid) is running(0:PING_OK), master:$host", 'masterha_check_status';

        spread_replicas($cluster);
        $db1->crash;
        $ip->wait_for_call('start');
        is status_of($cluster), "50 app master is down and failover is running(50:FAILOVER_RUNNING). master:$host",
            'during the failover';
        like $cluster->run('masterha_stop')->stdout, qr/^Currently Failover is running on app[.] Should not stop[.]/m,
            'masterha_stop refuses';
        is $db2->value('SELECT COUNT(DISTINCT id) FROM app.ledger'), 12,
            'the start hook finds all data on the new master';
        ok !$db2->is_writable && !$db3->replicates_from($db2), 'which is still read-only, and has no replica yet';
        $ip->release('start');
        is $manager->finish, 0, 'exit code';
        $cluster->is_intact( master => 'db2', replicas => ['db3'] );

        my ( $user, $password, $options ) = ( $cluster->ssh->user, $cluster->password('mha'), $cluster->ssh->options );
        my @orig     = address( orig_master_ => $db1 );
        my @orig_ssh = ( ssh_port( orig_master_ => $db1 ), "--ssh_options=$LONG $options" );
        is_deeply arguments($ip),
            [
            [ '--command=status', "--ssh_user=$user",  @orig,              @orig_ssh ],
            [ @orig,              '--command=stopssh', "--ssh_user=$user", @orig_ssh ],
            [
                '--command=start',               "--ssh_user=$user",
                @orig,                           address( new_master_ => $db2 ),
                '--new_master_user=mha',         @orig_ssh,
                ssh_port( new_master_ => $db2 ), "--new_master_password=$password"
            ],
            ],
            'master_ip_failover_script';
        my @ssh = ( ssh_port( q{}, $db1 ), "--ssh_options=$LONG $options" );
        is_deeply arguments($shutdown),
            [
            [ '--command=status',  "--ssh_user=$user", ( address( q{}, $db1 ) )[ 0, 1 ], @ssh ],
            [ '--command=stopssh', "--ssh_user=$user", address( q{}, $db1 ), '--pid_file=' . $db1->pid_file, @ssh ],
            ],
            'shutdown_script';
        is_deeply arguments($secondary)->[0],
            [
            "--user=$user",       address( master_ => $db1 ), '--master_user=mha', "--master_password=$password",
            '--ping_type=SELECT', "--options=$PROBE $options"
            ],
            'secondary_check_script';
        my @times = map { ( $_->[0]->calls( $_->[1] ) )[0]{time} } [ $ip, 'stopssh' ], [ $shutdown, 'stopssh' ],
            [ $ip, 'start' ], [$report];
        is_deeply \@times, [ sort { $a <=> $b } @times ], "in MHA's order";

        my $log = $cluster->log;
        my ( $subject, $body ) = $log =~ /^----- Failover Report -----\n\n(.*?)\n\n(.*? completed successfully[.]\n)/ms;
        is $subject, "app: MySQL Master failover $old to $new succeeded", "the report's subject";
        my $by_position = $combination->{gtid} ? q{} : 'Applying all logs succeeded. ';
        is_deeply [ grep { !/\A(?:fenced|Fence file on the old master|loss verdict):/ } split /\n/, $body ],
            [
            "Master $old is down!",
            q{},
            'Check MHA Manager logs at ' . hostname() . ':' . $cluster->log_file . ' for details.',
            q{},
            'Started automated(non-interactive) failover.',
            "Invalidated master IP address on $old",
            $by_position ? "The latest slave $new has all relay logs for recovery." : (),
            "Selected $new as a new master.",
            "$new: OK: Applying all logs succeeded.",
            "$new: OK: Activated master IP address.",
            $by_position ? "$other: Generating differential relay logs succeeded." : (),
            "$other: OK: ${by_position}Slave started, replicating from $new",
            "$new: Resetting slave info succeeded.",
            "Master failover to $new completed successfully.",
            ],
            'its body';
        is_deeply arguments($report),
            [
            [
                "--orig_master_host=$host",            '--new_master_host=' . $db2->hostname,
                '--new_slave_hosts=' . $db3->hostname, '--conf=' . $cluster->config_file,
                "--subject=$subject",                  "--body=$body"
            ]
            ],
            'report_script';

        my $start =
             !$combination->{gtid} ? qr/MASTER_LOG_FILE='db2-bin[.]\d+', MASTER_LOG_POS=\d+/
            : $db2->is_mariadb     ? 'MASTER_USE_GTID=slave_pos'
            :                        'MASTER_AUTO_POSITION=1';
        my $hint = quotemeta
            q{ All other slaves should start replication from here. Statement should be: CHANGE MASTER TO MASTER_HOST='};
        like $log, qr/^\w{3} \w{3} [ \d]\d [\d:]{8} \d{4} - \[\w+\] $_/m,
            "the log has $_"
            for (
            map { quotemeta } "GTID failover mode = $combination->{gtid}",
            'Connection failed 1 time(s)..',
            'Master is down!',
            'Got exit code 20 (Master dead).',
            "New master is $new",
            "Master failover to $new completed successfully."
            ),
            "$hint\[^']+', MASTER_PORT=\\d+, $start, MASTER_USER='repl', MASTER_PASSWORD='xxx';\$",
            $combination->{gtid} ? 'Master Recovery succeeded[.] File:Pos:Exec_Gtid_Set: db2-bin[.]\d+, \d+, \S+$' : ();
        unlike $log, qr/\Q$password/, 'and no password';
        no_perl_noise($manager);

        ok -z marker( $cluster, 'complete' ) && !-e marker( $cluster, 'error' ) && !-e $health,
            'marker and status files';
        my @saved = glob $cluster->workdir . "/saved_master_binlog_from_${host}_" . $db1->port . '_*.binlog';
        like "@saved", qr/\A\S+_\d{14}[.]binlog\z/,             "the master's tail is kept under MHA's name";
        unlike slurp( $cluster->config_file ), qr/\[server1\]/, 'its section has left the config';
        is status_of($cluster), '2 app is stopped(2:NOT_RUNNING).', 'the manager has gone';
    };
}

for my $combination ( usually('mariadb:position') ) {
    my $cluster = Test::Cluster->new( %$combination, servers => 4 );
    my ( $db1, $db2, $db3, $db4 ) = $cluster->servers;
    my ( $ip, $shutdown, $report ) = map { $cluster->hook($_) } qw(ip shutdown report);
    my $last_report = sub () { ( $report->calls )[-1]{options} };
    my $configure   = sub (%more) { $cluster->write_config( default => { hooks_of($cluster), %more } ) };
    $configure->();
    spread_replicas( $cluster->hold('db4') );
    $db1->crash;

    subtest "$combination->{name}: a hook that fails or hangs before the promotion aborts it" => sub {
        my %fault = (
            'master_ip_failover_script (stop) exited 1' => sub () { $ip->fail('stopssh') },
            'master_ip_failover_script (stop) ' => sub () { $configure->( hook_timeout => 2 ); $ip->hang('stopssh') },
            'shutdown_script exited 3'          => sub () { $shutdown->fail( stopssh => 3 ) },
        );
        my $states = sub () {
            [ map { [ $_->is_writable, $_->replica_status->{Slave_IO_Running} eq 'No' ] } $db2, $db3, $db4 ]
        };
        my $before = $states->();
        for my $cause ( sort keys %fault ) {
            $configure->();
            $ip->succeed('stopssh');
            $fault{$cause}->();
            is fail_over( $cluster, '--ignore_last_failover' )->exit, 1, $cause;
            like $last_report->()->{body}, qr/\Q$cause\E.*^Got Error so couldn't continue failover from here[.]\n\z/ms,
                'the report says so';
            is $last_report->()->{subject}, 'app: MySQL Master failover ' . label( $cluster, 'db1' ),
                'its subject claims nothing';
            is_deeply [ sort keys %{ $last_report->() } ], [qw(body conf orig_master_host subject)],
                'and no new master is passed';
            ok -z marker( $cluster, 'error' ), 'the error marker is set';
            is_deeply $states->(), $before, 'the replicas are as they were';
        }
        my $refused = fail_over($cluster);
        like $refused->log, qr/\] Failover error flag file \Q${\ marker( $cluster, 'error' ) }\E exists[.]/,
            'the marker refuses the next run';
        like $last_report->()->{subject} . $last_report->()->{body},
            qr/ refusedMaster .*^ERROR: Failover error flag file/ms, 'with a report';
        unlink marker( $cluster, 'error' );
    };

    subtest "$combination->{name}: a start hook that fails leaves the new master read-only, and a rerun finishes" =>
        sub {
        $shutdown->fail( stopssh => 10 );
        $ip->fail('start');
        is fail_over($cluster)->exit, 1, 'exit code';
        ok !$db2->is_writable, 'no writes';
        unlike $last_report->()->{subject}, qr/succeeded/, 'no success is reported';

        $ip->fail( start => 10 );
        $report->fail;
        my $run = fail_over($cluster);
        is $run->exit, 0, "10 from the hook, and a failing report_script, leave the exit code alone";
        like $last_report->()->{body}, qr/WARN: master_ip_failover_script did not activate/, 'but the report warns';
        like $run->log,                qr/report_script exited 1/,                           'and so does the log';
        is( ( $ip->calls('start') )[-1]{env}{MASTERHA_RERUN}, 1, 'the hook is told of the rerun' );
        ok !-e marker( $cluster, 'error' ), 'the error marker has gone';
        $cluster->heal->is_intact( master => 'db2', replicas => [qw(db3 db4)] );
        };

    subtest "$combination->{name}: the flap guard; then a failover without SSH to the old master" => sub {
        $cluster->write_config( db1 => undef, default => { hooks_of($cluster) } );
        $db2->crash;
        my @dead    = ( '--dead_master_host=' . $db2->hostname, '--dead_master_port=' . $db2->port );
        my $refused = $cluster->spawn( dead_switch( $cluster, @dead, '--wait_on_failover_error=60' ) );
        $refused->wait_for_log(qr/Waiting 60 seconds/);
        like $refused->log, qr{\] Last failover was done at \d{4}/\d\d/\d\d \d\d:\d\d:\d\d[.]}, 'refused';
        is status_of($cluster),
            '51 app master is down and failover was not successful(51:FAILOVER_ERROR). master:' . $db2->hostname,
            'it lingers';
        is $refused->signal('TERM')->finish, 1, 'until it is stopped';

        utime( ( time - 180 ) x 2, marker( $cluster, 'complete' ) );
        $ip->fail( stop => 10 )->succeed('start');
        my $run = fail_over( $cluster, @dead, qw(--last_failover_minute=2 --ssh_reachable=0) );
        is $run->exit, 0, 'an older marker does not count';
        my $options = "--ssh_options=$PROBE " . $cluster->ssh->options;
        is_deeply + ( $ip->calls('stop') )[0]{args},
            [ address( orig_master_ => $db2 ), '--command=stop', ssh_port( orig_master_ => $db2 ), $options ],
            'the IP hook gets stop';
        is_deeply + ( $shutdown->calls('stop') )[0]{args},
            [ '--command=stop', address( q{}, $db2 ), ssh_port( q{}, $db2 ), $options ], 'and so does shutdown_script';
        like $last_report->()->{body}, qr/WARN: .* did not invalidate.*^fenced: yes .*^loss verdict: unknown /ms,
            'the report is honest';
        $cluster->is_intact( master => 'db3', replicas => ['db4'] );
    };
}

done_testing;
