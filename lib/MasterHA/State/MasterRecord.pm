package MasterHA::State::MasterRecord;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';

our @EXPORT_OK = qw(load_record save_record forget_record recall_server_ids);

# What the monitor learnt of the master while it was healthy, kept for a failover that another process runs:
#   id, server_ids, sources   which server it is, everyone's server_id, and the address that each replica used
#   binlog_dir, binlog_stem, sync_binlog, identity (of its process), has_fence
#   seen_at, position, gtids, semi_sync

use constant { FILE => 'master.json', FRESH_SECONDS => 120 };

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

# An old record still says where things are, but proves nothing about what was committed.
sub load_record ( $state, $master_id ) {
    my $record = $state->load(FILE);
    return {}      if !$record || $record->{id} ne $master_id;
    return $record if time - $record->{seen_at} <= FRESH_SECONDS;
    delete @$record{qw(position gtids sync_binlog)};
    $record->{semi_sync}{is_stale} = 1 if $record->{semi_sync};
    return $record;
}

1;
