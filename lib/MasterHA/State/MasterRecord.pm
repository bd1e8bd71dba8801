package MasterHA::State::MasterRecord;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';

our @EXPORT_OK =
    qw(load_record save_record forget_record recall_server_ids is_watched facts_for_record semi_sync_to_carry);

# What the monitor learnt of the master while it was healthy, kept for a failover that another process runs:
#   id, server_ids, sources   which server it is, everyone's server_id, and the address that each replica used
#   binlog_dir, binlog_stem, sync_binlog, identity (of its process)
#   binlog_mark               what tells its binlog files from those after a reset
#   has_fence, fence_file, starts_read_only   the fence would hold, and where; its own options start it read-only
#   is_armed                  from its death: its next start was read-only already
#   flush_log, dies_with_binlog   its innodb_flush_log_at_trx_commit; it stops rather than go on without a binlog
#   before_restart            its earlier flush_log, sync_binlog and semi_sync settings, if it has restarted and is not reopened
#   xa_damaged                the ids of the replicas in which a check has found XA damage, until one finds it mended
#   seen_at, position, gtids, semi_sync
#   progress, history             the facts of Decision::MasterProgress and Decision::ReplicaHistory
#   watched_until, port_refuses   from its death: when that was, if it was watched to the end; and how it showed

use constant { FILE => 'master.json', FRESH_SECONDS => 120, HANDOVER_SECONDS => 5 };

# The part that a snapshot of the master gives.
sub facts_for_record ($master) {
    return (
        ( map { $_ => $master->$_ } qw(id binlog_dir binlog_stem) ),
        sync_binlog      => $master->variable('sync_binlog'),
        flush_log        => $master->variable('innodb_flush_log_at_trx_commit'),
        dies_with_binlog => ( $master->variable('binlog_error_action') // q{} ) eq 'ABORT_SERVER' ? 1 : 0,
    );
}

# The settings that its successor should have. A restart loses those that were set at run time.
sub semi_sync_to_carry ($record) {
    return ( $record->{semi_sync} // {} )->{settings} // ( $record->{before_restart} // {} )->{semi_sync};
}

sub save_record ( $state, $record ) {
    return $state->save( $record, FILE );
}

sub forget_record ($state) {
    return $state->remove(FILE);
}

# Adds to those that are known. A master that is down, and that its replicas call by another address, is found by its id.
sub recall_server_ids ( $state, $known ) {
    my $record = $state->load(FILE) or return;
    %$known = ( %{ $record->{server_ids} }, %$known );
    return;
}

# For a record that has passed from one process to another: is the gap too short for the master to have had another life?
sub is_watched ($record) {
    return $record->{watched_until} && abs( time - $record->{watched_until} ) <= HANDOVER_SECONDS;
}

# An old record still says where things are and what was committed, but not that this was all.
sub load_record ( $state, $master_id ) {
    my $record = $state->load(FILE);
    return {}                                       if !$record || $record->{id} ne $master_id;
    delete @$record{qw(watched_until port_refuses)} if !is_watched($record);
    return $record                                  if abs( time - $record->{seen_at} ) <= FRESH_SECONDS;
    delete @$record{qw(position gtids sync_binlog)};
    return { %$record, is_old => 1 };
}

1;
