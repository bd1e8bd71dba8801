use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../$_" } qw(lib ../lib ../node/lib);
use Test::More;
use Test::Snapshots qw(dead master snapshot topology);

use MasterHA::Decision::Switchover;

my %LOGIN  = ( config    => { repl_password                => 'secret' } );
my %PLUGIN = ( variables => { rpl_semi_sync_master_enabled => 'OFF', rpl_semi_sync_slave_enabled => 'OFF' } );
my %ACKS =
    ( variables => { %{ $PLUGIN{variables} }, map { ( "rpl_semi_sync_slave_$_" => 'ON' ) } qw(enabled status) } );

sub decision ( $servers, %options ) {
    my %defaults = ( running_updates_limit => 1, running_seconds_limit => 10, seconds_behind_master => 30 );
    return MasterHA::Decision::Switchover->new( topology => topology(@$servers), options => { %defaults, %options } );
}

sub codes ( $decision, %facts ) {
    $facts{$_} //= [] for qw(old_statements old_transactions new_statements old_events new_events);
    return join q{ }, map { $_->code } $decision->cluster_findings,
        $decision->successor ? $decision->findings(%facts) : ();
}

sub work ( $seconds, $verb = undef ) {
    return [ { id => 7, user => 'app', seconds => $seconds, verb => $verb } ];
}

sub waiting_for ($count) {
    my %variables = ( rpl_semi_sync_master_enabled => 'ON', rpl_semi_sync_master_wait_for_slave_count => $count );
    return master( 1, variables => { %{ $PLUGIN{variables} }, %variables } );
}

sub candidate (%options) {
    my %variables = ( %{ $ACKS{variables} }, rpl_semi_sync_master_wait_for_slave_count => 1 );
    return snapshot( 2, %LOGIN, variables => \%variables, %options );
}

