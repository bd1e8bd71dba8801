use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster  qw(spew);
use Test::DropIn   qw(label has_findings cause_of host_files);
use Test::Failover qw(dead_switch no_perl_noise block_applier);
use Test::More;

# Every statement of the manager's account while $code runs.
sub statements_during ( $cluster, $code ) {
    my @servers = grep { $_->is_running } $cluster->servers;
    $_->sql_unlogged( 'TRUNCATE mysql.general_log', q{SET GLOBAL log_output = 'TABLE', GLOBAL general_log = 1} )
        for @servers;
    $code->();
    $_->sql('SET GLOBAL general_log = 0') for @servers;

    # MariaDB logs a batch as one entry.
    return map { split /;\n/ } map {
        $_->column(q{SELECT argument FROM mysql.general_log WHERE command_type = 'Query' AND user_host LIKE 'mha%'})
    } @servers;
}

sub changes_nothing ( $cluster, $name, @command ) {
    my ( $run, $files );
    my @statements =
        statements_during( $cluster, sub () { $files = host_files($cluster); $run = $cluster->run(@command) } );
    ok scalar @statements, "$name asks the servers";
    is_deeply [ grep { !/\A(?:(?:SET STATEMENT \w+ = 0 FOR )?SELECT (?!GET_LOCK)|SHOW |SET NAMES )/i } @statements ],
        [], 'and only reads';
    is_deeply host_files($cluster),              $files, 'it leaves no file on any host';
    is_deeply [ glob $cluster->workdir . '/*' ], [],     'nor in the work dir';
    no_perl_noise($run);
    return $run;
}

