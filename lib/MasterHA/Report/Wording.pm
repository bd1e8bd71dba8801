package MasterHA::Report::Wording;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util qw(first max);

our @EXPORT_OK =
    qw(headline readiness is_well troubled_first needs_a_look not_replicating problems outlook protections ages rebuild_text tone_in said span);

# What masterha_ctl and the status page say of a cluster. Each sub takes its status, as Report::Cluster gives it.
# A tone is good, warn, bad or idle, and never speaks without words.

my %TROUBLE = (
    NOT_RUNNING      => 'No manager is running',
    UNREADABLE       => 'Its state cannot be read',
    FAILOVER_RUNNING => 'Failing over now',
    FAILOVER_ERROR   => 'The failover ended with an error',
    PING_FAILED      => 'The master is down',
    PING_FAILING     => 'The master is not answering',
    CONFIG_ERROR     => 'Not monitoring: the checks failed',
);

my %PROTECTION = (
    binlog_rescue      => 'binlog rescue',
    lossless_semi_sync => 'lossless semi-sync',
    cut_off_master     => 'stopping a cut-off master',
);

sub said ( $tone, $text ) {
    return { tone => $tone, text => $text };
}

# Nothing is good while the service is not.
sub tone_in ( $status, $tone ) {
    return $tone eq 'good' && !_is_served($status) ? 'idle' : $tone;
}

# Who takes writes.
sub headline ($status) {
    my ( $count, @names ) = ( $status->{writers}{count}, @{ $status->{writers}{names} } );
    return said( good => "$names[0] takes writes" )                                    if _is_served($status);
    return said( bad  => 'Nobody takes writes: ' . _why_nobody($status) )              if $count eq 'none';
    return said( bad  => 'It is unknown who takes writes: ' . _why_unknown($status) )  if $count eq 'unknown';
    return said( bad  => "$names[0] takes writes, but is not known to be the master" ) if $count eq 'one';
    my $last = pop @names;
    return said(
        bad => ( @names > 1 ? 1 + @names : 'Two' ) . ' servers take writes: ' . join( ', ', @names ) . " and $last" );
}

# Could the manager fail over?
sub readiness ($status) {
    my ( $name, $paused ) = @$status{qw(status paused)};
    return said( bad  => $TROUBLE{$name} )                                    if $TROUBLE{$name};
    return said( warn => 'Paused: will not fail over' )                       if $paused;
    return said( bad  => 'Not monitoring' )                                   if $name eq 'RETRYING_MONITOR';
    return said( idle => 'Starting' )                                         if $name eq 'INITIALIZING_MONITOR';
    return said( bad  => 'The master has not been pinged lately' )            if $status->{is_stale};
    return said( bad  => 'Cannot fail over now' )                             if !$status->{can_fail_over};
    return said( bad  => 'Could fail over, but has raised an alarm' )         if @{ $status->{alarms} };
    return said( warn => 'Degraded: a failover would be late or incomplete' ) if $status->{readiness} eq 'degraded';
    return _is_served($status) ? said( good => 'Ready to fail over' ) : said( idle => 'Could fail over' );
}

# Exactly one writer, and a failover is possible.
sub is_well ($status) {
    return _is_served($status) && $status->{status} eq 'PING_OK' && $status->{can_fail_over} && !@{ $status->{alarms} };
}

sub needs_a_look ($status) {
    return readiness($status)->{tone} ne 'good' || !!grep { !$_->{downtime} } not_replicating($status);
}

sub not_replicating ($status) {
    return
        grep { $_->{role} ne 'master' && !( $_->{role} eq 'replica' && $_->{is_receiving} && $_->{is_applying} ) }
        @{ $status->{servers} };
}

sub troubled_first (@statuses) {
    my %rank   = map  { $_ => _rank($_) } @statuses;
    my @sorted = sort { $rank{$a} <=> $rank{$b} || $a->{app} cmp $b->{app} } @statuses;
    return @sorted;
}

