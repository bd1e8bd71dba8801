use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../$_" } qw(lib ../lib ../node/lib);
use MasterHA::Decision::Lineage;
use Test::More;
use Test::Snapshots qw(at dead master snapshot topology);

sub id ($number) { return "10.0.0.$number:3306" }

# The old master's binlog ends at 100 times the move's number, and the new one's term begins 1 later in its own.
sub move ( $number, $old, $new, %more ) {
    return {
        id         => $number,
        operation  => 'failover',
        old_master => { id => id($old) },
        replicas   => { map { id($_) => {} } $new, @{ $more{replicas} // [] } },
        outcome    => {
            exit_code => $more{left} ? 10 : 0,
            replicas  => [ map { { id => id($_), error => 'down' } } @{ $more{left} // [] } ]
        },
        commit => {
            new_master     => { id => id($new) },
            tail_end       => at( 1, 100 * $number ),
            start_position => at( 1, 100 * $number + 1 ),
            addresses      => { map { id($_) => {} } @{ $more{attached} // [] } },
        },
    };
}

sub rejoined ( $number, $server ) { return { id => $number, operation => 'rejoin', server => { id => id($server) } } }
sub lineage  (@entries)           { return MasterHA::Decision::Lineage->new( history => [ reverse @entries ] ) }
sub number   ($move)              { return $move ? $move->{id} : undef }

subtest 'who is outside' => sub {
    my $undone = { id => 2, operation => 'switchover', old_master => { id => id(2) }, replicas => { id(1) => {} } };
    my @cases  = (
        [ 'a failed master',                 1,     move( 1, 1, 2 ) ],
        [ 'also after a further move',       1,     move( 1, 1, 2 ), move( 2, 2, 3 ) ],
        [ 'and after one that was undone',   1,     move( 1, 1, 2 ), $undone ],
        [ 'not once it has rejoined',        undef, move( 1, 1, 2 ), rejoined( 2, 1 ) ],
        [ 'or was found replicating',        undef, move( 1, 1, 2 ), move( 2, 2, 3, replicas => [1] ) ],
        [ 'or was attached by its own move', undef, move( 1, 1, 2, attached => [1] ) ],
        [ 'unless that ended partly done',   1,     move( 1, 1, 2, attached => [1], left => [] ) ],
        [ 'its latest term counts',          4, move( 1, 1, 2 ), rejoined( 2, 1 ), move( 3, 2, 1 ), move( 4, 1, 3 ) ],
    );
    is number( lineage( @$_[ 2 .. $#$_ ] )->deposition_of( id(1) ) ), $_->[1], $_->[0] for @cases;

    my @moves = ( move( 1, 1, 2, left => [ 4, 5 ] ), move( 2, 2, 3, left => [ 4, 5 ] ), rejoined( 3, 5 ) );
    is number( lineage(@moves)->abandonment_of( id(4) ) ), 1,     'a replica was left by the first move that it missed';
    is number( lineage(@moves)->abandonment_of( id(5) ) ), undef, 'until it rejoins';
    is_deeply [ lineage(@moves)->still_left_behind( $moves[0] ) ], [ id(4) ], 'and a move knows whom it still owes';
};

subtest 'terms' => sub {
    my @ring    = ( move( 1, 1, 2 ), move( 2, 2, 1 ), move( 3, 1, 3 ) );
    my $lineage = lineage(@ring);
    is number( $lineage->end_of_term( id( $_->[0] ), at( 1, $_->[1] ) ) ), $_->[2], $_->[3]
        for [ 1, 50, 1, 'the first term' ], [ 1, 150, 1, 'past its end' ],
        [ 1, 201, 3,     'the same server\'s second term' ],
        [ 2, 50,  2,     'a binlog from before its promotion' ], [ 3, 400, undef, 'the present term' ],
        [ 4, 4,   undef, 'never a master' ];
    ok $lineage->is_since( $ring[0],  id(2), at( 1, 101 ) ), 'a position since a move';
    ok !$lineage->is_since( $ring[0], id(2), at( 1, 100 ) ), 'and one from before it';

    my $rebuilt = move( 2, 2, 1 );
    $rebuilt->{commit}{start_position} = at( 1, 4 );
    ok !$lineage->was_reset_after( $ring[0] ),                     'a binlog that went on';
    ok lineage( $ring[0], $rebuilt )->was_reset_after( $ring[0] ), 'and one that began afresh';

    my $way = $lineage->way_after( $ring[0], id(3) );
    is_deeply [ map( { "$_->{from}{pos}-$_->{to}{pos}" } @{ $way->{legs} } ), $way->{start}{pos} ],
        [qw(101-200 201-300 301)], 'the way leads through each later term';
    is_deeply $lineage->way_after( $ring[2], id(3) ), { legs => [], start => at( 1, 301 ) },
        'or straight to the master';
    is $lineage->way_after( $ring[0], id(2) ), undef, 'there is none to a master that was made by hand';
    is lineage( $ring[0], move( 2, 3, 4 ) )->way_after( $ring[0], id(4) ), undef, 'nor across one';
};

subtest 'the master' => sub {
    my $follower = sub ( $number, $source ) { snapshot( $number, channels => [ { source => $source } ] ) };
    my $idle     = snapshot( 2, channels => [] );
    my @cases    = (
        [ 'the promoted one, with no replica',      2,     master(1), master(2) ],
        [ 'also beside an old master with its own', 2,     master(1), master(2), $follower->( 3, 1 ) ],
        [ 'also while it is still read-only',       2,     master(1), $idle,     $follower->( 3, 1 ) ],
        [ 'nobody while it is down',                undef, master(1), dead(2),   $follower->( 3, 1 ) ],
        [ 'its successor by hand',                  3,     master(1), $follower->( 2, 3 ), master(3) ],
        [ 'the old master, if it follows that',     1,     master(1), $follower->( 2, 1 ) ],
    );
    for my $case (@cases) {
        my ( $name, $expected, @servers ) = @$case;
        my $master = lineage( move( 1, 1, 2 ) )->master_in( topology(@servers), id(1) );
        is $master && $master->server_id, $expected, $name;
    }
    is lineage()->master_in( topology( master(1), master(2) ), id(1) )->server_id, 2,
        'with no history, the only other writable one';
    is lineage()->master_in( topology( map { master($_) } 1 .. 3 ), id(1) ), undef, 'but not one of several';
};

done_testing;
