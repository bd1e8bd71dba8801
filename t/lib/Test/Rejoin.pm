package Test::Rejoin;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use Test::Cluster::Util qw(slurp);
use Test::More;

our @EXPORT_OK = qw(rejoin_command rejoin rejoins refuses crash_and_fail_over state_of switch_to);

sub rejoin_command ( $cluster, $name, @arguments ) {
    my $server = $cluster->server($name);
    return 'masterha_rejoin', '--host=' . $server->hostname, '--port=' . $server->port, @arguments;
}

sub rejoin ( $cluster, $name, @arguments ) {
    return $cluster->run( rejoin_command( $cluster, $name, @arguments ) );
}

sub rejoins ( $cluster, $name, $title = "$name rejoins" ) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;    ## no critic (ProhibitPackageVars)
    my $run = rejoin( $cluster, $name );
    ok( $run->exit == 0 && $run->stderr !~ / at \S+ line \d+|mysqlbinlog instead/, $title ) or diag $run->stderr;
    return $run;
}

# One test: the exit code, the reason, and that the server is as it was. Takes exit, says, title and flags.
sub refuses ( $cluster, $name, %expected ) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;    ## no critic (ProhibitPackageVars)
    my $before = state_of( $cluster, $name );
    my $run    = rejoin( $cluster, $name, @{ $expected{flags} // [] } );
    my $said   = $run->stderr =~ $expected{says} && $run->stderr !~ / at \S+ line \d+/;
    is_deeply [ $run->exit, $said ? 'says why' : $run->stderr, state_of( $cluster, $name ) ],
        [ $expected{exit}, 'says why', $before ], $expected{title}
        or diag $run->stderr;
    return $run;
}

# All that a rejoin could change.
sub state_of ( $cluster, $name ) {
    my $server = $cluster->server($name);
    my $status = $server->replica_status // {};
    return {
        %$status{qw(Master_Host Master_Port Slave_SQL_Running SQL_Delay)},
        receiver_is_stopped => ( $status->{Slave_IO_Running} // 'No' ) eq 'No',
        is_writable         => $server->is_writable,
        binlog              => $server->binlog_position->{file},
        rows                => $server->value('SELECT COUNT(*) FROM app.ledger'),
        is_fenced           => !!-e $server->local_path( $server->fence_file ),
        config              => slurp( $cluster->config_file ),
    };
}

# Dies unless $new is promoted. Returns the run.
sub crash_and_fail_over ( $cluster, $old, $new, @flags ) {
    my ( $dead, $heir ) = map { $cluster->server($_) } $old, $new;
    $dead->crash if $dead->is_running;
    my $run = $cluster->run(
        qw(masterha_master_switch --master_state=dead --interactive=0 --ignore_last_failover),
        '--dead_master_host=' . $dead->hostname,
        '--dead_master_port=' . $dead->port,
        '--new_master_host=' . $heir->hostname,
        '--new_master_port=' . $heir->port, @flags
    );
    die "The failover from $old to $new failed:\n", $run->log if $run->exit != 0 && $run->exit != 10;
    return $run;
}

# Dies unless the switchover is complete.
sub switch_to ( $cluster, $name, @flags ) {
    my $heir = $cluster->server($name);
    my $run  = $cluster->run(
        qw(masterha_master_switch --master_state=alive --interactive=0 --running_updates_limit=10),
        '--new_master_host=' . $heir->hostname,
        '--new_master_port=' . $heir->port, @flags
    );
    die "The switchover to $name failed:\n", $run->log if $run->exit != 0;
    return $run;
}

1;
