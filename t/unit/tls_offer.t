#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);
use Test::More;

use DBI;
use IO::Socket::IP;
use MasterHA::Config::Server;
use MasterHA::Error qw(attempt);
use MasterHA::Node::Probe::Write;
use MasterHA::Node::Purge::Replica;
use MasterHA::Node::Tls qw(look_for_tls);
use MasterHA::Server::Driver;
use MHA::DBHelper;
use POSIX       ();
use Test::Files qw(read_file scratch);

# MySQL without TLS, just restarted, wants the whole password of a caching_sha2_password account. It must not get it bare.

my $PASSWORD = 'never-in-plain-text';

sub packet ( $sequence, $payload ) {
    return pack( 'V', length($payload) | $sequence << 24 ) . $payload;
}

sub serve ( $listener, $capabilities ) {
    my @says = (
        packet(
            0,  pack 'C Z* V a8 x v C v v C x10 Z* Z*',
            10, '8.4.2', 1, 's' x 8, $capabilities, 8, 2, 0xf, 21, 's' x 12, 'caching_sha2_password'
        ),
        packet( 2, "\x01\x04" ),
        packet( 4, "\xff\x15\x04#28000Access denied" )
    );
    open my $heard, '>>', scratch('heard') or die $!;    ## no critic (RequireBriefOpen)
    while ( my $peer = $listener->accept ) {
        for my $packet (@says) {
            syswrite $peer, $packet;
            last if $packet eq $says[-1] || !sysread $peer, my ($bytes), 4096;
            syswrite $heard, $bytes;
        }
    }
    return;
}

# What the server heard while $client ran with its port.
sub heard_from ( $capabilities, $client ) {
    unlink scratch('heard');
    my $listener = IO::Socket::IP->new( LocalHost => '127.0.0.1', Listen => 5 ) or die $@;
    my $pid      = fork // die $!;
    if ( !$pid ) {
        local $SIG{PIPE} = 'IGNORE';
        alarm 60;
        serve( $listener, $capabilities );
        POSIX::_exit(0);
    }
    attempt { $client->( $listener->sockport ) };
    kill KILL => $pid;
    waitpid $pid, 0;
    return read_file( scratch('heard') );
}

my ( $WITHOUT_TLS, $WITH_TLS ) = ( 0xf7df, 0xffdf );
for ( [ $WITHOUT_TLS, 0 ], [ $WITH_TLS, 1 ] ) {
    my ( $capabilities, $expected, $found ) = @$_;
    heard_from( $capabilities, sub ($port) { $found = look_for_tls( '127.0.0.1', $port, 20 ) } );
    is $found->{offers_tls}, $expected, "a greeting that says $expected";
}

my %login   = ( host => '127.0.0.1', user => 'admin', password => $PASSWORD );
my %clients = (
    'MHA::DBHelper'  => sub ($port) { MHA::DBHelper->new->connect( $login{host}, $port, @login{qw(user password)} ) },
    purge_relay_logs => sub ($port) { MasterHA::Node::Purge::Replica->connect( { %login, port => $port } ) },
);
$clients{'a witness'} = sub ($port) { MasterHA::Node::Probe::Write::try_write( %login, port => $port, timeout => 20 ) }
    if grep { -x "$_/mysql" } split /:/, $ENV{PATH};
for my $name (
    grep {
        eval { DBI->install_driver($_) }
    } qw(mysql MariaDB)
    )
{
    $clients{"the manager, with DBD::$name"} = sub ($port) {
        my %own    = ( %login, hostname => 'db1', ip => $login{host}, port => $port, ssl_mode => 'preferred' );
        my $config = MasterHA::Config::Server->new( section => 'server1', own => \%own );
        MasterHA::Server::Driver->new( config => $config, name => $name )->connect(20);
    };
}

for my $name ( sort keys %clients ) {
    my $heard = heard_from( $WITHOUT_TLS, $clients{$name} );
    like $heard,   qr/admin\0/,   "$name tries to log in";
    unlike $heard, qr/$PASSWORD/, 'and keeps the password to itself';
}

done_testing;
