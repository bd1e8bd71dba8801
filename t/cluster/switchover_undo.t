use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Cluster::ProcessTable qw(is_alive);
use Test::More;
use Test::Switchover qw(interrupt_at is_refused is_under switch_command switch_to switches_to writable);

# The way back, once the new master may have been opened.

sub takes_an_early_replica_back ($cluster) {
    $cluster->ledger->start( interval => 0.001 );
    my $run =
        $cluster->spawn( switch_command( $cluster, 'db2' ), interrupt_at( 'activate_address', signal => 'STOP' ) );
    wait_for 'the switch to stand still', sub { Test::Interrupt::has_stopped( $run->pid ) };
    ok $cluster->server('db3')->replicates_from( $cluster->server('db2') ), 'the acknowledger has moved';
    $run->signal('INT')->signal('CONT')->finish;
    is_refused $run, qr/Everything was put back/, 'Ctrl-C undoes the switch';
    $cluster->ledger->wait_for_writes( 20, on => 'db1' );
    return is_under( $cluster, 'db1' );
}

sub ends_a_hook_that_outlived_the_kill ($cluster) {
    my $hook = $cluster->hook->block('start');
    $cluster->write_config( default => { master_ip_online_change_script => $hook->command } );
    my $run =
        $cluster->spawn( switch_command( $cluster, 'db2', '--orig_master_is_new_slave', '--max_write_block=60' ) );
    my $pid = $hook->wait_for_call('start')->{pid};
    $run->kill;
    ok is_alive($pid), 'the hook goes on';
    $cluster->write_config;
    switches_to( $cluster, 'db2' );
    ok !is_alive($pid), 'until the rerun';
    return is_under( $cluster, 'db2' );
}

sub refuses_when_both_have_written ($cluster) {
    my ( $db1, $db2 ) = $cluster->servers;
    switch_to( $cluster, 'db1', interrupt_at( 'commit', after => 1 ) );
    for my $server ( $db1, $db2 ) {
        $server->sql($_)
            for 'SET GLOBAL read_only = 0', 'CREATE DATABASE only_' . $server->name, 'SET GLOBAL read_only = 1';
    }
    is_refused switch_to( $cluster, 'db1' ), qr/has taken writes since the block/, 'the rerun drops neither write';
    return is writable($cluster), '', 'and opens no server';
}

for my $combination ( usually('mariadb:position') ) {
    my $cluster = Test::Cluster->new( %$combination, semi_sync => 1 );
    subtest "$combination->{name}: takes an early replica back" => sub {
        takes_an_early_replica_back($cluster);
    };
    $cluster = Test::Cluster->new(%$combination);
    for my $case (qw(ends_a_hook_that_outlived_the_kill refuses_when_both_have_written)) {
        subtest "$combination->{name}: " . $case =~ tr/_/ /r => sub { main->can($case)->($cluster) };
    }
}

done_testing;
