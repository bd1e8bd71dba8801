package MasterHA::Decision::Lease;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util                 qw(any max);
use MasterHA::Decision::Quorum qw(is_majority voters);

our @EXPORT_OK = qw(lease_seconds runs_out_at can_be_held outlasts_manager why_no_fence why_not_thaw LIFETIME_SECONDS);

use constant {
    INTERVALS     => 3,
    LEAST_SECONDS => 2,

    # For clocks that differ in pace, and for the holder to act.
    DRIFT         => 0.05,
    SLACK_SECONDS => 0.1,

    # A holder that hears nothing from its manager for this long retires, or it would outlive every memory of it.
    LIFETIME_SECONDS => 3600,
};

sub lease_seconds ($ping_interval) {
    return max( INTERVALS * $ping_interval, LEAST_SECONDS );
}

# When the lease has surely run out, unless it is renewed again. $renewed_at is our own last renewal. $heard_at has, by
# id, the latest time at which a voter can have renewed it; one that is missing may do so for ever. The holder may
# have any of the sets of voters.
sub runs_out_at ( $seconds, $renewed_at, $heard_at, @voter_sets ) {
    my @last = map {
        my @times = sort { $b <=> $a } map { $heard_at->{$_} // 9**9**9 } @$_;
        @times ? $times[ $#times / 2 ] : 9**9**9;
    } @voter_sets;
    return max( $renewed_at, @last ) + $seconds * ( 1 + DRIFT ) + SLACK_SECONDS;
}

# Why a lease that a failover has waited out does not keep the master from writing, or undef. $doubt is of that wait.
sub why_no_fence ( $record, $doubt ) {
    return "its lease should have run out, but $doubt" if defined $doubt;
    return undef                                       if $record->{is_armed} || $record->{starts_read_only};
    return 'its lease has run out, but a restart would be writable';
}

# Losing the manager alone must not stop the master, so half of the voters must be able to renew it.
sub can_be_held ( $able, $voters ) {
    return $voters > 0 && 2 * $able >= $voters;
}

# Could a voter with that route renew the lease when the manager's host is lost?
sub outlasts_manager ($route) {
    return !!( $route && !$route->{is_with_manager} );
}

# Why a master that its lease has stopped may not go on, or undef. $topology has it as dead. $move is the last
# promotion, unless we have seen it as the master after that. @rebuilding are snapshots that $topology leaves out.
sub why_not_thaw ( $topology, $id, $connected, $move = undef, @rebuilding ) {
    my ( $master, $promoted ) = ( $topology->master, $move && $move->{commit}{new_master} );
    return "$promoted->{label} has been promoted since" if $promoted   && $promoted->{id} ne $id;
    return _why_not_alone(@rebuilding)                  if @rebuilding && @{ $topology->snapshots } == 1;
    return 'the replicas no longer all follow it'       if !$master || $master->id ne $id || $topology->problems;
    return 'a replica may have been promoted'           if any { $_->looks_promoted } $topology->replicas;
    my @voters = voters( $topology, $connected );
    return is_majority( scalar( grep { $_->is_alive } @voters ), scalar @voters ) ? undef : 'too few replicas answer';
}

# No replica can vouch for it, and their rebuilds wait for it.
sub _why_not_alone (@rebuilding) {
    my ($doubtful) = grep { $_->is_alive ? $_->is_writable : !$_->is_not_running } @rebuilding;
    return $doubtful && $doubtful->label . ' may have been promoted';
}

1;
