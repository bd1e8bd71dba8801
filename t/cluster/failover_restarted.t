use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Failover qw(block_applier fail_over no_perl_noise);
use Test::More;

# A replica that goes down with the master comes back with stale positions, or with none.

sub lose_master_and_restart ( $cluster, @names ) {
    my @replicas = map { $cluster->server($_) } @names;
    $_->crash for @replicas, $cluster->server('db1');
    $_->start( wait => 0 ) for @replicas;
    $_->wait_until_up for @replicas;
    return;
}

# db2 alone has received 20 commits.
sub put_db2_ahead ($cluster) {
    $cluster->ledger->write(3);
    $cluster->catch_up->hold('db3');
    $cluster->ledger->write(20);
    $cluster->server('db2')->wait_until_received( $cluster->server('db1') );
    return;
}

sub require_gtids ($replica) {
    $replica->change_source( undef, require_row_format => 1, gtid_only => 1 );
    return;
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}: it holds what it has executed" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        $cluster->write_config( db3 => { candidate_master => 1 } );
        put_db2_ahead($cluster);
        $cluster->catch_up('db2');
        lose_master_and_restart( $cluster, 'db2' );
        $cluster->server('db1')->stop_sshd;

        my $run = fail_over($cluster);
        is $run->exit, 0, 'the failover completes';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        no_perl_noise($run);
    };
}

for my $combination ( usually('mysql-8.0:position') ) {
    subtest "$combination->{name}: and what it has received, past the position that it shows" => sub {
        my $cluster = Test::Cluster->new( %$combination, server_options => { db2 => { skip_slave_start => '' } } );
        $cluster->write_config( db3 => { candidate_master => 1 } );
        $cluster->catch_up->server('db2')->stop_sql_thread;
        $cluster->hold('db3')->ledger->write(20);
        $cluster->server('db2')->wait_until_received( $cluster->server('db1') );
        lose_master_and_restart( $cluster, 'db2' );
        $cluster->server('db1')->stop_sshd;

        my $run = fail_over($cluster);
        is $run->exit, 0, 'the failover completes';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        no_perl_noise($run);
    };
}

# Only MariaDB has GTIDs in a cluster that replicates by position.
for my $combination ( usually( 'mariadb:position', { at_most => ['mariadb:position'] } ) ) {
    subtest "$combination->{name}: the one replica with GTIDs has lost its place, and is ahead" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        $cluster->write_config( db3 => { candidate_master => 1 } );
        $cluster->catch_up->server('db2')->change_source( undef, master_use_gtid => 'slave_pos' );
        put_db2_ahead($cluster);
        $cluster->catch_up('db2');
        lose_master_and_restart( $cluster, 'db2' );
        $cluster->server('db1')->stop_sshd;

        my $run = fail_over($cluster);
        is $run->exit, 10, 'the other is left behind';
        like $run->log, $cluster->with_hostnames(qr/^db3.*Left behind: no log that we can read holds 0-1-/m),
            'for what it lacks';
        $cluster->is_intact( master => 'db2', replicas => [] );

        my $db3 = $cluster->server('db3');
        $run = $cluster->run( 'masterha_rejoin', '--host=' . $db3->hostname, '--port=' . $db3->port );
        like $run->log, qr/no log that we can read holds 0-1-/, 'a rejoin does not attach it either';
        ok !$db3->replicates_from( $cluster->server('db2') ), '... and leaves it where it was';
    };
}

# MariaDB with GTIDs deletes its relay logs as it starts replicating.
for my $combination (
    usually( qw(mysql-5.7:position mysql-9.6:gtid mariadb:position), { at_most => [qw(mysql mariadb:position)] } ) )
{
    subtest "$combination->{name}: the relay logs that relay_log_recovery has set aside" => sub {
        my $cluster = Test::Cluster->new( %$combination, options => { relay_log_recovery => 1, relay_log_purge => 1 } );
        $cluster->write_config( db3 => { candidate_master => 1 } );
        $cluster->ledger->write(3);
        my $lock = block_applier( $cluster->catch_up->hold('db3')->server('db2') );
        $cluster->ledger->write(20);
        $cluster->server('db2')->wait_until_received( $cluster->server('db1') );
        lose_master_and_restart( $cluster, 'db2' );
        $cluster->server('db1')->stop_sshd;

        my $run = fail_over($cluster);
        is $run->exit, 0, 'the failover completes';
        like $run->log, $cluster->with_hostnames(qr/Saved 20 transactions .* from the relay logs of db2/),
            'with their only copy';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        no_perl_noise($run);
    };
}

# That option came with MySQL 8.0, and needs GTIDs.
for my $combination ( usually( 'mysql-8.4:gtid', { at_most => ['mysql-8.0+:gtid'] } ) ) {
    for my $recovery ( 0, 1 ) {
        subtest "$combination->{name}: GTID_ONLY keeps no position, relay_log_recovery=$recovery" => sub {
            my $cluster =
                Test::Cluster->new( %$combination, servers => 2, options => { relay_log_recovery => $recovery } );
            $cluster->write_config;
            require_gtids( $cluster->server('db2') );
            $cluster->ledger->write(3);
            $cluster->catch_up->server('db2')->crash;
            $cluster->ledger->write(5);
            $cluster->server('db1')->crash;
            $cluster->server('db2')->start;
            is $cluster->server('db2')->replica_status->{Master_Log_File}, 'INVALID', 'it has no position';

            my $run = fail_over($cluster);
            is $run->exit, 0, 'the failover completes';
            $cluster->is_intact( master => 'db2', replicas => [] );
            no_perl_noise($run);
        };
    }
}

done_testing;
