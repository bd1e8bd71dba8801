package MasterHA::Node::Clock;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC);

our @EXPORT_OK = qw(now seconds_left wait_until);

# Time::HiRes's own constant is a function call each time.
use constant MONOTONIC => CLOCK_MONOTONIC;

# Deadlines are points on this clock, which never jumps.
sub now () {
    return clock_gettime(MONOTONIC);
}

sub seconds_left ($deadline) {
    my $remaining = $deadline - now();
    return $remaining > 0 ? $remaining : 0;
}

# Returns the condition's first true value, or undef after $seconds. Polls fast at first, then backs off.
sub wait_until ( $seconds, $condition ) {
    my $start = now();
    my $result;
    until ( $result = $condition->() ) {
        my $waited = now() - $start;
        return undef if $waited >= $seconds;
        Time::HiRes::sleep( $waited > 1 ? 0.05 : 0.001 + $waited / 20 );
    }
    return $result;
}

1;
