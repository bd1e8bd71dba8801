package MasterHA::Decision::BinlogReach;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util               qw(first);
use MasterHA::Node::Position qw(compare_positions log_number log_stem);

our @EXPORT_OK = qw(binlog_reach is_past_end);

# Does a server's binlog still have a position that it once had? @ends are the ends of its files, oldest first.
#   held     yes
#   short    that file ends earlier
#   purged   only later files are left
#   missing  the binlog has been reset, renamed or turned off
sub binlog_reach ( $position, @ends ) {
    my $end = first { $_->{file} eq $position->{file} } @ends;
    return $end->{pos} >= $position->{pos} ? 'held' : 'short' if $end;
    return 'missing' if !@ends || log_stem( $ends[0]{file} ) ne log_stem( $position->{file} );
    return log_number( $ends[0]{file} ) > log_number( $position->{file} ) ? 'purged' : 'missing';
}

# Either may be unknown. Binlogs of different names have no order.
sub is_past_end ( $position, $end ) {
    return !!0 if !$position || !$end || log_stem( $position->{file} ) ne log_stem( $end->{file} );
    return compare_positions( $position, $end ) > 0;
}

1;
