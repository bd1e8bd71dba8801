use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster qw(slurp);
use Test::DropIn  qw(label);
use Test::Interrupt;
use Test::More;
use Test::Switchover qw(interrupt_at is_refused is_under start_statement state_of switch_command switch_to switches_to
    wait_for_session writable);

sub answering ( $cluster, $answers, @flags ) {
    return $cluster->run( 'masterha_master_switch', '--master_state=alive', '--orig_master_is_new_slave', @flags,
        { stdin => $answers } );
}

sub changes_nothing ($cluster) {
    my ( $db1, $db2 ) = $cluster->servers;
    my $traces = sub () {
        my $sql =
            q{SHOW GLOBAL STATUS WHERE Variable_name RLIKE '^Com_(flush|change_(master|repl)|kill|alter|stop_|reset)'};
        return [ state_of($cluster), map { ( $_->binlog_position, $_->rows($sql) ) } $cluster->servers ];
    };
    my $before = $traces->();
    is switch_to( $cluster, 'db2', '--check_only' )->exit, 0, '--check_only passes';
    my $plan = switch_to( $cluster, 'db2', '--dry_run' );
    is $plan->exit, 0, '--dry_run passes';
    like $plan->stdout, qr/Switch from \Q${\ label( $cluster, $db1 ) }\E to.*Block writes.*_PASSWORD='xxx'/s,
        'with a plan';
    unlike $plan->stdout, qr/\Q${\ $cluster->password('repl') }/, 'and no password';
    note $plan->stdout;

    my $same = switch_to( $cluster, 'db1' );
    is $same->exit, 0, 'a switch to the master itself is no error';
    like $same->log, qr/is already the master[.] Nothing was done/, 'and says so';

    is_refused switch_to( $cluster, 'db2', $_->[0] ), $_->[1], "$_->[0] is refused"
        for [ '--log_output=x', qr/Unknown options: --log_output/ ], [ '--max_write_block=0', qr/takes seconds/ ];
    is_refused answering( $cluster, $_ ), qr/Stopped at your request/, 'declined' for "yes\nno\nno\n", "yes\nyes\n";
    ok !-e $cluster->workdir . '/app.state', 'none of these has written to the work dir';
    return is_deeply $traces->(), $before, 'or changed a server';
}

sub refuses ($cluster) {
    my ( $db1, $db2, $db3 ) = $cluster->servers;
    my $before = state_of($cluster);
    my $writer = $db1->connect('app');
    $writer->do($_) for 'BEGIN', 'INSERT INTO app.marker VALUES (-1)';
    my $reader = start_statement( $db2->connect('app'), 'SELECT SLEEP(30)' );
    my $holder = $db2->connect;
    $holder->do(q{DO GET_LOCK('MHA_Master_High_Availability_Failover', 0)});
    $db3->stop_sql_thread;
    $cluster->write_config( default => { repl_password => 'wrong' } );
    my $sleeper = wait_for_session( $db2, q{info LIKE 'SELECT SLEEP%' AND time >= 2} );

    my $run = switch_to( $cluster, 'db2', '--check_only', '--running_seconds_limit=1' );
    is_refused $run, $_, "the check finds $_"
        for qr/has had a write transaction open.*--running_updates_limit/, qr/running SELECT.*--running_seconds_limit/,
        qr/holds the lock MHA_Master_High_Availability_Failover/, qr/SQL thread is stopped/,
        qr/repl_password is not the password/;
    is_refused switch_to( $cluster, 'db2', '--dry_run' ), qr/would be refused/, 'so does the dry run';
    $_->disconnect for $writer, $holder;
    $db2->sql("KILL QUERY $sleeper");
    $reader->{HandleError} = undef;
    eval { $reader->mysql_async_result } or note 'MariaDB fails an interrupted SLEEP';
    $db3->start_sql_thread;

    $cluster->write_config( default => { repl_password => undef } );
    is_refused switch_to( $cluster, 'db2' ), qr/no stored replication login/, 'the old master needs repl_password';
    $cluster->write_config( db2 => { no_master => 1 } );
    is_refused switch_to( $cluster, 'db2' ), qr/no_master=1/, 'the new master must be eligible';

    $cluster->write_config;
    $db2->sql_unlogged(q{RENAME USER repl TO repl@'192.0.2.1'});
    is_refused switch_to( $cluster, 'db2' ), qr/could not become a replica.*Writes were not blocked/s,
        "the old master's own login is tried first";
    $db2->sql_unlogged(q{RENAME USER repl@'192.0.2.1' TO repl});
    return is_deeply state_of($cluster), $before, 'all is as it was';
}

