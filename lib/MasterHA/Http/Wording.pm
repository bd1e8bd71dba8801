package MasterHA::Http::Wording;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util qw(max);
use POSIX      qw(strftime);

our @EXPORT_OK = qw(readiness condition worst_lag span moment);

# What the page says of a cluster or a server. A tone is good, warn, bad or idle, and never speaks without words.

my %TROUBLE = (
    NOT_RUNNING      => 'No manager is running',
    UNREADABLE       => 'Its state cannot be read',
    FAILOVER_RUNNING => 'Failing over now',
    FAILOVER_ERROR   => 'The failover ended with an error',
    PING_FAILED      => 'The master is down',
    PING_FAILING     => 'The master is not answering',
    CONFIG_ERROR     => 'Not monitoring: the checks failed',
);

# Returns { tone, text }.
sub readiness ($status) {
    my ( $name, $paused ) = @$status{qw(status paused)};
    return _said( bad  => $TROUBLE{$name} )                                    if $TROUBLE{$name};
    return _said( warn => 'Paused: will not fail over' )                       if $paused;
    return _said( idle => 'Starting' )                                         if $name eq 'INITIALIZING_MONITOR';
    return _said( bad  => 'The master has not been pinged lately' )            if $status->{is_stale};
    return _said( bad  => 'Cannot fail over now' )                             if !$status->{can_fail_over};
    return _said( bad  => 'Could fail over, but has raised an alarm' )         if @{ $status->{alarms} };
    return _said( warn => 'Degraded: a failover would be late or incomplete' ) if $status->{readiness} eq 'degraded';
    return _said( good => 'Ready to fail over' );
}

sub condition ($server) {
    my ( $state, $role ) = @$server{qw(state role)};
    return _said( idle => 'not seen yet' )                      if $state eq 'unknown';
    return _said( $role eq 'retired' ? 'idle' : 'bad', 'down' ) if $state eq 'dead';
    return _said( bad => 'refuses the login' )                  if $state eq 'refusing';
    return _of_replica($server)                                 if $role eq 'replica';
    my $is_as_it_should_be = !$server->{is_writable} == ( $role ne 'master' );
    return _said( !$is_as_it_should_be ? 'bad' : $role eq 'master' ? 'good' : 'idle',
        $server->{is_writable} ? 'writable' : 'read-only' );
}

sub _of_replica ($server) {
    my ( $lag, $delay ) = ( $server->{lag}, $server->{delay} // 0 );
    return _said( bad  => 'not replicating' ) if !$server->{is_receiving} && !$server->{is_applying};
    return _said( bad  => 'not receiving' )   if !$server->{is_receiving};
    return _said( bad  => 'not applying' )    if !$server->{is_applying};
    return _said( warn => 'lag unknown' )     if !defined $lag;
    my $text = join ', ', 'lag ' . span($lag), $delay ? 'delayed' : (), $server->{is_writable} ? 'writable' : ();
    return _said( $lag - $delay > 30 || $server->{is_writable} ? 'warn' : 'good', $text );
}

# Beyond any delay that is meant.
sub worst_lag ($status) {
    my $lag = max map { $_->{lag} - ( $_->{delay} // 0 ) } grep { defined $_->{lag} } @{ $status->{servers} };
    return defined $lag && !$status->{is_stale} ? span($lag) : undef;
}

sub span ($seconds) {
    $seconds = max( 0, $seconds );
    return sprintf '%.0f ms', 1000 * $seconds if $seconds > 0 && $seconds < 1;
    return ( 0 + sprintf '%.1f', $seconds ) . ' s' if $seconds < 120;
    return sprintf '%.0f min',  $seconds / 60   if $seconds < 7200;
    return sprintf '%.0f h',    $seconds / 3600 if $seconds < 172_800;
    return sprintf '%.0f days', $seconds / 86_400;
}

sub moment ($epoch) {
    return strftime '%Y-%m-%d %H:%M:%S UTC', gmtime $epoch;
}

sub _said ( $tone, $text ) {
    return { tone => $tone, text => $text };
}

1;
