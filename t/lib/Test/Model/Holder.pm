package Test::Model::Holder;
use v5.26;
use warnings;
use experimental 'signatures';

# The node's own holder of the lease, with the model's world in place of /proc, signals and sockets.

use Test::Model::Part qw(age ask);
use parent 'MasterHA::Node::Lease::Holder';

use Test::Model::Stage qw(messages number_in replace);

use constant CLIENT => 1;

replace(
    'MasterHA::Node::Lease::Holder',
    boot_id        => sub () { 'boot' },
    is_running     => sub ($process) { ask( process_state => $process->{pid} ) ne 'gone' },
    is_going_down  => sub ( $process, $ ) { ask( process_state => $process->{pid} ) eq 'gone' },
    process_status => sub ($pid) { +{ state => ask( process_state => $pid ) } },
    signal_process => sub ( $process, $signal ) { ask( signal => $process->{pid}, $signal ) },
    disarm         => sub (@) { ask('disarm') },
    map {
        $_ => sub (@) { !!0 }
    } qw(has_hung_up latch _retitle)
);
replace(
    'MasterHA::Node::Lease::Voters',
    connected_addresses => sub (@) {
        +{ map { $_ => 1 } split //, ask('attached') };
    },
    probe => sub ( $, $voter ) { bless { answer => ask( probe => number_in( $voter->{id} ) ) }, 'Test::Model::Probe' }
);

sub Test::Model::Probe::answer ($self) { return $self }
sub Test::Model::Probe::is_ready ($)   { return !!1 }
sub Test::Model::Probe::was_closed ($) { return !!1 }

sub receive ( $self, $message ) {
    my $answer = $self->answer( messages()->data_of($message), CLIENT );
    die $answer->{error} if ( $answer->{error} // q{} ) =~ / line \d/;
    ask( reply => $answer->{state} // 'error' );
    return $self->_note_end;
}

sub lose_session ($self) {
    $self->hang_up(CLIENT);
    return $self->_note_end;
}

sub wait_a_second ($self) {
    return age($self);
}

# The second turn collects the probes of the first.
sub watch ($self) {
    $self->{is_over} or $self->keep_watch for 1, 2;
    return $self->_note_end;
}

sub _note_end ($self) {
    return $self->{is_over} && ask('holder_exits');
}

1;
