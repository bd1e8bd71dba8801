package MasterHA::Report::Transfer;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Node::Clock qw(now);

our @EXPORT_OK = qw(transfer_reporter transfer_text);

use constant REPORT_SECONDS => 2;

# For a request's on_progress: logs now and then how far $file has been read or written. $total may be undef.
sub transfer_reporter ( $log, $what, $file, $total ) {
    my ( $started, $reported ) = ( now() ) x 2;
    return sub (@) {
        return if now() - $reported < REPORT_SECONDS;
        $reported = now();
        return $log->info( "$what: " . transfer_text( -s $file || 0, $total, $reported - $started ) );
    };
}

sub transfer_text ( $bytes, $total, $seconds ) {
    my $text = sprintf '%.0f MB at %.0f MB/s', $bytes / 1e6, $bytes / 1e6 / $seconds;
    return $text if !$bytes || ( $total // 0 ) <= $bytes;
    return sprintf '%s, %.0f MB to go, about %.0f s', $text, ( $total - $bytes ) / 1e6,
        ( $total / $bytes - 1 ) * $seconds;
}

1;
