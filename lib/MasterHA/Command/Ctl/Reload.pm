package MasterHA::Command::Ctl::Reload;
use MasterHA::Class;
extends 'MasterHA::Command::Ctl::Subcommand';

use MasterHA::Error       qw(attempt);
use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Report::View;

use constant START_SECONDS => 10;

# The control client of a manager that has a supervisor.
has _supervised => ( is => 'rw', isa => 'MasterHA::Control::Client' );

# A config with an error has been reported by now, and the manager never hears of it.
sub answer ( $self, $state, $config ) {
    my $client = $self->client($state);
    $config->resolve;
    my $was_pinging = ( ( MasterHA::Report::View->new( state => $state )->read // {} )->{status} // q{} ) eq 'PING_OK';
    my $answer      = $client->reload;
    $self->wait_for_manager($state) if $was_pinging && !$self->is_for_many;
    $self->_supervised($client)     if $answer->{is_supervised};
    my ( $changed, $waiting ) = @$answer{qw(changed need_restart)};
    my $text = join q{}, $state->app, ': reloaded. ',
        @$changed ? 'Now in force: ' . join( ', ', @$changed ) . '.' : @$waiting ? () : 'Nothing has changed.',
        @$waiting ? ( @$changed ? q{ } : q{} ) . 'Restart the manager for ' . join( ', ', @$waiting ) . '.' : (),
        map { "\n  Warning: $_" } $config->warnings;
    return 0, "$text\n", changed => $changed, need_restart => $waiting, warnings => [ $config->warnings ];
}

# With a whole directory, its supervisor also starts and stops managers for the files that have come and gone.
sub answers ($self) {
    my @answers = $self->SUPER::answers;
    return @answers if !$self->is_for_many || !$self->_supervised;
    $self->_supervised->rescan;
    return map { $answers[$_]{code} == $self->NOT_RUNNING ? $self->_once_started( $self->paths->[$_] ) : $answers[$_] }
        keys @answers;
}

sub _once_started ( $self, $path ) {
    attempt {
        my $client = $self->client( MasterHA::State->for_config( $self->load_config($path) ) );
        wait_until( START_SECONDS, sub () { $client->is_listening } );
    };
    return $self->answer_for($path);
}

1;
