use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Daemon   qw(ctl soon);
use Test::Failover qw(dead_switch fail_over no_perl_noise);
use Test::More;

# A candidate that cannot apply, or could take no write, because of someone's lock or a full disk.

# Returns the session, and a pattern for its name.
sub lock_on ( $server, @statements ) {
    my $session = $server->connect('root');
    $session->do($_) for @statements;
    my $id = $session->selectrow_array('SELECT CONNECTION_ID()');
    return $session, qr/held by [^.]*connection $id \(user root, idle\)/;
}

sub with_candidate ( $settings, %config ) {
    my $cluster = Test::Cluster->new(%$settings);
    $cluster->write_config( db2 => { candidate_master => 1 }, %config );
    $cluster->server('db1')->sql($_)
        for 'CREATE TABLE app.counter (id int PRIMARY KEY, n int)', 'INSERT INTO app.counter VALUES (1, 0)';
    $cluster->ledger->write(2);
    return $cluster->catch_up;
}

# When the lock is met: in its own relay log, in the events that it is fed, or not by its applier at all.
my @CASES = (
    [ ['mariadb:position'],   backlog => qr/a global lock/,         'FLUSH TABLES WITH READ LOCK' ],
    [ ['mysql-5.7:gtid'],     feed    => qr/lock on app[.]counter/, 'LOCK TABLES app.counter READ' ],
    [ ['mysql-9.6:position'], backlog => qr/a row lock/, 'BEGIN', 'SELECT * FROM app.counter LOCK IN SHARE MODE' ],

    # Each flavor has a backup lock of its own, and MySQL 5.7 has none.
    [
        [ 'mariadb:gtid', { at_most => ['mariadb'] } ],
        idle => qr/BACKUP STAGE/,
        'BACKUP STAGE START', 'BACKUP STAGE BLOCK_COMMIT'
    ],
    [ [ 'mysql-8.0:gtid', { at_most => ['mysql-8.0+'] } ], backlog => qr/LOCK INSTANCE/, 'LOCK INSTANCE FOR BACKUP' ],
);

for my $case (@CASES) {
    my ( $usual, $when, $kind, @statements ) = @$case;
    for my $combination ( usually(@$usual) ) {
        subtest "$combination->{name}: $statements[-1] on the candidate" => sub {
            my $cluster = with_candidate($combination);
            my ( $db1, $db2, $db3 ) = $cluster->servers;
            my ( $lock, $holder ) = lock_on( $db2, @statements );
            $cluster->hold('db2') if $when eq 'feed';
            if ( $when ne 'idle' ) {
                $db1->sql('UPDATE app.counter SET n = n + 1');
                $cluster->ledger->write(5);
                $cluster->catch_up('db3');
                $db2->wait_until_received($db1) if $when eq 'backlog';
                like $cluster->run('masterha_check_repl')->log, qr/$kind.*$holder/, 'the check names the lock';
            }
            $db1->crash;

            my $run = $cluster->spawn( dead_switch($cluster) );
            wait_for 'db3 to take writes while the lock is held', sub { $db3->is_writable };
            like $run->log, qr/is not elected: it waits for .*$kind.*$holder/, 'the log says whose lock it is';
            $lock->disconnect;
            is $run->finish, 0, 'the candidate follows once the lock has gone';
            $cluster->is_intact( master => 'db3', replicas => ['db2'] );
            no_perl_noise($run);
        };
    }
}

