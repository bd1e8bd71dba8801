package MasterHA::State::Alarms;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use Fcntl           qw(:flock);
use MasterHA::Error qw(fail);

our @EXPORT_OK = qw(load_alarms save_alarm);

# The last alarm of each kind about each retired server: { id, kind, at, text }, and the move that retired it.

use constant FILE => 'alarms.json';

# Of the servers in $retired, since they were last put there.
sub load_alarms ( $state, $retired ) {
    return map { +{ %$_{qw(id kind at text)} } } grep { _is_current( $_, $retired->{ $_->{id} } ) } _all($state);
}

# Each server's lookout writes its own.
sub save_alarm ( $state, %alarm ) {
    my $path = $state->directory;
    open my $turn, '<', $path or fail( "Cannot open $path: $!", kind => 'io' );
    flock $turn, LOCK_EX;
    my @others = grep { $_->{id} ne $alarm{id} || $_->{kind} ne $alarm{kind} } _all($state);
    $state->save( { alarms => [ @others, { %alarm, at => time } ] }, FILE );
    return close $turn;
}

sub _all ($state) {
    return @{ ( $state->load(FILE) // {} )->{alarms} // [] };
}

# 1.0 stored no move.
sub _is_current ( $alarm, $entry ) {
    return $entry
        && ( defined $entry->{move} ? ( $alarm->{move} // q{} ) eq $entry->{move} : $alarm->{at} >= $entry->{since} );
}

1;
