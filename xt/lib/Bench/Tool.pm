package Bench::Tool;
use v5.26;
use Moo;
use experimental 'signatures';

# One of the two programs under measurement: ours, or MHA 0.58, unpacked into the cache and run as a black box.

use Test::Cluster::Util qw(cache_dir give_up spew);

has name => ( is => 'ro', required => 1 );

sub is_ours ($self) { return $self->name eq 'ours' }
sub _root   ($self) { return cache_dir() . '/mha-0.58' }

# Before the test's namespaces cut us off from the package mirror.
sub fetch ($self) {
    my $root = $self->_root;
    return if -x "$root/usr/bin/masterha_manager";
    system( 'sh', '-ec', <<~'END', 'fetch', $root ) == 0 or give_up('Cannot get MHA from apt');
        mkdir -p "$1" && cd "$1"
        apt-get -qq -o APT::Sandbox::User="$(id -un)" download mha4mysql-manager mha4mysql-node
        for package in ./*.deb; do dpkg -x "$package" .; done
        END
    return;
}

# MHA turns warnings into errors, and current Perl has one that it did not foresee.
sub _environment ($self) {
    my $root = $self->_root;
    spew( "$root/shim/NoRedundant.pm", <<~'END' ) if !-e "$root/shim/NoRedundant.pm";
        package NoRedundant;
        require warnings;
        my $import = \&warnings::import;
        { no warnings; *warnings::import = sub { $import->(@_); warnings->unimport('redundant') } }
        1;
        END
    return PERL5LIB => "$root/usr/share/perl5:$root/shim", PERL5OPT => '-MNoRedundant';
}

sub _wrap ( $self, $directory, $name ) {
    my %env = $self->_environment;
    my $env = join ' ', map { "$_='$env{$_}'" } sort keys %env;
    return spew( "$directory/$name", "#!/bin/sh\n$env exec '${\ $self->_root }/usr/bin/$name' \"\$@\"\n", '755' );
}

sub prepare ( $self, $cluster, %config ) {
    delete $config{fence} if !$self->is_ours;
    $cluster->write_config( %config, default => { ping_interval => 1, ( $config{default} // {} )->%* } );
    return if $self->is_ours;
    for my $directory ( $cluster->dir . '/mha', map { $_->host->disk . '/var/lib/bin' } $cluster->servers ) {
        $self->_wrap( $directory, $_ ) for qw(apply_diff_relay_logs save_binary_logs filter_mysqlbinlog);
    }
    return;
}

sub spawn ( $self, $cluster, $command, @arguments ) {
    return $cluster->spawn( $command, @arguments, { timeout => 1800 } ) if $self->is_ours;
    my %env = ( $self->_environment, PATH => $cluster->dir . "/mha:$ENV{PATH}" );
    return $cluster->spawn( $self->_root . "/usr/bin/$command", @arguments, { env => \%env, timeout => 300 } );
}

sub start_manager ( $self, $cluster ) {
    my $manager = $self->spawn( $cluster, 'masterha_manager', '--ignore_last_failover' );
    $manager->wait_for_log( qr/succeeded, waiting until MySQL doesn't respond/, 120 );
    return $manager;
}

1;
