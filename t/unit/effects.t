use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/$_" } qw(../lib ../../lib ../../node/lib);
use MasterHA::Decision::Election;
use MasterHA::Decision::Health;
use MasterHA::Decision::Holdings;
use MasterHA::Decision::HostHealth;
use Test::More;
use Test::Snapshots qw(master dead replica topology);

# What each finding would do to a failover.

sub effects (@findings) {
    return join ', ', sort map { $_->code . ' ' . $_->effect } @findings;
}

sub of_servers (@servers) {
    my $topology = topology(@servers);
    my $holdings = MasterHA::Decision::Holdings->new( replicas => [ $topology->replicas ], uses_gtid       => 0 );
    my $election = MasterHA::Decision::Election->new( holdings => $holdings,               master_is_alive => 1 );
    return effects(
        MasterHA::Decision::Health->new( max_lag => 30, topology => $topology, election => $election )->findings );
}

sub without_ssh_to (@numbers) {
    my %answers = map {
        ( "server$_" =>
                { hello => { machine => "db$_" }, check_logs => { dir => '/' }, knock => { answer => 'alive' } } )
    } 1 .. 3;
    $answers{"server$_"} = { hello => { error => 'it failed' } } for @numbers;
    my $topology = topology( master(1), replica(2), replica(3) );
    return effects( grep { $_->code eq 'no_ssh' }
            MasterHA::Decision::HostHealth->new( topology => $topology, answers => \%answers, machine => 'manager' )
            ->findings );
}

my %broken = ( status => { Slave_SQL_Running => 'No', Last_SQL_Errno => 1062, Last_SQL_Error => 'Duplicate' } );
is of_servers( master(1), replica(2), replica( 3, %broken ) ), 'applier_error degrades',
    'one of two appliers is broken';
is of_servers( master(1), replica( 2, %broken ) ), 'applier_error degrades, no_candidate fails', 'the only one is';
is of_servers( master(1), replica(2), replica( 3, status => { Seconds_Behind_Master => 99 } ) ), 'lag degrades', 'lag';
is of_servers( master(1), replica(2), dead( 3, config => { ignore_fail => 1 } ) ), 'server_down degrades',
    'a replica that may be left behind is down';
is of_servers( dead(1), replica(2) ), 'master_down none', 'a dead master is what a failover is for';

is without_ssh_to(3),         'no_ssh degrades',                     'one replica cannot be fed';
is without_ssh_to( 2, 3 ),    'no_ssh fails, no_ssh fails',          "none can take the end of the master's binlog";
is without_ssh_to( 1, 2, 3 ), join( ', ', ('no_ssh degrades') x 3 ), 'and nobody can read that either';

done_testing;
