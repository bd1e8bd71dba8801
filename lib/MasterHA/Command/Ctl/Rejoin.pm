package MasterHA::Command::Ctl::Rejoin;
use MasterHA::Class;
extends 'MasterHA::Command::Ctl::Front';

use MasterHA::Command::Rejoin;

sub command_class ($self) { return 'MasterHA::Command::Rejoin' }

sub act ($self) {
    $self->pass_host(qw(host port));
    $self->usage_error('Say which server: masterha_ctl rejoin [CLUSTER] HOST') if !defined $self->flag('host');
    $self->set( interactive => 0 ) if $self->flag('yes') && $self->options->has_flag('interactive');
    my $code = $self->command->run;
    $self->wait_for_manager( $self->state ) if !$self->flag('dry_run');
    return $code;
}

1;
