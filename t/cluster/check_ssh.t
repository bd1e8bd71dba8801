#!/usr/bin/env perl
use v5.26;
use warnings;
use FindBin;
use lib "$FindBin::Bin/../lib";

use Test::Cluster;
use Test::Cluster::Util qw(spew);
use Test::More;

# It asks no mysqld.
for my $combination ( usually( 'mariadb:position', { at_most => ['mariadb:position'] } ) ) {
    my $cluster = Test::Cluster->new(%$combination);
    my %patient = ( log_level => 'debug', ssh_connection_timeout => 20 );
    $cluster->write_config( default => \%patient );

    my $run = $cluster->run('masterha_check_ssh');
    is $run->exit, 0, 'a good cluster passes';
    like $run->stderr, qr/\[info\] All SSH connection tests passed successfully[.]$/m, 'and says so';
    is scalar( () = $run->stderr =~ /Connecting via SSH from/g ), 6, 'after a login from each host to every other';

    my $db2 = $cluster->server('db2');
    my $ssh = $db2->local_path( $db2->path('/var/lib/bin/ssh') );
    spew( $ssh, qq{#!/bin/sh\necho 'Permission denied (publickey).' >&2; exit 255\n}, '755' );
    $run = $cluster->run('masterha_check_ssh');
    is $run->exit, 255, 'a host that cannot log in to the others fails it';
    my ( $user, $name ) = ( $cluster->ssh->user, $db2->hostname );
    is scalar( () = $run->stderr =~ /SSH connection from \Q$user\E\@\Q$name\E\S+ to \S+ failed! Permission denied/g ),
        2,
        'twice';
    like $run->stderr, qr/all that a failover needs.*\nSSH Configuration Check Failed!\n\z/, 'with the verdict last';

    unlink $ssh or die "$ssh: $!";

    $db2->stop_sshd;
    $run = $cluster->run('masterha_check_ssh');
    is $run->exit, 255, 'a host without sshd fails it';
    like $run->stderr,   qr/Cannot log in over SSH to \Q$name\E.*Connection refused/, 'and is named';
    unlike $run->stderr, qr/all that a failover needs|passed/,                        'with no comfort';

    $cluster->write_config( default => \%patient, db2 => { skip_init_ssh_check => 1 } );
    is $cluster->run('masterha_check_ssh')->exit,                  0, 'unless it is left out';
    is $cluster->run( 'masterha_check_ssh', { conf => 0 } )->exit, 1, '--conf is required';
}

done_testing;
