#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use List::Util                qw(max);
use MasterHA::Decision::Lease qw(can_be_held lease_seconds runs_out_at why_not_thaw);
use MasterHA::Decision::HostHealth;
use MasterHA::Decision::LeaseHealth;
use MasterHA::Cluster;
use MasterHA::Fence::LeaseWait;
use MasterHA::Node::Clock qw(now);
use MasterHA::Node::Lease::Voters;
use Test::More;
use Test::Property  qw(chance for_all);
use Test::Snapshots qw(dead master replica server_config topology);

is_deeply [ map { lease_seconds($_) } 0.1, 1, 3 ], [ 2, 3, 9 ], 'a lease is three ping intervals, and 2 s at least';

# The last renewal follows the ping before the one that fails, and the window ends three intervals after that one.
cmp_ok runs_out_at( lease_seconds($_), 0, { a => -9 }, ['a'] ), '<', 4 * $_, "it fits the window at $_ s" for 1, 3, 10;

is join( q{}, map { can_be_held(@$_) ? 1 : 0 } [ 0, 0 ], [ 0, 1 ], [ 1, 1 ], [ 1, 2 ], [ 1, 3 ], [ 2, 3 ] ), '001101',
    'half of the voters must be able to renew it';
is runs_out_at( 3, 0, { a => 0 },         [qw(a b)] ),   9**9**9, 'one of two that cannot be asked may renew for ever';
is runs_out_at( 3, 0, { a => 0, b => 0 }, [qw(a b c)] ), 3.25,    'one of three cannot';
is runs_out_at( 3, 0, { a => 0 }, ['a'], [qw(a b)] ), 9**9**9, 'the holder may still have the old voters';

for_all "the manager never takes it for out before the holder does", 500, sub () {
    my @ids    = ( 'a' .. 'e' )[ 0 .. rand 5 ];
    my %heard  = map { $_ => rand 20 } @ids;
    my $voters = MasterHA::Node::Lease::Voters->new( [ map { +{ id => $_ } } @ids ], 3306 );
    $_->{heard_at} = $heard{ $_->{id} } for @{ $voters->{voters} };
    my $renewed = rand 20;
    my %known   = %heard{ grep { chance(0.8) } @ids };
    my $true    = max( $renewed, $voters->enough_were_heard_at ) + 3;
    return runs_out_at( 3, $renewed, \%known, \@ids ) > $true ? undef : 'it did';
};

