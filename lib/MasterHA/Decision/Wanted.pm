package MasterHA::Decision::Wanted;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';

our @EXPORT_OK = qw(wanted_after has_not_started semi_sync_count);

# What the cluster should be: each server as it last stood. What changes in a running mysqld is an operator's doing, and
# is wanted from then on; what changes with a restart is not, and the earlier state stays until it has been put back.
#   master     { id, move (that promoted it), start_mark, facts (as Fence::Arming has them) }, and:
#                was_open        the start_mark of a restart that has been seen writable
#                semi_sync_due   the settings that its failover could not turn on, for want of replicas
#   replicas   { start_mark, acknowledges, was_applying } by id, from when it was last seen read-only

use constant { SOURCE_SWITCH => 'rpl_semi_sync_master_enabled', REPLICA_SWITCH => 'rpl_semi_sync_slave_enabled' };

# Takes { before, survey, master (a live snapshot, or undef), facts (its present ones), move, semi_sync (the old master's
# settings, if that move has just ended), opened_as ({ start_mark, facts } from that move), is_seen_to (its restart is not
# ours to answer) }.
sub wanted_after (%case) {
    my ( $before, $survey ) = @case{qw(before survey)};
    my $master = $case{master} ? _master( $before->{master}, %case ) : $before->{master};
    my %replicas;
    for my $server ( grep { !$master || $_->id ne $master->{id} } @{ $survey->snapshots } ) {
        my $replica = _replica( $before->{replicas}{ $server->id }, $server, $survey, $master ) or next;
        $replicas{ $server->id } = $replica;
    }
    return { master => $master, replicas => \%replicas };
}

# How many acknowledgements a commit waits for under these settings; 0 without any.
sub semi_sync_count ($settings) {
    return $settings ? $settings->{rpl_semi_sync_master_wait_for_slave_count} // 1 : 0;
}

# Has the start of its mysqld left this channel stopped, with nobody's doing? One that has connected knows its source's id.
sub has_not_started ( $server, $channel ) {
    return !!1 if $channel->has_stopped_after_gaps;
    return
           !$channel->receiver_runs
        && !$channel->applier_runs
        && !$channel->source_server_id
        && ( $server->variable('skip_slave_start') // 'ON' ) eq 'OFF';
}

sub _master ( $known, %case ) {
    my ( $master, $facts ) = @case{qw(master facts)};
    my $mark    = $master->variable('start_mark');
    my $is_same = $known && $known->{id} eq $master->id && $known->{move} eq $case{move};
    if ( !$is_same && $case{opened_as} ) {
        $known   = { %{ $case{opened_as} }, id => $master->id, move => $case{move}, semi_sync_due => $case{semi_sync} };
        $is_same = 1;
    }
    my $due = $is_same ? $known->{semi_sync_due} : $case{semi_sync};
    undef $due if semi_sync_count( $facts->{semi_sync} ) >= semi_sync_count($due);
    undef $due if !defined $master->variable(SOURCE_SWITCH);
    my $now = { id => $master->id, move => $case{move}, start_mark => $mark, facts => $facts, semi_sync_due => $due };

    return $now if !$is_same || $known->{start_mark} eq $mark || !$known->{facts}{is_writable} || $case{is_seen_to};
    return ( $known->{was_open} // q{} ) eq $mark ? $now : $known if !$master->is_writable;
    return _has_lost( $known->{facts}, $facts )
        || defined $master->config->master_vip ? { %$known, was_open => $mark } : $now;
}

sub _has_lost ( $then, $now ) {
    return
           $then->{semi_sync}   && !$now->{semi_sync}
        || $then->{runs_events} && !$now->{runs_events}
        || @{ $then->{channels} } > @{ $now->{channels} };
}

sub _replica ( $known, $server, $survey, $master ) {
    return $known if !$server->is_alive;
    my $channel = $survey->channel_within($server) or return undef;
    return $known if $server->is_writable || $known && has_not_started( $server, $channel );
    my $now = {
        start_mark   => $server->variable('start_mark'),
        acknowledges => $server->is_on(REPLICA_SWITCH) ? 1 : 0,
        was_applying => $channel->applier_runs         ? 1 : 0
    };
    my $has_lost =
        $known && $known->{start_mark} ne $now->{start_mark} && $known->{acknowledges} > $now->{acknowledges};
    return $has_lost && $master && $master->{facts}{semi_sync} && defined $server->variable(REPLICA_SWITCH)
        ? $known
        : $now;
}

1;