# Each is { tone, title, text }, and `at` if it has a time. The worst come first.
sub problems ($status) {
    my ( $move, @rows ) = $status->{unfinished};
    push @rows, [ bad => Error => $status->{error} ] if defined $status->{error};
    push @rows, [ bad => Stale => 'This is what the manager last saw. Role checks say no to every server.' ]
        if $status->{is_stale} && @{ $status->{servers} } && $status->{writers}{count} eq 'unknown';
    push @rows, map { [ bad => Alarm => $_->{text}, $_->{at} ] } @{ $status->{alarms} };
    push @rows,
        [
        warn => Unfinished => "A $move->{operation} away from $move->{old_master} is under way, or was interrupted. "
            . "In that case, run masterha_ctl $move->{operation}.",
        $move->{started_at}
        ]
        if $move;
    push @rows, map { [ $_->{code} eq 'paused' ? 'warn' : 'bad', Obstacle => $_->{text} ] } @{ $status->{obstacles} };
    push @rows, map { [ warn => Degraded => $_->{text} ] } @{ $status->{handicaps} };
    push @rows, map { [ warn => Warning  => $_->{text} ] } @{ $status->{warnings} };
    return map { +{ %{ said( @$_[ 0, 2 ] ) }, title => $_->[1], at => $_->[3] } } @rows;
}

# If the master died now: a sentence on who would be promoted, and one on each replica that would not.
sub outlook ($status) {
    my $outlook = _outlook_of($status) // return;
    my $winner  = $outlook->{new_master};
    return
          !defined $winner          ? said( bad => 'No server could be promoted.' )
        : !$status->{can_fail_over} ? said( bad => "The manager could not fail over. Otherwise $winner would be next." )
        : said( tone_in( $status, 'good' ), "$winner would be promoted." ),
        map { said( idle => "$_->{name} would not: $_->{reason}." ) } @{ $outlook->{not_elected} };
}

# Each is { tone, text, title, holds }.
sub protections ($status) {
    return if !_outlook_of($status);
    return map {
        +{
            %{ said( $_->{available} ? tone_in( $status, 'good' ) : 'warn', $_->{detail} ) },
            title => $PROTECTION{ $_->{name} } // $_->{name},
            holds => $_->{available}
        }
    } @{ $status->{protections} };
}

# How old the knowledge is.
sub ages ($status) {
    return
        map { $status->{ $_->[0] } ? "$_->[1] " . span( int time - $status->{ $_->[0] } ) . ' ago' : () }
        [ pinged_at => 'master pinged' ], [ checked_at => 'servers checked' ];
}

sub rebuild_text ($rebuild) {
    return join ', ', map( { "from $_" } $rebuild->{donor} // () ), map( { "by $_" } $rebuild->{method} // () ),
        map( { sprintf '%.0f MB', $_ / 1e6 } $rebuild->{bytes} // () ),
        'took ' . span( $rebuild->{ended_at} - $rebuild->{started_at} );
}

sub span ($seconds) {
    $seconds = max( 0, $seconds );
    return sprintf '%.0f ms', 1000 * $seconds if $seconds > 0 && $seconds < 1;
    return ( 0 + sprintf '%.1f', $seconds ) . ' s' if $seconds < 120;
    return sprintf '%.0f min',  $seconds / 60   if $seconds < 7200;
    return sprintf '%.0f h',    $seconds / 3600 if $seconds < 172_800;
    return sprintf '%.0f days', $seconds / 86_400;
}

sub _is_served ($status) {
    return $status->{writers}{count} eq 'one' && defined $status->{writer};
}

# It is of the last check, and means nothing once the master is in doubt.
sub _outlook_of ($status) {
    return $status->{status} eq 'PING_OK' && $status->{writers}{count} ne 'unknown' ? $status->{if_master_died} : undef;
}

sub _master ($status) {
    return first { $_->{role} eq 'master' } @{ $status->{servers} };
}

sub _why_nobody ($status) {
    my $master = _master($status) // return 'no server that answers is writable';
    return "the master $master->{name} is " . ( $master->{state} eq 'alive' ? 'read-only' : 'down' );
}

sub _why_unknown ($status) {
    my ( $name, $master ) = ( $status->{status}, _master($status) );
    return lcfirst $TROUBLE{$name}                                  if !$status->{is_running};
    return 'the manager has not looked yet'                         if !$status->{checked_at};
    return "the master $master->{name} does not answer"             if $master && $name =~ /\APING_FAIL/;
    return "the master $master->{name} refuses the manager's login" if $master && $master->{state} eq 'refusing';
    return 'what the manager knows is stale';
}

sub _rank ($status) {
    my $service = { two => 0, none => 1 }->{ $status->{writers}{count} } // ( _is_served($status) ? undef : 2 );
    return $service // { bad => 3, warn => 4 }->{ readiness($status)->{tone} } // ( needs_a_look($status) ? 5 : 6 );
}

1;
