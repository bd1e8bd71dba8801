package MasterHA::Server::Stop;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Error       qw(attempt error_kind fail_on);
use MasterHA::Node::Clock qw(now wait_until);
use MasterHA::Server::PendingAlter;

our @EXPORT_OK = qw(stop_with_applier);

# A STOP that includes the applier, which other sessions can keep from succeeding.

use constant LOCKED_FOR_BACKUP => 3857;

# MySQL refuses it for as long as LOCK INSTANCE FOR BACKUP is held, so it is repeated, up to apply_stall_timeout.
# The STOP is the first of a batch, whose results are returned.
sub stop_with_applier ( $replication, $batch, $timeout ) {
    my ( $server, $start, $error, $lock, @results ) = ( $replication->server, now() );
    my $is_over = sub () {
        $error = attempt {
            @results = $server->batch( $batch, $timeout, sub () { _hurry($replication) } )
        };
        return !!1 if !$error || error_kind($error) ne 'sql' || ( $error->number // 0 ) != LOCKED_FOR_BACKUP;
        $lock //= $server->blockers->backup_lock;
        $server->has_waited( now() - $start, $lock );
        return !!0;
    };
    my $limit = $server->config->apply_stall_timeout;
    fail_on(
        $server->label,
        sprintf(
            'its SQL thread could not be stopped for %g s (apply_stall_timeout), because of %s',
            $limit, $lock->{text}
        ),
        kind => 'blocked'
    ) if !wait_until( $limit, $is_over );
    return $error ? die $error : @results;
}

sub _hurry ($replication) {
    my $server = $replication->server;
    return if !$server->dialect->is_mariadb;
    attempt {
        my $twin = $server->twin->connect(1)->replication( $replication->name );
        MasterHA::Server::PendingAlter->new( replication => $twin )->hurry;
    };
    return;
}

1;
