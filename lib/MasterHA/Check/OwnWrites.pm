package MasterHA::Check::OwnWrites;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Error          qw(attempt);
use MasterHA::Node::Position qw(log_stem);

our @EXPORT_OK = qw(unwritten_replicas);

# By id, for the replicas that are writable and stopped: true if its binlog shows no write of its own since it was last
# seen replicating or, without such a record, ever. A binlog that is gone leaves that open.
sub unwritten_replicas ( $cluster, $topology, $record ) {
    my ( $known, %is_unwritten ) = ( ( $record->{history} // {} )->{replicas} // {} );
    for my $replica ( grep { $_->looks_promoted } $topology->replicas ) {
        my $end   = $replica->snapshot->binlog_position or next;
        my $since = ( $known->{ $replica->id } // {} )->{binlog}
            // { file => log_stem( $end->{file} ) . '.000001', pos => 4 };
        my $binlog = $cluster->server( $replica->config )->binlog;
        attempt { $is_unwritten{ $replica->id } = !( $binlog->has_own_writes_since($since) // 1 ) };
    }
    return \%is_unwritten;
}

1;
