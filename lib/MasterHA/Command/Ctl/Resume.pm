package MasterHA::Command::Ctl::Resume;
use MasterHA::Class;
extends 'MasterHA::Command::Ctl::Subcommand';

use MasterHA::State::Pause qw(forget_pause load_pause);

# A pause outlives its manager, so it can be ended without one.
sub answer ( $self, $state, $ ) {
    my ( $client, $pause ) = $self->client($state);
    if    ( $client->is_listening )       { $pause = $client->resume }
    elsif ( $pause = load_pause($state) ) { forget_pause($state) }
    return 0, $state->app . ( $pause ? ": resumed.\n" : ": it was not paused.\n" ), was_paused => $pause ? 1 : 0;
}

1;
