#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

# "Who is the master?" is four questions, and this table shows where their answers part:
#   followed   whom the replicas follow, dead or alive: the one to monitor, or to fail over from
#   writer     who takes the writes now: an old master is demoted only in favour of that one
#   joined     whom db4 rejoins, where the history outranks what servers that were left outside still follow
#   shown      whom an idle manager shows to load balancers, also while the replicas are being moved

use FindBin;
use lib map { "$FindBin::Bin/../$_" } qw(lib ../lib ../node/lib);
use MasterHA::Cluster;
use MasterHA::Config;
use MasterHA::Daemon::Idle;
use MasterHA::Daemon::Requests;
use MasterHA::Daemon::RetiredList;
use MasterHA::Decision::Lineage;
use MasterHA::Report::Board;
use MasterHA::Report::Log;
use MasterHA::Report::StatusFile;
use MasterHA::State::Journal;
use Test::Files qw(scratch write_file);
use Test::More;
use Test::Snapshots qw(dead master snapshot topology);

sub id    ($number) { return "10.0.0.$number:3306" }
sub alone ($number) { return snapshot( $number, channels => [] ) }

# A failover from db1 to db2 has 'ended', or is 'open' and past its commit point.
sub idle_after ($failover) {
    state $count = 0;
    my $workdir = scratch( 'work' . $count++ );
    write_file( scratch('app.cnf'), "[server1]\nhostname=10.0.0.1\nmanager_workdir=$workdir\n" );
    my $cluster = MasterHA::Cluster->new(
        config => MasterHA::Config->load( conf => scratch('app.cnf'), global_conf => '/dev/null' )->resolve,
        log    => MasterHA::Report::Log->new( file => scratch('log') ),
    );
    my $status = MasterHA::Report::StatusFile->new( workdir => $workdir, app => 'app' );
    my %parts =
        ( cluster => $cluster, board => MasterHA::Report::Board->new( cluster => $cluster, status => $status ) );
    my $retired = MasterHA::Daemon::RetiredList->new( cluster => $cluster );
    my $journal = MasterHA::State::Journal->draft(
        $cluster->state, 'failover',
        old_master => { id         => id(1) },
        commit     => { new_master => { id => id(2) } }
    );
    $journal->note                                   if $failover eq 'open';
    $journal->close( outcome => { exit_code => 0 } ) if $failover eq 'ended';
    $retired->refresh;
    return MasterHA::Daemon::Idle->new(
        %parts,
        requests     => MasterHA::Daemon::Requests->new(%parts),
        retired_list => $retired,
        on_turn      => sub () { }
    );
}

for my $case (
    [ 'a healthy cluster',                   'none',  '1 1 1 1', master(1), snapshot(2), snapshot(3) ],
    [ 'a dead master',                       'none',  '1 - - 1', dead(1),   snapshot(2), snapshot(3) ],
    [ 'a read-only master',                  'none',  '1 - - 1', alone(1),  snapshot(2), snapshot(3) ],
    [ 'one writable server, and no replica', 'none',  '- 1 1 -', master(1), alone(2) ],
    [ 'two of them',                         'none',  '- - - -', master(1), master(2) ],
    [ 'the replicas have yet to be moved',   'open',  '1 - 2 2', dead(1),   master(2), snapshot(3) ],
    [ 'the new master has no replica',       'ended', '- 2 2 2', dead(1),   master(2) ],
    [ 'and the old one is back, writable',   'ended', '- - 2 -', master(1), master(2) ],
    [ 'with a replica that was left behind', 'ended', '1 1 2 1', master(1), master(2), snapshot(3) ],
    )
{
    my ( $name, $failover, $expected, @servers ) = @$case;
    my ( $idle, $topology ) = ( idle_after($failover), topology(@servers) );
    my $lineage =
        MasterHA::Decision::Lineage->new( history => [ MasterHA::State::Journal->history( $idle->cluster->state ) ] );
    my @answers =
        ( $topology->master, $topology->writer, $lineage->master_in( $topology, id(4) ), $idle->master_in($topology) );
    is join( q{ }, map { $_ ? $_->id =~ s/.*[.]|:.*//gr : '-' } @answers ), $expected, $name;
}

done_testing;
