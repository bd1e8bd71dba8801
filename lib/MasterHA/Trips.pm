package MasterHA::Trips;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';

our @EXPORT_OK = qw(trips_so_far count_trips from_trip);

# Counts the round trips that this process has waited for one after the other. Questions that were under way together
# count once, so the count times the network's round trip is the time that the network costs.

my $count = 0;

sub trips_so_far () {
    return $count;
}

# An answer has been taken. $asked_at is the count when its question left.
sub count_trips ( $asked_at, $trips = 1 ) {
    $count = $asked_at + $trips if $asked_at + $trips > $count;
    return;
}

# Runs $work as if it had begun at that count: beside other work, or in place of an earlier look at the same thing.
sub from_trip ( $start, $work ) {
    my $before = $count;
    $count = $start;
    my $result;
    my $is_done = eval { $result = $work->(); 1 };
    count_trips( $before, 0 );
    return $is_done ? $result : die $@;
}

1;
