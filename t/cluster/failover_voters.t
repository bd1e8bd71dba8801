use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use Test::Cluster;
use Test::Daemon   qw(obstacles_of view_of);
use Test::Failover qw(fail_over no_perl_noise);
use Test::More;
use Test::Watch qw(lose_host verdict_of wait_for_check);

needs_root 'cutting the network';

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: a replica that only the manager cannot reach" => sub {
        my $cluster = Test::Cluster->new(%$combination);

        # Between the heal and the silence below, db2 may draw level with db3.
        $cluster->write_config( fence => 1, db3 => { ignore_fail => 1, candidate_master => 1 } );
        my $manager = $cluster->start_manager;
        $cluster->partition( 'manager', 'db3' );
        $manager->wait_for_log(qr/db3\S+: it is down/);
        like $manager->log, qr/cannot reach db3\S+ which the master may still serve/, 'the check says what that means';

        $cluster->ledger->start;
        $cluster->partition( 'db1', [qw(manager db2)] );
        $manager->wait_for_log(qr/reaches only \d of \d replicas|Master is down/);
        like $manager->log, qr/no failover: the manager reaches only 1 of 2 replicas/, 'it still counts';
        ok !$cluster->server('db2')->is_writable, 'so there is no second writer';

        $cluster->ledger->stop;
        $cluster->catch_up('db3')->heal->silence('db1')->server('db1')->crash;
        is $manager->finish, 0, 'once it answers again, a master that is really gone is replaced';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
    };
}

for my $combination ( usually('mysql-8.0:position') ) {
    subtest "$combination->{name}: a replica is down for maintenance, and the master's host is lost" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        $cluster->write_config;
        my $manager = $cluster->start_manager;
        $cluster->server('db3')->crash;
        wait_for 'the master to miss it', sub {
            $cluster->ledger->write(1);
            $cluster->server('db1')->rows( $cluster->build =~ /mariadb|5.7/ ? 'SHOW SLAVE HOSTS' : 'SHOW REPLICAS' ) ==
                1;
        };
        wait_for_check( $cluster->catch_up('db2') );
        is_deeply [ obstacles_of( view_of($cluster) ), view_of($cluster)->{readiness} ], [ q{}, 'degraded' ],
            'the cluster stays armed';
        my $logged = length $cluster->log;
        $cluster->write_config( default => { max_failover_loss => 20 } );
        $manager->signal('USR1');
        wait_for 'it to monitor again', sub { substr( $cluster->log, $logged ) =~ /succeeded, waiting/ };
        unlike substr( $cluster->log, $logged ), qr/could not fail over/, 'also after a reload';

        lose_host($cluster);
        is $manager->finish, 10, 'the failover leaves it behind';
        $cluster->is_intact( master => 'db2', replicas => [] );
        no_perl_noise($manager);
    };
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}: a replica goes down with the master" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        $cluster->write_config( fence => 1 );
        my $manager = $cluster->start_manager;
        $cluster->hold('db2')->ledger->write(3);
        $manager->signal('STOP');
        $cluster->server($_)->crash for qw(db3 db1);
        $manager->signal('CONT');
        is $manager->finish, 10, "the master's final binlog shows that it holds nothing more";
        like verdict_of($manager), qr/\Anone lost/, 'the verdict';
        $cluster->is_intact( master => 'db2', replicas => [] );
    };

    subtest "$combination->{name}: a replica goes down with the master, whose binlog cannot be read" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my $db1     = $cluster->server('db1');
        $cluster->write_config( fence => 1 );
        my $manager = $cluster->start_manager;
        $manager->signal('STOP');
        $cluster->server($_)->crash for qw(db3 db1);
        truncate $db1->local_path( $db1->datadir . '/db1-bin.000001' ), 400 or die "Cannot truncate: $!";
        $manager->signal('CONT');
        is $manager->finish, 1, 'without that proof the failover is refused';
        like $manager->log, qr/db3\S+ is not available.*may hold commits.*--accept_loss/, 'and says how to go on';
        is fail_over( $cluster, '--ignore_last_failover' )->exit, 1, 'by hand too';
        is fail_over( $cluster, '--ignore_last_failover', '--accept_loss' )->exit, 10, 'until the loss is accepted';
        $cluster->is_intact( master => 'db2', replicas => [] );
    };
}

for my $combination ( usually('mysql-5.7:position') ) {
    subtest "$combination->{name}: a writable replica that was stopped while the master lived" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        $cluster->write_config( fence => 1, db2 => { candidate_master => 1 } );
        $_->sql('SET GLOBAL read_only = 0') for $db2, $db3;
        my $manager = $cluster->start_manager;
        $cluster->ledger->write( 3, on => 'db1' );
        $cluster->catch_up->server('db3')->stop_replica;
        $cluster->ledger->write( 3, on => 'db1' );
        $db1->crash;
        is $manager->finish, 0, 'it has taken no write, so the failover completes';
        $cluster->is_intact( master => 'db2', replicas => ['db3'] );

        $db3->stop_replica->sql('INSERT INTO app.marker VALUES (99)');
        $db2->crash;
        $cluster->write_config( db1 => undef );
        my $is_refused = sub {
            my $run = $cluster->run(
                'masterha_master_switch',
                qw(--master_state=dead --interactive=0 --ignore_last_failover),
                '--dead_master_host=' . $db2->hostname,
                '--dead_master_port=' . $db2->port
            );
            return $run->exit == 1 && $run->log =~ /db3\S+ it is writable and has stopped replicating/;
        };
        ok $is_refused->(), 'one that has taken a write is refused, by name';
        $db3->sql('FLUSH BINARY LOGS');
        ok $is_refused->(), 'also if that is in an older binlog';
        $db3->sql( sprintf q{PURGE BINARY LOGS TO '%s'}, ( $db3->column('SHOW BINARY LOGS') )[-1] );
        ok $is_refused->(), 'or in one that is gone';
    };
}

done_testing;
