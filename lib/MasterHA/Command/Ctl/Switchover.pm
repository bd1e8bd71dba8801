package MasterHA::Command::Ctl::Switchover;
use MasterHA::Class;
extends 'MasterHA::Command::Ctl::Front';

use MasterHA::Command::Switchover;
use MasterHA::Error qw(fail);
use MasterHA::State::Journal;

sub command_class ($self) { return 'MasterHA::Command::Switchover' }
sub own_flags     ($self) { return $self->SUPER::own_flags, detach_old_master => 0 }

sub act ($self) {
    $self->usage_error("--$_ goes with masterha_master_switch. For a look without a change, use --dry_run.")
        for grep { $self->flag_given($_) } qw(master_state check_only);
    $self->pass_host(qw(new_master_host new_master_port));
    $self->set( pause_manager            => 1 );
    $self->set( orig_master_is_new_slave => 1 )
        if !grep { $self->flag($_) } qw(detach_old_master remove_orig_master_conf);

    my $journal = MasterHA::State::Journal->find( $self->state );
    my ( $old, $new ) =
        $journal && $journal->operation eq 'switchover' ? $self->_unfinished($journal) : $self->_planned;
    return 0 if !$new || $self->flag('dry_run');
    $self->agree( "Switch over from $old to " . $new->label . '?' );

    # The server that was shown, whatever an election would say by now.
    $self->set( new_master_host => $new->ip, new_master_port => $new->port );
    my $code = $self->run_move;
    $self->wait_for_manager( $self->state ) if $code != 1;
    return $code;
}

# Each returns the old master's label and the new one's config; or nothing, if there is nothing to do.
sub _planned ($self) {
    my $plan = $self->command->plan;
    $self->show_plan( $plan->text );
    fail( 'The switchover is refused, and nothing was changed', kind => 'check', ) if $plan->is_refused;
    return $plan->is_moot ? () : ( $plan->master->label, $plan->successor->config );
}

sub _unfinished ( $self, $journal ) {
    my ( $old, $command ) = ( $journal->get('old_master')->{label}, $self->command );
    my ($chosen) = grep { $_->id eq $journal->get('chosen') } $command->config->servers;
    $self->show_plan(
              "The switchover away from $old is unfinished. If its new master has taken a write, it is finished. "
            . "Otherwise it is undone, and begun afresh.\n" );
    return $old, $command->requested // $chosen // fail('Its new master is no longer in the config. Put it back');
}

1;
