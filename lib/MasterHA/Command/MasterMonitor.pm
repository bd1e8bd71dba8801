package MasterHA::Command::MasterMonitor;
use MasterHA::Class;
extends 'MasterHA::Command::Monitoring';

use MasterHA::Error qw(attempt);

# masterha_master_monitor: says when the master is dead, and leaves the failover to others.

use constant MASTER_DEAD => 20;

sub flags ($self) {
    return { $self->config_flags, $self->monitor_flags, 'interactive=i' => 1 };
}

sub logs_to_file ($self) {
    return !$self->flag('check_only');
}

sub run ($self) {
    return $self->supervise( sub () { $self->_watch } ) if !$self->flag('check_only');
    my $error = attempt { $self->check_only };
    $self->log->info( 'Got exit code ' . ( $error ? 1 : 0 ) . ' (Not master dead).' );
    return $error ? die $error : 0;
}

sub _watch ($self) {
    my $leftover = $self->status->claim;
    $self->log->warning($leftover) if $leftover;
    my $master;
    if ( my $error = attempt { $master = $self->new_loop->run->{dead} } ) {
        $self->log->info('Got exit code 1 (Not master dead).');
        $self->linger( CONFIG_ERROR => $self->flag('wait_on_monitor_error'), $error );
        die $error;
    }
    printf "Master %s is dead!\nIP Address: %s Port: %d\n", $master->hostname, $master->ip, $master->port;
    $self->log->info('Got exit code 20 (Master dead).');
    return MASTER_DEAD;
}

1;
