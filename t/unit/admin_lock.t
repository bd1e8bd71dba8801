use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../$_" } qw(lib ../lib ../node/lib);
use Test::More;
use Test::Snapshots qw(server_config);

use MasterHA::Server;
use MasterHA::Server::AdminLock qw(admin_lock_in lifted);
use MasterHA::Server::Dialect;

# The read-only settings that stop our own sessions too.

for (
    [ 'a writable server' => { read_only => 'OFF', super_read_only => 'OFF' }, [], [] ],
    [ 'read_only alone'   => { read_only => 'ON' },                            [], [] ],
    [ 'NO_LOCK'           => { read_only => 'NO_LOCK' },                       [], [] ],
    [
        'MySQL' => { read_only => 'ON', super_read_only => 'ON' },
        [ super_read_only => 'ON' ], [ super_read_only => 'OFF' ]
    ],
    [
        'MariaDB 12' => { read_only => 'NO_LOCK_NO_ADMIN' },
        [ read_only => 'NO_LOCK_NO_ADMIN' ], [ read_only => 'NO_LOCK' ]
    ],
    )
{
    my ( $name, $variables, @expected ) = @$_;
    my @lock = admin_lock_in($variables);
    is_deeply [ \@lock, [ lifted(@lock) ] ], \@expected, $name;
}

for (
    [ '8.4.2'          => 'SET GLOBAL super_read_only = ON' ],
    [ '11.8.9-MariaDB' => 'SET GLOBAL read_only = ON' ],
    [ '12.0.2-MariaDB' => q{SET GLOBAL read_only = IF(@@GLOBAL.read_only = 'OFF', 'ON', @@GLOBAL.read_only)} ],
    )
{
    my ( $version, $statement ) = @$_;
    my $dialect = MasterHA::Server::Dialect->new( version => $version );
    is( MasterHA::Server->new( config => server_config(1), dialect => $dialect )->read_only_statement,
        $statement, "making $version read-only" );
}

done_testing;
