package Test::Rebuild;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use JSON::PP            qw(decode_json);
use Test::Cluster::Util qw(slurp wait_for);
use Test::More;
use Test::Rejoin qw(rejoin_command);

our @EXPORT_OK =
    qw(configure is_asked_to_start start_rebuild finish_rebuild rebuild rebuilds leftovers rebuilds_in_history);

# The test is the service manager: the start command only asks it, so the cluster keeps track of each mysqld.

sub _start_request ($server) { return $server->pid_file . '.start' }

sub is_asked_to_start ($server) {
    return unlink $server->local_path( _start_request($server) );
}

# As write_config, with the commands for each server.
sub configure ( $cluster, %given ) {
    for my $server ( $cluster->servers ) {
        $given{ $server->name } = {
            mysqld_stop_command  => sprintf( 'kill $(cat %s)', $server->pid_file ),
            mysqld_start_command => 'touch ' . _start_request($server),
            %{ $given{ $server->name } // {} }
        };
    }
    return $cluster->write_config(%given);
}

sub start_rebuild ( $cluster, $name, @arguments ) {
    return $cluster->spawn( rejoin_command( $cluster, $name, qw(--rebuild --interactive=0), @arguments ) );
}

sub finish_rebuild ( $cluster, $run, $meanwhile = sub () { } ) {
    my $has_ended = sub () {
        my $is_over = !$run->is_running;
        $_->start( wait => 0 ) for grep { !$_->is_running && is_asked_to_start($_) } $cluster->servers;
        $meanwhile->();
        return $is_over;
    };
    wait_for 'the rebuild', $has_ended, $run->timeout;
    $run->finish;
    return $run;
}

sub rebuild ( $cluster, $name, @arguments ) {
    return finish_rebuild( $cluster, start_rebuild( $cluster, $name, @arguments ) );
}

sub rebuilds ( $cluster, $name, $title, @arguments ) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;    ## no critic (ProhibitPackageVars)
    my $run = rebuild( $cluster, $name, @arguments );
    ok( $run->exit == 0 && $run->stderr !~ / at \S+ line \d+/, $title ) ? note $run->stderr : diag $run->stderr;
    return $run;
}

# Copies, old data and the open record.
sub leftovers ( $cluster, $name ) {
    my $server = $cluster->server($name);
    return map { s{.*/|-.*}{}gr } glob( $server->local_path( $server->datadir ) . '/.masterha-rebuild/*-*' ),
        glob( $cluster->workdir . '/app.state/rebuild-*.json' );
}

sub rebuilds_in_history ($cluster) {
    return grep { $_->{operation} eq 'rebuild' }
        map { decode_json( slurp($_) ) } glob $cluster->workdir . '/app.state/history/*.json';
}

1;
