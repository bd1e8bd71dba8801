package MasterHA::Command::CheckStatus;
use MasterHA::Class;

use List::Util      qw(any);
use MasterHA::Error qw(error_text);

extends 'MasterHA::Command::StatusReader';

# Monitoring checks cut these lines up, so they are MHA's to the letter.
my %LINE = (
    PING_OK              => '{app} (pid:{pid}) is running({state}), master:{master}',
    NOT_RUNNING          => '{app} is stopped({state}).',
    INITIALIZING_MONITOR =>
        '{app} monitoring program is now on initialization phase({state}). Wait for a while and try checking again.',
    PING_FAILING     => '{app} master maybe down({state}). master:{master}',
    PING_FAILED      => '{app} master maybe down({state}). master:{master}',
    RETRYING_MONITOR => '{app} monitoring waits for retrying to monitor master again({state}). '
        . 'Wait for a while and try checking again.',
    CONFIG_ERROR  => '{app} servers are not correctly configured({state}).',
    TIMESTAMP_OLD => "{status_file} behinds {age} seconds!\n"
        . '{app} is running, but master_ping.health is too old({state}). Maybe process hangs? master:{master}',
    FAILOVER_RUNNING => '{app} master is down and failover is running({state}). master:{master}',
    FAILOVER_ERROR   => '{app} master is down and failover was not successful({state}). master:{master}',
);
my $OTHER_LINE = '{app} (pid:{pid}) is in a state that this version does not know({state}).';

my %POINTS_TO_LOG = map { $_ => 1 } qw(PING_FAILING PING_FAILED CONFIG_ERROR FAILOVER_RUNNING FAILOVER_ERROR);

sub new_flags ($self) {
    return { $self->SUPER::new_flags->%*, 'format=s' => 'text' };
}

sub run ($self) {
    my $all     = $self->flag('all');
    my @answers = map { $self->_answer($_) } $self->apps;
    if ( $self->prints_json ) { $self->print_json( $all ? \@answers : $answers[0] ) }
    else                      { $self->_print_text($_) for @answers }
    return $answers[0]{code} if !$all;
    return ( any { $_->{code} } @answers ) ? 1 : 0;
}

sub _print_text ( $self, $answer ) {
    return $self->report_error( $answer->{message} ) if $answer->{status} eq 'ERROR';
    say $answer->{message};
    say "Check $answer->{log} for details." if $POINTS_TO_LOG{ $answer->{status} } && defined $answer->{log};
    return;
}

sub _answer ( $self, $app ) {
    my %answer = ( app => $app, map { $_ => undef } qw(pid master age log status_file) );
    eval { %answer = ( %answer, $self->_status($app) ); 1 }
        or return { %answer, code => 1, status => 'ERROR', message => error_text($@) };

    my %word = ( %answer, state => "$answer{code}:$answer{status}" );
    $answer{message} = ( $LINE{ $answer{status} } // $OTHER_LINE ) =~ s{\{(\w+)\}}{$word{$1} // ''}ger;
    $answer{$_} += 0 for grep { defined $answer{$_} } qw(code pid age);
    return \%answer;
}

sub _status ( $self, $app ) {
    my ( $file, $log ) = $self->locate($app);
    my $found  = $file->read;
    my %status = ( log => $log, status_file => $file->path );
    my $named  = sub ($name) { ( %status, status => $name, code => $file->code_of($name) ) };
    return $named->('NOT_RUNNING') if !$found || !$found->{is_running};

    %status = ( %status, $found->%{qw(pid master age)} );
    return $named->('TIMESTAMP_OLD') if $found->{name} eq 'PING_OK' && $found->{age} > $self->flag('ping_limit');
    return ( %status, status => $found->{name}, code => $found->{code} );
}

1;
