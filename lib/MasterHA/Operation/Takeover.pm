package MasterHA::Operation::Takeover;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Error qw(attempt error_text);
use MasterHA::Server::Lock;
use MasterHA::Server::Sessions;

our @EXPORT_OK = qw(succeed_earlier_manager);

# At a manager's start, before it looks at its work dir.
sub succeed_earlier_manager ( $cluster, $may_end_its_locks ) {
    my $mirror = $cluster->state->mirror;
    if ($may_end_its_locks) {
        $cluster->log->warning( 'Without mirror_state=1, a manager on another host would know neither the flap guard '
                . 'nor an unfinished failover.' )
            if !$mirror;
        $cluster->log_in_everywhere;
        _end_locks($cluster);
    }

    # An operation that runs from this work dir has caught up already.
    return $mirror && !$cluster->state->is_locked ? $mirror->reconcile : ();
}

# For a manager that a cluster manager has started in place of another. The sessions of one whose host has vanished
# keep their locks for hours, so we end them. Should it be alive after all, it finds its locks gone and stops.
# Only once, at the start, and only sessions that have agreed to it: an operator's switch is never ended.
sub _end_locks ($cluster) {
    MasterHA::Server::Lock->agree_to_takeover;
    for my $server ( map { $cluster->server( $_->config ) } $cluster->survey->alive ) {
        my $error = attempt { _end_predecessor( $cluster->log, $server ) };
        $cluster->log->warning( 'Cannot end the locks of the manager before this one: ' . error_text($error) )
            if $error;
    }
    return;
}

sub _end_predecessor ( $log, $server ) {
    for my $name ( MasterHA::Server::Lock->FAILOVER, MasterHA::Server::Lock->MONITOR ) {
        my $lock = MasterHA::Server::Lock->new( server => $server, name => $name );
        my $id   = $lock->holder_that_agreed // next;
        $log->warning(
            $server->label . ': ending ' . $lock->holder_text . ", by which the manager before this one holds $name." );
        MasterHA::Server::Sessions->new( server => $server )->end($id);
    }
    return;
}

1;
