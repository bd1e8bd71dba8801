use v5.26;
use warnings;
use experimental 'signatures';

# mirror_state=1 beyond t/cluster/standby.t: a switchover, a rejoin, silent hosts, and what it costs.

use FindBin;
use lib "$FindBin::Bin/../t/lib";
use List::Util qw(sum0);
use Test::Cluster;
use Test::Failover qw(fail_over no_perl_noise spread_replicas standby);
use Test::Interrupt;
use Test::More;
use Test::Switchover qw(interrupt_at is_under switch_to);

for my $combination (one_per_flavor) {
    subtest "$combination->{name}: a switchover, a failover and a rejoin, each from another work dir" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        $cluster->write_config(
            fence   => 1,
            default => { mirror_state     => 1, auto_rejoin => 1 },
            db3     => { candidate_master => 1 }
        );
        my ( undef, $db2 ) = $cluster->servers;
        $cluster->ledger->write(5);
        is switch_to( $cluster, 'db2', interrupt_at('repoint_replicas') )->exit, 137, 'a switchover is killed';

        my $workdir = standby($cluster);
        my $manager = $cluster->spawn( 'masterha_manager', '--keep_running', '--take_over', $workdir );
        $manager->wait_for_log(qr/A switchover is unfinished/);
        is switch_to( $cluster, 'db2', standby($cluster) )->exit, 0, 'and finished elsewhere';
        ok $manager->wait_for_log(qr/Pinging \Q${\ $db2->hostname }\E.*succeeded, waiting/s),
            'the manager that waited for it learns of that';
        is_under( $cluster, 'db2' );

        $db2->crash;
        $manager->wait_for_log(qr/Monitoring goes on, with the new master/);
        $manager->kill;
        $db2->start;
        my $next = $cluster->start_manager( '--keep_running', '--take_over', standby($cluster) );
        ok $next->wait_for_log(qr/has rejoined/), 'the next manager rejoins the old master';
        is_under( $cluster, 'db3' );
        no_perl_noise($next);
    };
}

for my $combination ( combinations('mariadb:position') ) {
    subtest 'the manager is lost together with a replica' => sub {
        needs_root 'cutting the network';
        my $cluster = Test::Cluster->new( %$combination, servers => 4 );
        my %config  = (
            fence   => 1,
            default => { mirror_state     => 1, ssh_connection_timeout => 1 },
            db3     => { candidate_master => 1 }
        );
        $cluster->write_config(%config);
        $cluster->hold('db4');    # or the last commits would be lost with it
        spread_replicas($cluster);
        $cluster->server('db1')->crash;
        fail_over( $cluster, { env => Test::Interrupt::env( step => 'level_new_master' ) } );
        $cluster->silence( [qw(db1 db4)] );
        like fail_over( $cluster, standby($cluster) )->log, qr/a later copy may be on db4/, 'a standby refuses';

        $cluster->write_config( %config, db4 => { ignore_fail => 1 } );
        is fail_over( $cluster, standby($cluster) )->exit, 10, 'unless that replica has ignore_fail=1';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
    };

    subtest 'what it costs' => sub {
        my %ms;
        for my $mirror_state ( ( 0, 1 ) x 5 ) {
            my $cluster = Test::Cluster->new(%$combination);
            $cluster->write_config(
                fence   => 1,
                default => { mirror_state     => $mirror_state },
                db3     => { candidate_master => 1 }
            );
            my $manager = $cluster->start_manager;
            spread_replicas($cluster);
            $cluster->server('db1')->crash;
            is $manager->finish, 0, "a failover with mirror_state=$mirror_state";
            my ($steps) = $manager->log =~ /Timeline \(ms\): (.*open for writes \d+)/;
            push @{ $ms{$mirror_state} }, sum0 $steps =~ /(\d+)/g;
        }
        note "mirror_state=$_, ms until writable: @{[ sort { $a <=> $b } @{ $ms{$_} } ]}" for 0, 1;
    };
}

done_testing;
