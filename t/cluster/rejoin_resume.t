use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Cluster::Util qw(slurp);
use Test::Failover      qw(block_applier);
use Test::Interrupt;
use Test::Rejoin qw(crash_and_fail_over rejoin_command rejoins);
use Test::More;

use constant KILLED => 128 + 9;

sub copy {
    my ( $from, $to ) = @_;
    system( 'rm', '-rf', $to ) == 0 and system( 'cp', '-a', $from, $to ) == 0 or die "Cannot copy $from to $to\n";
    return;
}

# Returns code that puts db1, which is down, and the manager's state back as they are now.
sub remember {
    my ($cluster) = @_;
    my $db1       = $cluster->server('db1');
    my @paths     = (
        ( map { $db1->local_path($_) } $db1->datadir, $db1->fence_file ),
        $cluster->workdir . '/app.state',
        $cluster->config_file, $cluster->config_file . '.removed'
    );
    copy( $paths[$_], $cluster->dir . "/kept$_" ) for keys @paths;
    return sub {
        $db1->crash if $db1->is_running;
        copy( $cluster->dir . "/kept$_", $paths[$_] ) for keys @paths;
        $db1->start;
    };
}

sub killed_at {
    my ( $cluster, @point ) = @_;
    return $cluster->run( rejoin_command( $cluster, 'db1' ), { env => Test::Interrupt::env(@point) } )->exit == KILLED;
}

sub is_back {
    my ( $cluster, $title ) = @_;
    my $db1 = $cluster->server('db1');
    rejoins( $cluster, 'db1', $title );
    is_deeply [
        $cluster->problems( master => 'db3', replicas => ['db1'], timeout => 5 ),
        slurp( $db1->local_path( $db1->fence_file ) ) =~ /(skip_slave_start)/,
        glob( $cluster->workdir . '/app.state/rejoin*' ),
        glob( $db1->local_path( $db1->path('/var/tmp') ) . '/masterha-*' ),
        ],
        [], 'with each row once, and nothing left over';
    return;
}

# db1 has missed two failovers, so it needs a channel, a feeder and then the master.
for my $combination ( usually('mariadb:position') ) {
    subtest $combination->{name} => sub {
        my $cluster = Test::Cluster->new( %$combination, log_slave_updates => 0 );
        my ( $ledger, $db1 ) = ( $cluster->ledger, $cluster->server('db1') );
        $cluster->write_config( fence => 1 );
        for my $move ( [qw(db1 db2)], [qw(db2 db3)] ) {
            $ledger->write( 3, on => $move->[0] );
            crash_and_fail_over( $cluster, @$move, '--remove_dead_master_conf' );
        }
        $ledger->write( 3, on => 'db3' );
        my $start_afresh = remember($cluster);

        # Each run is killed a little later than the one before, and starts from what that one left.
        $start_afresh->();
        my ( $statement, $pooled ) = ( 1, $db1->connect('app') );
        $statement++ while killed_at( $cluster, statement => $statement );
        cmp_ok $statement, '>', 3, 'it is killed several times';
        is_back( $cluster, 'and rejoins all the same' );
        ok !$pooled->ping, 'no session is left with read-only transactions' if $db1->is_mariadb;

        $start_afresh->();
        $db1->sql('SET GLOBAL tx_read_only = 0') if $db1->is_mariadb;    # or the rejoin ends the next session
        my $blocker = block_applier($db1);
        my $run     = $cluster->spawn( rejoin_command( $cluster, 'db1' ) );

        # On MySQL the receiver is stopped as soon as all has arrived.
        wait_for 'the feeder', sub {
            my $status = $db1->replica_status // return 0;
            return 0 if $status->{Master_Host} ne '127.0.0.1' || $status->{Slave_SQL_Running} ne 'Yes';
            $status->{Slave_IO_Running} eq 'Yes' || $status->{Read_Master_Log_Pos} > $status->{Exec_Master_Log_Pos};
        };
        $cluster->server('db3')->crash;

        is $run->finish(10), 1, 'it gives up when the master dies, whatever its applier does';
        like $run->stderr, qr/makes way for a failover/, 'and says why';
        undef $blocker;
        $cluster->server('db3')->start->sql('SET GLOBAL read_only = 0');
        ok killed_at( $cluster, class => 'MasterHA::Operation::Rejoin', step => $_ ), "killed before $_"
            for qw(attach tidy_up close_journal);
        is_back( $cluster, 'the next run finishes' );

        return if !$ENV{MASTERHA_TEST_EVERY_KILL};
        for my $count ( 1 .. 50 ) {
            $start_afresh->();
            killed_at( $cluster, statement => $count ) or last;
            is_back( $cluster, "killed after statement $count alone" );
        }
    };
}

done_testing;
