use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use JSON::PP;
use Test::Cluster;
use Test::Cluster::Util qw(slurp spew);
use Test::Rejoin        qw(crash_and_fail_over refuses rejoin rejoins);
use Test::More;

sub saved_files {
    my ($cluster) = @_;
    my @files = glob $cluster->workdir . '/app.state/diverged/*';
    return @files;
}

# The ledger ids that mysqlbinlog finds in the file which the run names.
sub saved_ids {
    my ( $cluster, $run ) = @_;
    my ($path) = $run->stderr =~ / Saved in (\S+)[.] /m or return [];
    my $reader = $cluster->run( $cluster->server('db1')->build->program('mysqlbinlog'), '--no-defaults', '-vv', $path );
    my %ids    = map { $_ => 1 } $reader->check->stdout =~ /^###\s+\@1=(\d+)/mg;
    return [ sort { $a <=> $b } keys %ids ];
}

sub open_by_hand {
    my ($server) = @_;
    return $server->sql( 'SET GLOBAL read_only = 0'
            . ( $server->is_mariadb ? ', GLOBAL tx_read_only = 0, SESSION tx_read_only = 0' : q{} ) );
}

# What restoring a backup of $master would leave, for a server that differs only in its ledger.
sub rebuild {
    my ( $server, $master ) = @_;
    my @rows =
        $master->column(q{SELECT CONCAT('(', id, ',', part, ',', parts, ', 0x', HEX(payload), ')') FROM app.ledger});
    $server->sql_unlogged( 'DELETE FROM app.ledger', 'INSERT INTO app.ledger VALUES ' . join ',', @rows );
    $server->reset_binlog;
    return $server->change_source($master) if !$server->gtid;
    return $server->sql( 'SET GLOBAL ' . ( $server->is_mariadb ? 'gtid_slave_pos' : 'gtid_purged' ) . ' = ?',
        $master->gtid_executed );
}

# Each master in turn fails, and differs from the cluster in another way when it is back.
for my $combination ( usually('mariadb:position') ) {
    subtest $combination->{name} => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 4 );
        my ( $ledger, $db1, $db2, $db3 ) = ( $cluster->ledger, $cluster->servers );
        $cluster->write_config( fence => 1 );
        refuses( $cluster, 'db1', exit => 1, says => qr/is the master/, title => 'the master is refused' );

        $ledger->write(2);
        $cluster->catch_up->hold(qw(db2 db3 db4));
        my @lost = $ledger->write(3);
        crash_and_fail_over( $cluster, db1 => 'db2', qw(--skip_save_master_binlog --remove_dead_master_conf) );
        like rejoin( $cluster, 'db1' )->stderr, qr/Start its mysqld/, 'a server that is down is refused';

        # The cluster's sequence numbers overtake those of the lost transactions.
        $ledger->write( 5, on => 'db2' );
        $db1->start;
        my %diverged = ( exit => 2, says => qr/has diverged.* 3 extra transactions.*app[.]ledger.*To rebuild it/ms );
        refuses(
            $cluster, 'db1', %diverged,
            flags => ['--dry_run'],
            title => 'the dry run lists what was not rescued'
        );
        is_deeply [ saved_files($cluster) ], [], 'and saves nothing';
        my $run = refuses( $cluster, 'db1', %diverged, title => 'so does the real run' );
        is_deeply saved_ids( $cluster, $run ), \@lost, 'which saves exactly those for mysqlbinlog';

        $cluster->catch_up(qw(db3 db4));
        crash_and_fail_over( $cluster, db2 => 'db3', '--remove_dead_master_conf' );
        open_by_hand( $db2->start );
        my @written = $ledger->write( 1, on => 'db2' );
        $run = refuses(
            $cluster, 'db2',
            exit  => 2,
            says  => qr/ 1 extra transaction .*still writable/ms,
            title => 'a write after the restart is found'
        );
        is_deeply saved_ids( $cluster, $run ), \@written, 'and saved';

        my $cut = $db3->binlog_position;
        $ledger->write( 1, on => 'db3' );
        $cluster->catch_up('db4');
        crash_and_fail_over( $cluster, db3 => 'db4' );
        truncate $db3->local_path( $db3->datadir . "/$cut->{file}" ), $cut->{position}
            or die "Cannot cut the binlog: $!\n";
        $db3->start;

        # MySQL 8 keeps its GTIDs in InnoDB too, so they still tell what its tables hold.
        if ( $cluster->gtid && $db3->build->is_modern && $db3->gtid_executed eq $cluster->server('db4')->gtid_executed )
        {
            is rejoin( $cluster, 'db3', '--dry_run' )->exit, 0, 'GTIDs that outlive the end of the binlog are a proof';
        }
        else {
            refuses(
                $cluster, 'db3',
                exit  => 2,
                says  => qr/no longer (?:reaches|has)/,
                title => 'a binlog that has lost its end is no proof'
            );
        }
        open_by_hand($db3);
        my @later = $ledger->write( 1, on => 'db3' );
        $run = refuses(
            $cluster, 'db3',
            exit  => 2,
            says  => qr/ 1 extra transaction /m,
            title => 'nor is one that has grown again since'
        );
        is_deeply saved_ids( $cluster, $run ), \@later, 'the new write is saved';

        rebuild( $db3, $cluster->server('db4') );
        rejoins( $cluster, 'db3', 'once rebuilt as it says, it rejoins' );
        $ledger->forgive( @lost, @written, @later );
        is_deeply [ grep { !/^overlaps/ } $cluster->problems( master => 'db4', replicas => ['db3'] ) ], [],
            'and has what the master has';
    };
}