# The backup lock came with MySQL 8.0.
for my $combination ( usually( 'mysql-8.4:position', { at_most => ['mysql-8.0+'] } ) ) {
    subtest "$combination->{name}: the only replica is locked for backup, and offline" => sub {
        my $cluster = with_candidate( { %$combination, servers => 2 } );
        my ( $db1, $db2 ) = $cluster->servers;
        $db2->sql('SET GLOBAL offline_mode = ON, GLOBAL transaction_read_only = ON');
        my ( $lock, $holder ) = lock_on( $db2, 'LOCK INSTANCE FOR BACKUP' );
        like $cluster->run('masterha_check_repl')->log, qr/offline_mode=ON/, 'the check names the mode';
        $cluster->hold('db2')->ledger->write(3);
        $db1->crash;

        my $run = $cluster->spawn( dead_switch($cluster) );
        $run->wait_for_log(qr/held up by a backup lock.*$holder.*No other replica/);
        my $refused =
            q{SELECT SUM(sum_errors) FROM performance_schema.events_statements_summary_global_by_event_name WHERE event_name RLIKE 'stop'};
        wait_for 'STOP to be refused again and again', sub { $db2->value($refused) > 5 };
        $lock->disconnect;
        is $run->finish,                         0, 'it is promoted once the lock has gone';
        is $db2->value('SELECT @@offline_mode'), 0, 'and lets clients in';
        ok $cluster->ledger->write(1), 'who can write';
        $cluster->is_intact( master => 'db2', replicas => [] );
    };
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}: both replicas are locked, under a manager and with semi-sync" => sub {
        my $cluster = with_candidate( { %$combination, semi_sync => 1, parallel_workers => 4 } );
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        my $manager = $cluster->start_manager;
        my ( $lock, $holder ) = lock_on( $db2, 'FLUSH TABLES WITH READ LOCK' );
        my ($brief) = lock_on( $db3, 'LOCK TABLES app.ledger READ' );
        $cluster->ledger->write(5);
        ok soon( sub { ctl( $cluster, 'status' )->stdout =~ s/\s+/ /gr =~ $holder } ), 'the status names the lock';
        $db1->crash;

        $manager->wait_for_log(qr/held up by a global lock.*$holder.*No other replica/);
        $brief->disconnect;
        wait_for 'db3 to take writes', sub { $db3->is_writable };
        like $manager->log, qr/semi-sync does not wait for it/, 'the locked replica does not delay semi-sync either';
        $lock->disconnect;
        is $manager->finish, 0, 'the failover completes';
        like $manager->log, qr/OK: Semi-sync is on/, 'with semi-sync on';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
    };

    subtest "$combination->{name}: only the locked candidate has the last commits, in a log that we cannot read" =>
        sub {
        my $cluster = with_candidate($combination)->hold('db3');
        my ( $db1, $db2 ) = $cluster->servers;
        my ($lock) = lock_on( $db2, 'FLUSH TABLES WITH READ LOCK' );
        $cluster->ledger->write(3);
        $db2->wait_until_received($db1);
        $_->stop_sshd for $db1, $db2;
        $db1->crash;
        my $run = $cluster->spawn( dead_switch($cluster) );
        $run->wait_for_log(qr/(?:waiting for a global lock.*){2}/s);
        $lock->disconnect;
        is $run->finish, $combination->{gtid} ? 0 : 10, 'the lock is waited for';
        $cluster->is_intact( master => 'db2', replicas => [ $combination->{gtid} ? 'db3' : () ] );
        };

    subtest "$combination->{name}: someone's STOP waits behind a lock on the candidate" => sub {
        my $cluster = with_candidate($combination);
        my ( $db1, $db2 ) = $cluster->servers;
        my ($lock) = lock_on( $db2, 'FLUSH TABLES WITH READ LOCK' );
        $cluster->ledger->write(3);
        my $states = sub () { join ' ', $db2->column('SELECT state FROM information_schema.processlist') };
        wait_for 'its applier to wait', sub { $states->() =~ /Waiting for (?:backup|global read) lock/ };
        my $stopper = $db2->connect('root');
        $stopper->do( $db2->build->is_modern ? 'STOP REPLICA' : 'STOP SLAVE', { async => 1 } );
        wait_for 'the STOP to wait', sub { $states->() =~ /Killing (?:slave|replica)/ };
        $db1->crash;

        my $run = fail_over($cluster);
        is $run->exit, 10, 'it is left behind';
        like $run->log, qr/Left behind: .*while the STOP of connection \d+ \(user root\) waits/,
            'and the report says why';
        $lock->disconnect;
        $cluster->is_intact( master => 'db3', replicas => [] );
    };

    subtest "$combination->{name}: a momentary lock" => sub {
        my $cluster = with_candidate($combination);
        my ($lock) = lock_on( $cluster->server('db2'), 'FLUSH TABLES WITH READ LOCK' );
        $cluster->ledger->write(5);
        $cluster->catch_up('db3')->server('db1')->crash;
        my $run = $cluster->spawn( dead_switch($cluster) );
        $run->wait_for_log(qr/waiting up to \d+ s for a global lock/);
        $lock->disconnect;
        is $run->finish, 0, 'the failover completes';
        $cluster->is_intact( master => 'db2', replicas => ['db3'], name => 'and the candidate keeps its place' );
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: the disk of the candidate's binlog fills during the feed" => sub {
        needs_root 'a small disk';
        my $cluster = with_candidate( $combination, default => { apply_stall_timeout => 5 } );
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        my $disk = '/var/lib/binlogs';
        $db2->shutdown->run( 'sh', '-ec', "mkdir $disk; mount -t tmpfs -o size=1m,mode=777 small $disk" )->check;
        $db2->start( arguments => ["--log-bin=$disk/db2-bin"] );
        $cluster->ledger->write(1);
        $cluster->catch_up->hold('db2')->ledger->write( 10, bytes => 100_000 );
        $cluster->catch_up('db3');
        $db1->crash;

        my $run = $cluster->spawn( dead_switch($cluster) );
        wait_for 'db3 to take writes', sub { $db3->is_writable };
        is $run->finish, 10, 'the candidate is left behind';
        like $run->log, qr/is not elected: it waits for room on the disk of its binlog \(\Q$disk\E\)/,
            'the log names the disk';
        $cluster->is_intact( master => 'db3', replicas => [] );
        no_perl_noise($run);
    };
}

done_testing;
