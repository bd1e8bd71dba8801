use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use List::Util qw(maxstr);
use Test::Cluster;
use Test::Failover qw(crashed_cluster fail_over no_perl_noise);
use Test::More;

sub logs_of {
    my ( $server, $kind ) = @_;
    return glob $server->local_path( $server->datadir ) . '/' . $server->name . "-$kind.[0-9]*[0-9]";
}

sub newest_log {
    my ( $server, $kind ) = @_;
    return maxstr logs_of( $server, $kind );
}

# Within the last transaction's rows.
sub flip_a_byte {
    my ($path) = @_;
    open my $file, '+<:raw', $path or die "$path: $!";
    seek $file, -50, 2;
    read $file, my $byte, 1;
    seek $file, -50, 2;
    print {$file} chr( ord($byte) ^ 0xff );
    close $file or die "$path: $!";
    return;
}

for my $combination (one_per_flavor) {
    subtest "$combination->{name}: a corrupt relay log, so the binlog stands in" => sub {
        my $cluster = crashed_cluster($combination);
        flip_a_byte( newest_log( $cluster->server('db2'), 'relay' ) );
        my $run = fail_over($cluster);
        is $run->exit, 0, 'the failover completes';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        like $run->log, qr/db2-relay[.]\d+.*offset \d+/, 'the fault is named with file and offset';
    };

    subtest "$combination->{name}: the fallback through mysqlbinlog" => sub {
        my $cluster = crashed_cluster( { %$combination, log_slave_updates => 0 }, default => { disable_log_bin => 1 } );
        my @mysql   = grep { !$_->is_mariadb } map { $cluster->server($_) } qw(db2 db3);
        $_->sql('SET GLOBAL super_read_only = 1') for @mysql;
        my $settings =
            sub ($server) { $server->value('SELECT CONCAT(@@super_read_only, @@GLOBAL.transaction_read_only)') };
        if (@mysql) {
            my $admin = $mysql[-1]->connect('root');
            $cluster->write_config(
                default => { disable_log_bin => 1, client_bindir => '/nowhere' },
                db2     => { no_master       => 1 }
            );
            like fail_over($cluster)->log, qr{/nowhere.*Giving up}s, 'a replay cannot begin';
            is $settings->( $mysql[-1] ), '10', 'and the replica is as read-only as before';
            ok !$admin->ping, 'no privileged session could write meanwhile';
            $cluster->write_config( default => { disable_log_bin => 1 }, db3 => { candidate_master => 1 } );
        }
        my $run = fail_over( $cluster, '--ignore_last_failover' );
        is $run->exit, 0, 'the failover completes';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        is $settings->( $mysql[0] ), '10', 'super_read_only is back' if @mysql;
        no_perl_noise($run);
    };
}

for my $combination ( usually('mariadb:position') ) {

    # With GTIDs, a replica's own binlog could stand in for its relay logs.
    my $relay_logs_only = { %$combination, log_slave_updates => $combination->{gtid} ? 0 : 1 };

    subtest 'a corrupt binlog: what comes before the fault is saved, and the verdict is honest' => sub {
        my $cluster = crashed_cluster($combination);
        flip_a_byte( newest_log( $cluster->server('db1'), 'bin' ) );
        my $run = fail_over($cluster);
        is $run->exit,                                     0, 'the failover completes';
        is $cluster->ledger->verdict(qw(db2 db3))->{lost}, 1, 'only the damaged transaction is lost';
        $cluster->is_intact( master => 'db3', replicas => ['db2'], allow_loss => 1 );
        like $run->log, qr/^loss verdict: unknown .*db1-bin[.]\d+.*offset \d+/m, 'the verdict names the place';
    };

    subtest 'purged relay logs and no binlog: the replica that has the commits is elected' => sub {
        my $cluster = crashed_cluster($relay_logs_only);
        unlink logs_of( $cluster->server('db2'), 'relay' );
        my $run = fail_over( $cluster, '--ssh_reachable=0' );
        is $run->exit,                               10, 'the failover is partial';
        is $cluster->ledger->verdict('db2')->{lost}, 4,  'only what the master alone had is lost';
        $cluster->is_intact( master => 'db2', replicas => [], allow_loss => 1 );
        like $run->log, qr/is not elected: it cannot be brought up to date/, 'the candidate is passed over';
        is $cluster->server('db3')->value('SELECT COUNT(DISTINCT id) FROM app.ledger'), 4, 'and was fed nothing';
    };

    subtest 'the only holder may not be master: nothing is promoted, and all is put back' => sub {
        my $cluster = crashed_cluster( $relay_logs_only, db2 => { no_master => 1 } );
        unlink logs_of( $cluster->server('db2'), 'relay' );
        my $run = fail_over( $cluster, '--ssh_reachable=0' );
        is $run->exit, 1, 'the failover is given up';
        like $run->log, qr/Got Error so couldn't continue failover from here/, 'with a report';
        ok -e $cluster->workdir . '/app.failover.error', 'and the error marker';
        ok !$cluster->server($_)->is_writable,           "$_ is read-only" for qw(db2 db3);
        is $cluster->server('db3')->replica_status->{Slave_SQL_Running}, 'Yes',
            'the applier that we stopped runs again';

        is fail_over($cluster)->exit,                             1, 'the marker blocks the next run';
        is fail_over( $cluster, '--ignore_last_failover' )->exit, 0, "with the master's binlog it can be done";
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
    };
}

# One replica can follow another only by GTID.
for my $combination ( usually( 'mysql-8.4:gtid', { at_most => ['gtid'] } ) ) {
    subtest "$combination->{name}: encrypted logs, so the candidate replicates from the latest replica" => sub {
        my $cluster = crashed_cluster($combination);

        # MySQL marks an encrypted file by its first bytes; nothing after them can be read.
        for my $path ( newest_log( $cluster->server('db1'), 'bin' ), logs_of( $cluster->server('db2'), 'relay' ) ) {
            open my $file, '+<:raw', $path or die "$path: $!";
            print {$file} "\xfdbin";
            close $file or die "$path: $!";
        }
        my $run = fail_over($cluster);
        is $run->exit,                                     0, 'the failover completes';
        is $cluster->ledger->verdict(qw(db2 db3))->{lost}, 4, 'only what the master alone had is lost';
        $cluster->is_intact( master => 'db3', replicas => ['db2'], allow_loss => 1 );
        like $run->log, qr/^loss verdict: unknown .*encrypted/m, 'the verdict says why';
        like $run->log, qr/fetching \S+ from /,                  'by replication';
        no_perl_noise($run);
    };
}

done_testing;
