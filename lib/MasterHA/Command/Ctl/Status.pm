package MasterHA::Command::Ctl::Status;
use MasterHA::Class;
extends 'MasterHA::Command::Ctl::Subcommand';

use MasterHA::Report::Overview qw(status_text);
use MasterHA::Report::View;
use MasterHA::State::Pause qw(load_pause pause_text);

use constant NOT_READY => 3;

sub answer ( $self, $state, $ ) {
    my $view = MasterHA::Report::View->new( state => $state )->read;
    if ( !$view || !$view->{is_running} ) {
        my $pause = load_pause($state);
        my $text =
              $state->app
            . ': no manager is running.'
            . ( $pause ? ' One that starts is paused ' . pause_text($pause) . '.' : q{} );
        return $self->NOT_RUNNING, "$text\n",
            status        => 'NOT_RUNNING',
            is_running    => 0,
            can_fail_over => 0,
            readiness     => 'no',
            paused        => $pause;
    }
    my $is_well = $view->{status} eq 'PING_OK' && $view->{can_fail_over} && !$view->{is_stale} && !@{ $view->{alarms} };
    return $is_well ? 0 : NOT_READY, status_text($view), %$view;
}

1;
