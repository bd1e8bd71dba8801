use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../$_" } qw(lib ../lib ../node/lib);
use MasterHA::Decision::BinlogReach   qw(binlog_reach file_begun_again gtids_past_end is_past_end owned_gtids);
use MasterHA::Decision::GtidProof;
use MasterHA::Node::Gtid qw(gtid_set);
use Test::More;
use Test::Snapshots qw(at master snapshot uuid MARIADB);

sub proof ( $server, $master, %more ) {
    return MasterHA::Decision::GtidProof->new(
        server  => $server,
        master  => $master,
        channel => $server->channels->[0],
        %more
    );
}

sub mariadb ( $number, $state, $applied, %more ) {
    my %newest = map { /\A(\d+)/ => $_ } split /,/, $state;
    my %gtids =
        ( gtid_binlog_state => $state, gtid_binlog_pos => join( ',', values %newest ), gtid_slave_pos => $applied );
    return snapshot(
        $number,
        version  => MARIADB,
        channels => [],
        %more, variables => { %gtids, %{ $more{variables} // {} } }
    );
}

subtest 'MySQL' => sub {
    my ( $one, $two, $three, $other ) = map { uuid($_) } 1, 2, 3, 9;
    my $master = master( 2, gtids => "$one:1-10,$two:1-5" );
    my @cases  = (
        [ 'a master that is level',      master( 1, gtids => "$one:1-10" ),           q{},          q{} ],
        [ 'one with a lost tail',        master( 1, gtids => "$one:1-12" ),           "$one:11-12", q{} ],
        [ 'one that has lost its end',   master( 1, gtids => "$one:1-8" ),            q{},          "$one:9-10" ],
        [ 'a replica that is behind',    snapshot( 3, gtids => "$one:1-4" ),          q{},          q{} ],
        [ 'one with a write of its own', snapshot( 3, gtids => "$one:1-4,$three:1" ), "$three:1",   q{} ],
        [ 'a tagged write',              master( 1, gtids => "$one:1-10:fix:1" ),     "$one:fix:1", q{} ],
        [
            'another channel\'s GTIDs',
            snapshot( 3, gtids => "$one:1-4,$other:1-7", channels => [ {}, { source => 9, name => 'x' } ] ),
            q{}, q{}
        ],
    );
    for my $case (@cases) {
        my ( $name, $server, @expected ) = @$case;
        my $proof = proof( $server, $master );
        is_deeply [ $proof->extra, $proof->lost ], \@expected, $name;
    }
    is proof( snapshot( 3, gtids => "$one:1-4", channels => [ { retrieved => "$one:3-11" } ] ), $master )
        ->extra_received, "$one:11", 'its relay log counts too';

    my $restored = master( 1, gtids => "$one:1-8", variables => { server_uuid => $other } );
    my $move     = { replicas => { db2 => { source_server_id => 1, source_uuid => $one } } };
    is proof( $restored, $master, moves => [$move] )->lost, "$one:9-10",
        'an old backup with a new UUID has the old server_id';
};

subtest 'MariaDB' => sub {
    my $master = mariadb( 2, '0-1-10,0-2-50,1-1-4', '0-1-10,1-1-4' );
    my @cases  = (
        [ 'a master that is level', mariadb( 1, '0-1-10,1-1-4', q{} ), 1, '0-1-10,1-1-4', q{}, q{} ],
        [
            'a fork that the cluster has overtaken', mariadb( 1, '0-1-12,1-1-4', q{} ), 1, '0-1-12,1-1-4', '0-1-12',
            q{}
        ],
        [
            'a domain that the cluster lacks',
            mariadb( 1, '0-1-10,1-1-4,2-1-1', q{} ),
            1, '0-1-10,1-1-4,2-1-1', '2-1-1', q{}
        ],
        [ 'a lost end', mariadb( 1, '0-1-10,1-1-3', q{} ), 1, '0-1-10,1-1-3', q{}, '1-1-4' ],
        [
            'a stale gtid_slave_pos, behind or ahead',
            mariadb( 1, '0-1-10,1-1-4', '0-7-2,1-7-900' ),
            1, '0-1-10,1-1-4', q{}, q{}
        ],
        [ 'one with a domain of long ago', mariadb( 1, '0-1-10,1-1-4', '9-7-5' ), 1, '0-1-10,1-1-4', q{}, q{} ],
        [
            'a master before the cluster\'s backup',
            mariadb( 1, '0-7-3,0-1-10,1-1-4', '0-7-3' ),
            1, '0-1-10,1-1-4', q{}, q{}
        ],
        [ 'a replica that is behind',           mariadb( 3, '0-1-6',       '0-1-6' ), 0, '0-1-6', q{},     q{} ],
        [ 'a write of its own, long overtaken', mariadb( 3, '0-3-5,0-1-6', '0-1-6' ), 0, '0-1-6', '0-3-5', q{} ],
        [
            'one that is ahead, and logs nothing',
            mariadb( 3, q{}, '0-1-11,5-1-1', variables => { log_slave_updates => 'OFF' } ),
            0, '0-1-11,5-1-1', '0-1-11,5-1-1', q{}
        ],
    );
    for my $case (@cases) {
        my ( $name, $server, $was_master, @expected ) = @$case;
        my $proof = proof( $server, $master, was_master => $was_master );
        is_deeply [ $proof->position->text, $proof->extra, $proof->lost ], \@expected, $name;
    }
    is proof( mariadb( 3, '0-7-2,0-3-5,0-1-6', '0-1-6' ), $master )->shared, '0-1-10,0-2-50,0-3-0,0-7-2,1-1-4',
        'what is shared is named by server';
    is proof( mariadb( 3, '0-1-6', '0-1-6', gtids => '0-1-6', channels => [ { retrieved => '0-1-11' } ] ), $master )
        ->extra_received, '0-1-11', 'its relay log counts too';

    my %again = (
        missed_id => 1,
        moves     => [
            {
                id         => 1,
                old_master => { id         => 'db1' },
                replicas   => { db2        => { source_server_id => 1 } },
                commit     => { new_master => { id               => 'db2' }, start_gtids => '0-1-100' }
            },
            {
                id         => 2,
                old_master => { id         => 'db2' },
                replicas   => { db1        => { source_server_id => 2 } },
                commit     => { new_master => { id               => 'db1' }, start_gtids => '0-2-110' }
            },
        ]
    );
    my $restored = mariadb( 1, '0-2-110,0-1-500', '0-2-110' );
    is proof( mariadb( 3, $_->[0], $_->[0] =~ s/.*,//r ), $restored, %again )->extra, $_->[1],
        "a master's second term: $_->[2]"
        for [ '0-1-100', q{}, 'all of its first' ], [ '0-1-101', '0-1-101', 'what was lost with its first' ],
        [ '0-1-120',         '0-1-120', 'also with numbers that it has used again' ],
        [ '0-2-110,0-1-120', q{},       'a part of its second' ];
    is proof( mariadb( 3, '0-1-101', '0-1-101' ), $restored, %again )->shared, '0-1-100,0-2-110',
        'and the list starts at the fork';

    my $silent = mariadb( 3, '0-3-60', '0-2-50', variables => { log_slave_updates => 'OFF' } );
    my $forked = mariadb( 4, '0-1-12', '0-1-12' );
    is proof( $forked, $silent, moves => [ { commit => { start_gtids => '0-1-10' } } ] )->extra, '0-1-12',
        'the history knows of forks that the master has not logged';
    is proof( $forked, $_->[0] )->prerequisite( gtid_set( mariadb => q{} ) )->text, $_->[1], $_->[2]
        for [ $silent, '0-2-50', 'what the master has not logged must be fed' ],
        [ $master, q{}, 'what it has logged need not' ];
};

subtest 'how far a binlog reaches' => sub {
    my @ends = ( at( 5, 900 ), at( 6, 300 ) );
    is binlog_reach( $_->[0], @ends ), $_->[1], "$_->[0]{file}:$_->[0]{pos} is $_->[1]"
        for [ at( 5, 900 ), 'held' ], [ at( 6, 4 ), 'held' ], [ at( 5, 901 ), 'short' ], [ at( 4, 4 ), 'purged' ],
        [ at( 7, 4 ), 'missing' ],
        [ { file => 'other.000001', pos => 4 }, 'missing' ];
    is binlog_reach( at( 1, 4 ) ), 'missing', 'no binlog at all';
    is 0 + is_past_end( $_->[0], at( 6, 300 ) ), $_->[1], "past its end: $_->[2]"
        for [ at( 6, 300 ), 0, 'not at it' ], [ at( 6, 301 ), 1, 'by a byte' ], [ at( 7, 4 ), 1, 'by a file' ],
        [ at( 5, 900 ), 0, 'not in an earlier file' ],
        [ { file => 'other.000009', pos => 4 }, 0, 'not by another name' ],
        [ undef, 0, 'not without a position' ];
};

subtest 'GTIDs of its own that a master lacks' => sub {
    my ( $own, $other ) = map { uuid($_) } 1, 2;
    for my $case (
        [ mysql   => $own, "$own:1-23",       "$own:1-3",     "$own:4-23",  'after a reset' ],
        [ mysql   => $own, "$own:1:a:1-2",    "$own:1",       "$own:a:1-2", 'with a tag' ],
        [ mysql   => $own, "$own:1-3",        "$own:1-23",    q{},          'none for a replica that lags' ],
        [ mysql   => $own, "$own:1,$other:1", "$own:1",       q{},          'errant ones are not its own' ],
        [ mariadb => 1,    '0-1-23',          '0-1-3',        '0-1-23',     'after a reset' ],
        [ mariadb => 1,    '0-1-23',          '0-1-23,0-2-5', q{}, 'another writer in the domain does not count' ],
        [ mariadb => 1,    '0-11-23',         '0-11-3,0-1-2', q{}, 'nor does a longer server id' ],
        [ mariadb => 1,    '0-1-3,1-1-9',     '0-1-3,11-1-2', q{}, 'nor a deleted domain' ],
        )
    {
        my ( $flavor, $id, $held, $logged, $wanted, $name ) = @$case;
        is gtids_past_end( $flavor, $id, gtid_set( $flavor, $held ), $logged )->text, $wanted, "$flavor: $name";
    }
    is owned_gtids( $own, $_->[0] ), $_->[1], "owned: $_->[2]"
        for [ q{}, q{}, 'none' ], [ "$own:4#13:5#9", "$own:4:5", 'two commits' ],
        [ "$other:7#14$own:4#13$own:a:1#8", "$own:4,$own:a:1", 'beside another source, and with a tag' ];
};

subtest 'whether its files have been begun again' => sub {
    my %before  = ( oldest => 'bin.000002', oldest_written => 100, newest => 'bin.000003', newest_mark => 'a' );
    my %rotated = ( newest => 'bin.000004', newest_mark    => 'b' );
    is file_begun_again( \%before, { %before, @$_[ 2 .. $#$_ ] } ), $_->[1], $_->[0]
        for [ 'the same' => undef ], [ 'another newest of that name' => 'bin.000003', newest_mark => 'b' ],
        [ rotated                        => undef,        %rotated ],
        [ purged                         => undef,        %rotated, oldest => 'bin.000003', oldest_written => 200 ],
        [ 'an old one restored'          => undef,        %rotated, oldest => 'bin.000001', oldest_written => 50 ],
        [ renamed                        => undef,        %rotated, oldest => 'new.000001', oldest_written => 200 ],
        [ 'the oldest cannot be read'    => undef,        %rotated, oldest_written => undef ],
        [ 'reset and rotated'            => 'bin.000001', %rotated, oldest => 'bin.000001', oldest_written => 200 ],
        [ 'the same name, written later' => 'bin.000002', %rotated, oldest_written => 200 ];
};

done_testing;
