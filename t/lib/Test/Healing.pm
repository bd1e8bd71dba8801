package Test::Healing;
use v5.26;
use warnings;
use experimental 'signatures';

# Crashes and restarts that a daemon must make good with nobody's help.

use Exporter 'import';
use List::Util          qw(all first);
use Test::Cluster::Util qw(now wait_for);
use Test::Daemon        qw(id_of role_of wait_for_view);
use Test::More;
use Time::HiRes ();

our @EXPORT_OK =
    qw(crash_master wait_until_whole restart is_whole has_semi_sync writers repairs_of start_command checked_again);

sub writers ($cluster) {
    return join q{ }, map { $_->name } grep { _is_writable($_) } $cluster->servers;
}

# As the servers say, and the manager: the master takes the writes, and all others replicate from it.
sub wait_until_whole ( $cluster, $master ) {
    my @others = grep { $_ != $master } $cluster->servers;
    wait_for 'everyone to follow ' . $master->name, sub {
        $master->is_writable && all { _follows( $_, $master ) } @others;
    }, 60;

    # A server replicates a moment before its rejoin has tidied up.
    wait_for 'every rejoin to end', sub { !( () = glob $cluster->workdir . '/app.state/rejoin-*.json' ) };
    return wait_for_view(
        $cluster,
        'a whole cluster',
        sub {
            my $view = $_;
            $view->{status} eq 'PING_OK'
                && ( $view->{writer} // q{} ) eq id_of($master)
                && !@{ $view->{alarms} }
                && !grep( { $_->{code} ne 'recent_failover' } @{ $view->{obstacles} }, @{ $view->{handicaps} } )
                && all { role_of( $view, $_ ) eq 'replica' } @others;
        }
    );
}

# One test.
sub is_whole ( $cluster, $master, $title ) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;    ## no critic (ProhibitPackageVars)
    wait_until_whole( $cluster, $master );
    my @replicas = map { $_->name } grep { $_ != $master } $cluster->servers;
    return $cluster->is_intact( master => $master->name, replicas => \@replicas, name => $title );
}

# Under load. The old master is started again, unless that is the manager's job. Returns the new master, and the seconds
# from that start until the cluster was whole.
sub crash_master ( $cluster, $old, %how ) {
    $cluster->ledger->start->wait_for_writes(5);
    $old->crash;
    my $new = wait_for 'a new master', sub {
        first { $_ != $old && $_->is_writable } $cluster->servers;
    };
    $cluster->ledger->wait_for_writes( 5, on => $new->name );
    my $started_at = now();
    $old->start if !$how{is_started_by_manager};
    wait_until_whole( $cluster, $new );
    my $seconds = now() - $started_at;
    _take_over($old) if $how{is_started_by_manager};
    return $new, $seconds;
}

# The harness knows only the processes that it has started.
sub _take_over ($server) {
    $server->sql('SHUTDOWN');
    wait_for $server->name . ' to end', sub { !-e $server->local_path( $server->pid_file ) };
    return $server->start;
}

sub restart ($server) {
    return $server->shutdown( drop_replicas => 1 )->start;
}

sub has_semi_sync ($server) {
    my %status = map { $_->{Variable_name} =~ s/source/master/r => $_->{Value} }
        $server->rows(q{SHOW GLOBAL STATUS LIKE 'Rpl\_semi\_sync\_%'});
    return ( $status{Rpl_semi_sync_master_status} // q{} ) eq 'ON' && $status{Rpl_semi_sync_master_clients} > 0;
}

# The kinds of those that have worked, oldest first.
sub repairs_of ( $cluster, $server ) {
    require MasterHA::State;
    require MasterHA::State::Repairs;
    my $state = MasterHA::State->new( workdir => $cluster->workdir, app => 'app' );
    return join q{ }, reverse map { $_->{kind} }
        grep { $_->{id} eq id_of($server) && !defined $_->{error} } MasterHA::State::Repairs::load_repairs($state);
}

sub start_command ($server) {
    return $server->build->program('mysqld') . ' --defaults-file=' . $server->conf_dir . '/my.cnf';
}

# Returns the view of a check that began after this call, and after which another has ended: a repair had its chance.
sub checked_again ($cluster) {
    my $now = Time::HiRes::time;
    return wait_for_view( $cluster, 'two more checks', sub { $_->{checked_at} > $now + 1 } );
}

sub _is_writable ($server) {
    my $session = _is_up($server) or return !!0;
    return ( eval { $session->selectrow_array('SELECT @@read_only') } // 1 ) =~ /\A(?:0|OFF)\z/;
}

# Also one that the manager has started.
sub _is_up ($server) {
    return eval { $server->_connect('root') };    ## no critic (ProtectPrivateSubs)
}

sub _follows ( $server, $master ) {
    return _is_up($server) && !$server->is_writable && $server->is_replicating && $server->replicates_from($master);
}

1;
