package MasterHA::Report::Columns;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util                qw(max pairkeys pairvalues);
use MasterHA::Report::Wording qw(headline not_replicating outlook readiness said span tone_in);

our @EXPORT_OK = qw(server_table cluster_table condition);

# The tables of masterha_ctl and of the status page: { titles, rows }. A cell is { tone, text }; most have no tone.

use constant LATE_SECONDS => 30;

my @SERVER = (
    Server => sub ( $, $server ) { $server->{name} },
    Role   =>
        sub ( $, $server ) { { retired => 'left out', other => 'outside' }->{ $server->{role} } // $server->{role} },
    State       => \&condition,
    Position    => sub ( $, $server ) { $server->{position} },
    Lag         => sub ( $, $server ) { _lag($server) },
    'Semi-sync' => sub ( $, $server ) { _semi_sync( $server->{semi_sync} ) },
    Version     => sub ( $, $server ) { $server->{version} && $server->{version} =~ s/\A[\d.]+(?:-MariaDB)?\K.*//sr },
    Site        => sub ( $, $server ) { $server->{site} },
    Next        => \&_next,
);

my @CLUSTER = (
    Cluster     => sub ($status) { $status->{app} },
    Service     => \&headline,
    Failover    => \&readiness,
    Replicas    => \&_replicas,
    'Worst lag' => \&_worst_lag,
);

sub server_table ($status) {
    return _table( \@SERVER, map { [ $status, $_ ] } @{ $status->{servers} } );
}

sub cluster_table (@statuses) {
    return _table( \@CLUSTER, map { [$_] } @statuses );
}

sub condition ( $status, $server ) {
    return said( bad => 'not answering' )
        if $server->{role} eq 'master' && $server->{state} eq 'alive' && $status->{status} =~ /\APING_FAIL/;
    my ( $tone, $text ) = _condition( $status, $server );
    ( $tone, $text ) = ( $server->{is_writable} ? $tone : 'idle', "$text, in downtime" ) if $server->{downtime};
    $tone = 'idle' if $status->{writers}{count} eq 'unknown' && $server->{state} eq 'alive';
    return said( tone_in( $status, $tone ), $text );
}

sub _table ( $columns, @subjects ) {
    my @rows;
    for my $subject (@subjects) {
        push @rows, [ map { ref ? $_ : said( q{}, $_ // '-' ) } map { scalar $_->(@$subject) } pairvalues @$columns ];
    }
    return { titles => [ pairkeys @$columns ], rows => \@rows };
}

sub _condition ( $status, $server ) {
    my ( $state, $role ) = @$server{qw(state role)};
    return warn => 'rebuilding'        if $server->{is_rebuilding} && !$server->{is_writable};
    return idle => 'not seen yet'      if $state eq 'unknown';
    return bad  => 'down'              if $state eq 'dead';
    return bad  => 'refuses the login' if $state eq 'refusing';
    return $role eq 'master' && $status->{writers}{count} ne 'two' ? 'good' : 'bad', 'writable'
        if $server->{is_writable};
    return $role eq 'master' ? 'bad' : 'warn', 'read-only' if $role ne 'replica';
    return bad => 'not replicating' if !$server->{is_receiving} && !$server->{is_applying};
    return bad => 'not receiving'   if !$server->{is_receiving};
    return bad => 'not applying'    if !$server->{is_applying};
    my $source = $server->{source} // $server->{source_address};
    return good => $source eq ( $status->{master} // q{} ) ? 'replicating' : "replicating from $source";
}

sub _lag ($server) {
    my ( $lag, $delay ) = ( $server->{lag}, $server->{delay} // 0 );
    return undef                     if $server->{role} ne 'replica' || $server->{state} ne 'alive';
    return said( warn => 'unknown' ) if !defined $lag;
    return said( $lag - $delay > LATE_SECONDS ? 'warn' : q{}, span($lag) . ( $delay ? ', delayed' : q{} ) );
}

sub _semi_sync ($state) {
    return ( $state // q{} ) eq 'fallen_back' ? said( warn => 'fallen back' ) : $state;
}

sub _next ( $status, $server ) {
    return ( () = outlook($status) )
        && ( $status->{if_master_died}{new_master} // q{} ) eq $server->{name} ? 'next' : undef;
}

sub _replicas ($status) {
    my @others  = grep { $_->{role} ne 'master' } @{ $status->{servers} };
    my $working = @others - not_replicating($status);
    return undef if $status->{writers}{count} eq 'unknown';
    return said( $working < @others ? 'warn' : q{}, "$working of " . @others );
}

# Beyond any delay that is meant.
sub _worst_lag ($status) {
    my $lag = max map { $_->{lag} - ( $_->{delay} // 0 ) } grep { defined $_->{lag} } @{ $status->{servers} };
    return defined $lag && !$status->{is_stale} ? said( $lag > LATE_SECONDS ? 'warn' : q{}, span($lag) ) : undef;
}

1;
