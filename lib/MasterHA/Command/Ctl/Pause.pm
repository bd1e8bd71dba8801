package MasterHA::Command::Ctl::Pause;
use MasterHA::Class;
extends 'MasterHA::Command::Ctl::Subcommand';

use MasterHA::State::Pause qw(pause_text);

sub own_flags ($self) { return 'for=s' => undef, 'reason=s' => undef }
sub check_flags ($self) { return $self->seconds_of('for'), $self->line_of('reason') }

sub answer ( $self, $state, $ ) {
    my $pause = $self->client($state)->pause( reason => $self->flag('reason'), seconds => $self->seconds_of('for') );
    return 0, $state->app . ': paused ' . pause_text($pause) . ".\n", paused => $pause;
}

1;
