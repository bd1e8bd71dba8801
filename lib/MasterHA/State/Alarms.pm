package MasterHA::State::Alarms;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util  qw(first);
use Time::HiRes ();

our @EXPORT_OK = qw(load_alarms save_alarm acknowledge acknowledgement);

# The last alarm of each kind about each server that is retired or needs a repair: { id, kind, at, text }, the move that
# retired it, and whether it is_acknowledged.

use constant FILE => 'alarms.json';

# Of the servers in $troubled, since they were last put there.
sub load_alarms ( $state, $troubled ) {
    return map { +{ %$_{qw(id kind at text)} } }
        grep   { !$_->{is_acknowledged} && _is_current( $_, $troubled->{ $_->{id} } ) }
        @{ ( $state->load(FILE) // {} )->{alarms} // [] };
}

# False if it is about a state that lasts, and an operator has acknowledged the same.
sub save_alarm ( $state, $is_lasting, %alarm ) {
    my $is_known;
    my $change = sub ($data) {
        my @all    = @{ $data->{alarms} // [] };
        my $before = first { $_->{id} eq $alarm{id} && $_->{kind} eq $alarm{kind} } @all;
        $is_known = $is_lasting && $before && $before->{is_acknowledged} && $before->{text} eq $alarm{text};
        $is_known &&= defined $alarm{move} && ( $before->{move} // q{} ) eq $alarm{move};
        return $data if $is_known;
        return { %$data, alarms => [ ( grep { $_ != ( $before // 0 ) } @all ), { %alarm, at => time } ] };
    };
    $state->update( FILE, $change );
    return !$is_known;
}

# $move is the id of the last failover or switchover, or empty. Returns the alarms.
sub acknowledge ( $state, $move ) {
    my @alarms;
    my $change = sub ($data) {
        @alarms = map { +{ %$_, is_acknowledged => 1 } } @{ $data->{alarms} // [] };
        return {
            alarms          => \@alarms,
            acknowledgement => { at => Time::HiRes::time(), move => $move },
        };
    };
    $state->update( FILE, $change );
    return @alarms;
}

# The last: { at, move }.
sub acknowledgement ($state) {
    return ( $state->load(FILE) // {} )->{acknowledgement} // { at => 0, move => q{} };
}

# 1.0 stored no move.
sub _is_current ( $alarm, $entry ) {
    return $entry
        && ( defined $entry->{move} ? ( $alarm->{move} // q{} ) eq $entry->{move} : $alarm->{at} >= $entry->{since} );
}

1;