sub asks ($cluster) {
    my ( $db1, $db2, $db3 ) = $cluster->servers;
    my $run = answering( $cluster, sprintf "no\nno\nyes\n%s:%d\nyes\nyes\n", $db3->hostname, $db3->port );
    is $run->exit, 0, 'the operator names another server';
    my ( $old, $elected, $new ) = map { quotemeta label( $cluster, $_ ) } $db1, $db2, $db3;
    my $dialogue = join '\n',
        "It is better to execute FLUSH NO_WRITE_TO_BINLOG TABLES on the master before switching[.] Is it ok to execute on $old\\? \\(YES/no\\): ",
        "Starting master switch from $old to $elected\\? \\(yes/NO\\): ", 'Continue\? \(yes/NO\): ',
        'Enter new master host name: ', "Master switch to $new\\. OK\\? \\(yes/NO\\): ",
        'master_ip_online_change_script is not defined[.].*Is it ok to proceed\? \(yes/NO\): ';
    like $run->stdout, qr/\A$dialogue/, "after MHA's questions";
    like $run->stderr, $_, "the log has $_"
        for qr/Current Alive Master: $old/, qr/New master is $new/,
        qr/Switching master to $new completed successfully[.]/,
        qr/ All other slaves should start replication from here[.] Statement should be: CHANGE MASTER TO MASTER_HOST=/;
    unlike $run->stderr, qr/Executing FLUSH/, 'the flush was declined';
    is $cluster->log, q{}, 'manager_log is not written';
    return is_under( $cluster, 'db3' );
}

# A hook that does what the usual ones do, and ends with the given exit code for `start`.
sub stock_hook ( $cluster, $on_start ) {
    my $script = <<~'PERL' =~ s/ON_START/$on_start/r;
        use MHA::DBHelper;
        my %flag = map { /^--(\w+)=?(.*)/ } @ARGV;
        my $role = $flag{command} eq 'stop' ? 'orig_master' : 'new_master';
        my $db   = MHA::DBHelper->new;
        $db->connect( @flag{ map {"${role}_$_"} qw(ip port user password) }, 1 );
        if ( $flag{command} eq 'stop' ) { $db->enable_read_only; $db->kill_threads( $db->get_threads(0, 0) ); exit }
        $db->disable_read_only;
        exit if $ENV{MASTERHA_UNDO};
        ON_START
        PERL
    my $path = Test::Cluster::spew( $cluster->dir . '/stock_hook', $script );
    return $cluster->write_config( default => { master_ip_online_change_script => "$^X $path" } );
}

