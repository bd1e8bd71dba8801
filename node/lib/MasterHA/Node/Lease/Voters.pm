package MasterHA::Node::Lease::Voters;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# The master's contact with its voters. An idle replica sends nothing for half a minute, so we knock at its port; but
# only while its host has a connection to the master, which a failover takes away by stopping its IO thread.

use List::Util            qw(any max);
use MasterHA::Node::Clock qw(now seconds_left);
use MasterHA::Node::Probe::Knock;
use MasterHA::Node::Sockets qw(connections);

use constant {
    # Probes overlap, because a new one gets through a lossy link sooner than TCP's retry.
    PACE_SECONDS  => 0.15,
    PROBE_SECONDS => 1.5,
    POLL_SECONDS  => 0.02,
};

# Each voter is { host, port, address }: where it listens, and where it replicates from. One without them cannot be heard.
# It takes half of them to renew the lease, or one that is_enough.
sub new ( $class, $voters, $master_port ) {
    return bless {
        voters  => [ map { +{ %$_, heard_at => -9**9 } } @$voters ],
        port    => $master_port,
        probes  => [],
        next_at => 0
        },
        $class;
}

# The socket stays open until the replica has closed its end. That leaves the trace which a failover looks for there.
sub probe ( $class, $voter ) {
    return MasterHA::Node::Probe::Knock->start( $voter->%{qw(host port)}, timeout => PROBE_SECONDS, keep_open => 1 );
}

# A connection that mysqld has not accepted has no inode.
sub connected_addresses ( $class, $port ) {
    return {
        map  { $_->{peer_address} => 1 }
        grep { $_->{port} == $port && $_->{state} eq 'open' && $_->{inode} } connections($port)
    };
}

sub enough_are_connected ($self) {
    my $is_connected = $self->connected_addresses( $self->{port} );
    my @connected    = grep { $is_connected->{ $_->{address} // q{} } } $self->{voters}->@*;
    return 2 * @connected >= $self->{voters}->@* || any { $_->{is_enough} } @connected;
}

sub enough_were_heard_at ($self) {
    my @times = sort { $b <=> $a } map { $_->{heard_at} } $self->{voters}->@*;
    return max( $times[ $#times / 2 ], map { $_->{heard_at} } grep { $_->{is_enough} } $self->{voters}->@* );
}

sub advance ( $self, $is_needed ) {
    for my $probe ( grep { !$_->{is_done} && $_->{knock}->is_ready } $self->{probes}->@* ) {
        $probe->{is_done} = 1;
        next                                     if $probe->{knock}->answer->{answer} ne 'alive';
        $probe->{voter}{heard_at} = $probe->{at} if $probe->{at} > $probe->{voter}{heard_at};
        undef $is_needed;
    }
    $self->{probes} =
        [ grep { !$_->{is_done} || now() - $_->{at} < PROBE_SECONDS && !$_->{knock}->was_closed } $self->{probes}->@* ];
    return if !$is_needed || seconds_left( $self->{next_at} );

    my ( $at, $is_connected ) = ( now(), $self->connected_addresses( $self->{port} ) );
    push $self->{probes}->@*, map { +{ voter => $_, at => $at, knock => $self->probe($_) } }
        grep { $is_connected->{ $_->{address} // q{} } } $self->{voters}->@*;
    $self->{next_at} = now() + PACE_SECONDS;
    return;
}

sub rest_seconds ( $self, $until_needed ) {
    return $self->{probes}->@* ? POLL_SECONDS : $until_needed || seconds_left( $self->{next_at} );
}

1;