# Of three voters, c cannot be asked and was not stopped. It renews alone.
sub outlook (%case) {
    my $c    = server_config( 3, ignore_fail => delete $case{ignore_fail} // 0 );
    my $wait = MasterHA::Fence::LeaseWait->new(
        cluster    => bless( {}, 'MasterHA::Cluster' ),
        config     => server_config(1),
        facts      => { seconds => 3, voter_sets => [ [qw(a b c)] ], enough => ['c'], good_until => time + 60 },
        stopped    => [qw(a b)],
        renewed_at => now() - 99,
        _started   => now() - 99,
        %case
    );
    no warnings 'redefine';    ## no critic (ProhibitNoWarnings)
    local *MasterHA::Cluster::server_config  = sub (@) { $c };
    local *MasterHA::Fence::LeaseWait::_look = sub ($) { +{ a => -9**9, b => -9**9 } };
    return eval { $wait->outlook->{doubt} // 'run out' } // "$@";
}

like outlook(), qr/may be renewing its lease with db3.*--accept_loss/,
    'a voter that may still renew stops the failover';
like outlook(@$_), qr/could be asked/, "and with $_->[0] it goes on, but is not sure"
    for [ accepts_loss => 1 ], [ ignore_fail => 1 ], [ stopped => [qw(a b c)] ];

my %promoted =
    ( variables => { read_only => 'OFF' }, status => { map { ( "Slave_${_}_Running" => 'No' ) } qw(IO SQL) } );
for my $case (
    [ 'nothing has changed',   [ replica(2),              replica(3) ],                qr/\A\z/ ],
    [ 'another is master',     [ master(2),               replica( 3, source => 2 ) ], qr/no longer all follow/ ],
    [ 'one has been detached', [ master(2),               replica(3) ],                qr/no longer all follow/ ],
    [ 'one has been opened',   [ replica( 2, %promoted ), replica(3) ],                qr/promoted/ ],
    [ 'one of two is silent',  [ replica(2),              dead(3) ],                   qr/too few/ ],
    )
{
    my ( $name, $servers, $expected ) = @$case;
    like why_not_thaw( topology( dead(1), @$servers ), '10.0.0.1:3306', undef ) // q{}, $expected, "a thaw: $name";
}

for my $case (
    [ 'is read-only',          replica(2)->snapshot,                                     qr/\A\z/ ],
    [ 'has no mysqld running', dead( 2, error => 'cannot connect: Connection refused' ), qr/\A\z/ ],
    [ 'is silent',             dead(2),   qr/db2.* may have been promoted/ ],
    [ 'is writable',           master(2), qr/db2.* may have been promoted/ ],
    )
{
    my ( $name, $server, $expected ) = @$case;
    like why_not_thaw( topology( dead(1) ), '10.0.0.1:3306', undef, undef, $server ) // q{}, $expected,
        "a thaw: the only replica is being rebuilt, and $name";
}

for my $case ( [ 3, qr/db3 has been promoted/ ], [ 1, qr/\A\z/ ] ) {
    my ( $number, $expected ) = @$case;
    my $move = { commit => { new_master => { id => "10.0.0.$number:3306", label => "db$number" } } };
    like why_not_thaw( topology( dead(1), replica(2) ), '10.0.0.1:3306', undef, $move ) // q{}, $expected,
        "a thaw: the history's last promotion is of db$number";
}

# Server 1 is the master. %more has further answers, by number.
sub health ( $machine, $servers, %more ) {
    my %answers = map {
        (
            "server$_" => {
                hello    => { machine  => "db$_" },
                identify => { identity => {} },
                lease    => { route    => { address => $_ } },
                %{ $more{$_} // {} }
            }
        )
    } 1 .. 3;
    return MasterHA::Decision::LeaseHealth->new(
        hosts => MasterHA::Decision::HostHealth->new(
            topology => topology(@$servers),
            answers  => \%answers,
            machine  => $machine
        )
    );
}

my ( $pair, $three ) = ( [ master(1), replica(2) ], [ master(1), replica(2), replica(3) ] );
my %armed   = ( check_fence => { role  => 'armed', found => '/etc/zz.cnf' } );
my %stopped = ( holder      => { state => 'stopped' } );
for my $case (
    [ 'a manager on its own host',      q{},                manager => $pair ],
    [ "on the master's",                q{},                db1     => $pair ],
    [ "on the only replica's",          'no_lease',         db2     => $pair ],
    [ "on that of one of two replicas", q{},                db2     => $three ],
    [ 'a master that is stopped',       'stopped_by_lease', manager => [ dead(1), replica(2) ], 1 => \%stopped ],
    [ 'an old master that is stopped',  'stopped_by_lease', manager => [ @$pair,  dead(3) ],    3 => \%stopped ],
    [ 'a lease that is renewed',        q{}, manager => $pair, 1 => { %armed, holder => { state => 'held' } } ],
    [
        'one that is not', 'lease_unattended',
        manager => $pair,
        1       => { holder => { state => 'held', is_unattended => 1 } }
    ],
    [
        'an armed master without a lease', 'armed_unattended',
        manager => $pair,
        1       => { %armed, holder => { state => 'none' } }
    ],
    )
{
    my ( $name, $expected, @cluster ) = @$case;
    my $health = health(@cluster);
    is join( ' ', map { $_->code } $health->findings, $health->leftovers ), $expected, "findings: $name";
}
like health( db2 => $pair )->why_no_lease, qr/manager's own host/, 'a lease that is not held is no protection';

done_testing;
