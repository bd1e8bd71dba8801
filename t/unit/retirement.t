use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);

use MasterHA::Decision::Retired qw(corrected_findings counts_again is_wanted_back retired_by);
use Test::More;
use Test::Snapshots qw(dead master snapshot topology);

# When does db1 count again? db2 replaced it, db3 was repointed, and db4 was left behind.
my @follows_db2 = ( channels => [ { source => 2 } ] );
my %retired = ( '10.0.0.1:3306' => { operation => 'failover', moved => { map { ( "10.0.0.$_:3306" => 1 ) } 2, 3 } } );

for my $case (
    [ 0, 'while it is down',                     dead(1), master(2), snapshot( 3, @follows_db2 ) ],
    [ 1, 'as a read-only replica',               snapshot( 1, @follows_db2 ), master(2) ],
    [ 0, 'writable, although its channel runs',  master( 1, @follows_db2 ), master(2) ],
    [ 0, 'followed by a replica left behind',    master(1), master(2), snapshot(4) ],
    [ 0, 'followed by the writable new master',  master(1), master( 2, channels => [ {} ] ) ],
    [ 1, 'once the cluster has been moved back', master(1), snapshot(2), snapshot(3) ],
    )
{
    my ( $expected, $name, @servers ) = @$case;
    my $counts = counts_again( topology(@servers), $servers[0], \%retired );
    is $counts ? 1 : 0, $expected, ( $expected ? 'yes' : 'no' ) . ": $name";
}

my $connecting = snapshot( 1, channels => [ { source => 2, status => { Slave_IO_Running => 'Connecting' } } ] );
ok counts_again( topology( $connecting, dead(2) ), $connecting, \%retired ), 'yes: when its new master has just died';
ok !counts_again( topology( $connecting, master(2) ), $connecting, \%retired, 1 ),
    'no: while its rejoin cannot connect';

# When does db3 count again? It was down when db2 replaced db1.
my $move = {
    operation  => 'failover',
    old_master => { id         => '10.0.0.1:3306' },
    commit     => { new_master => { id => '10.0.0.2:3306' } },
    outcome    => { replicas   => [ { id => '10.0.0.3:3306', error => 'down' }, { id => '10.0.0.5:3306' } ] },
};
my $outside = retired_by($move);
is_deeply [ sort keys %$outside ], [ map { "10.0.0.$_:3306" } 1, 3 ],
    'a failover retires a replica that it leaves behind';

for my $case ( [ 1, 10, 1 ], [ 1, 0, 0 ], [ 0, 10, 0 ] ) {
    my ( $is_asked, $code, $expected ) = @$case;
    my %switchover =
        ( operation => 'switchover', orig_master_is_new_slave => $is_asked, outcome => { exit_code => $code } );
    is 0 + is_wanted_back( retired_by( { %$move, %switchover } )->{'10.0.0.1:3306'} ), $expected,
        "the old master of a switchover with orig_master_is_new_slave=$is_asked and exit code $code";
}
my %alone  = %$outside{'10.0.0.3:3306'};
my %moving = map { $_ => { $outside->{$_}->%*, is_temporary => 1 } } keys %$outside;
for my $case (
    [ 0, 'following the old master', $outside, snapshot(3), master(1), master(2) ],
    [
        0, 'followed by a replica of its own',
        $outside, snapshot(3), dead(1), master(2), snapshot( 4, channels => [ { source => 3 } ] )
    ],
    [ 1, 'following the new master', $outside, snapshot( 3, @follows_db2 ), dead(1), master(2) ],
    [ 1, 'also with read_only off',  $outside, master( 3, @follows_db2 ),   dead(1), master(2) ],
    [
        0,        'repointed, but never started',
        $outside, snapshot( 3, channels => [ { source => 2, status => { Slave_IO_Running => 'No' } } ] ),
        master(2)
    ],
    [
        1,        'unless its new master has died',
        $outside, snapshot( 3, channels => [ { source => 2, status => { Slave_IO_Running => 'No' } } ] ),
        dead(2)
    ],
    [
        0,        'not yet started by the failover that is moving it',
        \%moving, snapshot( 3, channels => [ { source => 2, status => { Slave_IO_Running => 'No' } } ] ),
        master(2)
    ],
    [ 1, 'but once it receives',                     \%moving, snapshot( 3, @follows_db2 ), master(2) ],
    [ 0, 'below the old master, which has rejoined', \%alone,  snapshot(3), snapshot( 1, @follows_db2 ), master(2) ],
    [ 1, 'unless that is the master again',          \%alone,  snapshot(3), master(1), snapshot(2) ],
    )
{
    my ( $expected, $name, $list, @servers ) = @$case;
    is counts_again( topology(@servers), $servers[0], $list ) ? 1 : 0, $expected,
        ( $expected ? 'yes' : 'no' ) . ": $name";
}

sub codes (@servers) {
    my $topology = topology(@servers);
    return join ' ', map { $_->code } corrected_findings( $topology, $move, $topology->problems );
}
my $below = snapshot( 4, channels => [ { source => 3 } ] );
is codes( master(2), snapshot(3), $below ), 'left_outside', 'a check does not take it for the master';
is codes( snapshot( 2, channels => [ { source => 3 } ] ), master(3), $below ), q{}, 'unless it has been made that';
is codes( dead(2), snapshot(3), $below ), q{}, 'and says nothing where the history is no guide';

done_testing;
