use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Failover qw(block_applier);
use Test::Interrupt;
use Test::More;
use Test::Switchover
    qw(switch_command is_refused is_under paused_at start_statement state_of switch_to switches_to wait_for_session writable);

sub succeeds ($code) {
    local $SIG{__WARN__} = sub (@) { };
    return eval { $code->() } ? 1 : 0;
}

# Its errors are expected, so they are not the harness's.
sub session ( $server, $user ) {
    my $session = $server->connect($user);
    $session->{HandleError} = undef;
    return $session;
}

sub is_capped ($cluster) {
    my ( $db1, $db2 ) = $cluster->servers;
    my $before = state_of($cluster);
    my $locker = $db1->connect;
    $locker->do('LOCK TABLES app.marker WRITE');
    is_refused switch_to( $cluster, 'db2', '--max_write_block=0.3', '--flush_tables=0' ),
        qr/blocked for 0.3 s .* to finish the statements.*Everything was put back/, 'a writer that does not end';
    ok $cluster->ledger->write(1), 'others write again, although it is still there';
    $locker->disconnect;
    is_deeply state_of($cluster), $before, 'all is as it was';

    my $run   = paused_at( $cluster, 'db2', 'block_writes', '--max_write_block=0.3' );
    my $stuck = block_applier($db2);
    $cluster->ledger->write(1);
    $run->signal('CONT')->finish;
    is_refused $run, qr/blocked for 0.3 s .* to catch up/, 'a new master that does not catch up';
    $stuck->disconnect;
    is_deeply state_of($cluster), $before, 'all is as it was';

    my $pause = Test::Interrupt::env( class => 'MasterHA::Server::WriteLock', step => 'look', signal => 'STOP' );
    $run = $cluster->spawn( switch_command( $cluster, 'db2', '--max_write_block=1' ), { env => $pause } );
    wait_for 'the switch to look at the block', sub { Test::Interrupt::has_stopped( $run->pid ) };
    $db1->freeze;
    $run->signal('CONT')->wait_for_log(qr/Giving up/);
    $db1->thaw;
    $run->finish;
    is_refused $run, qr/blocked for 1 s .* for \Q${\ $db1->hostname}\E\S* to answer/, 'an old master that falls silent';
    is_deeply state_of($cluster), $before, 'all is as it was';

    $run = paused_at( $cluster, 'db2', 'activate_address' );
    is writable($cluster), q{}, 'in the block';
    $run->signal('INT')->signal('CONT')->finish;
    is_refused $run, qr/Got signal INT.*Everything was put back/, 'Ctrl-C';
    return is_deeply state_of($cluster), $before, 'all is as it was';
}

sub stops_every_writer ($cluster) {
    my ( $db1, $db2 ) = $cluster->servers;
    my ( $admin, $halfway, $ddl, $idle ) = map { session( $db1, 'mha' ) } 1 .. 4;
    my $reader  = start_statement( session( $db1, 'app' ), 'SELECT SLEEP(20) FROM app.ledger LIMIT 1' );
    my $sleeper = wait_for_session( $db1, q{info LIKE 'SELECT SLEEP%'} );

    my $run = paused_at( $cluster, 'db2', 'block_writes', '--max_write_block=20' );
    $halfway->do($_) for 'BEGIN', 'INSERT INTO app.marker VALUES (-1)', 'INSERT INTO app.marker VALUES (-2)';
    my $locker = $db1->connect;
    $locker->do('CREATE TABLE app.gate (id INT)');
    $locker->do('LOCK TABLES app.gate WRITE');
    $run->signal('CONT');
    wait_for_session( $db1, q{info LIKE 'SET GLOBAL %read_only%' AND state LIKE 'Waiting%'} );
    start_statement( $admin, 'INSERT INTO app.marker VALUES (-3)' );
    start_statement( $ddl,   'CREATE TABLE app.queued (id INT)' );
    wait_for_session( $db1, "info LIKE '$_%' AND state LIKE 'Waiting%'" ) for 'INSERT', 'CREATE';
    $locker->disconnect;

    is $run->finish, 0, 'the switch completes, beside a long SELECT' or diag $run->log;
    like $run->log, qr/not flushing tables/, 'which no flush has waited for';
    my $was_told = succeeds( sub () { $admin->mysql_async_result } );
    is $db2->value('SELECT COUNT(*) FROM app.marker WHERE id = -3'), $was_told, 'a queued write is there or has failed';
    $was_told = succeeds( sub () { $ddl->mysql_async_result } );
    is scalar( () = $db2->column(q{SHOW TABLES FROM app LIKE 'queued'}) ), $was_told, 'so is queued DDL';
    ok !succeeds( sub () { $halfway->do('COMMIT') } ),                          'an open transaction fails whole';
    ok !succeeds( sub () { $idle->do('INSERT INTO app.marker VALUES (-4)') } ), "so does an administrator's next write";
    $db1->sql("KILL QUERY $sleeper") if !$db1->is_mariadb;
    succeeds( sub () { $reader->mysql_async_result } );
    $halfway->disconnect;
    return is_under( $cluster, 'db2' );
}

