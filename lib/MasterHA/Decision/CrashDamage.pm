package MasterHA::Decision::CrashDamage;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';

our @EXPORT_OK = qw(crash_damage);

# After a crash, may a server's tables differ from its record of what they hold? The facts:
#   crashed, same_boot      whether it did, and whether its host stayed up; each undef if that is not known
#   record                  where that record is: binlog, tables (it commits with the rows) or file (relay-log.info)
#   flush_log, sync_binlog  lists of the values that innodb_flush_log_at_trx_commit and sync_binlog may have had
# Returns undef if they cannot, or else { why, is_known }: is_known unless a missing fact could clear it.
sub crash_damage (%facts) {
    my ( $crashed, $same_boot ) = @facts{qw(crashed same_boot)};
    return undef if defined $crashed && !$crashed || $facts{record} eq 'tables';
    if ( grep { $_ == 0 } @{ $facts{flush_log} } ) {
        return {
            is_known => !!$crashed,
            why      =>
                'with innodb_flush_log_at_trx_commit=0 a crash takes the last second from its tables, but not from its logs'
        };
    }
    return undef if $same_boot;

    my $is_known = $crashed && defined $same_boot;
    my $restart  = $is_known ? 'its host has restarted since' : 'its host may have restarted since';
    return {
        is_known => !!$is_known,
        why      => "$restart, and it keeps its position in a file that a commit does not sync"
        }
        if $facts{record} eq 'file';
    return undef if !grep( { $_ != 1 } @{ $facts{sync_binlog} } ) && !grep { $_ == 2 } @{ $facts{flush_log} };
    return {
        is_known => !!$is_known,
        why      =>
            "$restart, and without sync_binlog=1 and innodb_flush_log_at_trx_commit=1 its binlog need not match its tables"
    };
}

1;
