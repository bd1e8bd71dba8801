package MasterHA::Cluster::Repairs;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Error          qw(best_effort);
use MasterHA::State::Repairs qw(save_repair);

our @EXPORT_OK = qw(tell_repair);

# Makes a repair known: in the log, the record and event_script. One that has failed with $error is no event.
sub tell_repair ( $cluster, $config, $kind, $text, $error = undef ) {
    my ( $log, $label ) = ( $cluster->log, $config->label );
    $log->warning( defined $error ? "Repair of $label failed ($kind): $error" : "Repaired $label: $text" );
    my %repair = ( id => $config->id, label => $label, kind => $kind, text => $text );
    best_effort { save_repair( $cluster->state, %repair, error => $error && $log->masked($error) ) } $log, 'warning';
    return defined $error
        || $cluster->announce( repaired => server => $config, repair => $kind, text => "$label: $text" );
}

1;
