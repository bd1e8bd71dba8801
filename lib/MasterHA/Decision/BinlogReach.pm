package MasterHA::Decision::BinlogReach;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util               qw(first);
use MasterHA::Node::Gtid     qw(gtid_set is_in_binlog_state);
use MasterHA::Node::Position qw(compare_positions log_number log_stem);

our @EXPORT_OK = qw(binlog_reach file_begun_again gtids_past_end is_past_end owned_gtids);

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

# Those of the GTIDs $held that bear a master's own UUID or server id, and that it has not $logged: as text, which on
# MariaDB is its gtid_binlog_state. There a domain that it does not write in may have been deleted on purpose.
sub gtids_past_end ( $flavor, $own, $held, $logged ) {
    return $held->only( grep { /\A\Q$own\E/i } $held->origins )->minus( gtid_set( mysql => $logged ) )
        if $flavor eq 'mysql';
    my @own = grep { /\A(\d+-$own-)/ && index( ",$logged", ",$1" ) >= 0 } split /,/, $held->text;
    return gtid_set( mariadb => join ',', grep { !is_in_binlog_state( $logged, $_ ) } @own );
}

# Of MySQL's gtid_owned, those with one UUID, as text. It has uuid:number#thread, and nothing between two UUIDs.
sub owned_gtids ( $uuid, $owned ) {
    return join ',', map { $uuid . s/#\d+//gr } $owned =~ /(?=\Q$uuid\E((?::[a-z_]\w*)?(?::\d+#\d+)+))/g;
}

# The file by which two looks at a server's binlog files, as the node's check_logs gives them, show a reset; or undef.
# If the binlog has rotated since, only the oldest shows it. A purge gives that a higher number, and a restored file is older.
sub file_begun_again ( $before, $now ) {
    return $now->{newest} if $before->{newest} eq $now->{newest} && $before->{newest_mark} ne $now->{newest_mark};
    return undef          if !$before->{oldest_written} || ( $now->{oldest_written} // 0 ) <= $before->{oldest_written};
    my ( $then, $oldest ) = map { $_->{oldest} } $before, $now;
    return log_stem($then) eq log_stem($oldest) && log_number($oldest) <= log_number($then) ? $oldest : undef;
}

1;
