package MasterHA::Report::Topology;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';

our @EXPORT_OK = qw(log_checkup log_topology draw_topology describe_server);

# The lines of a health check that people's scripts look for, and the findings.
sub log_checkup ( $log, $checkup ) {
    log_topology( $log, $checkup->topology );
    my %level = ( error => 'error', warning => 'warning', note => 'info' );
    for my $finding ( @{ $checkup->findings } ) {
        my $level = $level{ $finding->severity };
        $log->$level( $finding->text );
    }
    return;
}

sub log_topology ( $log, $topology ) {
    my $master = $topology->master;
    $log->info( 'GTID failover mode = ' . $topology->failover_mode );
    _log_list( $log, 'Dead Servers:',  grep { $_->is_dead } @{ $topology->snapshots } );
    _log_list( $log, 'Alive Servers:', grep { !$_->is_dead } @{ $topology->snapshots } );
    _log_list( $log, 'Alive Slaves:',  $topology->replicas );
    $log->info( 'Current Alive Master: ' . $master->label ) if $master && $master->is_alive;
    $log->raw( "\n" . draw_topology($topology) . "\n" )     if $master;
    return;
}

# $details gives more text for a snapshot and its channel.
sub draw_topology ( $topology, $details = undef ) {
    $details //= sub (@) { q{} };
    my $master = $topology->master;
    return
          _name($master)
        . ' (current master)'
        . $details->( $master, undef ) . "\n"
        . _branches( $topology, $master, $details, q{ }, {} );
}

# What the drawing shows of a server, as plain data.
sub describe_server ( $snapshot, $channel ) {
    return { state => $snapshot->state, error => $snapshot->error } if !$snapshot->is_alive;
    my $is_source = !$channel && $snapshot->is_on('rpl_semi_sync_master_enabled');
    return {
        state     => 'alive',
        version   => $snapshot->version,
        read_only => $snapshot->is_writable                            ? \0 : \1,
        semi_sync => $is_source || $channel && $snapshot->acknowledges ? \1 : \0,
        $channel
        ? (
            lag        => defined $channel->lag ? 0 + $channel->lag : undef,
            delay      => $channel->delay,
            gtid       => $channel->gtid_use     ? \1 : \0,
            io_thread  => $channel->is_receiving ? \1 : \0,
            sql_thread => $channel->applier_runs ? \1 : \0,
            )
        : (),
    };
}

sub _branches ( $topology, $source, $details, $indent, $drawn ) {
    return join q{}, map {
              "$indent+--"
            . _name($_)
            . $details->( $_->snapshot, $_->channel ) . "\n"
            . _branches( $topology, $_, $details, "$indent    ", $drawn )
    } grep { !$drawn->{ $_->id }++ } $topology->replicas_of($source);
}

sub _name ($server) {
    my $node_label = $server->config->node_label;
    return $server->label . ( defined $node_label ? " ($node_label)" : q{} );
}

sub _log_list ( $log, $heading, @servers ) {
    $log->info($heading);
    $log->info( '  ' . $_->label ) for @servers;
    return;
}

1;