sub runs_hooks ($cluster) {
    my ( $db1, $db2, $db3 ) = $cluster->servers;
    my $hook  = $cluster->hook('online');
    my $calls = sub () {
        state $seen = 0;
        my @calls = $hook->calls;
        my @new   = splice @calls, $seen;
        $seen += @new;
        my %name = map { $_->ip => $_->name } $cluster->servers;
        return join ', ', map { "$_->{command} " . $name{ $_->{options}{new_master_ip} } } @new;
    };
    $cluster->write_config( default => { master_ip_online_change_script => $hook->command } );
    my $before = state_of($cluster);

    $hook->fail('stop');
    is_refused switch_to( $cluster, 'db1' ), qr/\(stop\) exited 1.*is still the master/, 'a failed stop ends it';
    is $calls->(), 'stop db1, start db3', 'and the hook is asked to start the old master';

    $hook->succeed('stop')->block('start');
    my $run = $cluster->spawn( switch_command( $cluster, 'db1', '--max_write_block=1' ) );
    $hook->wait_for_call( start => 3 );
    is writable($cluster), 'db3', 'at the cap a slow start hook is ended, and the old master reopened';
    $hook->release('start');
    $run->finish;
    is_refused $run, qr/blocked for 1 s .* waiting for master_ip_online_change_script \(start\)/, 'with the reason';
    is $calls->(), 'stop db1, start db1, stop db3, start db3', 'the hook is run the other way round';
    is_deeply state_of($cluster), $before, 'all is as it was';

    $hook->fail( stop => 10 );
    switches_to( $cluster, 'db1' );
    is $calls->(), 'stop db1, start db1', 'exit code 10 is passed over';
    ok( ( $hook->calls('start') )[-1]{options}{orig_master_is_new_slave}, 'the flag is passed on' );

    stock_hook( $cluster, 'exit 1' );
    is_refused switch_to( $cluster, 'db2' ), qr/\(start\) exited 1.*Everything was put back/,
        'a hook opens it, and fails';
    is writable($cluster), 'db1', 'with no write there, it is closed again';

    stock_hook( $cluster, q{$db->execute('INSERT INTO app.marker VALUES (-2)'); exit 1} );
    $run = switch_to( $cluster, 'db2' );
    is $run->exit, 10, 'after a write there is no way back';
    like $run->log, qr/done, but switching slaves partially failed/, 'says the log';
    is_under( $cluster, 'db2' );

    stock_hook( $cluster, 'select undef, undef, undef, 2.1' );
    $cluster->ledger->start;
    switches_to( $cluster, 'db1', '--max_write_block=2' );
    $cluster->write_config;
    return is_under( $cluster, 'db1', name => 'a hook may go on once it has opened the new master' );
}

sub works_beside_a_manager ($cluster) {
    my $manager = $cluster->start_manager;
    is_refused switch_to( $cluster, 'db2' ), qr/a manager is monitoring it.*Give --pause_manager/, 'refused';
    is switch_to( $cluster, 'db2', '--pause_manager', '--check_only' )->exit, 0, 'but not with --pause_manager';
    switches_to( $cluster, 'db2', '--pause_manager' );
    my $hostname = $cluster->server('db2')->hostname;
    ok wait_for( 'the manager',
        sub { $cluster->run('masterha_check_status')->stdout =~ /PING_OK.*master:\Q$hostname\E$/ }, 10 ),
        'the manager monitors the new master';
    $manager->signal('TERM')->finish;
    return is_under( $cluster, 'db2' );
}

sub leaves_the_old_master ($cluster) {

    # It watches for only 0.2 s, which a writer in the background can miss.
    my $refused = $cluster->spawn(
        switch_command( $cluster, 'db3', qw(--orig_master_is_new_slave --skip_lock_all_tables) ),
        interrupt_at( 'has_writes_since', class => 'MasterHA::Server::Binlog', signal => 'STOP' )
    );
    wait_for 'the switch to watch for writes', sub { Test::Interrupt::has_stopped( $refused->pid ) };
    $cluster->ledger->write( 1, on => 'db2' );
    $refused->signal('CONT')->finish;
    is_refused $refused, qr/is still taking writes/, '--skip_lock_all_tables needs a quiet master';
    my $run = $cluster->run( switch_command( $cluster, 'db3', '--skip_lock_all_tables', '--remove_orig_master_conf' ) );
    is $run->exit,                              0,     'which it gets';
    is writable($cluster),                      'db3', 'the old master is read-only';
    is $cluster->server('db2')->replica_status, undef, 'and no replica';
    unlike slurp( $cluster->config_file ), qr/\[server2\]/, 'its section is gone';
    return $cluster->is_intact( master => 'db3', replicas => ['db1'] );
}

for my $combination ( usually('mariadb:position') ) {
    my $cluster = Test::Cluster->new(%$combination);
    $cluster->write_config;
    for my $case (qw(changes_nothing refuses asks runs_hooks works_beside_a_manager leaves_the_old_master)) {
        subtest "$combination->{name}: " . $case =~ tr/_/ /r => sub { main->can($case)->($cluster) };
    }
}

done_testing;
