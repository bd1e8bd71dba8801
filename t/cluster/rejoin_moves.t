use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Rejoin qw(crash_and_fail_over refuses rejoin rejoins switch_to);
use Test::More;

# No binlog holds another master's transactions, so each term must be fed, with GTIDs too.
for my $combination ( usually('mysql-5.7:gtid') ) {
    subtest "two failovers, without log_slave_updates: $combination->{name}" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 4, log_slave_updates => 0 );
        my ( $ledger, $db1, $db2, $db3, $db4 ) = ( $cluster->ledger, $cluster->servers );
        $cluster->write_config( fence => 1, map { $_ => { ignore_fail => 1 } } qw(db1 db4) );
        $ledger->write(2);
        $cluster->catch_up;
        $db4->shutdown;
        $ledger->write(3);
        crash_and_fail_over( $cluster, db1 => 'db2' );
        $ledger->write( 3, on => 'db2' );
        $cluster->catch_up('db3');    # or the manager would save the whole term, and need no SSH for it
        crash_and_fail_over( $cluster, db2 => 'db3' );
        $ledger->write( 3, on => 'db3' );

        $_->start( wait => 0 ) for $db1, $db4;
        $_->wait_until_up      for $db1, $db4;
        if ( $cluster->can_partition ) {
            $_->stop_sshd for $db2, $db3;
            refuses(
                $cluster, 'db1',
                exit  => 1,
                says  => qr/no source has the events/,
                title => 'a term that cannot be read is a refusal'
            );
            $_->start_sshd for $db2, $db3;
        }
        like rejoins( $cluster, 'db1' )->stderr, qr/feeding db2-bin/, 'the first master is fed the second\'s term';
        rejoins( $cluster, 'db4' );
        $db2->start;
        rejoins( $cluster, 'db2' );
        $cluster->is_intact( master => 'db3', replicas => [qw(db1 db2 db4)] );
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "replicas that were left behind: $combination->{name}" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 5 );
        my ( $ledger, $db1, $db2, $db3, $db4, $db5 ) = ( $cluster->ledger, $cluster->servers );
        $cluster->write_config( map { $_ => { ignore_fail => 1 } } qw(db4 db5) );
        $cluster->catch_up;
        $db3->change_source( undef, master_delay => 3600 );
        $_->shutdown for $db4, $db5;
        $ledger->write(3);
        crash_and_fail_over( $cluster, db1 => 'db2' );
        $ledger->write( 3, on => 'db2' );

        refuses(
            $cluster, 'db3',
            exit  => 3,
            says  => qr/delayed by 3600 s.*again after \d/,
            title => 'a delay is not shortened'
        ) if !$cluster->gtid;
        $db3->change_source( undef, master_delay => 1, start => 0 );
        rejoins( $cluster, 'db3', 'the delayed replica rejoins once its events are due' );
        is $db3->replica_status->{SQL_Delay}, 1, 'and keeps its delay';

        # Both reconnect to db1 by themselves.
        $_->start( wait => 0 ) for $db1, $db4, $db5;
        $_->wait_until_up      for $db1, $db4, $db5;
        wait_for 'db5 to apply the rest', sub { $db5->value('SELECT COUNT(DISTINCT id) FROM app.ledger') == 3 };
        $db5->sql('INSERT INTO app.marker VALUES (-1)');
        refuses(
            $cluster, 'db5',
            exit  => 2,
            says  => qr/ 1 extra transaction .*app[.]marker/ms,
            title => 'a write on a replica is found'
        );

        rejoins( $cluster, 'db1' );
        my ($passed_on) = $ledger->write( 1, on => 'db2' );
        wait_for 'db4 to follow db1', sub { $db4->value( 'SELECT COUNT(*) FROM app.ledger WHERE id = ?', $passed_on ) };
        $ledger->start( on => ['db2'] );
        $db4->stop_io_thread;
        $ledger->wait_for_writes(3);
        $cluster->catch_up('db1');
        rejoins( $cluster, 'db4', 'a replica that followed the old master back moves up, under load' );
        $ledger->wait_for_writes(3);
        $cluster->is_intact( master => 'db2', replicas => [qw(db1 db3 db4)] );
        return if $cluster->gtid;

        my @pins = glob $db2->local_path( $db2->datadir ) . '/*.masterha-*';
        ok @pins, 'relay logs stay pinned for the replica that is still outside';
        $cluster->write_config( db5 => undef );
        rejoins( $cluster, 'db4', 'a second run does no harm' );
        is scalar( grep { -e } @pins ), 0, 'and releases them once that has left the config';
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "a replica that cannot apply what it lacks: $combination->{name}" => sub {
        my $cluster = Test::Cluster->new( %$combination, log_slave_updates => 0 );
        my $db3     = $cluster->server('db3');
        my $rename  = sub ( $from, $to ) {
            my $session = $db3->connect;
            $session->do($_) for 'SET sql_log_bin = 0', "RENAME TABLE app.$from TO app.$to";
        };
        $cluster->write_config( db3 => { ignore_fail => 1 } );
        $cluster->catch_up;
        $rename->( ledger => 'aside' );
        $db3->shutdown;
        $cluster->ledger->write(3);
        crash_and_fail_over( $cluster, db1 => 'db2' );
        $db3->start;

        my $run = rejoin( $cluster, 'db3' );
        is $run->exit, 1, 'the rejoin fails';
        like $run->stderr, qr/error 1146.*[^.][.] It may be beyond repair[.] .*--host=\S+ .*--rebuild$/m,
            'and names the way out';
        $rename->( aside => 'ledger' );
        rejoins( $cluster, 'db3', 'once it is mended, it rejoins' );
        $cluster->is_intact( master => 'db2', replicas => ['db3'] );
    };
}

for my $combination ( usually('mysql-9.6:position') ) {
    subtest "a failover, then a switchover that attaches nobody: $combination->{name}" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my $ledger  = $cluster->ledger;
        $cluster->write_config( fence => 1 );
        $ledger->start->wait_for_writes(3);
        crash_and_fail_over( $cluster, db1 => 'db2', '--remove_dead_master_conf' );
        $ledger->wait_for_writes( 3, on => 'db2' );
        switch_to( $cluster, 'db3', '--remove_orig_master_conf' );
        $ledger->wait_for_writes( 3, on => 'db3' );

        $cluster->server('db1')->start;
        rejoins( $cluster, 'db1', 'the failed master rejoins' );
        rejoins( $cluster, 'db2', 'and so does the demoted one' );
        $cluster->is_intact( master => 'db3', replicas => [qw(db1 db2)] );
    };
}

done_testing;
