package Test::Faults::Repair;
use v5.26;
use Moo;
use experimental 'signatures';

# The operator's part after a round: gets every server back under the master.

use Test::Interrupt;

has [qw(cluster plan master count)] => ( is => 'ro', required => 1 );

# Returns what went wrong, and the servers that have rightly been refused.
sub rejoin ( $self, @servers ) {
    my ( @problems, @diverged );
    for my $server (@servers) {
        my $extra   = $self->_extra_transactions($server);
        my @command = ( 'masterha_rejoin', '--host=' . $server->hostname, '--port=' . $server->port );
        my $point   = $self->plan->includes('manager_kill') && 1 + $self->plan->statement % 6;
        my $run = $self->cluster->run( @command, $point ? { env => Test::Interrupt::env( statement => $point ) } : () );
        $run = $self->cluster->run(@command) if $run->exit == 137;
        $self->count->( $run->exit ? 'refused rejoins' : 'rejoins' );
        push @diverged, $server if $run->exit;
        push @problems, $server->name . " was rejoined with $extra transactions that the master lacks"
            if $extra && !$run->exit;
        push @problems, $server->name . ' was not rejoined, although the master has all that it has'
            if !$extra && $run->exit;
    }
    return \@problems, \@diverged;
}

# A commit that waits for semi-sync is in the binlog, but not visible yet. Any other open transaction is in neither.
sub _extra_transactions ( $self, $server ) {
    my $ids     = 'SELECT DISTINCT id FROM app.ledger';
    my %is_kept = map { $_ => 1 } $self->master->column($ids);
    my $session = $server->connect;
    $session->do('SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED')
        if grep { ( $_->{State} // '' ) =~ /semi-sync ACK/ } $server->rows('SHOW PROCESSLIST');
    return scalar grep { !$is_kept{$_} } $session->selectcol_arrayref($ids)->@*;
}

# With the tables emptied, a rebuild needs no copy of the data.
sub empty_and_rebuild ( $self, @servers ) {
    my @truncations = map { "TRUNCATE app.$_" } qw(ledger marker);
    $self->master->sql($_) for @truncations;
    $self->cluster->ledger->clear;
    for my $server (@servers) {
        unlink $server->local_path( $server->fence_file );
        $server->crash->start->sql('SET GLOBAL read_only = 1');
        $server->reset_replica if $server->replica_status;
        $server->sql_unlogged(@truncations);
        $self->_adopt_gtids($server);
        $server->change_source( $self->master );
    }
    return $self->cluster->catch_up;
}

sub _adopt_gtids ( $self, $server ) {
    my $gtids = $self->master->gtid_executed;
    $server->sql( $server->build->name =~ /8[.]4|9[.]/ ? 'RESET BINARY LOGS AND GTIDS' : 'RESET MASTER' );
    return if !length $gtids;
    return $server->sql( 'SET GLOBAL ' . ( $server->is_mariadb ? 'gtid_slave_pos' : 'gtid_purged' ) . ' = ?', $gtids );
}

1;
