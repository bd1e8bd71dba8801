#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use MasterHA::Decision::Failover;
use MasterHA::Decision::Quorum qw(is_majority voters);
use MasterHA::Decision::ReplicaHistory;
use Test::More;
use Test::Snapshots qw(at dead master replica topology);

my %KNOWN = ( remembered_ids => { map { ( "10.0.0.$_:3306" => $_ ) } 1 .. 3 } );

sub voters_of ( $connected, @servers ) {
    return join ' ', map { $_->config->hostname } voters( topology( master(1), replica(2), @servers ), $connected );
}

subtest 'who counts' => sub {
    is voters_of( [ 2, 3 ], replica(3) ), 'db2 db3', 'those that the master lists';
    is voters_of( [2], replica(3) ),      'db2',     'and no other';
    is voters_of( [ 2, 3 ], dead( 3, config => { ignore_fail => 1 } ), \%KNOWN ), 'db2 db3', 'reached or not';
    is voters_of( [2], dead(3), \%KNOWN ),      'db2',     'one that is really down does not';
    is voters_of( [ 2, 7 ], dead(3), \%KNOWN ), 'db2',     'nor one outside the config';
    is voters_of( [ 2, 7 ], dead(3) ),          'db2 db3', 'one whose server id we never saw may be that one';
    is voters_of( undef, dead(3) ),             'db2 db3', 'without a word from the master, all do';
    is voters_of( [], replica(3) ),             'db2 db3', 'with none connected, the live ones';
    is join( q{}, map { is_majority(@$_) ? 1 : 0 } [ 0, 0 ], [ 1, 1 ], [ 1, 2 ], [ 2, 3 ], [ 2, 4 ] ), '01010', 'most';
};

sub semi ( $number, $start = 1, %more ) {
    return replica( $number, variables => { rpl_semi_sync_slave_status => 'ON', start_mark => $start }, %more );
}

# db2, whose applier is at that place in a relay log of that size.
sub relaying ( $file, $pos, $bytes ) {
    return semi( 2, 1,
        status => { Relay_Log_File => "relay.00000$file", Relay_Log_Pos => $pos, Relay_Log_Space => $bytes } );
}

# Each round is the replicas at a check, the server ids that the master then lists, and its position.
sub history_of (@rounds) {
    my $history = MasterHA::Decision::ReplicaHistory->new;
    for my $round (@rounds) {
        my ( $servers, $connected, $pos ) = @$round;
        my $topology = topology( master(1), @$servers, \%KNOWN );
        $history->note_check($topology);
        $history->note_look( $topology, $connected, scalar @$connected, at( 1, $pos ), 0 );
    }
    return $history;
}

