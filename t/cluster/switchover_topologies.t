use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::More;
use Test::Switchover qw(is_refused is_under paused_at state_of switch_command switch_to switches_to);
use Test::Vip        qw(client_writes holders ip);

sub semi_sync ( $server, $what ) {
    my $sql = "SHOW GLOBAL STATUS WHERE Variable_name RLIKE '^Rpl_semi_sync_(master|source)_$what\$'";
    return $server->row($sql)->{Value};
}

# On MySQL only a replayed BINLOG statement can do that.
sub write_as ( $server, $server_id ) {
    my $session = $server->connect;
    $session->do("SET server_id = $server_id") if $server->is_mariadb;
    return $session->do('INSERT INTO app.marker VALUES (-1)');
}

sub under_load ( $cluster, $name, @flags ) {
    $cluster->ledger->start( interval => 0.005 );
    switches_to( $cluster, $name, @flags );
    return $cluster->ledger->wait_for_writes( 5, on => $name, timeout => 10 );
}

for my $combination ( usually(qw(mariadb:position mysql-8.4:position)) ) {
    subtest "$combination->{name}: semi-sync, over TLS, on a named channel" => sub {
        my $has_tls = $combination->{build} ne 'mysql-5.7';    # too old for the manager's driver
        my $cluster = Test::Cluster->new( %$combination, semi_sync => 1, tls => $has_tls, channel => 'main' );
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        my $count = $db1->is_mariadb       ? 1                         : 2;
        my $word  = $db1->build->is_modern ? 'source_wait_for_replica' : 'master_wait_for_slave';
        $db1->sql("SET GLOBAL rpl_semi_sync_${word}_count = 2") if $count == 2;
        is_refused $cluster->run( switch_command( $cluster, 'db2' ) ), qr/wait for 2 semi-sync replica\(s\) but have 1/,
            'too few acknowledgers would remain'
            if $count == 2;

        my $before = state_of($cluster);
        paused_at( $cluster, 'db2', 'open_for_writes' )->signal('INT')->signal('CONT')->finish;
        is_deeply state_of($cluster), $before, 'an undo takes the acknowledgers back';

        under_load( $cluster, 'db2' );
        is semi_sync( $db2, 'status' ),  'ON',  'the new master waits for acknowledgements';
        is semi_sync( $db2, 'no_tx' ),   0,     'and has committed nothing without';
        is semi_sync( $db2, 'clients' ), 2,     'of both others';
        is semi_sync( $db1, 'status' ),  'OFF', 'the old one does not';
        is $db2->value("SELECT \@\@rpl_semi_sync_${word}_count"), 2,        'the wait count has moved'   if $count == 2;
        is $db1->replica_status->{Master_SSL_CA_File}, $cluster->tls->{ca}, 'the demoted master has TLS' if $has_tls;
        is_under( $cluster, 'db2' );

        $cluster->ledger->start( interval => 0.005 );
        my $run = paused_at( $cluster, 'db3', 'block_writes' );
        write_as( $db2, 99 );
        is $run->signal('CONT')->finish, 0, 'with a write under another server_id just before the block';
        is_under( $cluster, 'db3' );
    };
}

