use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);
use MasterHA::Decision::Interference;
use Test::More;
use Test::Snapshots qw(channel);

my %RECEIVER_STOPPED = ( status => { Slave_IO_Running => 'No' } );
my %STOPPED          = ( status => { Slave_IO_Running => 'No', Slave_SQL_Running => 'No' } );
my %DB2_CHOSEN =
    ( commit => { new_master => { id => 'db2' }, addresses => { db3 => { host => 'db2', port => 3306 } } } );
my %DB3_CHOSEN = ( commit => { new_master => { id => 'db3' }, addresses => {} } );

# Of db3, a replica of db1.
sub judge (%case) {
    my %origin = ( channel => { host => 'db1', port => 3306 }, applier_ran => 1, %case{'was_writable'} );
    return MasterHA::Decision::Interference->new(
        journal => { are_stopped => 1, replicas => { db3 => \%origin }, %{ $case{journal} // {} } },
        id      => 'db3',
        label   => 'db3',
        channel => $case{channel} && channel( %{ $case{channel} } ),
        map { $_ => $case{$_} // 0 } qw(is_writable is_at_feeder no_master),
    );
}

my %writable = ( is_writable => 1, was_writable => 1 );
for (
    [ 'as we left it',      undef, channel => \%RECEIVER_STOPPED ],
    [ 'at a feeder',        undef, channel => { source => 9 }, is_at_feeder => 1 ],
    [ 'catching up',        undef, channel => { source => 2 }, journal      => { catching_up => { id => 'db3' } } ],
    [ 'repointed',          undef, channel => { source => 2, %STOPPED }, is_writable => 1, journal => \%DB2_CHOSEN ],
    [ 'restarted writable', undef, channel => {},                 is_writable => 1 ],
    [ 'writable, but no_master', undef, channel     => \%STOPPED, is_writable => 1, no_master => 1 ],
    [ 'writable all along',      undef, channel     => \%STOPPED, %writable ],
    [ 'the new master, opened',  undef, is_writable => 1,         journal => \%DB3_CHOSEN ],
    [ 'reset',                   qr/no longer a replica/ ],
    [ 'under a sibling',         qr/now replicates from db2/, channel => { source => 2 } ],
    [ 'under a third server',    qr/now replicates from db4/, channel => { source => 4 }, journal => \%DB2_CHOSEN ],
    [ 'the new master, demoted', qr/now replicates from db2/, channel => { source => 2 }, journal => \%DB3_CHOSEN ],
    [ 'the new master, back under the old', qr/from the old master again/, channel => {},     journal => \%DB3_CHOSEN ],
    [ 'opened, with its applier running',   qr/made writable/, channel => \%RECEIVER_STOPPED, is_writable => 1 ],
    [
        'opened after we had closed it', qr/made writable/,
        channel => \%STOPPED,
        %writable, journal => { made_read_only => { db3 => 1 } }
    ],
    [
        'stopped before we did anything', qr/someone else has stopped/,
        channel => \%STOPPED,
        %writable, journal => { are_stopped => 0 }
    ],
    )
{
    my ( $name, $expected, %case ) = @$_;
    my $seen = judge(%case);
    $expected ? like( $seen->contradiction, $expected, $name ) : is( $seen->contradiction, undef, $name );
    is !!$seen->is_rival, !!( $expected && $case{is_writable} ), "$name: whether it is a second writer";
}

done_testing;
