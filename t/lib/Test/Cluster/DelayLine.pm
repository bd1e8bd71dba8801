package Test::Cluster::DelayLine;
use v5.26;
use warnings;
use experimental 'signatures';

# A long cable, for kernels without netem: makes two tap devices, and copies frames between them after a delay.

use Fcntl       qw(O_NONBLOCK O_RDWR);
use List::Util  qw(max);
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC);

# From linux/if_tun.h. With offloads, frames hold 64 kB as on a veth, so that bulk data costs few copies.
use constant {
    TUNSETIFF     => 0x400454ca,
    TUNSETOFFLOAD => 0x400454d0,
    TAP_FLAGS     => 0x0002 | 0x1000 | 0x4000,    # IFF_TAP, IFF_NO_PI, IFF_VNET_HDR
    OFFLOADS      => 0x01 | 0x02 | 0x04,          # TUN_F_CSUM, TUN_F_TSO4, TUN_F_TSO6
    LARGEST_FRAME => 70_000,
};

sub main ( $seconds, @names ) {
    my @taps = map { _open_tap($_) } @names;
    my ( $watched, @under_way ) = ('');
    vec( $watched, fileno $_, 1 ) = 1 for @taps;
    setpriority 0, 0, -20;                        # a busy machine must not lengthen the cable
    syswrite STDOUT, "ready\n";
    while (1) {
        select my $ready = $watched, undef, undef, @under_way ? max( 0, $under_way[0][0] - _now() ) : undef;
        for my $end ( 0, 1 ) {
            my $frame;
            push @under_way, [ _now() + $seconds, $taps[ 1 - $end ], "$frame" ]
                while sysread $taps[$end], $frame, LARGEST_FRAME;
            return if !$!{EAGAIN};    # the device has gone with its host
        }
        while ( @under_way && $under_way[0][0] <= _now() ) {
            my ( undef, $tap, $frame ) = ( shift @under_way )->@*;
            syswrite $tap, $frame;
        }
    }
    return;
}

sub _now () { return clock_gettime(CLOCK_MONOTONIC) }

sub _open_tap ($name) {
    sysopen my $tap, '/dev/net/tun', O_RDWR | O_NONBLOCK or die "Cannot open /dev/net/tun: $!\n";
    my $request = pack 'Z16 S x22', $name, TAP_FLAGS;
    ioctl $tap, TUNSETIFF,     $request or die "Cannot make the tap device $name: $!\n";
    ioctl $tap, TUNSETOFFLOAD, OFFLOADS or die "Cannot set the offloads of $name: $!\n";
    return $tap;
}

1;
