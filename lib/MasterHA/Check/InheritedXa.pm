package MasterHA::Check::InheritedXa;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Decision::Finding qw(finding);
use MasterHA::Error             qw(or_undef);
use MasterHA::State::Journal;

our @EXPORT_OK = qw(unended_xa);

# Alarms for the XA transactions that the master took over in its failover, and has ended without telling its replicas.
sub unended_xa ( $cluster, $topology ) {
    my $master = $topology->master;
    return if !$master || !$master->is_alive || $master->logs_end_of_inherited_xa;
    my $prepared_on = sub ($server) {
        or_undef { [ $cluster->server( $server->config )->xa->prepared ] }
    };
    my @holders = grep { @{ $_->[1] } } map { [ $_, $prepared_on->($_) // [] ] }
        grep { $topology->channel_within($_) && $_->id ne $master->id } $topology->alive
        or return;

    my $move     = or_undef { MasterHA::State::Journal->last_move( $cluster->state ) } or return;
    my %is_ended = map { $_ => 1 } @{ $move->{prepared_xa} // [] };
    delete @is_ended{ @{ $prepared_on->($master) // return } };
    return map {
        _alarm( $_->[0], grep { $is_ended{$_} } @{ $_->[1] } )
    } @holders;
}

sub _alarm ( $replica, @ids ) {
    return if !@ids;
    return finding(
        warning => 'xa_not_ended',
        $replica,
        'the master has ended XA transactions without logging that, and here they are still prepared: '
            . join( '; ', @ids ),
        'End each as on the master, with sql_log_bin=0. log_slave_updates=ON prevents this',
        is_alarm => 1
    );
}

1;
