use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use List::Util qw(maxstr);
use Test::Cluster;
use Test::Failover qw(crashed_cluster dead_switch fail_over no_perl_noise report_line);
use Test::Interrupt;
use Test::More;

# A candidate that is far behind applies the first of what it lacks while the rest is still being cut and sent.

use constant TRANSACTIONS => 160;

# About 10 MB, in two of the master's files.
sub leave_db3_behind ($cluster) {
    my ( $ledger, $db1 ) = ( $cluster->ledger, $cluster->server('db1') );
    $ledger->write(2);
    $cluster->catch_up->hold('db3');
    $ledger->write( TRANSACTIONS / 2, bytes => 20_000 );
    $db1->sql('FLUSH BINARY LOGS');
    $ledger->write( TRANSACTIONS / 2, bytes => 20_000 );
    return $cluster->catch_up('db2');
}

sub transactions_on ($server) {
    return $server->value('SELECT COUNT(DISTINCT id) - 2 FROM app.ledger');
}

for my $combination (one_per_flavor) {
    subtest "$combination->{name}: in parts, with a kill between two" => sub {
        my $cluster = crashed_cluster( $combination, load => \&leave_db3_behind );
        my $kill    = Test::Interrupt::env( class => 'MasterHA::Recovery::BringUpToDate', step => '_next_part' );
        my $first   = $cluster->run( dead_switch($cluster), { env => $kill } );
        is $first->exit, 137, 'the first run is killed';
        like $first->log, qr/feeding .*, and the rest as it arrives/, 'after it has sent one part';
        my $fed = wait_for 'db3 to apply it', sub { transactions_on( $cluster->server('db3') ) };
        cmp_ok $fed, '<', TRANSACTIONS, 'which is not all';

        my $run = fail_over($cluster);
        is $run->exit, 0, 'the second completes';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        is report_line( $run, 'loss verdict' ), 'none lost', 'and has lost nothing';
        unlike $run->log, qr/Trying again|mysqlbinlog instead/, 'with a feeder that did not fail';
        no_perl_noise($run);
    };
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}: a later part that nobody can give" => sub {

        # With GTIDs, a replica's own binlog could stand in for its relay logs.
        my $cluster = crashed_cluster( { %$combination, log_slave_updates => 0 }, load => \&leave_db3_behind );
        my ( undef, $db2, $db3 ) = $cluster->servers;
        my $newest = maxstr glob $db2->local_path( $db2->datadir ) . '/db2-relay.[0-9]*[0-9]';
        open my $file, '+<:raw', $newest or die "$newest: $!";
        seek $file, -1_000_000, 2;
        print {$file} "\xff" x 8;
        close $file or die "$newest: $!";

        my $run = fail_over( $cluster, '--ssh_reachable=0' );
        is $run->exit, 10, 'the failover is partial';
        like $run->log, qr/and the rest as it arrives.*is not elected: it cannot be brought up to date/s,
            'the candidate is passed over although it had begun';
        $cluster->is_intact( master => 'db2', replicas => [] );
        cmp_ok transactions_on($db3), '<', TRANSACTIONS, 'it has the first parts only';
        is $db3->value('SELECT COUNT(*) - 3 * MAX(id) FROM app.ledger'), 0, 'in whole transactions, with none left out';
        ok $db3->replicates_from( $cluster->server('db1') ) || $db3->replicates_from($db2), 'and has left the feeder';
        no_perl_noise($run);
    };
}

sub use_temporary_table ($cluster) {
    my $session = $cluster->server('db1')->connect('root');
    $session->do('CREATE TABLE app.kept (id INT PRIMARY KEY)');
    $cluster->catch_up->hold('db3');
    $session->do($_) for 'SET binlog_format = STATEMENT', 'CREATE TEMPORARY TABLE app.passing AS SELECT 7 AS id';
    $cluster->ledger->write( TRANSACTIONS / 2, bytes => 20_000 );
    $session->do($_) for 'INSERT INTO app.kept SELECT id FROM app.passing', 'DROP TEMPORARY TABLE app.passing';
    return $cluster->catch_up('db2');
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: a feeder that cannot start" => sub {
        my $cluster = crashed_cluster( $combination, load => \&use_temporary_table );
        my $pause   = Test::Interrupt::env( class => 'MasterHA::Recovery::Feed', step => '_serve', signal => 'STOP' );
        my ( $db3, $run ) = ( $cluster->server('db3'), $cluster->spawn( dead_switch($cluster), { env => $pause } ) );
        wait_for 'the first part to be on its way', sub { Test::Interrupt::has_stopped( $run->pid ) };
        my $places = $db3->local_path( $db3->path('/var/tmp') ) . '/masterha-app-3-*';
        my $place  = wait_for 'its place', sub { ( glob $places )[0] };
        mkdir "$place/feeder.log" or die "$place: $!";
        $run->signal('CONT');

        is $run->finish, 0, 'the failover completes';
        like $run->log, qr/and the rest as it arrives.*mysqlbinlog instead/s, 'by a replay, where parts were meant';
        is $db3->value('SELECT id FROM app.kept'), 7, 'in one session, so that a temporary table lasts';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        no_perl_noise($run);
    };
}

done_testing;
