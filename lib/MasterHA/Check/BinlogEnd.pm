package MasterHA::Check::BinlogEnd;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Decision::BinlogReach qw(gtids_past_end is_past_end owned_gtids);
use MasterHA::Decision::Finding     qw(finding);
use MasterHA::Node::Position        qw(position_text);

our @EXPORT_OK = qw(past_end_findings reset_findings);

# After a reset of the master's binlog, a replica can stay connected, show no lag and get nothing. Its position and its
# GTIDs then pass for caught up, but it has read more than the master has written.

# $server is the master. A replica that is not connected may still show a position in another master's binlog.
sub reset_findings ( $severity, $server, $topology ) {
    my ( $master, @readers ) = ( $topology->master, grep { $_->channel->is_receiving } $topology->replicas );
    my @findings =
        past_end_findings( $severity, $server, $master->binlog_position, map { [ $_, $_->channel->read ] } @readers );
    return @findings ? @findings : _by_gtid( $severity, $server, $master, @readers );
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

# A rotation makes the positions agree again.
sub _by_gtid ( $severity, $server, $master, @readers ) {
    my $is_mysql = $master->flavor eq 'mysql';
    my $own      = $master->variable( $is_mysql ? 'server_uuid' : 'server_id' );
    my $ahead_of = sub ($logged) {
        return grep { !$_->[1]->is_empty }
            map     { [ $_, gtids_past_end( $master->flavor, $own, $_->channel->executed_gtids, $logged ) ] }
            grep    { $is_mysql || $_->channel->gtid_use } @readers;
    };
    return if !$ahead_of->( $master->variable( $is_mysql ? 'gtid_executed' : 'gtid_binlog_state' ) // q{} );

    # As with positions, the master must be asked last.
    my $logged = $is_mysql ? _logged_on_mysql( $server, $own ) : $server->value('@@GLOBAL.gtid_binlog_state');
    return map {
        finding(
            $severity,
            'past_binlog_end',
            $_->[0],
            sprintf(
                "it has the master's own %s, and the master has not: its binlog was reset or cut short, and the two differ",
                $_->[1]->text ),
            'Rebuild one from the other',
            effect   => 'degrades',
            is_alarm => 1
        )
    } $ahead_of->($logged);
}

# A commit that waits for semi-sync has reached replicas, and is still only owned. It is executed next, so that is read last.
sub _logged_on_mysql ( $server, $uuid ) {
    my $owned = owned_gtids( $uuid, $server->value('@@GLOBAL.gtid_owned') );
    return join ',', grep { length } $owned, $server->value('@@GLOBAL.gtid_executed');
}

1;
