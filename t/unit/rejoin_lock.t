use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use File::Temp      qw(tempdir);
use MasterHA::Error ();
use MasterHA::Operation::Rejoin;
use MasterHA::State;
use Test::More;

# The daemon's repair process lives on after a rejoin, so a lock that it keeps would stop every later one.

my $state = MasterHA::State->new( workdir => tempdir( CLEANUP => 1 ), app => 'app' );

# It stands in for the cluster, the config and the guard too.
package Doomed {
    use parent -norequire, 'MasterHA::Operation::Rejoin';

    sub cluster ($self) { return $self }
    sub config  ($self) { return $self }
    sub guard   ($self) { return $self }
    sub state ($)          { return $state }
    sub id ($)             { return 'db1:3306' }
    sub is_rebuilding (@)  { return 0 }
    sub unlock ($)         { return }
    sub check ($)          { return MasterHA::Error::fail( 'no answer to a statement', kind => 'unreachable' ) }
    sub require_master ($) { return MasterHA::Error::fail( 'the master is lost',       kind => 'lock' ) }
}

ok !eval { bless( {}, 'Doomed' )->run; 1 }, 'a rejoin loses its master within a statement';
like $@, qr/the master is lost/, 'and gives that as the cause';
ok !$state->is_locked, 'its lock is free';

done_testing;