sub drops_what_is_queued ($cluster) {
    my ( undef,   $db2 )       = $cluster->servers;
    my ( $writer, $committer ) = map { session( $db2, 'mha' ) } 1 .. 2;
    $committer->do($_) for 'BEGIN', 'INSERT INTO app.marker VALUES (-5)';
    my $run = paused_at( $cluster, 'db3', 'commit', '--max_write_block=20', '--running_updates_limit=20' );
    start_statement( $writer,    'INSERT INTO app.marker VALUES (-6)' );
    start_statement( $committer, 'COMMIT' );
    wait_for_session( $db2, "info LIKE '$_%' AND state LIKE 'Waiting%'" ) for $db2->is_mariadb ? qw(INSERT COMMIT) : ();

    is $run->signal('CONT')->finish, 0, 'the switch completes' or diag $run->log;
    ok !succeeds( sub () { $_->mysql_async_result } ), "an administrator's write in the block fails"
        for $writer, $committer;
    $committer->disconnect;
    is $db2->value('SELECT COUNT(*) FROM app.marker WHERE id IN (-5, -6)'), 0, 'and leaves no row';
    return is_under( $cluster, 'db3' );
}

sub moves_events ($cluster) {
    my ( $db1, $db2, $db3 ) = $cluster->servers;
    my $events = sub ($server) {
        return join ', ', $server->column( <<~'SQL' );
            SELECT CONCAT_WS(' ', event_name, definer, character_set_client) FROM information_schema.events
            WHERE status = 'ENABLED' ORDER BY 1
            SQL
    };
    my $session = $db3->connect;
    $session->do($_)
        for 'SET NAMES latin1', 'CREATE TABLE app.ticks (server INT)', 'SET GLOBAL event_scheduler = ON',
        'CREATE DEFINER = mha EVENT app.`ti``ck` ON SCHEDULE EVERY 1 SECOND DO INSERT INTO app.ticks VALUES (@@server_id)',
        'CREATE EVENT app.off ON SCHEDULE EVERY 1 SECOND DISABLE DO INSERT INTO app.ticks VALUES (0)';
    $db1->sql('SET GLOBAL event_scheduler = OFF');
    $cluster->catch_up;
    my ( $enabled, $before ) = ( $events->($db3), state_of($cluster) );

    my $run = paused_at( $cluster, 'db1', 'catch_up' );
    $run->signal('TERM')->signal('CONT')->finish;
    is_deeply state_of($cluster), $before, 'an undo enables them again';

    switches_to( $cluster, 'db1' );
    is $events->($db1), $enabled, 'those that were enabled are, with their definer and character set';
    is $events->($_), q{}, 'and none on ' . $_->name for $db2, $db3;
    ok wait_for( 'a tick', sub { $db2->value('SELECT COUNT(*) FROM app.ticks WHERE server = 1') }, 10 ), 'it runs';
    $db1->sql('DROP EVENT app.`ti``ck`');
    return is_under( $cluster, 'db1' );
}

sub survives_a_crash ($cluster) {
    my ( $db1, $db2, $db3 ) = $cluster->servers;
    my $run = paused_at( $cluster, 'db3', 'commit' );
    $db3->crash;
    $run->signal('CONT')->finish;
    is_refused $run, qr/is still the master/, 'the new master dies in the block';
    is writable($cluster), 'db1', 'the old one goes on';

    $cluster->write_config( db3 => undef );
    $run = paused_at( $cluster, 'db2', 'catch_up' );
    $db1->crash;
    $run->signal('CONT')->finish;
    is_refused $run, qr/is down: start it, or fail over/, 'the old master dies in the block';
    return ok !-e $cluster->workdir . '/app.state/journal.json', 'and nothing stands in the way of a failover';
}

for my $combination (one_per_flavor) {
    my $cluster = Test::Cluster->new(%$combination);
    for my $case (qw(is_capped stops_every_writer drops_what_is_queued moves_events survives_a_crash)) {
        subtest "$combination->{name}: " . $case =~ tr/_/ /r => sub { main->can($case)->($cluster) };
    }
}

done_testing;
