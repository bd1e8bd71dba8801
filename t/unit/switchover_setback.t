use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../$_" } qw(lib ../lib ../node/lib);
use Test::More;
use Test::Snapshots qw(at master server_config snapshot);

use MasterHA::Decision::Switchover::Setback
    qw(contradiction late_write lost_new_master_text undone_text unfinished_text);

# db1 was handing over to db2.
my ( $OLD, $NEW ) = map { server_config($_) } 1, 2;
my ( $DB1, $DB2 ) = map { +{ host => "db$_", port => 3306 } } 1, 2;
my %JOURNAL = (
    old_master => { new_source => $DB2 },
    new_master => { source     => $DB1, was_read_only => 1 },
    follower   => { source     => $DB1, was_read_only => 1, new_source => $DB2 },
);

sub following ( $number, $source, %status ) {
    return snapshot( $number, channels => [ { source => $source, status => \%status } ] );
}

subtest 'what a rerun makes of each server' => sub {
    my $writable = snapshot( 3, variables => { read_only => 'OFF' } );
    my $testing  = following( 1, 2, Slave_SQL_Running => 'No' );
    my $moved    = 'now replicates from db2:3306';
    for (
        [ 'an untouched old master',        old_master => master(1),         undef ],
        [ 'one that was testing its login', old_master => $testing,          undef ],
        [ 'one that applies too early',     old_master => following( 1, 2 ), $moved ],
        [ 'one that we have demoted',       old_master => following( 1, 2 ), undef, is_committed => 1 ],
        [ 'an untouched new master',        new_master => snapshot(2), undef ],
        [ 'one that we have opened',        new_master => master(2),   undef, is_committed => 1 ],
        [ 'one that someone else has',      new_master => master(2),   'is writable' ],
        [ 'or has before we could',     new_master => master(2),   'is writable', is_committed => 1, is_unopened => 1 ],
        [ 'or has during the undo',     new_master => master(2),   'is writable', is_given_up  => 1 ],
        [ 'an untouched follower',      follower   => snapshot(3), undef ],
        [ 'one that was made writable', follower   => $writable,   'is writable', is_committed  => 1 ],
        [ 'one that always was',        follower   => $writable,   undef,         was_read_only => 0 ],
        [ 'one that was detached',      follower   => snapshot( 3, channels => [] ), 'is no longer a replica' ],
        [ 'one that we have moved',     follower   => following( 3, 2 ), undef, is_committed => 1 ],
        [ 'and not yet moved back',     follower   => following( 3, 2 ), undef, is_given_up  => 1 ],
        [ 'one that someone else has',  follower   => following( 3, 2 ), $moved ],
        [ 'one under a stranger', follower => following( 3, 9 ), 'now replicates from db9:3306', is_committed => 1 ],
        )
    {
        my ( $name, $role, $server, $expected, %facts ) = @$_;
        is contradiction( $server, role => $role, channel_name => q{}, %{ $JOURNAL{$role} }, %facts ),
            $expected && $server->label . " $expected", $name;
    }
};

subtest 'the last line of an undo' => sub {
    my ( $old, $new ) = map { $_->label } $OLD, $NEW;
    my $after = sub ($has_written) { undone_text( $OLD, 0, late_write( $NEW, at( 4, 120 ), $has_written ) // () ) };
    my $where = 'taken writes that the old master lacks: see its binlog after bin.000004:120';
    is $after->(0),     "$old is still the master. Everything was put back",             'no late write';
    is $after->(1),     "$old is still the master. Check by hand: $new has $where",      'one is placed in the binlog';
    is $after->(undef), "$old is still the master. Check by hand: $new may have $where", 'unknown is not none';
    is undone_text( $OLD, 1, 'this', 'that' ),
        "No server was promoted, and $old is down: start it, or fail over. Check by hand: this; that",
        'a dead old master';
};

subtest 'the way out when a host is lost' => sub {
    my $again = 'Why. The switchover is unfinished. Fix the cause, then run the same command again';
    is unfinished_text( 'Why', $_, '/j' ),
        "$again. If a master is lost for good, move /j away, so that a failover can start", "$_ names the journal"
        for qw(unreachable timeout);
    is unfinished_text( 'Why', $_, '/j' ), $again, "$_ does not" for qw(sql busy signal error);
    like lost_new_master_text( 'Why', '/j' ),
        qr{\AWhy[.] It may have taken writes .* move /j away and make the old master writable\z},
        'a lost new master may hold writes';
};

done_testing;
