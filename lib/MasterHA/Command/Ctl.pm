package MasterHA::Command::Ctl;
use MasterHA::Class;
extends 'MasterHA::Command';

use List::Util qw(first max);
use MasterHA::Config;
use JSON::PP                    ();
use MasterHA::Config::Directory qw(configs_in);
use MasterHA::Control::Client;
use MasterHA::Error            qw(attempt error_kind error_text fail);
use MasterHA::Report::Move     qw(describe_move);
use MasterHA::Report::Overview qw(history_text status_text);
use MasterHA::Report::View;
use MasterHA::State;
use MasterHA::State::Journal;
use MasterHA::State::Pause qw(forget_pause load_pause pause_text);

# masterha_ctl: asks a running manager how things are, pauses it, and lists what it has done.

use constant { NOT_RUNNING => 2, NOT_READY => 3, LONGEST_PAUSE => 366 * 86_400 };

my %SECONDS = ( q{} => 1, s => 1, m => 60, h => 3600, d => 86_400 );

# Each action, and the flags that only it takes.
my %FLAGS_OF = ( status => [], pause => [qw(for reason)], resume => [], history => ['limit'] );

# [ the action or undef, the other words ]
has _words => ( is => 'lazy' );

sub flags ($self) {
    return { map { $_ => undef } 'conf=s', 'global_conf=s', 'workdir|manager_workdir=s' };
}

sub new_flags ($self) {
    return { 'format=s' => 'text', 'limit=i' => 20, map { ( "$_=s" => undef ) } qw(conf_dir for reason) };
}

sub unknown_flags ($self) { return 'refuse' }
sub has_log       ($self) { return 0 }
sub arguments     ($self) { return @{ $self->_words->[1] } }

sub run ($self) {
    my ( $action, $directory ) = ( $self->_checked_action, $self->flag('conf_dir') );
    my @paths = defined $directory ? configs_in( $directory, $self->flag('global_conf') ) : $self->flag('conf');
    fail("There is no APP.cnf in $directory.") if !@paths;
    my @answers = map { $self->_answer( $action, $_ ) } @paths;
    if ( $self->prints_json ) {
        $self->print_json( defined $directory ? [ map { $_->{data} } @answers ] : $answers[0]{data} );
    }
    else {
        defined $_->{text} ? print $_->{text} : $self->report_error( $_->{data}{error} ) for @answers;
    }
    return max map { $_->{code} } @answers;
}

# The word after a flag without "=" is that flag's value.
sub _build__words ($self) {
    my @words  = @{ $self->_arguments };
    my $place  = first { $words[$_] !~ /\A-/ && ( !$_ || $words[ $_ - 1 ] !~ /\A-[^=]*\z/ ) } keys @words;
    my $action = defined $place ? splice @words, $place, 1 : undef;
    return [ $action, \@words ];
}

sub _checked_action ($self) {
    my $action = $self->_words->[0];
    $self->usage_error('Say what to do: status, pause, resume or history.') if !$FLAGS_OF{ $action // q{} };
    for my $other ( grep { $_ ne $action } sort keys %FLAGS_OF ) {
        $self->flag_given($_) and $self->usage_error("--$_ goes with $other, not with $action.")
            for @{ $FLAGS_OF{$other} };
    }
    $self->usage_error('Give either --conf=FILE or --conf_dir=DIR.')
        if 1 != grep { defined $self->flag($_) } qw(conf conf_dir);
    $self->usage_error('--limit must be 1 or more.') if $self->flag('limit') < 1;
    $self->usage_error('--reason takes one line of at most 200 bytes.')
        if ( $self->flag('reason') // q{} ) !~ /\A[^\0-\x1f\x7f]{0,200}\z/;
    $self->_pause_seconds;
    return $action;
}

sub _pause_seconds ($self) {
    my $text = $self->flag('for') // return undef;
    my ( $count, $unit ) = $text =~ /\A(\d+)([smhd]?)\z/a;
    my $seconds = $count && $count * $SECONDS{$unit};
    return $seconds if $seconds && $seconds <= LONGEST_PAUSE;
    return $self->usage_error('--for takes a time from a second to a year, such as 90s, 30m, 2h or 1d.');
}

# Returns { code, data, text }; there is no text after an error.
sub _answer ( $self, $action, $path ) {
    my %method = ( status => \&_status, pause => \&_pause, resume => \&_resume, history => \&_history );
    my ( $app, $method, $code, $text, %data ) = ( MasterHA::Config->app_of($path), $method{$action} );
    my $error = attempt {
        ( $code, $text, %data ) = $self->$method( MasterHA::State->for_config( $self->load_config($path) ) );
    };
    return { code => $code, text => $text, data => { %data, app => $app } } if !$error;
    return {
        code => error_kind($error) eq 'unreachable' ? NOT_RUNNING : 1,
        data => { app => $app, error => error_text($error) }
    };
}

sub _status ( $self, $state ) {
    my $view = MasterHA::Report::View->new( state => $state )->read;
    if ( !$view || !$view->{is_running} ) {
        my $pause = load_pause($state);
        my $text =
              $state->app
            . ': no manager is running.'
            . ( $pause ? ' One that starts is paused ' . pause_text($pause) . '.' : q{} );
        return NOT_RUNNING, "$text\n",
            status        => 'NOT_RUNNING',
            is_running    => 0,
            can_fail_over => 0,
            readiness     => 'no',
            paused        => $pause;
    }
    my $is_well = $view->{status} eq 'PING_OK' && $view->{can_fail_over} && !$view->{is_stale} && !@{ $view->{alarms} };
    return $is_well ? 0 : NOT_READY, status_text($view), %$view;
}

sub _pause ( $self, $state ) {
    my $pause = _client($state)->pause( reason => $self->flag('reason'), seconds => $self->_pause_seconds );
    return 0, $state->app . ': paused ' . pause_text($pause) . ".\n", paused => $pause;
}

# A pause outlives its manager, so it can be ended without one.
sub _resume ( $self, $state ) {
    my ( $client, $pause ) = _client($state);
    if    ( $client->is_listening )       { $pause = $client->resume }
    elsif ( $pause = load_pause($state) ) { forget_pause($state) }
    return 0, $state->app . ( $pause ? ": resumed.\n" : ": it was not paused.\n" ), was_paused => $pause ? 1 : 0;
}

sub _history ( $self, $state ) {
    my @entries = MasterHA::State::Journal->moves( $state, $self->flag('limit') );
    unshift @entries, map { $_->data } MasterHA::State::Journal->find($state) // ();
    splice @entries, $self->flag('limit') if @entries > $self->flag('limit');
    my @moves    = map { describe_move($_) } @entries;
    my $as_bytes = JSON::PP->new->decode( JSON::PP->new->utf8->encode( \@moves ) );
    return 0, history_text( $state->app, @moves ), moves => $as_bytes;
}

sub _client ($state) {
    return MasterHA::Control::Client->new( state => $state );
}

1;