for my $combination (one_per_flavor) {
    my $cluster = Test::Cluster->new(%$combination);
    my ( $db1, $db2, $db3 ) = $cluster->servers;
    my %is    = map { $_ => label( $cluster, $_ ) } qw(db1 db2 db3);
    my $hook  = $cluster->hook;
    my %hooks = map { $_ => $hook->command } qw(master_ip_failover_script shutdown_script report_script);

    subtest "$combination->{name}: a healthy cluster" => sub {
        $cluster->write_config(
            fence   => 1,
            db3     => { candidate_master => 1, node_label => 'rack 7' },
            default => \%hooks
        );
        my $run = changes_nothing( $cluster, 'the check', 'masterha_check_repl' );
        is $run->exit, 0, 'exit code';
        like $run->stdout, qr/\n\nMySQL Replication Health is OK[.]\n\z/, "MHA's last line";

        # A server reckons its lag from whole seconds, so even a replica that is level may report some.
        like $run->stdout, qr/^ +\+--\Q$is{db3}\E \(rack 7\) +\d\S+, read-only, lag \d+ s/m, 'the drawing';
        like $run->stdout,
            qr/^ +\Q$is{db3}\E would be promoted[.]\n +\Q$is{db2}\E would not: it is not a candidate_master/m,
            'the election';
        like $run->stdout, qr/yes +the binlogs of \Q$is{db1}\E.*yes +the relay logs of \Q$is{db2}\E/s, 'the sources';
        like $run->stdout, qr/no +lossless semi-sync: .*yes +fence: /s, 'the protections';
        unlike $run->log,  qr/\e/,                                      'no colour in a file';
        my $log = $run->stderr =~ s/^\w{3} \w{3} [ \d]\d [\d:]{8} \d{4} - \[info\] //mgr =~ s/^Executing .*\n//mgr;
        is substr( $log, 0, index $log, "rack 7)\n" ) . "rack 7)\n", <<~"END", "MHA's log lines";
            GTID failover mode = $combination->{gtid}
            Dead Servers:
            Alive Servers:
              $is{db1}
              $is{db2}
              $is{db3}
            Alive Slaves:
              $is{db2}
              $is{db3}
            Current Alive Master: $is{db1}

            $is{db1} (current master)
             +--$is{db2}
             +--$is{db3} (rack 7)
            END
        is_deeply [ $hook->commands ], [qw(status status)], 'the hooks were asked for their status, and nothing else';

        my $check = has_findings( $cluster, [], 'as JSON' );
        is_deeply [ map { [ @$_{qw(host role source)} ] } @{ $check->{servers} } ],
            [ [ $is{db1}, master => undef ], map { [ $is{$_}, replica => $is{db1} ] } qw(db2 db3) ], 'servers';
        ok $check->{ok} && $check->{if_master_died}{can_fail_over}, 'it could fail over';
        is $check->{if_master_died}{new_master}, $is{db3}, 'to the candidate';
    };

    subtest "$combination->{name}: many faults, all reported at once" => sub {
        $cluster->write_config( db3 => { repl_password => 'not the password' } );
        $db2->sql_unlogged('REVOKE REPLICATION SLAVE ON *.* FROM repl');
        $db2->sql('SET GLOBAL read_only = 0');
        $db3->stop_replica->sql(
            $db3->is_mariadb
            ? q{SET GLOBAL replicate_ignore_db = 'x'}
            : 'CHANGE REPLICATION FILTER REPLICATE_IGNORE_DB = (x)'
        );
        my $check = has_findings(
            $cluster,
            [
                'error no_replication_account db2',
                'warning replica_writable db2',
                'warning wrong_repl_password db3',
                map { "error $_ db3" } qw(applier_stopped receiver_stopped filters_differ)
            ],
            'each on its host'
        );
        is_deeply [ grep { !length $_->{cause} || !length $_->{remedy} } @{ $check->{findings} } ], [],
            'with cause and remedy';

        $db2->sql_unlogged('GRANT REPLICATION SLAVE ON *.* TO repl');
        $db3->start_replica;
        $cluster->write_config( default => { check_repl_filter => 0 } );
        wait_for 'db3 to replicate', sub { $db3->is_replicating };
        has_findings( $cluster, ['warning replica_writable db2'], 'a warning passes' );
        my $strict = $cluster->run( 'masterha_check_repl', '--strict' );
        is $strict->exit, 1, 'but not with --strict';
        like $strict->stdout, qr/\n\nMySQL Replication Health is NOT OK!\n\z/, "MHA's last line";
        $db2->sql('SET GLOBAL read_only = 1');
        $db3->stop_replica->sql(
            $db3->is_mariadb
            ? q{SET GLOBAL replicate_ignore_db = ''}
            : 'CHANGE REPLICATION FILTER REPLICATE_IGNORE_DB = ()'
        );
        $db3->start_replica;
    };

    subtest "$combination->{name}: logins, flags and colour" => sub {
        $cluster->write_config( default => { password => 'wrong', repl_user => 'nobody' } );
        my $check = has_findings(
            $cluster,
            [ 'error no_server', map { "error server_refuses $_" } sort keys %is ],
            'a wrong password'
        );
        like cause_of( $check, 'server_refuses' ), qr/Access denied/, 'is named, and nobody is called dead';

        $cluster->write_config(
            default => {
                %hooks,
                shutdown_script => '/no/such/script --x',
                report_script   => 'no_such_command',
                hook_timeout    => 0.5
            }
        );
        $hook->hang('status');
        $check = has_findings(
            $cluster,
            [ ('error hook_failed') x 2, 'warning hook_missing', 'warning side_hook_missing' ],
            'hooks that are missing or hang'
        );
        $hook->succeed('status');
        ok !$check->{if_master_died}{can_fail_over}, 'stand in the way of a failover';

        $cluster->write_config;
        my $lock = block_applier($db2);
        $db1->sql($_)
            for 'SET timestamp = UNIX_TIMESTAMP() - 100', 'INSERT INTO app.ledger VALUES (-1, 1, 1, NULL)',
            'SET timestamp = DEFAULT', 'DELETE FROM app.ledger WHERE id = -1';
        wait_for 'db2 to lag', sub { $db2->replica_status->{Seconds_Behind_Master} > 30 };
        $db3->wait_until_applied($db1);
        has_findings( $cluster, [ 'error lag db2', 'warning replica_locked db2' ], 'lag' );
        has_findings( $cluster, ['warning replica_locked db2'], 'unless it is allowed',
            '--seconds_behind_master=1000' );
        my $least   = $db2->replica_status->{Seconds_Behind_Master};
        my ($drawn) = $cluster->run('masterha_check_repl')->stdout =~ /^ +\+--\Q$is{db2}\E .*, lag (\d+) s/m;
        my $most    = $db2->replica_status->{Seconds_Behind_Master};
        cmp_ok $drawn, '>=', $least, "the drawn lag is no less than the server's just before";
        cmp_ok $drawn, '<=', $most,  'and no more than just after';
        $lock->disconnect;
        $cluster->catch_up;

        spew( $cluster->config_file, "[server1]\nhostnam=db1\n" );
        $check = has_findings( $cluster, ['error config'], 'a broken config is a finding too' );
        like cause_of( $check, 'config' ), qr/line 2|:2\b/, 'with its line';
        is $cluster->run( 'masterha_check_repl', '--format=xml' )->exit, 1, 'an unknown format is refused';

        $cluster->write_config;
        my $command = join ' ', $cluster->program('masterha_check_repl'), '--conf=' . $cluster->config_file,
            '--global_conf=' . $cluster->global_config_file;
        my $terminal =
            $cluster->run( '/usr/bin/script', '-qec', $command, '/dev/null', { env => { NO_COLOR => undef } } )->stdout;
        like $terminal, qr/\e\[32myes\e\[0m.*Health is OK[.]\s*\z/s, 'colour on a terminal';
        }
        if runs_on( $combination, 'mariadb:position' );

    subtest "$combination->{name}: the dry run" => sub {
        my %host = ( hostname => $db3->hostname, ssh_port => $db3->ssh_port );
        $cluster->write_config(
            default => { master_vip => '192.0.2.10/24' },
            binlog1 => \%host,
            server9 => { %host, port => 1, ignore_fail => 1 }
        );
        my $holder = $db2->connect;
        $holder->do(q{DO GET_LOCK('MHA_Master_High_Availability_Failover', 0)});
        my $alive = $cluster->run( dead_switch( $cluster, '--dry_run' ) );
        $holder->disconnect;
        is $alive->exit, 1, 'with a live master';
        like $alive->stdout,
            qr/Remove the virtual IP .* binlog servers: .* Elect \Q$is{db2}\E.* Add the virtual IP .* Leave \S+:1\) behind/s,
            'it shows the plan';
        like $alive->stdout, qr/refused: \Q$is{db1}\E is alive.*refused: \Q$is{db2}\E: .* holds the failover lock/s,
            'and every refusal';

        $cluster->write_config( fence => 1, db3 => { candidate_master => 1 }, default => \%hooks );
        my $calls = $hook->calls;
        $db1->crash;
        my $run = changes_nothing( $cluster, 'the dry run',
            dead_switch( $cluster, qw(--dry_run --remove_dead_master_conf) ) );
        is $run->exit,          0,      'exit code';
        is scalar $hook->calls, $calls, 'it calls no hook';
        ok !-e $db1->local_path( $db1->fence_file ), 'and sets no fence';
        unlike $run->log, qr/\Q$_\E/, 'no password' for map { $cluster->password($_) } qw(mha repl);

        my $check =
            has_findings( $cluster, ['error master_down db1'], 'the check with a dead master' )->{if_master_died};
        ok $check->{sources}[0]{available}, 'knows that its binlog can be read';
        is_deeply $check->{protections}, [], 'and claims nothing about its settings';

        my @planned = $run->stdout =~ /^ +\S+\): (.*);$/mg;
        my %ran     = map { s/_PASSWORD ?= ?(?:<secret>|'[^']*')/_PASSWORD='xxx'/r =~ s/\W//gr => 1 }
            statements_during( $cluster, sub () { $cluster->run( dead_switch($cluster) )->check } );
        is_deeply [ grep { !$ran{s/\W//gr} } grep { $db2->is_mariadb || !/\ACHANGE/ } @planned ], [],
            'the real run sends the ' . @planned . ' planned statements';
        is_deeply [ $run->stdout =~ /^ +(\Q${\ $hook->command }\E .*)/mg ],
            [ $cluster->log =~ /Executing \w+: (.*)/g ], 'and runs the planned hooks';
    };
}

done_testing;
