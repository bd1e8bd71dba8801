package MasterHA::Command::Ctl::Failover;
use MasterHA::Class;
extends 'MasterHA::Command::Ctl::Front';

use MasterHA::Command::Failover;
use MasterHA::Error qw(fail);
use MasterHA::State::Journal;

has _manager => ( is => 'rw' );

sub command_class ($self) { return 'MasterHA::Command::Failover' }

sub act ($self) {
    $self->usage_error('--master_state goes with masterha_master_switch.') if $self->flag_given('master_state');
    $self->pass_host(qw(new_master_host new_master_port));
    my $command = $self->command;
    $command->log;    # now, while it is one for the terminal
    $self->set( master_state => 'dead' );
    $self->_name_dead_master;

    $self->_hold_manager if !$self->flag('dry_run');
    my $plan = $command->plan;
    $self->show_plan( $plan->text );
    fail( 'The failover is refused, and nothing was changed', kind => 'check' ) if $plan->is_refused;
    return 0                                                                    if $self->flag('dry_run');
    my $new = $plan->successor;
    $self->_release_manager if $self->must_ask;    # nobody may answer
    $command->is_confirmed( !!$self->must_ask );
    $self->agree( 'Fail over from ' . $plan->dead->label . ( $new ? ' to ' . $new->label : q{} ) . '?' );
    $self->set( new_master_host => $new->ip, new_master_port => $new->port ) if $new;

    $self->_hold_manager;
    my $code = $self->run_move;
    $self->_release_manager;
    $self->wait_for_manager( $self->state ) if $code != 1;
    return $code;
}

# Or one that keeps trying would compete for the locks.
sub _hold_manager ($self) {
    my $client = $self->client( $self->state );
    return if $self->_manager || !$client->is_listening;
    $self->command->is_beside_manager(1);
    return $self->_manager( $client->hold('a failover by hand') );
}

sub _release_manager ($self) {
    $self->_manager->release if $self->_manager;
    return $self->_manager(undef);
}

# That of an unfinished failover, or else the one that the replicas point at.
sub _name_dead_master ($self) {
    return if $self->flag_given('dead_master_host');
    my $journal = MasterHA::State::Journal->find( $self->state );
    my $dead    = $journal ? $self->command->dead_master_in($journal) : $self->_master;
    return $self->set(
        dead_master_host => $dead->hostname,
        dead_master_ip   => $dead->ip,
        dead_master_port => $dead->port
    );
}

sub _master ($self) {
    my $topology = $self->command->cluster->survey;
    my $master   = $topology->master
        // fail( join ' ', 'The master is unknown, and nothing was changed:', map { $_->text } $topology->problems );
    fail(
        $master->label
            . ' answers, so nothing was changed. To move away from a live master, use masterha_ctl switchover',
        kind => 'master_alive'
    ) if $master->is_alive;
    return $master->config;
}

1;
