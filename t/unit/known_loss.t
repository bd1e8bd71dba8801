#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use MasterHA::Decision::KnownLoss;
use MasterHA::Decision::MasterProgress;
use Test::More;
use Test::Property  qw(for_all);
use Test::Snapshots qw(at replica uuid MARIADB);

sub progress ( $flavor, @looks ) {
    my $progress = MasterHA::Decision::MasterProgress->new( flavor => $flavor, max_seconds => 10 );
    for my $look (@looks) {
        my ( $time, $position, $gtids, $semi_sync ) = @$look;
        $progress->note_semi_sync( $time, { is_active => 1, acknowledged => 0, %$semi_sync } ) if $semi_sync;
        $progress->note_look(
            { at => $time, position => $position, gtids => $gtids // q{}, has_gtids => defined $gtids } );
    }
    return $progress;
}

sub seen (@looks) {
    return progress( mysql => @looks )->facts(0)->{seen}{position};
}

sub break_of (@arguments) {
    return ( progress(@arguments)->break // {} )->{kind};
}

subtest 'which looks show commits' => sub {
    is seen( [ 1, at( 1, 157 ) ] ), undef, 'a header is none';
    is_deeply seen( [ 1, at( 1, 157 ) ], [ 2, at( 1, 290 ) ] ), at( 1, 290 ), 'growth is';
    is_deeply seen( [ 1, at( 1, 900 ) ], [ 2, at( 2, 157 ) ] ), at( 1, 900 ), 'a rotation is not';
    is_deeply seen( [ 1, at( 1, 900 ), uuid(1) . ':1' ], [ 2, at( 1, 950 ), uuid(1) . ':1' ] ), at( 1, 900 ),
        'nor is growth without a new GTID';
    my @waiting = (
        [ 1, at( 1, 500 ), undef, {} ],
        [ 2, at( 1, 900 ), undef, {} ],
        [ 3, at( 1, 900 ), undef, { waiting => 1 } ]
    );
    is_deeply seen(@waiting), at( 1, 500 ), 'a commit that waits for semi-sync does not count';
    is progress( mysql => @waiting, [ 7, at( 1, 900 ), undef, { waiting => 1 } ] )->waited, 5, 'and its wait is timed';
    is_deeply seen( @waiting, [ 4, at( 1, 900 ), undef, {} ] ), at( 1, 900 ), 'until it is through';
};

subtest 'since when semi-sync has been on' => sub {
    my $since = sub (@statuses) {
        my %facts = progress( mysql => map { [ $_, at( 1, 100 * $_ ), undef, $statuses[ $_ - 1 ] ] } 1 .. @statuses )
            ->semi_sync_facts;
        return $facts{is_active} ? $facts{on_since}{pos} : undef;
    };
    is $since->( {}, {}, {} ),                     100,   'the first look';
    is $since->( {}, { is_active => 0 } ),         undef, 'it is off';
    is $since->( {}, { is_active => 0 }, {}, {} ), 300,   'and on again';
    is $since->( {}, ( { times_off => 1 } ) x 2 ), 200,   'also between two looks';
};

subtest 'what an earlier manager saw' => sub {
    my $aged = sub ($position) {
        my $progress = MasterHA::Decision::MasterProgress->new(
            flavor      => 'mysql',
            max_seconds => 10,
            inherited   => { at => 0, position => at( 3, 900 ), gtids => undef }
        );
        $progress->note_look( { at => 60, position => $position, gtids => q{}, has_gtids => 0 } );
        return $progress->facts(61)->{aged};
    };
    is $aged->( at( 3, 950 ) )->{seconds}, 61,    'keeps its age';
    is $aged->( at( 1, 950 ) ),            undef, 'but not in another history';
};

subtest 'breaks' => sub {
    is break_of( mysql => [ 1, at( 3, 900 ) ],                   [ 2, undef ] ),             'off',   'no position';
    is break_of( mysql => [ 1, at( 3, 900 ) ],                   [ 2, at( 1, 950 ) ] ),      'reset', 'an earlier file';
    is break_of( mysql => [ 1, at( 1, 900 ), uuid(1) . ':1-9' ], [ 2, at( 5, 200 ), q{} ] ), 'reset', 'fewer GTIDs';
    is break_of( mariadb => [ 1, at( 1, 900 ), '0-1-9' ], [ 2, at( 5, 900 ), '0-1-2' ] ), 'reset', 'a lower own number';
    is break_of( mariadb => [ 1, at( 1, 900 ), '0-1-9' ], [ 2, at( 1, 990 ), '0-7-2' ] ), undef,
        "but not another server's";
    is break_of( mariadb => [ 1, at( 1, 900 ), '0-1-9,5-1-1' ], [ 2, at( 2, 300 ), '0-1-9' ] ), undef,
        'nor a deleted domain';
};

for_all 'the aged look is over the limit, and hardly older than it need be', 200, sub () {
    my ( $time, @looks ) = (0);
    push @looks, [ $time += 0.05 + rand 0.3, at( 1, 1000 + $_ ) ] for 1 .. 60 + rand 200;
    my $aged = progress( mysql => @looks )->facts($time)->{aged};
    return $time - $looks[0][0] > 10.6                      ? 'there is none' : undef if !$aged;
    return $aged->{seconds} > 10 && $aged->{seconds} < 10.6 ? undef           : "it is $aged->{seconds} s old";
};

sub loss ( $seen, $replica, %more ) {
    my %progress = ( seen     => $seen, map { $_ => delete $more{$_} } qw(aged break) );
    my %record   = ( progress => \%progress, %{ delete $more{record} // {} } );
    return MasterHA::Decision::KnownLoss->new( record => \%record, max_seconds => 10, replicas => [$replica], %more );
}

subtest 'the amount' => sub {
    my %at_500  = ( read             => at( 7, 500 ) );
    my %mariadb = ( %at_500, version => MARIADB, gtids => '0-1-5' );
    my $mysql   = replica( 2, %at_500, gtids => uuid(1) . ':1-5' );
    for my $case (
        [ 'level',        at( 7, 500 ), undef, replica( 2, %at_500 ), 0, undef ],
        [ 'by position',  at( 7, 900 ), undef, replica( 2, %at_500 ), 0, 'at least 400 bytes of commits' ],
        [ 'a later file', at( 9, 900 ), undef, replica( 2, %at_500 ), 0, 'at least 900 bytes of commits' ],
        [ 'MySQL GTIDs',  at( 7, 500 ), uuid(1) . ':1-8:10,' . uuid(3) . ':1', $mysql, 1, 'at least 5 transactions' ],
        [ 'GTIDs outrank a position', at( 7, 900 ), uuid(1) . ':1-5',          $mysql, 1, undef ],
        [ 'MariaDB',                at( 7, 900 ), '0-1-6,9-1-70', replica( 2, %mariadb ), 1, 'at least 1 transaction' ],
        [ 'a domain from long ago', at( 7, 500 ), '0-1-5,9-1-70', replica( 2, %mariadb ), 1, undef ],
        [
            'a backlog hides the count',
            at( 7, 900 ),
            '0-1-9', replica( 2, %mariadb, executed => at( 7, 200 ) ),
            0,       'at least 400 bytes of commits'
        ],
        )
    {
        my ( $name, $position, $gtids, $replica, $uses_gtid, $amount ) = @$case;
        my $lack = loss( { position => $position, gtids => $gtids }, $replica, uses_gtid => $uses_gtid )->shortfall;
        is $lack && $lack->{amount}, $amount, $name;
    }
};

subtest 'the refusal' => sub {
    my ( $seen, $replica ) = ( { position => at( 7, 900 ) }, replica( 2, read => at( 7, 500 ) ) );
    my $aged    = sub ( $pos, $seconds ) { aged => { position => at( 7, $pos ), seconds => $seconds } };
    my $refusal = sub (%more) { loss( $seen, $replica, %more )->refusal };
    is $refusal->(),                     undef, 'the last moments may be lost';
    is $refusal->( $aged->( 500, 11 ) ), undef, 'if all that is older is there';
    like $refusal->( $aged->( 501, 11 ) ), qr/400 bytes.*max_failover_loss \(10 s\)/, 'older commits may not';
    is $refusal->( $aged->( 501, 11 ), max_seconds => 60 ), undef, 'unless the limit has been raised';
    is $refusal->( $aged->( 501, 11 ), pieces      => [ { end => at( 7, 900 ) } ] ), undef, 'or they have been saved';
    like $refusal->( is_stranded => 1 ), qr/restarting the master would lose nothing/, 'nor any on a host that is up';
    like loss( undef, $replica, is_stranded => 1, unread => { transactions => 3, from => at( 9, 4 ) } )->refusal,
        qr/at least 3 transactions/, 'also with no record';
    like loss( { position => at( 1, 400 ) }, $replica, is_stranded => 1, break => { kind => 'reset' } )->refusal,
        qr/since its binlog was reset/, 'a position from before a reset vouches for nothing';
    my %earlier_life = ( is_old => 1, history => { replicas => { $replica->id => { executed => at( 7, 800 ) } } } );
    is $refusal->( $aged->( 900, 11 ), record => \%earlier_life ), undef,
        'an old record that the replicas contradict is void';
};

subtest 'semi-sync comes on, and a commit waits at once' => sub {
    my ( $progress, @warnings ) = MasterHA::Decision::MasterProgress->new( flavor => 'mysql', max_seconds => 10 );
    local $SIG{__WARN__} = sub { push @warnings, @_ };
    $progress->note_semi_sync( 10, {} );
    $progress->note_semi_sync( 13, { is_active => 1, waiting => 1, acknowledged => 0 } );
    is_deeply [ $progress->waited, @warnings ], [3], 'it may have waited since the look before';
};

done_testing;
