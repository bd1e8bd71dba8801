package MasterHA::Cluster::Takeover;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Error qw(attempt error_text);
use MasterHA::Server::Lock;

our @EXPORT_OK = qw(succeed_earlier_manager succeed_fenced_node);

# The sessions of a manager whose host has vanished keep their locks for hours. Where a cluster manager vouches that it
# is gone, we end them; should it be alive after all, it finds its locks gone and stops. This happens only once, at our
# start, and only to sessions that have agreed to it: an operator's switch is never ended.

use constant MANAGER => 'the manager before this one';

# At a manager's start, before it looks at its work dir.
sub succeed_earlier_manager ( $cluster, $may_end_its_locks ) {
    my $mirror = $cluster->state->mirror;
    if ($may_end_its_locks) {
        $cluster->log->warning(
                  'Without mirror_state=1, a manager on another host would know of neither a recent failover '
                . 'nor an unfinished one.' )
            if !$mirror;
        MasterHA::Server::Lock->agree_to_takeover(MANAGER);
        $cluster->log_in_everywhere;
        _end_locks( $cluster, $cluster->survey, MANAGER );
    }

    # An operation that runs from this work dir has caught up already.
    return $mirror && !$cluster->state->is_locked ? $mirror->reconcile : ();
}

# Before a failover that a cluster manager has called for. Either name may be undef.
sub succeed_fenced_node ( $cluster, $dead, $own_node, $fenced_node ) {
    MasterHA::Server::Lock->agree_to_takeover("the node $own_node") if defined $own_node;
    return defined $fenced_node ? _end_locks( $cluster, $cluster->survey( $dead->id ), "the node $fenced_node" ) : ();
}

sub _end_locks ( $cluster, $topology, $alias ) {
    for my $server ( map { $cluster->server( $_->config ) } $topology->alive ) {
        my $error = attempt { _end_locks_on( $server, $alias, $cluster->log ) } or next;
        $cluster->log->warning( "Cannot end the locks of $alias: " . error_text($error) );
    }
    return;
}

sub _end_locks_on ( $server, $alias, $log ) {
    for my $name ( MasterHA::Server::Lock->FAILOVER, MasterHA::Server::Lock->MONITOR ) {
        my $lock = MasterHA::Server::Lock->new( server => $server, name => $name );
        my $id   = $lock->holder_known_as($alias) // next;
        $log->warning( $server->label . ': ending ' . $lock->holder_text . ", by which $alias holds $name." );
        $server->sessions->end($id);
    }
    return;
}

1;
