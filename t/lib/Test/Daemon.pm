package Test::Daemon;
use v5.26;
use warnings;
use experimental 'signatures';

# Looks at a running manager as its users do.

use Exporter 'import';
use JSON::PP            qw(decode_json);
use Test::Cluster::Util qw(eventually wait_for);

our @EXPORT_OK =
    qw(ctl ctl_json view_of wait_for_view wait_for_two_pings monitors role_of id_of says obstacles_of is_monitored soon);

sub ctl ( $cluster, @arguments ) {
    return $cluster->run( 'masterha_ctl', @arguments );
}

sub ctl_json ( $cluster, @arguments ) {
    return decode_json( ctl( $cluster, @arguments, '--format=json' )->stdout );
}

# Cheaper than the command, for waiting.
sub view_of ( $cluster, $app = 'app' ) {
    require MasterHA::State;
    require MasterHA::Report::View;
    my $state = MasterHA::State->new( workdir => $cluster->workdir, app => $app );
    return MasterHA::Report::View->new( state => $state )->read;
}

# The second begins after this call, so all that follows the first has been done.
sub wait_for_two_pings ($cluster) {
    for ( 1 .. 2 ) {
        my $last = view_of($cluster)->{pinged_at};
        wait_for_view( $cluster, 'a ping', sub { $_->{pinged_at} > $last + 0.25 } );
    }
    return;
}

# $condition finds the view in $_.
sub wait_for_view ( $cluster, $what, $condition, $app = 'app' ) {
    return wait_for $what, sub { local $_ = view_of( $cluster, $app ); $_ && $condition->() && $_ }, 20;
}

sub monitors ( $cluster, $server ) {
    return wait_for_view(
        $cluster,
        'the monitoring of ' . $server->name,
        sub { $_->{status} eq 'PING_OK' && $_->{is_running} && ( $_->{writer} // q{} ) eq id_of($server) }
    );
}

sub soon ($condition) {
    return eventually( $condition, 20 );
}

sub id_of ($server) {
    return $server->ip . ':' . $server->port;
}

sub role_of ( $view, $server ) {
    my ($row) = grep { $_->{id} eq id_of($server) } @{ $view->{servers} };
    return $row ? $row->{role} : q{none};
}

sub obstacles_of ($view) {
    return join ' ', sort map { $_->{code} } @{ $view->{obstacles} };
}

sub is_monitored ($server) {
    return $server->value(q{SELECT IS_USED_LOCK('MHA_Master_High_Availability_Monitor')}) ? 1 : 0;
}

# True once the log has gained $pattern since $action began.
sub says ( $cluster, $pattern, $action ) {
    my $start = length $cluster->log;
    $action->();
    return soon( sub { substr( $cluster->log, $start ) =~ $pattern } );
}

1;
