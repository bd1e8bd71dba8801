package MasterHA::Report::Overview;
use v5.26;
use warnings;
use experimental 'signatures';

use Encode ();
use Exporter 'import';
use List::Util                qw(max);
use MasterHA::Report::Columns qw(cluster_table server_table);
use MasterHA::Report::Timeline;
use MasterHA::Report::Wording qw(ages headline needs_a_look outlook problems protections rebuild_text said tone_in);
use MasterHA::State::Downtime qw(downtime_text);
use MasterHA::State::Pause    qw(pause_text);
use POSIX                     qw(strftime);
use Term::ANSIColor           qw(colored);

our @EXPORT_OK = qw(status_text list_text history_text);

# What masterha_ctl prints for people. It takes characters, and returns UTF-8. A line is a list of strings and toned cells.

my %COLOUR = ( good => 'green', warn => 'yellow', bad => 'bold red', title => 'bold' );

sub status_text ( $status, $has_colour ) {
    my @head = [ said( title => "$status->{app}: " ), headline($status) ];
    return _text( $has_colour, @head, _without_manager($status) ) if !$status->{is_running};
    push @head, [ join ', ', "Manager: $status->{status} (pid $status->{pid})", ages($status) ];
    my @paragraphs = grep { @$_ } \@head, [ _servers($status) ], [ _readiness($status), _drift($status) ],
        [ _protections($status) ];
    my @lines = map { ( [], @$_ ) } @paragraphs;
    return _text( $has_colour, splice @lines, 1 );
}

sub list_text ( $statuses, $has_colour ) {
    my $troubled = grep { needs_a_look($_) } @$statuses;
    my @notes    = map  { _list_notes($_) } @$statuses;
    return _text(
        $has_colour,
        _table( cluster_table(@$statuses) ),
        @notes    ? ( [], @notes )                                                                        : (),
        $troubled ? ( [], [ "$troubled of " . @$statuses . ' to look at: masterha_ctl status CLUSTER' ] ) : ()
    );
}

# Takes what Report::History puts in order.
sub history_text ( $app, @events ) {
    return _text( 0, ["$app: no failover or switchover is on record."] ) if !@events;
    my %lines_of = ( move => \&_move_lines, repair => \&_repair_lines, rebuild => \&_rebuild_lines );
    return _text( 0, ["$app:"], map { ["  $_"] } map { $lines_of{ $_->[0] }->( $_->[1] ) } @events );
}

sub _without_manager ($status) {
    return ( map { [ 'One that starts is paused ' . pause_text($_) . '.' ] } $status->{paused} // () ),
        ( map { _problem($_) } grep { $_->{title} =~ /\A(?:Error|Unfinished)\z/ } problems($status) ),
        ['Nothing will fail over. masterha_ctl check asks the servers themselves.'];
}

sub _servers ($status) {
    my @servers = @{ $status->{servers} } or return;
    return _table( server_table($status) ),
        ( map { ["$_->{name}: $_->{error}"] } grep { defined $_->{error} } @servers ),
        map { [ "$_->{name} is in a downtime " . downtime_text( $_->{downtime} ) . '.' ] }
        grep { $_->{downtime} } @servers;
}

sub _readiness ($status) {
    my $answer  = $status->{readiness};
    my $tone    = tone_in( $status, { yes => 'good', degraded => 'warn' }->{$answer} // 'bad' );
    my @outlook = outlook($status);
    return ( map { [ said( warn => 'Paused ' . pause_text($_) . '.' ) ] } $status->{paused} // () ),
        [ 'Could fail over now: ', said( $tone, $answer ) ], ( map { _problem($_) } problems($status) ),
        @outlook ? ( [ 'If the master died now: ', shift @outlook ], map { [ '  ', $_ ] } @outlook ) : ();
}

sub _problem ($problem) {
    my $title = $problem->{title} =~ s/\AAlarm\z/ALARM/r . ( $problem->{at} ? ' at ' . _time( $problem->{at} ) : q{} );
    return [ '  ', said( $problem->{tone}, $title ), ": $problem->{text}" ];
}

sub _protections ($status) {
    my @all   = protections($status) or return;
    my @holds = map  { $_->{title} } grep { $_->{holds} } @all;
    my @lacks = grep { !$_->{holds} } @all;
    return [ 'Protections that hold: ' . ( join( ', ', @holds ) || 'none' ) ],
        @lacks ? ['Protections that do not:'] : (),
        map { [ '  ', said( warn => $_->{title} ), ": $_->{text}" ] } @lacks;
}

sub _drift ($status) {
    my @keys = @{ $status->{config_drift} // [] } or return;
    return [
        said( warn => 'The config on disk differs from the one in force' ),
        ', in ' . join( ', ', @keys ) . '. Run masterha_ctl reload.'
    ];
}

sub _list_notes ($status) {
    return map { [ "$status->{app}: ", @$_ ] } ( map { [$_] } $status->{error} // () ), _drift($status);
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
        @{ $move->{timeline} } ? MasterHA::Report::Timeline->new( steps => $move->{timeline} )->lines : (),
    );
    return _time( $move->{started_at} ) . " $move->{operation} from $route: $move->{result}", map { "  $_" } @facts;
}

sub _repair_lines ($repair) {
    return
          _time( $repair->{at} )
        . " repair of $repair->{label}: "
        . ( defined $repair->{error} ? 'failed' : 'completed' ),
        "  $repair->{text}", map { "  error: $_" } $repair->{error} // ();
}

sub _rebuild_lines ($rebuild) {
    return _time( $rebuild->{started_at} ) . " rebuild of $rebuild->{server}: $rebuild->{result}",
        '  ' . rebuild_text($rebuild),
        ( map { "  saved: $_" } @{ $rebuild->{saved} } ), map { "  error: $_" } $rebuild->{error} // ();
}

sub _table ($table) {
    my @rows  = ( [ map { said( title => uc ) } @{ $table->{titles} } ], @{ $table->{rows} } );
    my @lines = map { [ $_->[0] ] } @rows;
    for my $column ( 1 .. $#{ $rows[0] } ) {
        my @lengths = map { length $_->[ $column - 1 ]{text} } @rows;
        my $width   = 2 + max @lengths;
        push @{ $lines[$_] }, q{ } x ( $width - $lengths[$_] ), $rows[$_][$column] for keys @rows;
    }
    return @lines;
}

sub _time ($epoch) {
    return strftime( '%Y-%m-%d %H:%M:%S', localtime $epoch );
}

sub _text ( $has_colour, @lines ) {
    my $text = q{};
    for my $line (@lines) {
        $text .= _painted( $has_colour, ref ? $_ : said( q{}, $_ ) ) for @$line;
        $text .= "\n";
    }
    return Encode::encode( 'UTF-8', $text );
}

# Servers' words must not drive the terminal.
sub _painted ( $has_colour, $cell ) {
    my ( $text, $colour ) = ( $cell->{text} =~ tr/\x00-\x1f\x7f-\x9f/ /r, $COLOUR{ $cell->{tone} } );
    return $has_colour && $colour ? colored( $text, $colour ) : $text;
}

1;