subtest 'statements, transactions and events' => sub {
    my $decision = decision( [ master(1), snapshot(2) ] );
    is codes( $decision, @$_[ 2 .. $#$_ ] ), $_->[1], $_->[0]
        for [ 'a quiet cluster' => q{} ],
        [ 'a prepared XA transaction'    => 'prepared_xa',      prepared_xa       => [q{'x','',1}] ],
        [ 'XA that we cannot see'        => 'xa_hidden',        xa_is_hidden      => 1 ],
        [ 'a replica outside the config' => 'unlisted_replica', unlisted_replicas => ['db4'] ],
        [
        'a backup on the new master' => 'instance_locked',
        instance_locks               => { snapshot(2)->id => [ { kind => 'backup', text => 'a lock' } ] }
        ],
        [ 'a write at the limit'        => q{},              old_statements   => work( 1,  'UPDATE' ) ],
        [ 'a write over it'             => 'long_statement', old_statements   => work( 2,  'UPDATE' ) ],
        [ 'a long SELECT on the master' => q{},              old_statements   => work( 99, 'SELECT' ) ],
        [ 'an idle write transaction'   => 'long_statement', old_transactions => work(2) ],
        [
        'one session is named once' => 'long_statement',
        old_transactions            => work(2),
        old_statements              => work( 2, 'DELETE' )
        ],
        [ 'a SELECT on the new master'      => q{},              new_statements    => work( 9,  'SELECT' ) ],
        [ 'the same at its limit'           => 'long_statement', new_statements    => work( 10, 'SELECT' ) ],
        [ 'an event that both have'         => q{},              old_events        => ['a'], new_events => ['a'] ],
        [ 'an event that the new one lacks' => 'event_missing',  old_events        => ['a'], new_events => ['b'] ],
        [ 'events that we may not alter'    => 'events_denied',  old_events_denied => 'no' ],
        [ 'or not on the new master'        => 'events_denied',  new_events_denied => 'no' ],
        [ 'events that we cannot see'       => 'events_hidden',  events_are_hidden => 1 ];

    my @servers = (
        master( 1, variables => { event_scheduler => 'ON' } ),
        snapshot( 2, variables => { event_scheduler => 'DISABLED' } )
    );
    is codes( decision( \@servers ), old_events => ['a'], new_events => ['a'] ), 'no_event_scheduler', 'no scheduler';
    is codes( decision( \@servers ) ),                                           q{}, 'which matters only with events';
};

subtest 'the cluster' => sub {
    is codes( decision( [ master(1), snapshot(2), dead( 3, config => { ignore_fail => 1 } ) ] ) ), 'server_down',
        'ignore_fail does not help';
    is codes( decision( [ master( 1, channels => [ { source => 9, name => 'up' } ] ), snapshot(2) ] ) ), 'other_source',
        'the master has a source of its own';
    ok decision( [ master(1),  snapshot(2) ], requested => '10.0.0.1:3306' )->is_moot, 'the master is named';
    ok !decision( [ master(1), snapshot(2) ], requested => '10.0.0.2:3306' )->is_moot, 'a replica is';
};

subtest 'the old master as a replica' => sub {
    my $demoting = sub (@servers) { decision( \@servers, orig_master_is_new_slave => 1 ) };
    my $stopped  = sub ($source) {
        channels => [ { source => $source, status => { map { ( "Slave_${_}_Running" => 'No' ) } qw(IO SQL) } } ];
    };
    is codes( $demoting->( master(1), snapshot(2) ) ), 'no_repl_password', 'needs a login';
    is codes( $demoting->( master( 1, $stopped->(2) ), snapshot(2) ) ), q{}, 'which may be a stored one';
    is codes( $demoting->( master( 1, $stopped->(9) ), snapshot( 2, %LOGIN ) ) ), 'channel_in_use',
        "someone else's channel is not overwritten";
    is codes( $demoting->( master(1), snapshot( 2, %LOGIN ) ), old_filters => { Replicate_Ignore_Table => 'a.b' } ),
        'filters_differ', 'its table filters count';
    is codes( $demoting->( master( 1, version => '5.7.40' ), snapshot( 2, %LOGIN ) ) ), 'older_than_source',
        'an upgrade';

    ok decision( [ master( 1, channels => [ { source => 2 } ] ), snapshot(2) ] )->old_master_follows,
        'a co-master follows unasked';
    ok !decision( [ master( 1, $stopped->(2) ), snapshot(2) ] )->old_master_follows, 'unless it is stopped';
};

subtest 'semi-sync' => sub {
    my $delayed = snapshot( 3, %ACKS, channels => [ { status => { SQL_Delay => 60 } } ] );
    my $below   = snapshot( 3, %ACKS, channels => [ { source => 2 } ], config => { multi_tier_slave => 1 } );
    for (
        [ 'another acknowledger',     q{},                     0, waiting_for(1), candidate(), snapshot( 3, %ACKS ) ],
        [ 'none but the new master',  'too_few_acknowledgers', 0, waiting_for(1), candidate(), snapshot( 3, %PLUGIN ) ],
        [ 'the old master stands in', q{},                     1, waiting_for(1), candidate() ],
        [ 'two are wanted',           'too_few_acknowledgers', 0, waiting_for(2), candidate(), snapshot( 3, %ACKS ) ],
        [ 'and there are two',        q{},                     1, waiting_for(2), candidate(), snapshot( 3, %ACKS ) ],
        [ 'a delayed one is too slow', 'delayed too_few_acknowledgers', 0, waiting_for(1), candidate(), $delayed ],
        [ 'one in the third tier',     q{},                             0, waiting_for(1), candidate(), $below ],
        [ 'no plugin',                 'no_semi_sync_plugin', 0, waiting_for(1), snapshot(2), snapshot( 3, %ACKS ) ],
        )
    {
        my ( $name, $codes, $demotes, @servers ) = @$_;
        is codes( decision( \@servers, orig_master_is_new_slave => $demotes ) ), $codes, $name;
    }
    is decision( [ waiting_for(2), candidate(), $below ] )->semi_sync->{to_attach}, 1, 'its own replicas count';
    is decision( [ master(1), snapshot( 2, %ACKS ) ] )->semi_sync, undef, 'off stays off';
};

done_testing;
