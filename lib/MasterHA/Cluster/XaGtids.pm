package MasterHA::Cluster::XaGtids;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Error qw(attempt error_cause);

our @EXPORT_OK = qw(store_xa_gtids);

# For a master that has just been opened: see Server::Xa. A failure is no reason to stop.
sub store_xa_gtids ( $cluster, $master ) {
    return if !$master->forgets_xa || !$master->is_on('gtid_mode');
    my $error = attempt { $cluster->server( $master->config )->xa->store_gtids } or return;
    return $cluster->log->warning( $master->label
            . ': a restart would lose the GTIDs of replicated XA transactions, since they could not be added to '
            . 'mysql.gtid_executed: '
            . error_cause($error) );
}

1;
