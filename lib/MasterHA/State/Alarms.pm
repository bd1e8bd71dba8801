package MasterHA::State::Alarms;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';

our @EXPORT_OK = qw(load_alarms save_alarm);

# The last alarm of each kind about each old master: { id, kind, at, text }. Only the lookout writes them.

use constant FILE => 'alarms.json';

sub load_alarms ($state) {
    return @{ ( $state->load(FILE) // {} )->{alarms} // [] };
}

sub save_alarm ( $state, $id, $kind, $text ) {
    my @others = grep { $_->{id} ne $id || $_->{kind} ne $kind } load_alarms($state);
    return $state->save( { alarms => [ @others, { id => $id, kind => $kind, at => time, text => $text } ] }, FILE );
}

1;
