package MasterHA::Decision::Rebuilding;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util qw(any);

our @EXPORT_OK = qw(counts_during_rebuild);

# A server that is being rebuilt is no replica to elect or to wait for. But while it receives, it may hold the only
# acknowledged copy of a commit; and one that others follow may be the master.
sub counts_during_rebuild ( $topology, $snapshot ) {
    return !!1 if any { $_->receiver_runs } @{ $snapshot->channels };
    return !!( $snapshot->is_alive && $snapshot->is_writable && $topology->replicas_of($snapshot) );
}

1;