for my $combination ( usually('mysql-8.4:position') ) {
    subtest "a replica that is ahead, and a host that lost power: $combination->{name}" => sub {
        my $cluster = Test::Cluster->new( %$combination, options => { sync_binlog => 0 } );
        my ( $db1, $db3 ) = map { $cluster->server($_) } qw(db1 db3);
        $cluster->write_config( db3 => undef );
        $cluster->start_manager->kill;
        $cluster->catch_up->hold('db2');
        $db3->stop_sql_thread;
        my @lost = $cluster->ledger->write(2);
        $db3->wait_until_received($db1);
        $db1->stop_sshd;
        crash_and_fail_over( $cluster, db1 => 'db2', '--ssh_reachable=0' );

        $cluster->write_config;
        my $run = refuses(
            $cluster, 'db3',
            exit  => 2,
            says  => qr/ 2 extra transactions in the relay logs/,
            title => 'what is only in its relay log counts'
        );
        is_deeply saved_ids( $cluster, $run ), \@lost, 'and is saved';
        $db3->start_sql_thread;
        wait_for 'db3 to apply it', sub { $db3->value( 'SELECT COUNT(*) FROM app.ledger WHERE id = ?', $lost[-1] ) };
        refuses( $cluster, 'db3', exit => 2, says => qr/ 2 extra transactions/, title => 'also once it is applied' );

        # The power cut has taken those transactions from the binlog of db1, but not from its tables.
        my ($entry) = glob $cluster->workdir . '/app.state/history/*';
        my $end = JSON::PP->new->decode( slurp($entry) )->{commit}{tail_end};
        truncate $db1->local_path( $db1->datadir . "/$end->{file}" ), $end->{pos} or die "Cannot cut the binlog: $!\n";
        spew( $entry, slurp($entry) =~ s/("boot_id": ")/${1}earlier-/r, '600' );
        $db1->start_sshd;
        $db1->start;
        refuses(
            $cluster, 'db1',
            exit  => 2,
            says  => qr/its host has restarted|it has executed/,
            title => 'a binlog that was not synced is no proof'
        );
    };
}

done_testing;
