package MasterHA::Command::Ctl::Check;
use MasterHA::Class;
extends 'MasterHA::Command::Ctl::Front';

use MasterHA::Command::CheckRepl;

sub command_class ($self) { return 'MasterHA::Command::CheckRepl' }
sub own_flags     ($self) { return %{ $self->command_class->new_flags } }
sub word_limit    ($self) { return 1 }
sub cluster_name  ($self) { return $self->options->words->[0] }

# It has JSON of its own.
sub run ($self) {
    $self->check_for;
    return $self->command->execute;
}

1;
