package MasterHA::Report::Overview;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util qw(max);
use MasterHA::Report::Timeline;
use MasterHA::State::Pause qw(pause_text);
use POSIX                  qw(strftime);

our @EXPORT_OK = qw(status_text history_text);

# What masterha_ctl prints for people.

sub status_text ($view) {
    my %name = map { $_->{id} => $_->{hostname} } @{ $view->{servers} };
    my $ping =
        $view->{pinged_at}
        ? sprintf 'last good ping %d s ago', max( 0, time - $view->{pinged_at} )
        : 'no good ping yet';
    my @lines = "$view->{app}: $view->{status} (pid $view->{pid}), $ping" . ( $view->{is_stale} ? ', STALE' : q{} );
    push @lines, map { "  $_" } _table( map { _server_cells( $_, \%name ) } @{ $view->{servers} } );
    push @lines, '  Paused ' . pause_text( $view->{paused} ) . '.' if $view->{paused};
    push @lines, "  Could fail over now: $view->{readiness}";
    push @lines, map { "    $_->{text}" } @{ $view->{obstacles} }, @{ $view->{handicaps} };
    push @lines, map { "  Warning: $_->{text}" } @{ $view->{warnings} };
    push @lines, map { '  ALARM at ' . _time( $_->{at} ) . ": $_->{text}" } @{ $view->{alarms} };
    return _printable(@lines);
}

# Takes what Report::Move describes, which is characters.
sub history_text ( $app, @moves ) {
    return _printable("$app: no failover or switchover is on record.") if !@moves;
    my @lines = map { _move_lines($_) } @moves;
    utf8::encode($_) for @lines;
    return _printable( "$app:", map { "  $_" } @lines );
}

sub _move_lines ($move) {
    my $route = join ' to ', grep { defined } @$move{qw(old_master new_master)};
    my @facts = (
        defined $move->{reason}    ? "reason: $move->{reason}"                                               : (),
        defined $move->{error}     ? "error: $move->{error}"                                                 : (),
        defined $move->{is_fenced} ? 'fenced: ' . ( $move->{is_fenced} ? 'yes' : 'no' )                      : (),
        defined $move->{loss}      ? "loss verdict: $move->{loss} (" . ( $move->{loss_reason} // q{} ) . ')' : (),
        ( map { "left behind: $_->{id} ($_->{error})" } @{ $move->{left_behind} } ),
        @{ $move->{notes} },
        @{ $move->{timeline} } ? MasterHA::Report::Timeline->new( steps => $move->{timeline} )->text : (),
    );
    return _time( $move->{started_at} ) . " $move->{operation} from $route: $move->{result}", map { "  $_" } @facts;
}

sub _server_cells ( $server, $name ) {
    my @cells = @$server{qw(label role)};
    return [ @cells, join ': ', $server->{state}, $server->{error} // () ] if $server->{state} ne 'alive';
    my @notes = ( $server->{is_writable} ? 'writable' : 'read-only', $server->{version} // () );
    return [ @cells, join ', ', @notes ] if !defined $server->{source_address};
    push @notes, 'follows ' . ( $name->{ $server->{source} // q{} } // $server->{source_address} );
    push @notes, "lag $server->{lag} s" if defined $server->{lag};
    push @notes, 'not receiving'        if !$server->{is_receiving};
    push @notes, 'not applying'         if !$server->{is_applying};
    return [ @cells, join ', ', @notes ];
}

sub _table (@rows) {
    my $width = max map { length $_->[0] } @rows;
    return map { sprintf '%-*s  %-7s  %s', $width, @$_ } @rows;
}

sub _time ($epoch) {
    return strftime( '%Y-%m-%d %H:%M:%S', localtime $epoch );
}

# Servers' error texts must not drive the terminal.
sub _printable (@lines) {
    return join q{}, map { tr/\x00-\x1f\x7f/ /r . "\n" } @lines;
}

1;
