package MasterHA::Report::Move;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use JSON::PP                 ();
use MasterHA::Json           qw(decode_bytes);
use MasterHA::Report::Fields qw(as_text flags numbers server_name texts);

our @EXPORT_OK = qw(describe_move move_details);

# What masterha_ctl and HTTP show of the journal of a failover or switchover.
sub describe_move ($entry) {
    my ( $commit, $outcome ) = map { $entry->{$_} // {} } qw(commit outcome);
    my ( $loss, $code ) = ( $commit->{loss} // {}, $outcome->{exit_code} );
    return {
        texts( $entry, qw(id operation reason) ),
        numbers( $entry,   qw(started_at ended_at) ),
        numbers( $outcome, qw(exit_code blocked_ms) ),
        flags( $commit->{fence} // {}, 'is_fenced' ),
        result => !defined $code ? 'unfinished'
        : $outcome->{is_refused} ? 'refused'
        : { 0 => 'completed', 10 => 'partial' }->{$code} // 'failed',
        error       => as_text( $outcome->{error} ),
        old_master  => server_name( $entry->{old_master}  // {} ),
        new_master  => server_name( $commit->{new_master} // {} ),
        loss        => as_text( $loss->{verdict} ),
        loss_reason => as_text( $loss->{reason} ),
        notes       => [ map { as_text($_) } grep { /\b(?:WARN|ERROR):/ } @{ $outcome->{notes} // [] } ],
        left_behind => [
            map { +{ texts( $_, qw(id label error) ) } } grep { defined $_->{error} } @{ $outcome->{replicas} // [] }
        ],
        timeline => [
            map { +{ texts( $_, 'step' ), numbers( $_, 'ms', exists $_->{trips} ? 'trips' : () ) } }
                @{ $outcome->{timeline} // [] }
        ],
    };
}

# The same for event_script, as bytes. Its server is the one that is, or was to be, replaced.
sub move_details ($entry) {
    my $move = describe_move($entry);
    delete @$move{qw(id ended_at)};
    return %{ decode_bytes( JSON::PP->new->utf8->encode($move) ) }, server => $move->{old_master};
}

1;
