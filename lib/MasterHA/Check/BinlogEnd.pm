package MasterHA::Check::BinlogEnd;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Decision::BinlogReach qw(is_past_end);
use MasterHA::Decision::Finding     qw(finding);
use MasterHA::Node::Position        qw(position_text);

our @EXPORT_OK = qw(past_end_findings readers_in);

# After a reset of the master's binlog, a replica can stay connected, show no lag and get nothing. Its position and its
# GTIDs then pass for caught up, but it has read more than the master has written.

# One that is not connected may still show a position in another master's binlog.
sub readers_in ($topology) {
    return map { [ $_, $_->channel->read ] } grep { $_->channel->is_receiving } $topology->replicas;
}

# $end is where the binlog of $master, a Server, ended at some time; each of @readers is [ server, position read ].
sub past_end_findings ( $severity, $master, $end, @readers ) {
    @readers = grep { is_past_end( $_->[1], $end ) } @readers or return;

    # Only an end that was read after their positions proves anything.
    $end = $master->binlog_position;
    return map {
        finding(
            $severity,
            'past_binlog_end',
            $_->[0],
            sprintf(
                "it has read up to %s, but the master's binlog ends at %s: that was reset, and it lacks the commits since",
                map { position_text($_) } $_->[1], $end
            ),
            'Rebuild it',
            effect => 'degrades'
        )
    } grep { is_past_end( $_->[1], $end ) } @readers;
}

1;