for my $combination ( grep { $_->{gtid} && $_->{build} ne 'mariadb' } usually('mysql-8.4:gtid') ) {
    subtest "$combination->{name}: the new master is a commit ahead, and has not logged it" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2, semi_sync => 1, log_slave_updates => 0 );
        my ( $db1, $db2 ) = $cluster->servers;
        my $count = $db1->row(q{SHOW VARIABLES LIKE 'rpl_semi_sync%wait_for%count'})->{Variable_name};
        my $run   = paused_at( $cluster, 'db2', 'test_login' );

        # The old master lists a commit only once that has its acknowledgements.
        $db1->sql("SET GLOBAL $count = 2");
        my $client = $db1->connect;
        $client->do( 'INSERT INTO app.marker VALUES (-1)', { async => 1 } );
        wait_for 'db2 to be ahead', sub { $db2->value('SELECT COUNT(*) FROM app.marker WHERE id = -1') };
        $run->signal('CONT');
        wait_for 'db2 to answer db1', sub {
            my $status = $db1->replica_status // {};
            !$run->is_running || $status->{Last_IO_Errno} || ( $status->{Slave_IO_State} // q{} ) =~ /to send event/;
        };
        $db1->sql("SET GLOBAL $count = 1");
        $client->mysql_async_result;
        is $run->finish,                          0, 'the old master can still become its replica';
        is $db1->replica_status->{Auto_Position}, 1, 'by GTID';
        $cluster->ledger->write( 5, on => 'db2' );
        is_under( $cluster, 'db2' );
    };
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "$combination->{name}: two servers with semi-sync, several GTID domains" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2, semi_sync => 1, log_slave_updates => 0 );
        my ( $db1, $db2 ) = $cluster->servers;
        my $write_elsewhere = sub ( $server, $domain ) {
            return if !$server->is_mariadb;
            my $session = $server->connect;
            $session->do($_) for "SET gtid_domain_id = $domain", "INSERT INTO app.marker VALUES (-$domain)";
        };
        $write_elsewhere->( $db1, $_ ) for 5, 6;
        $db1->sql(q{SET GLOBAL gtid_slave_pos = '0-1-1,5-1-900,77-3-4'}) if $db1->is_mariadb;

        $db2->stop_io_thread;
        is_refused switch_to( $cluster, 'db2' ), qr/IO thread is not receiving/, 'the only acknowledger is stopped';
        $db2->start_io_thread;
        wait_for 'db2', sub { $db2->is_replicating };

        for my $name (qw(db2 db1)) {
            under_load( $cluster, $name );
            $write_elsewhere->( $cluster->server($name), $_ ) for 5, 7;
            is semi_sync( $cluster->server($name), 'status' ), 'ON', 'semi-sync has moved';
            is_under( $cluster, $name );
        }
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: master-master, a third tier and a delayed replica" => sub {
        my $cluster = Test::Cluster->new(
            %$combination,
            servers          => 4,
            parallel_workers => 4,
            sources          => { db1 => 'db2', db4 => 'db3' }
        );
        my ( $db1, $db2, $db3, $db4 ) = $cluster->servers;
        my %tier = ( db4 => { multi_tier_slave => 1 } );
        $cluster->write_config( %tier, default => { repl_password => undef }, db2 => { skip_reset_slave => 1 } );
        $cluster->ledger->start( interval => 0.005 );
        is $cluster->run( switch_command( $cluster, 'db2' ) )->exit, 0, 'a co-master takes over';
        $cluster->ledger->wait_for_writes( 5, on => 'db2' );
        is_under( $cluster, 'db2', sources => { db4 => 'db3' } );
        is $db2->replica_status->{Slave_SQL_Running}, 'No', 'skip_reset_slave keeps its channel';

        $cluster->write_config(%tier);
        is_refused switch_to( $cluster, 'db4' ), qr/not a live, direct replica/, 'the third tier is not promoted';
        under_load( $cluster, 'db3' );
        is_under( $cluster, 'db3', name => 'the middle tier takes over' );

        $db4->change_source( undef, master_delay => 3600 );
        wait_for 'db4', sub { $db4->is_replicating };
        $cluster->ledger->write(2);
        my $run = switch_to( $cluster, 'db1' );
        is $run->exit,                        $cluster->gtid ? 0     : 10,    'a delayed replica holds nothing up';
        is $cluster->source_of('db4')->name,  $cluster->gtid ? 'db1' : 'db3', 'and moves only by GTID';
        is $db4->replica_status->{SQL_Delay}, 3600, 'with its delay';
        $cluster->is_intact( master => 'db1', replicas => [qw(db2 db3)] );
    };

    subtest "$combination->{name}: the virtual IP" => sub {
        needs_root 'a virtual IP';
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2, $db3 ) = my @servers = $cluster->servers;
        my $vip = $db1->ip =~ s/\d+\z/100/r;
        $cluster->write_config( default => { master_vip => "$vip/24" } );
        ip( $db1, "address add $vip/24 dev eth0" );
        $db3->change_source( $db1, master_host => $vip );
        wait_for 'db3', sub { $db3->is_replicating };

        my $before = state_of($cluster);
        paused_at( $cluster, 'db2', 'open_for_writes' )->signal('INT')->signal('CONT')->finish;
        is holders( $vip, @servers ), 'db1', 'an undo gives it back';
        is_deeply state_of($cluster), $before, 'with the replica that uses it';

        under_load( $cluster, 'db2' );
        is holders( $vip, @servers ),       'db2', 'it has moved';
        is client_writes( $cluster, $vip ), 'db2', 'and its clients with it';
        is_under( $cluster, 'db2' );
    };
}

done_testing;
