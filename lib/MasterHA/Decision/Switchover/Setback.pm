package MasterHA::Decision::Switchover::Setback;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Node::Position qw(position_text);

our @EXPORT_OK = qw(contradiction late_write overtaken_text undone_text unfinished_text lost_new_master_text);

# For a switchover that was killed or has failed: may a rerun trust its journal, and what must the operator be told?

# How a live server differs from all that the interrupted run could have left, or undef. The facts are the journal's:
#   role                          old_master, new_master or follower
#   channel_name, was_read_only
#   source, new_source            the { host, port } that it followed, and that it is to follow; each if there is one
#   is_committed, is_given_up     the commit point stands; it was passed, and an undo has begun
#   is_unopened                   nothing that could make the new master writable has been done yet
sub contradiction ( $snapshot, %facts ) {
    my ( $label, $channel ) = ( $snapshot->label, $snapshot->channel_named( $facts{channel_name} ) );
    my $may_be_master =
        $facts{role} eq 'old_master' || $facts{role} eq 'new_master' && $facts{is_committed} && !$facts{is_unopened};
    return "$label is writable" if $snapshot->is_writable && $facts{was_read_only} && !$may_be_master;
    return $may_be_master ? undef : "$label is no longer a replica" if !$channel || !length $channel->source_host;
    return undef if $facts{source} && $channel->points_at( $facts{source} );

    my $was_moving = $facts{is_committed} || $facts{is_given_up} || !$channel->applier_runs;
    return undef if $was_moving && $facts{new_source} && $channel->points_at( $facts{new_source} );
    return "$label now replicates from " . $channel->source_text;
}

# For a run that finds such changes while it is still going.
sub overtaken_text ( $journal_path, @changes ) {
    return
        sprintf 'Someone else has changed the cluster meanwhile: %s. The switchover stops here, and opens no server. '
        . 'Check the servers. Then run the same command again, or move %s away if they are as you want them',
        join( '; ', @changes ), $journal_path;
}

# What to say of a new master whose promotion was undone, or undef. $has_written is undef if its binlog did not tell.
sub late_write ( $new_master, $start_position, $has_written ) {
    return undef if defined $has_written && !$has_written;
    return sprintf '%s %s taken writes that the old master lacks: see its binlog after %s', $new_master->label,
        $has_written ? 'has' : 'may have', position_text($start_position);
}

# @leftovers are what the undo could not put back.
sub undone_text ( $old_master, $is_dead, @leftovers ) {
    my $label = $old_master->label;
    my $state =
        $is_dead ? "No server was promoted, and $label is down: start it, or fail over" : "$label is still the master";
    return "$state. " . ( @leftovers ? 'Check by hand: ' . join( '; ', @leftovers ) : 'Everything was put back' );
}

# An open journal keeps a failover from starting, so a master that no rerun can reach needs another way out.
sub unfinished_text ( $cause, $error_kind, $journal_path ) {
    my $text = "$cause. The switchover is unfinished. Fix the cause, then run the same command again";
    return $text if $error_kind !~ /\A(?:unreachable|timeout)\z/;
    return "$text. If a master is lost for good, move $journal_path away, so that a failover can start";
}

# Only the operator can know that it will not come back with writes of its own.
sub lost_new_master_text ( $cause, $journal_path ) {
    return "$cause. It may have taken writes as the new master. Start it; "
        . "if it is lost for good, move $journal_path away and make the old master writable";
}

1;
