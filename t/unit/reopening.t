use v5.26;
use warnings;

use FindBin;
use lib map { "$FindBin::Bin/$_" } qw(../lib ../../lib ../../node/lib);
use MasterHA::Decision::Reopening  qw(leftover_channel lost_in_crash why_not_reopen);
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

my $FILE = 'db1-bin.000001';
for my $case (
    [ 'a crash with full syncs',          q{},       1, 1, 100, crashed => 1, same_boot => 0 ],
    [ 'a clean restart with none',        q{},       0, 0, 100, crashed => 0 ],
    [ 'a crash of mysqld alone',          q{},       2, 0, 100, crashed => 1, same_boot => 1 ],
    [ 'the same, with an unflushed log',  'replace', 0, 1, 100, crashed => 1, same_boot => 1 ],
    [ 'perhaps',                          'hold',    0, 1, 100 ],
    [ 'and a reboot',                     'hold',    0, 1, 100, crashed => 1, same_boot => 0 ],
    [ 'a reboot that has cut the binlog', 'hold',    1, 0, 99,  crashed => 1, same_boot => 0 ],
    [ 'one that has left all of it',      q{},       1, 0, 100, crashed => 1, same_boot => 0 ],
    )
{
    my ( $name, $expected, $flush, $sync, $size, %facts ) = @$case;
    my %status = (
        Master_Log_File       => $FILE,
        Relay_Master_Log_File => $FILE,
        Read_Master_Log_Pos   => 100,
        Exec_Master_Log_Pos   => 4
    );
    my $lost = lost_in_crash(
        topology( $MASTER, replica( 2, status => \%status ) ), [ { file => $FILE, pos => $size } ],
        %facts,
        record      => 'binlog',
        flush_log   => [$flush],
        sync_binlog => [$sync]
    );
    is !$lost ? q{} : $lost->{has_whole_binlog} ? 'replace' : 'hold', $expected, ( $expected || 'reopen' ) . ": $name";
}

subtest 'the channel that a switchover has left' => sub {
    my $circle = replica( 1, status => { Master_Host => 'db2', Master_Server_Id => 2 } );
    my $known  = { id => $MASTER->id, start_mark => 5 };
    my %move   = (
        channel_left_by => 5,
        old_master      => { id => $MASTER->id },
        chosen          => replica(2)->id,
        old_origin      => { channel_name => q{} }
    );
    my %done = (
        commit     => {},
        old_master => { id => replica(2)->id },
        chosen     => $MASTER->id,
        replicas   => { $MASTER->id => { channel => { name => q{} } } }
    );
    for my $case (
        [ 'is removed',                             1, replica(2) ],
        [ 'not if the undo could reach the master', 0, replica(2), channel_left_by => undef ],
        [ 'nor after a later restart',              0, replica(2), channel_left_by => 4 ],
        [ 'nor one of another name',                0, replica(2), old_origin      => { channel_name => 'east' } ],
        [ 'nor if the target takes writes',         0, replica( 2, %WRITABLE ) ],
        [ 'or has been detached',                   0, master( 2, variables => { read_only => 'ON' } ) ],
        [ 'or cannot be asked',                     0, dead(2) ],
        [ 'a new master loses its own',             1, replica(2),              %done ],
        [ 'not if the old one takes writes',        0, replica( 2, %WRITABLE ), %done ],
        [ 'and the old one keeps its own',          0, replica(2),              commit => {} ],
        )
    {
        my ( $title, $is_found, $target, %change ) = @$case;
        is leftover_channel( topology( $circle, $target ), $known, { %move, %change } ) ? 1 : 0, $is_found, $title;
    }
};

done_testing;
