package MasterHA::State::Refusals;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util qw(min);

our @EXPORT_OK = qw(load_refusals save_refusal);

# Failovers that were refused before they had a journal, each in the shape of a closed one. They are kept apart from
# those, because what follows a failover asks for the last journal.

use constant { FILE => 'refusals.json', KEPT => 50 };

# Newest first.
sub load_refusals ($state) {
    return @{ ( $state->load(FILE) // {} )->{refusals} // [] };
}

sub save_refusal ( $state, $refusal ) {
    my @all = ( $refusal, load_refusals($state) );
    return $state->save( { refusals => [ @all[ 0 .. min( $#all, KEPT - 1 ) ] ] }, FILE );
}

1;
