package MasterHA::Cluster::Origin;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Server::AdminLock qw(admin_lock_in);
use MasterHA::Server::SemiSync;

our @EXPORT_OK = qw(origin_of);

# A replica's entry in a journal: what it takes to put it back as it was found. Takes a Decision::Replica.
sub origin_of ($replica) {
    my ( $snapshot, $channel ) = ( $replica->snapshot, $replica->channel );
    my @globals = grep { defined $snapshot->variable($_) }
        qw(relay_log_purge slave_compressed_protocol super_read_only rpl_semi_sync_master_enabled);
    return {
        channel          => $channel->settings,
        filters          => $replica->filters,
        user             => $channel->user,
        source_server_id => $channel->source_server_id,
        source_uuid      => $channel->source_uuid,
        relay_stem       => $channel->relay_stem,
        read             => $channel->read,
        was_writable     => $snapshot->is_writable ? 1 : 0,
        semi_sync        => MasterHA::Server::SemiSync->settings_in($snapshot),
        receiver_ran     => $channel->receiver_runs ? 1 : 0,
        applier_ran      => $channel->applier_runs  ? 1 : 0,
        globals          => { admin_lock_in( $snapshot->variables ), map { $_ => $snapshot->variable($_) } @globals },
    };
}

1;
