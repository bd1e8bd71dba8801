package MasterHA::Command::Manager;
use MasterHA::Class;
extends 'MasterHA::Command::Monitoring';

use MasterHA::Error             qw(attempt error_kind error_text fail);
use MasterHA::Operation::Choice qw(find_server);
use MasterHA::Operation::Failover;    # now, not when the master has died
use MasterHA::Operation::Journal;

# masterha_manager: monitors, and fails over once.

sub flags ($self) {
    return { $self->config_flags, $self->monitor_flags, $self->failover_flags };
}

sub logs_to_file ($self) {
    return !$self->flag('check_only');
}

sub run ($self) {
    if ( $self->flag('check_only') ) {
        $self->check_only;
        $self->log->info('Got exit code 0 (Not master dead).');
        return 1;    # no failover took place
    }
    return $self->supervise( sub () { $self->_manage } );
}

sub _manage ($self) {
    my $leftover = $self->status->claim;
    $self->log->warning($leftover) if $leftover;
    $self->log->info("MasterHA $MasterHA::VERSION is starting.");
    my $code;
    $code = $self->_fail_over( $self->_unfinished_failover // $self->_watch ) until defined $code;
    return $code;
}

# Returns { dead, evidence }.
sub _watch ($self) {
    my ( $monitor, $evidence );
    my $error = attempt {
        find_server( $self->config, map { $self->flag($_) } qw(new_master_host new_master_port) )
            if defined $self->flag('new_master_host');
        $evidence = ( $monitor = $self->new_monitor( may_fence => 1 ) )->run until $evidence;
    };
    if ($error) {
        $self->log->info('Got exit code 1 (Not master dead).');
        $self->linger( CONFIG_ERROR => $self->flag('wait_on_monitor_error'), $error );
        die $error;
    }
    $self->log->info('Got exit code 20 (Master dead).');
    $self->cluster->reload_config;
    return { dead => $self->cluster->server_config( $monitor->master->id ) // $monitor->master, evidence => $evidence };
}

sub _unfinished_failover ($self) {
    my $journal =
        MasterHA::Operation::Journal->find( MasterHA::Operation::State->for_config( $self->unresolved_config ) );
    return undef if !$journal || $journal->operation ne 'failover';
    return { dead => $self->dead_master_in($journal) };
}

# Returns the exit code, or undef if the master has turned out to be alive.
sub _fail_over ( $self, $case ) {
    $self->status->set( 'FAILOVER_RUNNING', master => $case->{dead}->hostname );
    my $code;
    my $error = attempt { $code = $self->new_failover( $case->{dead}, evidence => $case->{evidence} )->run };
    if ( $error && error_kind($error) eq 'master_alive' ) {
        $self->log->warning( error_text($error) . '. Monitoring goes on.' );
        return undef;
    }
    $self->linger( FAILOVER_ERROR => $self->flag('wait_on_failover_error'), $error ) if $error || $code;
    return $code // die $error;
}

1;
