package MasterHA::Decision::Retired;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util                  qw(any);
use MasterHA::Decision::Finding qw(finding);

our @EXPORT_OK = qw(retired_by is_wanted_back counts_again corrected_findings);

# Who is outside the cluster after a failover or switchover, and when that ends. Left among the others, such a server
# would block the next failover, or pass for the master of the replicas below it. Each has an entry:
#   operation, move, since   what retired it, that journal's id, and when
#   moved                    the servers that left the old master
#   keeps_vip                an old master whose host may have the virtual IP
#   by_lease                 an old master whose mysqld its lease has stopped
#   was_to_follow            an old master that a switchover should have attached, and may have failed to
#   was_replica, left_with   a replica that was left behind, and the old master's id
#   was_absent               such a replica that did not answer, so the move has not touched it
#   is_temporary             the failover has opened its new master, and is still moving replicas

# The entries for a closed journal that has a commit, by server id.
sub retired_by ($journal) {
    my ( $old, $new ) = map { $_->{id} } $journal->{old_master}, $journal->{commit}{new_master};
    my @results   = @{ $journal->{outcome}{replicas} // [] };
    my @repointed = map { $_->{id} } grep { !defined $_->{error} && ( $_->{is_repointed} // 1 ) } @results;
    my %absent    = map { $_ => 1 } keys %{ $journal->{absent} // {} };
    my @left      = ( keys %absent, map { $_->{id} } grep { defined $_->{error} } @results );
    my %entry     = (
        operation => $journal->{operation},
        move      => $journal->{id},
        since     => $journal->{ended_at},
        moved     => { map { $_ => 1 } $new, @repointed },
    );
    my $fence = $journal->{commit}{fence} // {};
    my %old   = (
        by_lease      => $fence->{by_lease},
        was_to_follow => $journal->{orig_master_is_new_slave} && $journal->{outcome}{exit_code}
    );
    return {
        ( map { $_ => { %entry, was_replica => 1, left_with => $old, $absent{$_} ? ( was_absent => 1 ) : () } } @left ),
        $old =>
            { %entry, keeps_vip => defined $fence->{keeps_vip} ? 1 : 0, map { $_ => 1 } grep { $old{$_} } keys %old },
    };
}

# Otherwise a switchover has left this old master to the operator.
sub is_wanted_back ($entry) {
    return !!( $entry->{operation} eq 'failover' || $entry->{was_replica} || $entry->{was_to_follow} );
}

# $topology has the retired servers too. A master that comes back may start its old channel by itself, and a replica
# that was left behind finds it by itself. So a server counts only as a replica of one that is not retired, or once a
# server that had left the old master follows it.
sub counts_again ( $topology, $snapshot, $retired, $is_rejoining = 0 ) {
    my $entry = $retired->{ $snapshot->id };
    return !!0 if !$snapshot->is_alive;
    return !!1 if _is_replica_again( $topology, $snapshot, $retired, $is_rejoining );
    return any {
        $_->channel->is_receiving && $entry->{moved}{ $_->id } && !$_->snapshot->is_writable && !$retired->{ $_->id }
    } $topology->replicas_of($snapshot);
}

# For a check that keeps no such list. Where a server that the last move left outside has replicas, the topology alone
# takes it for the master, and its advice would make a second writer.
sub corrected_findings ( $topology, $move, @findings ) {
    my $promoted =
        $move && $move->{commit} && !$move->{is_undone} && $topology->snapshot( $move->{commit}{new_master}{id} );
    return @findings
        if !$promoted || !$promoted->is_alive || !$promoted->is_writable || $topology->channel_within($promoted);
    my $retired = retired_by($move);
    my @posers = grep { $retired->{ $_->id } && $topology->replicas_of($_) && !counts_again( $topology, $_, $retired ) }
        $topology->alive;
    return @findings if !@posers;

    my $cause =
          "it has replicas, but is not the master: the last $move->{operation} promoted "
        . $promoted->label
        . ' and left it outside';
    return (
        map { finding( error => 'left_outside', $_, $cause, 'Keep it read-only, and attach it with masterha_rejoin' ) }
            @posers ), grep {
        $_->code !~ /\A(?:master_read_only|master_down|no_master)\z/
            && ( $_->code ne 'not_a_replica' || $_->host ne $promoted->label )
            } @findings;
}

sub _is_replica_again ( $topology, $snapshot, $retired, $is_rejoining ) {
    my $channel = $topology->channel_within($snapshot) // return !!0;
    my ( $entry, $source ) = ( $retired->{ $snapshot->id }, $topology->source_of($channel) );
    my $is_being_moved = $is_rejoining || $entry->{is_temporary};
    return !!0 if $retired->{ $source->id } || $is_being_moved && !$channel->is_receiving;
    return $channel->receiver_runs && !( $snapshot->is_writable && $entry->{operation} eq 'failover' )
        if !$entry->{was_replica};

    # One that was lost between its CHANGE MASTER and its START is still to be attached.
    return $channel->receiver_runs || !$source->is_alive if $source->id ne ( $entry->{left_with} // q{} );

    # The old master has rejoined. Only as the master, or as a relay that is meant, does it bring this one along.
    return $channel->receiver_runs
        && ( !$source->is_alive || $source->is_writable || $snapshot->config->multi_tier_slave );
}

1;
