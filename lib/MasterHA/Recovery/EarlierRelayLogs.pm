package MasterHA::Recovery::EarlierRelayLogs;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Decision::Coverage qw(is_before);
use MasterHA::Error              qw(attempt error_text);
use MasterHA::Node::Position     qw(position_text);

our @EXPORT_OK = qw(read_earlier_relay_logs);

# A replica that has restarted may have set aside relay logs that hold the only copy. They extend the tail.

sub read_earlier_relay_logs ( $tail, $replica ) {
    my ( $relay_logs, @ends ) = ( $replica->relay_logs );
    return if defined $relay_logs->why_unreachable;

    # One that has connected again does not show its restart, so where the binlog has failed us, all at hand are asked.
    return if !$replica->has_restarted && ( $tail->is_whole || !$relay_logs->is_at_hand );
    my $error = attempt {
        @ends = grep { $_->{position} } $relay_logs->ends( $relay_logs->logs );
        $tail->raise_to( $relay_logs->start ) if @ends && !$tail->end && $tail->allows_gaps;
    };
    $tail->log->warning( 'Cannot read ' . $relay_logs->label . ': ' . error_text($error) )
        if $error && $replica->has_restarted;
    _extend( $tail, $replica, $_ ) for $tail->end ? reverse @ends : ();
    return;
}

sub _extend ( $tail, $replica, $end ) {
    return if !is_before( $tail->end, $end->{position} );
    my $relay_logs = $replica->relay_logs;
    my $problem = $tail->extend_from( $relay_logs, logs => { %{ $relay_logs->logs }, last_file => $end->{last_file} } );
    return if !is_before( $tail->end, $end->{position} );
    return $tail->log->warning(
        sprintf '%s had received up to %s before it restarted, but not all of that can be read: %s',
        $replica->label,
        position_text( $end->{position} ),
        $problem // 'its relay logs leave something out'
    );
}

1;
