package MasterHA::Check::StuckCommits;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Decision::Finding qw(finding);
use MasterHA::Error             qw(attempt);

our @EXPORT_OK = qw(stuck_commits);

use constant { FULL_BYTES => 1 << 20, ANSWER_SECONDS => 1 };

# An ACK is not repeated (MySQL's bug 104015), and 5.7.20 misses some over TLS. We do not switch semi-sync ourselves,
# since other commits would slip through.
use constant LOST_ACK =>
    '. If one is receiving, the master has missed its answer: turn semi-sync off and on again there';

# The alarm for a master that answers and cannot commit, with the cause as far as it shows.
# $semi_sync is its status, if it has any; $dir is that of its binlog.
sub stuck_commits ( $cluster, $config, $semi_sync, $dir ) {
    my @texts =
        $semi_sync && $semi_sync->{waiting}
        ? (
        "semi-sync blocks every commit: no replica acknowledges ($semi_sync->{acknowledgers} attached)",
        'Get a semi-sync replica receiving again. Turning semi-sync off releases the commits, without that protection'
            . ( $semi_sync->{acknowledgers} ? LOST_ACK : q{} )
        )
        : _is_full( $cluster->host($config), $dir )
        ? ( "the disk of its binlog ($dir) is full, so every commit waits", 'Make room there' )
        : (
        'its binlog stays locked, so every commit waits',
        'See its error log, and whether its disk is full or stalled'
        );
    return finding( warning => 'commits_stuck', $config, @texts, is_alarm => 1 );
}

sub _is_full ( $host, $dir ) {
    my $answer;
    attempt { $answer = $host->call( free_space => { dir => $dir }, timeout => ANSWER_SECONDS ) }
    if defined $dir && $host->is_open;
    return $answer  && ( $answer->{free_bytes} // FULL_BYTES ) < FULL_BYTES;
}

1;