subtest 'who may be alone in holding a commit' => sub {
    my @well  = [ [ semi(2), semi(3) ], [ 2, 3 ], 1000 ];
    my @crash = ( @well, [ [ dead(2), semi(3) ], [3], 2000 ] );
    my @back  = ( @well, [ [ semi( 2, 9 ), semi(3) ], [ 2, 3 ], 2000 ] );
    my @anew  = ( @well, [ [ relaying( 1, 4, 300 ), semi(3) ], [ 2, 3 ], 2000 ] );
    for my $case (
        [ 'one has purged what it applied',    \@well,  1000, [ relaying( 3, 4,   300 ),  semi(3) ], q{} ],
        [ 'one has begun its relay log again', \@well,  1000, [ relaying( 1, 4,   300 ),  semi(3) ], 'db2' ],
        [ '... under the same name',           \@well,  1000, [ relaying( 2, 4,   300 ),  semi(3) ], 'db2' ],
        [ '... before a check',                \@anew,  1999, [ relaying( 2, 900, 5000 ), semi(3) ], 'db2' ],
        [ '... and has been overtaken',        \@anew,  2000, [ relaying( 2, 900, 5000 ), semi(3) ], q{} ],
        [ 'all are there',                     \@well,  1000, [ semi(2), semi(3) ], q{} ],
        [ 'one is not',                        \@well,  5000, [ semi(3) ],               'db2' ],
        [ 'one has restarted since the check', \@well,  5000, [ semi( 2, 9 ), semi(3) ], 'db2' ],
        [ 'one crashed before a check',        \@crash, 1999, [ semi(3) ],               'db2' ],
        [ '... and has been overtaken',        \@crash, 2000, [ semi(3) ],               q{} ],
        [ 'one restarted between two checks',  \@back,  1999, [ semi( 2, 9 ), semi(3) ], 'db2' ],
        [ '... and has been overtaken',        \@back,  2000, [ semi( 2, 9 ), semi(3) ], q{} ],
        [
            'one only lost its connection',
            [ @well, [ [ semi(2), semi(3) ], [3], 2000 ] ],
            1000, [ semi(2), semi(3) ], q{}
        ],
        [ 'the master counts one more', [ [ [ semi(2) ], [ 2, 7 ], 1000 ] ], 1000, [ semi(2) ], 'a semi' ],
        [
            '... which has left',
            [ [ [ semi(2) ], [ 2, 7 ], 1000 ], [ [ semi(2) ], [2], 2000 ] ],
            1999, [ semi(2) ],
            'a semi'
        ],
        )
    {
        my ( $name, $rounds, $pos, $survivors, $expected ) = @$case;
        my @holders = history_of(@$rounds)->sole_holders( at( 1, $pos ), map { $_->snapshot } @$survivors );
        is join( ' ', map { s/[(-].*//r } @holders ), $expected, $name;
    }
    my $passed = [ [ semi( 2, 9, read => at( 1, 2000 ) ), semi( 3, 1, read => at( 1, 2000 ) ) ], [ 2, 3 ], 2000 ];
    is keys %{ history_of( @back, $passed )->holders }, 2,
        'an earlier run is forgotten once every replica has passed it';
};

sub refusals ( $servers, %more ) {
    my $decision = MasterHA::Decision::Failover->new( topology => topology( dead(1), @$servers ), record => {}, %more );
    return join ' ', map { $_->code } $decision->refusals;
}

subtest 'a replica that is down' => sub {
    my $history = history_of( [ [ replica(2), dead(3) ], [2], 1000 ] )->facts;
    my %watched = ( is_monitored => 1, record => { history => $history, watched_until => 1 } );
    my @down    = ( replica( 2, read => at( 1, 1000 ) ), dead(3) );
    is refusals( \@down ), 'server_down', 'stops a command';
    is refusals( \@down, %watched ), q{}, 'but not a manager that saw it leave';
    is refusals( [ replica( 2, read => at( 1, 999 ) ), dead(3) ], %watched ), 'server_down',
        'unless nobody has passed it';
    is refusals( \@down, %watched, record => { history => $history } ), 'server_down', 'or the watch had a gap';
    my $resumed = history_of( [ [ replica(2), dead(3) ], [2], 1000 ] );
    $resumed->note_gap;
    $resumed->note_look( topology( master(1), replica(2), dead(3), \%KNOWN ), [2], 1, at( 1, 2000 ), 0 );
    is refusals( \@down, %watched, record => { history => $resumed->facts, watched_until => 1 } ), 'server_down',
        'also an earlier one, in which it may have come and gone';
    is refusals( \@down, is_monitored => 1, may_read_binlog => 1 ), q{}, 'the binlog may yet settle it';
    is refusals( \@down, accepts_loss => 1 ), q{}, 'and so may the operator';
};

subtest 'a replica outside the config, which the master lists and does not count yet' => sub {
    my $doubts = sub ( $replica, @steps ) {
        my $topology = topology( master(1), $replica, \%KNOWN );
        my $history  = MasterHA::Decision::ReplicaHistory->new( connected => [2] );
        $history->note_check($topology);
        my $now = 0;
        for my $step (@steps) {
            my ( $by, @listed ) = @$step;
            $now += 4;
            $by eq 'check'
                ? $history->note_check( $topology, \@listed )
                : $history->note_look(
                $topology, \@listed,
                $replica->snapshot->acknowledges ? 1 : 0,
                at( 1, 1000 ), $now
                );
        }
        return scalar( () = $history->sole_holders( at( 1, 1000 ), $replica->snapshot ) );
    };
    is $doubts->( semi(2), [ check => 2, 7 ] ),                1, 'may hold a commit, if a check saw it come';
    is $doubts->( semi(2), [ look => 2, 7 ] ),                 1, 'or a look';
    is $doubts->( semi(2), [ check => 2, 7 ], [ look => 2 ] ), 1, 'also after an older answer without it';
    is $doubts->( semi(2), ( [ look => 2, 7 ] ) x 3 ),         1, 'and while the master may be slow to count it';
    is $doubts->( semi(2), ( [ look => 2, 7 ] ) x 4, [ check => 2, 7 ] ), 0, 'until it has not for 10 s';
    is $doubts->( semi(2), [ check => 2 ] ),                              0, 'one in the config is no stranger';
    is $doubts->( replica(2), [ check => 2, 7 ] ), 0, 'and without semi-sync nobody acknowledges';
};

subtest 'a replica that is writable and stopped' => sub {
    my $stopped = sub (%status) {
        [
            replica(
                2,
                variables => { read_only => 'OFF' },
                status    => { %status, map { ( "Slave_${_}_Running" => 'No' ) } qw(IO SQL) }
            )
        ]
    };
    my %unwritten = ( is_unwritten => { '10.0.0.2:3306' => 1 } );
    is refusals( $stopped->() ), 'looks_promoted', 'may have been promoted';
    is refusals( $stopped->(), %unwritten ), q{}, 'not if it has taken no write';
    is refusals( $stopped->( Last_IO_Errno => 2003 ), %unwritten ), 'looks_promoted',
        'unless it was stopped after the death';
};

done_testing;
