use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::More;
use Test::Switchover qw(interrupt_at is_refused is_under switch_to switches_to writable);

use lib "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use MasterHA::Operation::Switchover;

my @BEFORE = map { MasterHA::Operation::Switchover->$_ } qw(STEPS_TO_COMMIT STEPS_TO_OPEN);
my @AFTER  = ( pop @BEFORE, MasterHA::Operation::Switchover->STEPS_AFTER_OPENING );

sub kill_after ( $cluster, $name, $step ) {
    my $run = switch_to( $cluster, $name, interrupt_at( $step, after => 1 ) );
    is $run->exit, 137, "killed after $step" or diag $run->log;
    return unlike writable($cluster), qr/ /, 'with no second writer';
}

sub is_killed_after_every_step ($cluster) {
    $cluster->ledger->start;
    kill_after( $cluster, 'db2', $_ ) for @BEFORE, $AFTER[0];
    $cluster->ledger->wait_for_writes( 1, on => 'db2' );
    is_refused switch_to( $cluster, 'db2', '--check_only' ), qr/is unfinished/, 'a check does not resume';
    kill_after( $cluster, 'db2', $_ ) for @AFTER[ 1 .. $#AFTER ];
    is switch_to( $cluster, 'db2' )->exit, 0, 'the same command finishes it';
    return is_under( $cluster, 'db2' );
}

# On MariaDB the read lock goes with our session.
sub loses_no_write_after_the_kill ($cluster) {
    my ( $db1, $db2 ) = $cluster->servers;
    my $write = sub ( $server, $id ) {
        $server->sql($_)
            for $server->is_mariadb ? () : 'SET GLOBAL super_read_only = 0', "INSERT INTO app.marker VALUES ($id)";
    };
    kill_after( $cluster, 'db1', 'commit' );
    $write->( $db2, -1 );
    switches_to( $cluster, 'db1' );
    is $db1->value('SELECT COUNT(*) FROM app.marker WHERE id = -1'), 1, 'a write before the opening is taken along';
    is_under( $cluster, 'db1' );

    kill_after( $cluster, 'db2', 'block_writes' );
    $cluster->server('db3')->sql('SET GLOBAL read_only = 0');
    is_refused switch_to( $cluster, 'db2' ), qr/servers have changed since: \S+ is writable/,
        'a stale journal is refused';
    is writable($cluster), 'db3', 'and makes no second master';
    $cluster->server('db3')->sql('SET GLOBAL read_only = 1');

    kill_after( $cluster, 'db2', 'repoint_replicas' );
    $write->( $db1, -2 );
    my $run = switch_to( $cluster, 'db2' );
    is $run->exit, 10, 'a write after the opening cannot be';
    like $run->log, qr/has taken writes after the switch/, 'and is reported';
    is $db1->replica_status, undef, 'the old master stays outside';
    return $cluster->is_intact( master => 'db2', replicas => ['db3'] );
}

for my $combination ( usually('mariadb:position') ) {
    my $cluster = Test::Cluster->new(%$combination);
    for my $case (qw(is_killed_after_every_step loses_no_write_after_the_kill)) {
        subtest "$combination->{name}: " . $case =~ tr/_/ /r => sub { main->can($case)->($cluster) };
    }
}

done_testing;
