package Test::Switchover;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use Test::Cluster::Util qw(wait_for);
use Test::Interrupt;
use Test::More;

our @EXPORT_OK = qw(switch_command switch_to switches_to is_refused interrupt_at paused_at writable state_of is_under
    wait_for_session start_statement);

sub switch_command ( $cluster, $name, @arguments ) {
    my $server = $cluster->server($name);
    return 'masterha_master_switch', '--master_state=alive', '--interactive=0',
        '--new_master_host=' . $server->hostname, '--new_master_port=' . $server->port, @arguments;
}

sub switch_to ( $cluster, $name, @arguments ) {
    return $cluster->run( switch_command( $cluster, $name, '--orig_master_is_new_slave', @arguments ) );
}

# One test: exit code 0, and no noise from Perl.
sub switches_to ( $cluster, $name, @arguments ) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;    ## no critic (ProhibitPackageVars)
    $cluster->ledger->new_round;
    my $run = switch_to( $cluster, $name, @arguments );
    ok( $run->exit == 0 && $run->log !~ / at \S+ line \d+/, "the switch to $name completes" ) || diag $run->log;
    note $run->log =~ /(Timeline.*)/, "\n", $run->stdout;
    return $run;
}

# One test: exit code 1, with that reason.
sub is_refused ( $run, $reason, $name ) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;    ## no critic (ProhibitPackageVars)
    my $log = $run->log;
    return ok( $run->exit == 1 && $log =~ $reason && $log !~ / at \S+ line \d+/, $name ) || diag $log;
}

# The options of a run that is killed, or gets that signal, before the step.
sub interrupt_at ( $step, %point ) {
    return { env => Test::Interrupt::env( class => 'MasterHA::Operation::Switchover', step => $step, %point ) };
}

# A switch that stands still before that step, until it gets CONT.
sub paused_at ( $cluster, $name, $step, @arguments ) {
    my $run = $cluster->spawn( switch_command( $cluster, $name, '--orig_master_is_new_slave', @arguments ),
        interrupt_at( $step, signal => 'STOP' ) );
    wait_for "the switch to reach $step", sub { Test::Interrupt::has_stopped( $run->pid ) }, 15;
    return $run;
}

sub writable ($cluster) {
    return join q{ }, map { $_->name } grep { $_->is_running && $_->is_writable } $cluster->servers;
}

# One test: every other server replicates from that one, and nothing is lost.
sub is_under ( $cluster, $master, %more ) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;    ## no critic (ProhibitPackageVars)
    my @replicas = grep { $_ ne $master } map { $_->name } $cluster->servers;
    return $cluster->is_intact( master => $master, replicas => \@replicas, timeout => 8, %more );
}

# All that a switchover may change, to compare before and after.
sub state_of ($cluster) {
    my $variables = q{SHOW GLOBAL VARIABLES WHERE Variable_name RLIKE
        '^(super_)?read_only|^rpl_semi_sync|checkpoint_period|^relay_log_purge|^event_scheduler'};
    my @columns = qw(Master_Host Master_Port Slave_IO_Running Slave_SQL_Running Auto_Position Using_Gtid);
    return {
        has_journal => -e $cluster->workdir . '/app.state/journal.json' ? 1 : 0,
        map {
            $_->name => {
                ( map { $_->{Variable_name} => $_->{Value} } $_->rows($variables) ),
                %{ $_->replica_status // {} }{@columns},
                events => [
                    $_->column(
                        q{SELECT CONCAT_WS(' ', event_name, status, definer) FROM information_schema.events ORDER BY 1})
                ],
            }
        } $cluster->servers
    };
}

# Returns the handle; its mysql_async_result is the statement's.
sub start_statement ( $session, $sql ) {
    $session->do( $sql, { async => 1 } );
    return $session;
}

sub wait_for_session ( $server, $condition ) {
    return wait_for "a session where $condition", sub {
        $server->value("SELECT id FROM information_schema.processlist WHERE id != CONNECTION_ID() AND $condition");
    }, 10;
}

1;
