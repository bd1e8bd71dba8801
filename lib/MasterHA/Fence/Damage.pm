package MasterHA::Fence::Damage;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Decision::CrashDamage qw(crash_damage);
use MasterHA::Decision::Reopening   qw(lost_in_crash);
use MasterHA::Error                 qw(or_undef);

our @EXPORT_OK = qw(damage_of);

# Has a master that has restarted lost commits which its replicas have? Returns what lost_in_crash does.
# $facts are from before the restart, as Fence::Arming has them.
sub damage_of ( $cluster, $topology, $facts ) {
    my $master = $topology->master;
    my %case   = (
        record      => 'binlog',
        flush_log   => [ grep { defined } $facts->{flush_log},   $master->variable('innodb_flush_log_at_trx_commit') ],
        sync_binlog => [ grep { defined } $facts->{sync_binlog}, $master->variable('sync_binlog') ],
    );
    return undef if $master->is_writable || !$topology->replicas && !$topology->absent || !crash_damage(%case);

    my $binlog  = $cluster->server( $master->config )->binlog;
    my %request = (
        logs  => { kind => 'binlog', dirs => [ $master->binlog_dir ], stem => $master->binlog_stem },
        since => $binlog->clock - $master->variable('uptime') - 1
    );
    my $crash = or_undef { $cluster->host( $master->config )->call( find_crash => \%request ) };
    return lost_in_crash( $topology, [ $binlog->file_ends ], %case, %{ $crash // {} } );
}

1;
