package MasterHA::State::Downtime;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use POSIX qw(strftime);

our @EXPORT_OK = qw(load_downtimes set_downtime downtime_text);

# The replicas that are expected to be away: { since, until, reason } by HOST:PORT, since an address may change.

use constant FILE => 'downtime.json';

# Those that have not run out.
sub load_downtimes ($state) {
    return {} if !-e $state->path(FILE);
    my $all = ( $state->load(FILE) // {} )->{servers} // {};
    return { %$all{ grep { $all->{$_}{until} > time } keys %$all } };
}

# Undef ends it. Returns the one before, if any.
sub set_downtime ( $state, $name, $downtime ) {
    my $turn   = $state->wait_for_turn;
    my $all    = load_downtimes($state);
    my $before = delete $all->{$name};
    $all->{$name} = $downtime if $downtime;
    %$all ? $state->save( { servers => $all }, FILE ) : $state->remove(FILE);
    return $before;
}

sub downtime_text ($downtime) {
    return strftime( 'until %Y-%m-%d %H:%M:%S', localtime $downtime->{until} )
        . ( length $downtime->{reason} ? " ($downtime->{reason})" : q{} );
}

1;
