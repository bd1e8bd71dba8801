#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);
use Test::More;

use MasterHA::Decision::News    qw(master_news news);
use MasterHA::Decision::Writers qw(who_takes_writes);

my %DOWN    = ( state  => 'dead',    error         => 'refused', is_writable => undef, source => undef );
my %MASTER  = ( role   => 'master',  is_writable   => 1,         source      => undef );
my %RETIRED = ( role   => 'retired', is_old_master => 1,         is_writable => 0, source => undef );
my %ALARM   = ( alarms => [ { id => 'db1', kind => 'commits_stuck', text => 'stuck' } ] );

sub server ( $name, %more ) {
    my %well = ( state => 'alive', role => 'replica', source => 'db1', is_receiving => 1, is_applying => 1 );
    return { ( map { $_ => $name } qw(id name label) ), %well, $name eq 'db1' ? %MASTER : (), %more };
}

# Each step is what differs from a healthy cluster, or the master's death; and the events that it brings.
sub story ( $name, @steps ) {
    my %told;
    while ( my ( $step, $expected ) = splice @steps, 0, 2 ) {
        my $look = sub () {
            return master_news( server('db1') ) if !ref $step;
            my @servers = map { server( $_, %{ $step->{$_} // {} } ) } qw(db1 db2 db3);
            my %seen    = ( is_checked => 1, map { $_ => [] } qw(obstacles alarms findings) );
            return news( \%told, { %seen, %$step, servers => \@servers, writers => who_takes_writes(@servers) } );
        };
        my @news = $look->();
        $told{ $_->{subject} } = $_->{trouble} for @news;
        delete @told{ grep { !$told{$_} } keys %told };
        is join( ', ', map { join ' ', $_->{event}, $_->{details}{server} // () } grep { $_->{event} } @news ),
            $expected,
            "$name: " . ( $expected || 'nothing' );
        is_deeply [ $look->() ], [], '... and only once' if ref $step;
    }
    return;
}

story 'a replica restarts', {}       => q{},
    { db3 => {%DOWN} }               => 'replica_down db3',
    { db3 => { is_applying => 0 } }  => 'replica_up db3, replication_broken db3',
    { db3 => { is_receiving => 0 } } => q{},
    {}                               => 'replication_restored db3';
story 'a replica is reset',  { db3 => { role        => 'other', source   => undef } } => 'replication_broken db3';
story 'a rejoin is at work', { db3 => { is_applying => 0,       is_busy  => 1 } }     => q{};
story 'a downtime',          { db3 => { is_applying => 0,       downtime => {} } } => q{},
    { db3 => { %DOWN, downtime => {} } }            => q{},
    { db3 => {%DOWN} }                              => 'replica_down db3',
    { db3 => { is_writable => 1, downtime => {} } } => 'replica_up db3, two_writers';
story 'a failover',
    death => 'master_down db1',
    { db1 => { %DOWN, %RETIRED }, db2 => {%MASTER}, db3 => { source => 'db2' } } => q{},
    { db1 => {%RETIRED}, db2 => {%MASTER}, db3 => { source => 'db2' } } => q{},
    {
    db1 => { role => 'replica', is_writable => 0, source => 'db2' },
    db2 => {%MASTER},
    db3 => { source => 'db2' }
    } => 'replica_up db1';
story 'a refusal',
    death => 'master_down db1',
    { db1 => {%DOWN}, ( map { $_ => { is_receiving => 0 } } qw(db2 db3) ), obstacles => [ { text => 'no' } ] } =>
    'no_writer, readiness_lost',
    { is_checked => 0 } => 'master_up db1, one_writer db1',
    {}                  => 'readiness_restored';
story 'a master that is shut down after a switchover',
    { db1 => { %DOWN, %RETIRED }, db2 => {%MASTER}, db3 => { source => 'db2' } } => q{};
story 'an alarm', {%ALARM} => 'alarm db1',
    { is_checked => 0 }    => q{},
    {}                     => 'alarm_cleared db1';

subtest 'how long a trouble must last' => sub {
    my $seconds = sub (%seen) {
        my ($news) = news( {},
            { writers => { count => 'unknown', ids => [] }, servers => [], obstacles => [], alarms => [], %seen } );
        return $news->{may_pass} // 0;
    };
    my ( $guard, $other ) = map { +{ code => $_, text => $_ } } qw(recent_failover no_candidate);
    is $seconds->( obstacles => [$guard] ),           30, 'the guard, which a rejoin lifts';
    is $seconds->( obstacles => [ $guard, $other ] ), 1,  'unless there is more';
    is $seconds->( alarms => [ { kind => 'master_read_only', text => 'closed' } ] ), 1, 'a master that may be reopened';
    is $seconds->(%ALARM), 0, 'any other alarm';
};

done_testing;
