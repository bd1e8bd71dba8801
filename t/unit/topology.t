#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use List::Util qw(shuffle);
use Test::More;
use Test::Property  qw(chance for_all pick);
use Test::Snapshots qw(channel dead master replica snapshot topology uuid MARIADB);

my %WRITABLE = ( variables => { read_only        => 'OFF' } );
my %TIER     = ( config    => { multi_tier_slave => 1 } );
my %BY_VIP   = ( status    => { Master_Host      => 'vip' } );

sub names (@servers) {
    return join q{ }, sort map { $_ ? $_->config->hostname : () } @servers;
}

# "master: replicas; problems"
sub shape ($topology) {
    my @problems = map { $_->code . ( $_->host ? '(' . $_->host =~ s/[(].*//r . ')' : q{} ) } $topology->problems;
    return sprintf '%s: %s; %s', names( $topology->master ) || 'none', names( $topology->replicas ), join q{ },
        sort @problems;
}

sub check (@cases) {
    is shape( topology( @{ $_->[1] } ) ) =~ s/[;:\s]+\z//r, $_->[2], $_->[0] for @cases;
    return;
}

subtest 'who is the master' => sub {
    check(
        [ 'a live one',                        [ master(1), replica(2), replica(3) ],                 'db1: db2 db3' ],
        [ 'a dead one, listed last',           [ replica(2), replica(3), dead(1) ],                   'db1: db2 db3' ],
        [ 'a writable replica is none',        [ dead(1), replica( 2, %WRITABLE ), replica(3) ],      'db1: db2 db3' ],
        [ 'a read-only master is one',         [ snapshot( 1, channels => [] ), replica(2) ],         'db1: db2' ],
        [ 'one that follows a server outside', [ replica( 1, source => 9, %WRITABLE ), replica(2) ],  'db1: db2' ],
        [ 'the writable co-master', [ replica( 1, source => 2, %WRITABLE ), replica(2), replica(3) ], 'db1: db2 db3' ],
        [
            'two writable co-masters',
            [ replica( 1, source => 2, %WRITABLE ), replica( 2, %WRITABLE ) ],
            'none: ; two_masters'
        ],
        [ 'two read-only co-masters', [ replica( 1, source => 2 ), replica(2) ], 'none: ; no_master' ],
        [
            'a failover left half done',
            [ dead(1), master(2), replica(3), replica( 4, source => 2 ) ],
            'none: ; two_masters'
        ],
        [ 'no replica',     [ master(1), dead(2) ], 'none: ; no_replica' ],
        [ 'nobody answers', [ dead(1),   dead(2) ], 'none: ; no_server' ],
    );
    is names( topology( dead(1), replica(2), dead(3), dead( 4, state => 'refusing' ) )->absent ), 'db3 db4',
        'the absent are those others that are dead or refuse us';
};

subtest 'servers out of place' => sub {
    my %reset = ( status => { Master_Log_File => q{}, Relay_Master_Log_File => q{}, Slave_IO_Running => 'No' } );
    check(
        [ 'a second writer', [ dead(1),   master(2),            replica(3) ],      'db1: db3; not_a_replica(db2)' ],
        [ 'a detached one',  [ dead(1),   replica( 2, %reset ), replica(3) ],      'db1: db3; not_a_replica(db2)' ],
        [ 'a second tier',   [ master(1), replica(2), replica( 3, source => 2 ) ], 'db1: db2; indirect_replica(db3)' ],
        [ '... that is allowed', [ dead(1), replica(2), replica( 3, source => 2, %TIER ) ], 'db1: db2' ],
        [
            "another cluster's replica",
            [ master(1), replica(2), replica( 3, source => 9 ) ],
            'db1: db2; indirect_replica(db3)'
        ],
    );
};

subtest 'a source is known by address or by identity' => sub {
    my %unknown_id = ( Master_Server_Id => 0 );
    my %remembered = ( remembered_ids   => { dead(1)->id => 1 } );
    check(
        [ 'its IP address',       [ dead(1), replica( 2, status => { Master_Host => '10.0.0.1' } ) ], 'db1: db2' ],
        [ 'its name in capitals', [ dead(1), replica( 2, status => { Master_Host => 'DB1' } ) ],      'db1: db2' ],
        [ 'its repl_host',        [ dead( 1, config => { repl_host => 'vip' } ), replica( 2, %BY_VIP ) ], 'db1: db2' ],
        [
            'an alias that resolves to it',
            [ dead(1), replica( 2, %BY_VIP ), { addresses => { vip => ['10.0.0.1'] } } ],
            'db1: db2'
        ],
        [ 'its server id',                 [ master(1), replica( 2, %BY_VIP ) ],             'db1: db2' ],
        [ 'the id that it had when alive', [ dead(1), replica( 2, %BY_VIP ), \%remembered ], 'db1: db2' ],
        [ 'neither',                       [ dead(1), replica( 2, %BY_VIP ) ],               'none: ; no_replica' ],
        [
            'its host, but another port',
            [ master(1), replica( 2, status => { Master_Port => 3307, %unknown_id } ) ],
            'none: ; no_replica'
        ],
        [
            'its id, but another UUID',
            [ master(1), replica( 2, status => { Master_Host => 'vip', Master_UUID => uuid(9) } ) ],
            'none: ; no_replica'
        ],
        [
            'an id that two servers have',
            [
                master(1),
                replica( 2, %BY_VIP ),
                replica( 3, %BY_VIP, variables => { server_id => 1, server_uuid => undef } )
            ],
            'none: ; no_replica'
        ],
        [
            'the address outranks an id from before a repointing',
            [ dead(1), replica( 2, status => { Master_Server_Id => 3, Master_UUID => uuid(3) } ), replica(3) ],
            'db1: db2 db3'
        ],
    );
};

subtest 'several channels' => sub {
    my $followed = sub (%options) {
        my ($replica) = topology( master(1), snapshot( 2, %options ) )->replicas;
        return $replica->channel->name;
    };
    is $followed->( channels => [ { source => 9 }, { name => 'ours' } ] ), 'ours', 'the one that leads to the master';
    is $followed->( channels => [ { name => 'twin', %BY_VIP }, { name => 'ours' } ] ), 'ours',
        'not a source that only has the same server id';
    is $followed->( channels => [ { name => 'a' }, { name => 'b' } ], config => { repl_channel => 'b' } ), 'b',
        'repl_channel settles it';
};

subtest "a master's own channel" => sub {
    my @pair =
        ( snapshot( 1, channels => [ { source => 9 }, { name => 'back', source => 2 } ], %WRITABLE ), snapshot(2) );
    is topology(@pair)->channel_within( $pair[0] )->name, 'back', 'to a co-master';
    is topology( $pair[0] )->channel_within( $pair[0] ),  undef,  'but not to a server outside';
};

subtest 'who follows a given server' => sub {
    my $stopped  = snapshot( 3, channels => [ { status => { Slave_IO_Running => 'No' } } ] );
    my @servers  = ( master(1), snapshot(2), $stopped, snapshot( 4, channels => [ { source => 2 } ] ), dead(5) );
    my $topology = topology(@servers);
    my $those    = sub ($question) {
        join q{ }, map { $_->config->hostname } grep { $topology->$question( $_, master(1) ) } @servers;
    };
    is $those->('channel_to'),        'db2 db3', 'its direct replicas have a channel to it';
    is $those->('is_receiving_from'), 'db2',     'and one of them receives';
};

subtest 'a feeder' => sub {
    my $loopback = sub ($port) { channel( status => { Master_Host => '127.0.0.1', Master_Port => $port } ) };
    my $topology = topology( dead( 1, config => { ip => '127.0.0.1' } ), replica(2) );
    ok $topology->may_be_feeder( $loopback->(1023) ),       'is on loopback';
    ok !$topology->may_be_feeder( $loopback->(3306) ),      'but is no configured server';
    ok !$topology->may_be_feeder( channel( source => 9 ) ), 'and no stranger';
};

subtest 'GTID mode' => sub {
    my %mysql       = ( gtids   => uuid(1) . ':1' );
    my %mariadb     = ( version => MARIADB, gtids => '0-1-1' );
    my %by_position = ( %mysql, gtid => 0, config => { use_gtid_auto_pos => 0 } );
    for my $case (
        [ 'no GTIDs',                         0, {},                    {} ],
        [ 'MySQL with GTIDs',                 1, {%mysql},              {%mysql} ],
        [ 'one with gtid_mode off',           0, {%mysql},              {} ],
        [ 'no auto-position, by default',     1, { %mysql, gtid => 0 }, { %mysql, gtid => 0 } ],
        [ '... and with use_gtid_auto_pos=0', 0, {%by_position},        {%by_position} ],
        [ '... unless one replica has it',    1, {%by_position},        { %by_position, gtid => 1 } ],
        [ 'MariaDB, all by GTID',             1, {%mariadb},            { %mariadb,     gtid => 'Current_Pos' } ],
        [ 'MariaDB, one by position',         0, {%mariadb},            { %mariadb,     gtid => 0 } ],
        [ 'mixed flavors',                    0, {%mariadb},            {%mysql} ],
        )
    {
        my ( $name, $expected, @options ) = @$case;
        is 0 + topology( dead(1), map { replica( $_ + 2, %{ $options[$_] } ) } keys @options )->uses_gtid, $expected,
            $name;
    }
};

sub random_server ( $number, $count ) {
    my %config = ( config => { multi_tier_slave => chance(0.4), ignore_fail => chance(0.2) } );
    return dead( $number, %config )   if chance(0.2);
    return master( $number, %config ) if chance( $number == 1 ? 0.7 : 0.1 );
    my $source = pick( ( $number == 1 ? () : (1) x 5 ), grep { $_ != $number } 1 .. $count + 1 );
    return snapshot( $number, %config, channels => [ { source => $source } ], chance(0.2) ? %WRITABLE : () );
}

my $sound = 0;
for_all 'the order of hosts changes nothing, and without a problem every server is accounted for', 250, sub () {
    my $count    = 2 + int rand 4;
    my @servers  = map { random_server( $_, $count ) } 1 .. $count;
    my $topology = topology(@servers);
    my ( $shape, $other ) = ( shape($topology), shape( topology( shuffle @servers ) ) );
    return "'$shape' became '$other'" if $shape ne $other;
    return undef                      if $topology->problems;

    $sound++;
    my $master = $topology->master // return 'no master, and no problem';
    for my $server ( grep { $_->is_alive && $_ != $master } @servers ) {
        my ( $name, $channel ) = ( names($server), $server->channels->[0] );
        return "$shape: $name follows nobody" if !$channel;
        my $is_direct = $channel->source_host eq names($master);
        return "$shape: $name is listed wrongly" if $is_direct xor grep { $_->id eq $server->id } $topology->replicas;
        return "$shape: $name follows another"   if !$is_direct && !$server->config->multi_tier_slave;
    }
    return undef;
};
cmp_ok $sound, '>', 0, 'and some of those draws had no problem';

done_testing;
