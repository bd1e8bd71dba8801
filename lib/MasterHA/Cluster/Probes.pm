package MasterHA::Cluster::Probes;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util            qw(any first);
use MasterHA::Node::Clock qw(now seconds_left wait_until);
use MasterHA::Node::Probe::Knock;
use MasterHA::Server::Wait qw(do_job);

our @EXPORT_OK = qw(probe_all);

# Asks servers at once whether they answer. TCP repeats a lost first packet only after a second, so on a lossy link one
# try would take a live server for dead. Further tries start until one has connected.

use constant PACE_SECONDS => 0.1;

# Each target is [ config, seconds ]. Returns their answers, as Knock gives them.
sub probe_all (@targets) {
    my @probes = map { +{ config => $_->[0], seconds => $_->[1], deadline => now() + $_->[1], tries => [] } } @targets;
    my $job_from = now() + PACE_SECONDS;
    wait_until(
        9**9**9,
        sub () {
            !grep( { !( $_->{answer} //= _advance($_) ) } @probes ) || !seconds_left($job_from) && do_job();
        }
    );
    return map { $_->{answer} // { answer => 'dead', detail => 'it has not answered yet' } } @probes;
}

sub _advance ($probe) {
    my ( $tries, $config ) = @$probe{qw(tries config)};
    my $ended = first { $_->is_ready } @$tries;
    return $ended->answer if $ended;
    return undef          if seconds_left( $probe->{next_try} // 0 ) || any { $_->is_connected } @$tries;

    my $seconds = @$tries ? seconds_left( $probe->{deadline} ) : $probe->{seconds};
    return undef if @$tries && $seconds < PACE_SECONDS / 2;
    push @$tries,
        MasterHA::Node::Probe::Knock->start( host => $config->ip, port => $config->port, timeout => $seconds );
    $probe->{next_try} = now() + PACE_SECONDS;
    return $tries->[-1]->is_ready ? $tries->[-1]->answer : undef;
}

1;
