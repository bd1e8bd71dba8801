package MasterHA::Command::Ctl::Status;
use MasterHA::Class;
extends 'MasterHA::Command::Ctl::Subcommand';

use MasterHA::Config::Fingerprint qw(changed_keys fingerprint);
use MasterHA::Error               qw(attempt);
use MasterHA::Report::Cluster;
use MasterHA::Node::Clock      qw(wait_until);
use MasterHA::Report::Fields   qw(as_bytes texts);
use MasterHA::Report::Overview qw(status_text);
use MasterHA::Report::View;
use MasterHA::Report::Wording qw(headline is_well);
use MasterHA::State::Pause    qw(load_pause);
use POSIX                     qw(isatty);
use Time::HiRes               ();

use constant { NOT_READY => 3, CHECK_SECONDS => 2, WATCH_SECONDS => 2, CLEAR_SCREEN => "\e[H\e[2J" };

sub own_flags  ($self) { return watch => 0 }
sub has_colour ($self) { return isatty(1) && !length $ENV{NO_COLOR} && ( $ENV{TERM} // q{} ) ne 'dumb' }

sub run ($self) {
    return $self->SUPER::run if !$self->flag('watch');
    $self->check_for;
    my ( $code, $is_stopped );
    $self->on_stop_signal( sub ($) { $is_stopped = 1 } );
    until ($is_stopped) {
        my @answers = $self->answers;
        print isatty(1) ? CLEAR_SCREEN : "\n" if !$self->prints_json && ( isatty(1) || defined $code );
        $code = $self->print_answers(@answers);
        last if STDOUT->error;    # the reader has gone
        wait_until( WATCH_SECONDS, sub () { $is_stopped } );
    }
    return $code;
}

sub answer ( $self, $state, $config ) {
    $self->_have_it_checked($state) if !$self->is_for_many;
    my $view     = MasterHA::Report::View->new( state => $state )->read;
    my $status   = MasterHA::Report::Cluster->new( app => $state->app, workdir => $state->workdir )->status($view);
    my %data     = $status->{is_running} ? %$view : _without_manager($state);
    my $in_force = delete $data{config};
    $status->{paused} = $data{paused} && { %{ $data{paused} }, texts( $data{paused}, 'reason' ) }
        if !$status->{is_running};
    $status->{config_drift} = $data{config_drift} = $in_force && $self->_drift( $in_force, $config );
    my $code = !$status->{is_running} ? $self->NOT_RUNNING : is_well($status) ? 0 : NOT_READY;
    return $code, $self->text_of($status), %data, headline => as_bytes( headline($status)->{text} );
}

sub text_of ( $self, $status ) {
    return status_text( $status, $self->has_colour ) . ( $self->is_for_many ? "\n" : q{} );
}

# The routine check may be half a minute old. A manager that is not pinging looks all the time, or is busy.
sub _have_it_checked ( $self, $state ) {
    my $view = MasterHA::Report::View->new( state => $state );
    my ( $before, $asked_at ) = ( $view->read, Time::HiRes::time() );
    return if !$before || $before->{status} ne 'PING_OK' || !$self->client($state)->ask_for_check;
    return
        if wait_until( CHECK_SECONDS,
        sub () { ( ( $view->read // {} )->{checked_at} // 0 ) != $before->{checked_at} } );

    # Some server is silent. The next ping tells whether it is the master.
    return wait_until( $self->MANAGER_SECONDS, sub () { !_awaits_ping( $view->read, $asked_at ) } );
}

sub _awaits_ping ( $view, $since ) {
    return !!0 if !$view || $view->{status} ne 'PING_OK' || $view->{is_stale};
    return $view->{pinged_at} < $since && !( $view->{paused} && $view->{paused}{by} eq 'hold' );
}

sub _without_manager ($state) {
    return (
        status        => 'NOT_RUNNING',
        is_running    => 0,
        can_fail_over => 0,
        readiness     => 'no',
        writers       => { count => 'unknown', ids => [] },
        paused        => load_pause($state)
    );
}

# The keys that differ. Our own flags must not count, so the files are read as the manager reads them.
sub _drift ( $self, $in_force, $config ) {
    my $is_read_alike = !grep { length } $config->global_conf, $in_force->{global_conf}, values %{ $config->overrides },
        values %{ $in_force->{overrides} };
    return undef
        if !$is_read_alike
        && attempt { $config = MasterHA::Config->load( conf => $config->path, %$in_force{qw(global_conf overrides)} ) };
    return [ changed_keys( $in_force->{fingerprint}, fingerprint($config) ) ];
}

1;
