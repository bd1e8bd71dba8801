package Test::DropIn;
use v5.26;
use warnings;
use experimental 'signatures';

# For tests that call the commands as users' scripts do.

use Exporter 'import';
use JSON::PP            qw(decode_json);
use Test::Cluster::Util qw(give_up);
use Test::More;

our @EXPORT_OK = qw(label checked findings_of has_findings cause_of add_address host_files);

sub label ( $cluster, $name ) {
    my $server = $cluster->server($name);
    return sprintf '%s(%s:%d)', $server->hostname, $server->ip, $server->port;
}

# What masterha_check_repl says as JSON, with its exit code as `exit`.
sub checked ( $cluster, @arguments ) {
    my $run  = $cluster->run( 'masterha_check_repl', '--format=json', @arguments );
    my $data = eval { decode_json( $run->stdout ) } // give_up( "masterha_check_repl printed no JSON:\n" . $run->log );
    give_up( "masterha_check_repl printed a Perl warning:\n" . $run->stderr ) if $run->stderr =~ / at \S+ line \d+/;
    return { %$data, exit => $run->exit };
}

# Sorted, each as 'SEVERITY CODE SERVER'.
sub findings_of ( $cluster, $check ) {
    my %name = map { label( $cluster, $_->name ) => $_->name } $cluster->servers;
    my @findings =
        sort map { join ' ', @$_{qw(severity code)}, $_->{host} ? $name{ $_->{host} } // $_->{host} =~ s/[(].*//r : () }
        @{ $check->{findings} };
    return @findings;
}

# Runs the check, and expects exactly these errors and warnings, with the exit code that they imply. Returns its JSON.
sub has_findings ( $cluster, $expected, $name, @arguments ) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;    ## no critic (ProhibitPackageVars)
    my $check = checked( $cluster, @arguments );
    my @found = grep { !/\Anote / } findings_of( $cluster, $check );

    # On loopback all servers share the manager's machine, so there is never a witness.
    @found = grep { !/no_witness/ } @found if !$cluster->can_partition && !grep { /no_witness/ } @$expected;
    my $exit = grep( { /\Aerror / } @$expected ) ? 1 : 0;
    is join( "\n", @found, "exit $check->{exit}" ), join( "\n", sort(@$expected), "exit $exit" ), $name
        or diag explain $check->{findings};
    return $check;
}

sub cause_of ( $check, $code ) {
    return join "\n", map { $_->{cause} } grep { $_->{code} eq $code } @{ $check->{findings} };
}

sub add_address ( $server, $address ) {
    return $server->run( qw(ip address add), $address, qw(dev eth0), $address =~ /:/ ? 'nodad' : () )->check;
}

# The names in each host's scratch, option and data directories.
sub host_files ($cluster) {
    my @directories = map {
        my $server = $_;
        map { $server->local_path($_) } $server->path('/var/tmp'), $server->conf_dir . '/conf.d', $server->datadir
    } grep { $_->is_running } $cluster->servers;
    return [ map { glob "$_/*" } @directories ];
}

1;
