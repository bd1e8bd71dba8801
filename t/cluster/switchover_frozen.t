use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::More;
use Test::Switchover qw(is_refused paused_at state_of switch_command writable);

# A switchover from db1 to db2 is frozen, someone else takes over, and it thaws.

sub end_its_sessions ($cluster) {
    $_->end_sessions(q{user = 'mha'}) for $cluster->servers;
    return;
}

sub promote_by_hand ( $cluster, $name ) {
    my $heir = $cluster->server($name);
    for my $server ( $cluster->servers ) {
        $server->sql('SET GLOBAL read_only = 1');
        next if !$server->replica_status;
        $server->stop_replica;
        $server->reset_replica;
    }
    $heir->sql('SET GLOBAL read_only = 0');
    $_->change_source($heir) for grep { $_ != $heir } $cluster->servers;
    $heir->sql('INSERT INTO app.marker VALUES (-1)');
    return wait_for 'the others to follow', sub {
        !grep { !$_->value('SELECT COUNT(*) FROM app.marker WHERE id = -1') } $cluster->servers;
    };
}

sub changes_nothing ( $cluster, $run, $reason ) {
    my $before = state_of($cluster);
    $run->signal('CONT')->finish;
    is_refused $run, qr/Someone else has changed the cluster meanwhile: .*$reason/, 'it stops, and says why';
    return is_deeply state_of($cluster), $before, 'and changes no server';
}

sub in_its_stop_hook ($cluster) {
    my $hook = $cluster->hook->block('stop');
    $cluster->write_config( default => { master_ip_online_change_script => $hook->command } );
    my $run = $cluster->spawn( switch_command( $cluster, 'db2', '--orig_master_is_new_slave' ) );
    $hook->wait_for_call('stop');
    $run->signal('STOP');
    $hook->release('stop');
    promote_by_hand( $cluster, 'db3' );
    changes_nothing( $cluster, $run, 'is writable' );
    return is_deeply [ $hook->commands ], ['stop'], 'nor does it send clients anywhere';
}

sub before_it_opens ($cluster) {
    my $run = paused_at( $cluster, 'db2', 'open_for_writes', '--max_write_block=60' );
    end_its_sessions($cluster);
    promote_by_hand( $cluster, 'db3' );
    return changes_nothing( $cluster, $run, 'is writable' );
}

sub while_the_old_master_is_reopened ($cluster) {
    my $run = paused_at( $cluster, 'db2', 'open_for_writes', '--max_write_block=60' );
    $cluster->server('db1')->sql('SET GLOBAL read_only = 0');
    $cluster->ledger->write( 1, on => 'db1' );
    $run->signal('CONT')->finish;
    is_refused $run, qr/someone has made it writable again.*is still the master/, 'it is undone';
    is writable($cluster), 'db1', 'with one writer';
    return $cluster->is_intact( master => 'db1', replicas => [qw(db2 db3)] );
}

sub after_it_has_opened ($cluster) {
    my $run = paused_at( $cluster, 'db2', 'repoint_replicas' );
    end_its_sessions($cluster);
    promote_by_hand( $cluster, 'db1' );
    my $client = $cluster->server('db1')->connect('app');
    changes_nothing( $cluster, $run, 'is no longer writable' );
    return ok $client->ping, "nor does it end the master's clients";
}

for (
    [ in_its_stop_hook => 'mysql-5.7:position' ],
    [ before_it_opens  => 'mariadb:position' ],

    # On MariaDB a lock holds the block, so lifting read_only lets no write in.
    [
        while_the_old_master_is_reopened => 'mysql-9.6:gtid',
        { at_most => ['mysql'] }
    ],
    [ after_it_has_opened => 'mariadb:position' ],
    )
{
    my ( $case, @usual ) = @$_;
    for my $combination ( usually(@usual) ) {
        subtest "$combination->{name}: " . $case =~ tr/_/ /r => sub {
            main->can($case)->( Test::Cluster->new(%$combination) );
        };
    }
}

done_testing;
