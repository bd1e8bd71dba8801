use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Cluster::Util qw(slurp);
use Test::Rejoin        qw(crash_and_fail_over refuses rejoin rejoins);
use Test::More;

sub semi_sync {
    my ( $server, $side ) = @_;
    my ($variable) =
        grep { $_->{Variable_name} =~ /_(?:$side)_enabled/ } $server->rows(q{SHOW GLOBAL VARIABLES LIKE 'rpl_semi%'});
    return @$variable{qw(Variable_name Value)};
}

# There is no other replica to learn from, and nobody has logged in to the new master to replicate.
for my $combination ( usually('mysql-8.0:position') ) {
    subtest "a pair, with a cold login: $combination->{name}" => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2 );
        my $db1     = $cluster->server('db1');
        $cluster->write_config( fence => 'off', default => { repl_password => undef } );
        $cluster->ledger->write(2);
        crash_and_fail_over( $cluster, db1 => 'db2' );
        $cluster->ledger->write(2);
        $db1->start;
        refuses( $cluster, 'db1', exit => 1, says => qr/Set repl_password/, title => 'no password is a refusal' );

        $cluster->write_config( default => { repl_password => 'mistyped' } );
        like rejoin( $cluster, 'db1' )->stderr, qr/does not run: .*Access denied/, 'a wrong one is named';
        $cluster->write_config( default => { repl_user => undef } );
        $db1->sql_unlogged('RENAME TABLE app.ledger TO app.elsewhere');
        like rejoin( $cluster, 'db1' )->stderr, qr/(?:does not run|stopped again): error 1146/,
            'so is a first transaction that fails';
        $db1->sql_unlogged('RENAME TABLE app.elsewhere TO app.ledger');
        rejoins( $cluster, 'db1', 'once both are mended, it rejoins' );
        ok !$db1->is_writable, 'a master that came back writable is read-only';
        $cluster->is_intact( master => 'db2', replicas => ['db1'] );
    };
}

for my $combination ( usually('mariadb:gtid') ) {
    subtest "TLS, semi-sync and a named channel, beside a manager: $combination->{name}" => sub {
        my $cluster = Test::Cluster->new(
            %$combination,
            tls       => $combination->{build} ne 'mysql-5.7',
            semi_sync => 1,
            channel   => 'main'
        );
        my ( $ledger, $db1 ) = ( $cluster->ledger, $cluster->server('db1') );
        my $config = slurp( $cluster->write_config( fence => 1, db1 => { candidate_master => 1 } ) );
        if ( $db1->is_mariadb ) {
            my $session = $db1->connect;
            $session->do($_)
                for map { ( "SET gtid_domain_id = $_", "INSERT INTO app.marker VALUES (-$_)" ) } 1, 2, 1, 2;
        }
        my $manager = $cluster->start_manager('--remove_dead_master_conf');
        $ledger->write(2);
        $cluster->catch_up;    # or db3 may be ahead, and be elected
        $db1->crash;
        is $manager->finish, 0, 'the failover completes';
        unlike slurp( $cluster->config_file ), qr/\[server1\]/, 'and removes its section';

        $manager = $cluster->start_manager('--ignore_last_failover');
        $ledger->start( on => ['db2'] );
        $db1->start;
        $db1->sql( sprintf 'SET GLOBAL %s = %d', ( semi_sync( $db1, $_->[0] ) )[0], $_->[1] )
            for [ 'master|source', 1 ], [ 'slave|replica', 0 ];
        $db1->sql_unlogged( 'SET SESSION tx_read_only = 0', q{SET GLOBAL gtid_slave_pos = '0-1-1,1-7-900,9-7-5'} )
            if $db1->is_mariadb;
        rejoins( $cluster, 'db1' );

        is_deeply [ sort split /\n+/, slurp( $cluster->config_file ) ], [ sort split /\n+/, $config ],
            'its section is back';
        is_deeply [ map { ( semi_sync( $db1, $_ ) )[1] } 'master|source', 'slave|replica' ], [qw(OFF ON)],
            'its semi-sync roles are swapped';
        my $status = $db1->replica_status;
        is $status->{Channel_Name} // $status->{Connection_name}, 'main', 'its channel is named like the others';
        is $status->{Master_SSL_CA_File},                         $db1->tls->{ca}, 'and has their TLS' if $db1->tls;
        ok $manager->is_running, 'the manager goes on';

        $cluster->server('db2')->crash;
        is $manager->finish, 0, 'and fails over again';
        $cluster->is_intact( master => 'db1', replicas => ['db3'] );
    };
}

done_testing;
