use v5.26;
use warnings;

use FindBin;
use lib map { "$FindBin::Bin/$_" } qw(../lib ../../lib ../../node/lib);
use MasterHA::Decision::Reopening  qw(why_not_reopen);
use Test::More;
use Test::Snapshots qw(master dead replica topology);

my $MASTER   = master( 1, variables => { read_only => 'ON' } );
my %WRITABLE = ( variables => { read_only => 'OFF' } );
my $TO_DB2   = { id => 7, commit => { new_master => { id => replica(2)->id, label => 'db2' } } };
my $TO_DB1   = { id => 8, commit => { new_master => { id => $MASTER->id, label => 'db1' } } };

for my $case (
    [ 'all replicas still follow it',         replica(3),              {} ],
    [ 'one of them is writable all along',    replica( 3, %WRITABLE ), {} ],
    [ 'the last promotion was its own',       replica(3), { last_move   => $TO_DB1 } ],
    [ 'it was armed after another promotion', replica(3), { last_move   => $TO_DB2, facts => { last_move => 7 } } ],
    [ 'another has been promoted since',      replica(3), { last_move   => $TO_DB2 }, qr/db2 has been promoted/ ],
    [ 'a journal is open',                    replica(3), { has_journal => 1 },       qr/unfinished/ ],
    [
        'it is not the process that was checked',
        replica(3),
        { checked => topology( master( 1, variables => { start_mark => 7 } ), replica(2) ) },
        qr/restarted again/
    ],
    [ 'another server takes writes', master(3), { has_watched => 1 }, qr/db3.* is writable/ ],
    [
        'a promoted server has kept its channel',
        replica( 3, %WRITABLE, status => { Slave_IO_Running => 'No' } ),
        {}, qr/db3.* is writable/
    ],
    [
        'a replica has been detached',
        master( 3, variables => { read_only => 'ON' } ),
        { has_watched => 1 },
        qr/has left/
    ],
    [ 'a server is down, and nobody watched', dead(3), {}, qr/db3.* cannot be asked/ ],
    [ 'but we did',                dead(3), { has_watched => 1 } ],
    [ 'or it was down before',     dead(3), { facts => { strays => [ dead(3)->id ] } } ],
    [ 'or it may not be promoted', dead( 3, config => { no_master => 1 } ), {} ],
    )
{
    my ( $name, $third, $more, $refusal ) = @$case;
    my $why =
        why_not_reopen( topology => topology( $MASTER, replica(2), $third ), id => $MASTER->id, facts => {}, %$more );
    $refusal ? like( $why, $refusal, "no: $name" ) : is( $why, undef, "yes: $name" );
}

done_testing;
