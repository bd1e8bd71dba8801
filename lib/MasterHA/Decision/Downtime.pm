package MasterHA::Decision::Downtime;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Decision::Finding qw(finding);

our @EXPORT_OK = qw(excuse_downtimes);

# What is to be expected of a replica that someone is working on. A second writer or an errant transaction is not.
my %IS_EXPECTED = map { $_ => 1 } qw(server_down server_refuses applier_error applier_stopped receiver_stopped lag
    no_ssh relay_log_unreadable replica_locked replica_disk_full offline_mode not_a_witness);

# The findings without those, and a note for each such replica. What would make a failover fail stays.
sub excuse_downtimes ( $topology, @findings ) {
    my $master  = $topology->master;
    my @away    = grep { $_->config->downtime && !( $master && $master->id eq $_->id ) } @{ $topology->snapshots };
    my %is_away = map  { $_->label => 1 } @away;
    return ( grep { !( $is_away{ $_->host // q{} } && $IS_EXPECTED{ $_->code } && $_->effect ne 'fails' ) } @findings ),
        map {
        finding(
            note => 'downtime',
            $_, 'it is in a downtime, so it raises no alarm and is not elected',
            'End that with masterha_ctl downtime --end'
        )
        } @away;
}

1;
