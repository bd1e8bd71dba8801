package MasterHA::Http::Metrics;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util qw(first pairkeys pairmap sum0);

our @EXPORT_OK = qw(metrics_of metrics_text);

# Prometheus's text format. All are gauges. What is unknown is left out, and so are the servers of a stale view.

my @HELP = (
    manager_up                   => 'Whether a manager runs.',
    view_fresh                   => 'Whether the manager has pinged the master recently.',
    manager_status               => q{The manager's status, in the label.},
    paused                       => 'Whether failover is paused.',
    can_fail_over                => 'Whether the manager could fail over now.',
    readiness                    => 'The same in three answers: 1 for the one that holds, of yes, degraded and no.',
    has_writer                   => 'Whether a server is known to take writes.',
    writers                      => 'How many servers have read_only off.',
    semi_sync                    => 'Whether commits on the master wait for a semi-sync replica.',
    protection                   => 'Whether that protection against loss or two writers is in place.',
    obstacles                    => 'Reasons why the manager could not fail over now.',
    handicaps                    => 'Reasons why a failover would be late or incomplete.',
    warnings                     => 'Warnings of the latest check.',
    alarms                       => 'Alarms: writes or commits are at risk already.',
    move_unfinished              => 'Whether a failover or switchover is under way, or was interrupted.',
    last_ping_timestamp_seconds  => 'When the master last answered a ping.',
    last_check_timestamp_seconds => 'When all servers were last looked at.',
    server_info                  => q{A server's role, source and version, in the labels.},
    server_up                    => 'Whether the server answers queries.',
    server_writable              => 'Whether the server has read_only off.',
    server_downtime              => 'Whether the server is expected to be away.',
    replica_receiving            => q{Whether the replica's IO thread is connected.},
    replica_applying             => q{Whether the replica's SQL thread runs.},
    replica_lag_seconds          => 'How far the replica is behind its source.',
    replica_delay_seconds        => 'How far the replica is meant to stay behind.',
    last_move_timestamp_seconds  => 'When the latest failover, and the latest switchover, ended.',
    last_move_duration_seconds   => 'How long its steps took.',
    last_move_exit_code          => 'Its exit code: 0 completed, 10 partial, 1 failed.',
    last_failover_loss           => q{The latest failover's loss verdict, in the label.},
    last_failover_fenced         => 'Whether the latest failover fenced the old master.',
);
my %HELP = @HELP;

# One cluster's lines, by metric.
sub metrics_of ($status) {
    my %lines;
    for my $sample ( _of_manager($status), _of_writes($status), _of_servers($status), _of_moves( $status->{moves} ) ) {
        my ( $name, $value, @labels ) = @$sample;
        next if !defined $value;
        my $labels = join ',', pairmap { qq{$a="} . _escaped( $b // q{} ) . q{"} } app => $status->{app}, @labels;
        $lines{$name} .= "masterha_$name\{$labels} " . ( 0 + $value ) . "\n";
    }
    return \%lines;
}

# The format wants each metric's lines together.
sub metrics_text (@clusters) {
    my $text = q{};
    for my $name ( pairkeys @HELP ) {
        my $lines = join q{}, map { $_->{$name} // () } @clusters;
        $text .= "# HELP masterha_$name $HELP{$name}\n# TYPE masterha_$name gauge\n$lines" if length $lines;
    }
    return $text;
}

sub _of_manager ($status) {
    return (
        [ manager_up                   => $status->{is_running} ],
        [ view_fresh                   => $status->{is_stale} ? 0 : 1 ],
        [ manager_status               => 1, status => $status->{status} ],
        [ paused                       => $status->{paused}     ? 1 : 0 ],
        [ has_writer                   => $status->{writer}     ? 1 : 0 ],
        [ move_unfinished              => $status->{unfinished} ? 1 : 0 ],
        [ can_fail_over                => $status->{can_fail_over} ],
        [ last_ping_timestamp_seconds  => $status->{pinged_at} ],
        [ last_check_timestamp_seconds => $status->{checked_at} ],
        ( map { [ readiness => $status->{readiness} eq $_ ? 1 : 0, answer => $_ ] } qw(yes degraded no) ),
        map { [ $_ => scalar @{ $status->{$_} } ] } qw(obstacles handicaps warnings alarms),
    );
}

sub _of_writes ($status) {
    my $writers = $status->{writers};
    return [ writers => $writers->{count} eq 'unknown' ? undef : scalar @{ $writers->{names} } ],
        $status->{is_stale}
        ? ()
        : (
        [ semi_sync => $status->{semi_sync} ],
        map { [ protection => $_->{available}, name => $_->{name}, against => $_->{against} ] }
            @{ $status->{protections} }
        );
}

sub _of_servers ($status) {
    return if $status->{is_stale};
    return map { _of_server($_) } @{ $status->{servers} };
}

sub _of_server ($server) {
    my @samples = (
        [ server_info     => 1, map { $_ => $server->{$_} } qw(role source version) ],
        [ server_up       => $server->{state} eq 'unknown' ? undef : $server->{state} eq 'alive' ? 1 : 0 ],
        [ server_writable => $server->{is_writable} ],
        [ server_downtime => $server->{downtime} ? 1 : 0 ],
    );
    push @samples, [ replica_receiving => $server->{is_receiving} ], [ replica_applying => $server->{is_applying} ],
        [ replica_lag_seconds => $server->{lag} ], [ replica_delay_seconds => $server->{delay} // 0 ]
        if $server->{role} eq 'replica';
    return map { [ @$_[ 0, 1 ], server => $server->{name}, @$_[ 2 .. $#$_ ] ] } @samples;
}

sub _of_moves ($moves) {
    my @samples;
    for my $operation (qw(failover switchover)) {
        my $move    = first { $_->{operation} eq $operation && $_->{result} ne 'refused' } @$moves or next;
        my $seconds = sum0( map { $_->{ms} } @{ $move->{timeline} } ) / 1000;
        push @samples, map { [ @$_, operation => $operation ] } [ last_move_timestamp_seconds => $move->{ended_at} ],
            [ last_move_duration_seconds => $seconds || undef ], [ last_move_exit_code => $move->{exit_code} ];
        push @samples, [ last_failover_loss => 1, verdict => $move->{loss} ],
            [ last_failover_fenced => $move->{is_fenced} ]
            if $operation eq 'failover' && defined $move->{loss};
    }
    return @samples;
}

sub _escaped ($text) {
    return $text =~ s/([\\"])/\\$1/gr =~ s/\n/\\n/gr;
}

1;
