package Examples::Shell;
use v5.26;
use Moo;
use experimental 'signatures';

# Runs an example as its reader would, in bash, with the machine's directories moved into the test cluster's.

use Examples::Manual    qw(output_pattern);
use File::Path          qw(make_path);
use Test::Cluster::Util qw(checkout find_program spew);
use Test::More;

has cluster => ( is => 'ro', required => 1 );

sub root ($self) { return $self->cluster->dir . '/root' }

# The examples name no global config, so that has what only a test needs, and the machine's own stays out.
sub BUILD ( $self, $ ) {
    my ( $root, $ssh ) = ( $self->root, $self->cluster->ssh->options );
    my $global  = spew( "$root/global.cnf", "[server default]\nssh_options=$ssh\nping_interval=0.3\n" );
    my %command = ( ssh => find_program('ssh') . " $ssh", sudo => 'env' );
    for my $path ( glob join q{ }, map { '"' . checkout() . qq{/$_/*"} } qw(bin node/bin) ) {
        my $name = $path =~ s{.*/}{}r;
        $command{$name} =
            "'$path'" . ( $name =~ /\Amasterha_(?!secondary_check|node)/ ? " --global_conf=$global" : q{} );
    }
    spew( "$root/bin/$_", qq{#!/bin/sh\nexec $command{$_} "\$@"\n}, '755' ) for keys %command;
    make_path( map { "$root/etc/$_" } qw(masterha/conf.d systemd/system logrotate.d) );
    return;
}

# Each host of the cluster has an /etc/mysql of its own.
sub localise ( $self, $text ) {
    my ( $root, $samples ) = ( $self->root, checkout() . '/samples' );
    $text =~ s{(?<![\w/])(?=/etc/(?!mysql/)|/var/(?:lib|log)/masterha|/usr/local/share/)}{$root}g;
    return $text =~ s{/usr/share/masterha/}{$samples/}gr;
}

# On the manager's host, or `on` a server's. `values` replaces those of some flags. Every question gets a yes.
sub start ( $self, $example, %how ) {
    my ( $server, $values ) = ( $how{on}, $how{values} // {} );
    my $text = $self->localise( $example->{text} ) =~ s{--(\w+)=\K(\S+)}{$values->{$1} // $2}ger;
    my %env  = ( PATH => $ENV{PATH}, no_proxy => '*', MASTERHA_CONF => $self->root . '/etc/masterha' );
    %env = ( $server->host->environment, MYSQL_UNIX_PORT => $server->socket ) if $server;
    $env{PATH} = $self->root . "/bin:$env{PATH}";
    my @bash = ( '/usr/bin/env', '--chdir=' . ( $how{in} // $self->root . '/etc/masterha' ), qw(bash -o pipefail -c) );
    return ( $server // $self->cluster )->spawn( @bash, $text, { env => \%env, stdin => "yes\n" x 5 } );
}

sub run ( $self, $example, %how ) {
    my $process = $self->start( $example, %how );
    $process->finish;
    return $self->judge( $example, $process, $how{exit} // qr/\A0\z/ );
}

# Many commands only warn of a flag that they do not know. jq prints null for a field that is not there.
sub judge ( $self, $example, $process, $exit ) {
    my $log    = $process->log;
    my @faults = (
        $process->exit            !~ $exit ? 'exit code ' . $process->exit                                : (),
        $log                      =~ /(Unknown options.*|.* Ignored[.]$|.* line \d+[.]$|^null$)/m ? $1    : (),
        $example->{shown} && $log !~ output_pattern( $example->{shown} ) ? 'not the output that is shown' : (),
    );
    is "@faults", q{}, "$example->{file}: " . $example->{text} =~ s/\s*\\?\n\s*/ /gr or diag $log;
    return $process;
}

1;
