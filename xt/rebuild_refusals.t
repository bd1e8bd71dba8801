use v5.26;
use warnings;
use experimental 'signatures';

# What a rebuild must refuse, and when it must keep the old data, on real servers.

use FindBin;
use lib "$FindBin::Bin/../t/lib";
use Test::Cluster;
use Test::Cluster::Util qw(slurp spew);
use Test::More;
use Test::Rebuild qw(configure leftovers rebuild rebuilds);
use Test::Rejoin  qw(refuses);

needs_root 'hosts of their own';

sub is_refused ( $cluster, $name, $says, $title, @flags ) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my @all = ( qw(--rebuild --interactive=0), @flags );
    return note refuses( $cluster, $name, exit => 1, says => $says, title => $title, flags => \@all )->stderr;
}

sub plans ( $cluster, $name, $says, $title ) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $run = rebuild( $cluster, $name, '--dry_run' );
    note $run->log;
    return like $run->exit . $run->stdout, qr/\A0.*$says/s, $title;
}

sub purge_binlogs ($server) {
    $server->sql('FLUSH LOCAL BINARY LOGS');
    my $file = $server->binlog_position->{file};
    return wait_for 'the purge', sub {
        $server->sql("PURGE BINARY LOGS TO '$file'");
        $server->row('SHOW BINARY LOGS')->{Log_name} eq $file;
    };
}

sub as_admin ( $server, $sql ) {
    $server->sql($_) for 'SET GLOBAL read_only = 0', $sql, 'SET GLOBAL read_only = 1';
    return;
}

# MySQL 5.7 has no method but a script.
for my $combination ( usually( qw(mariadb:position mysql-8.4:gtid), { at_most => [qw(mariadb mysql-8.0+)] } ) ) {
    my $cluster = Test::Cluster->new( %$combination, options => { secure_file_priv => q{""} } );
    my ( $db1, $db2, $db3 ) = $cluster->servers;
    my $datadir = $db2->datadir;
    configure($cluster);
    $db1->sql('CREATE TABLE app.notes (id INT PRIMARY KEY)');
    $cluster->ledger->write(3);
    $cluster->catch_up;

    subtest "$combination->{name}: refusals" => sub {
        is_refused( $cluster, db2 => qr/the server to rebuild/, 'its own donor', '--donor_host=db2' );

        $db2->run( qw(mkdir -p), "$datadir/3307/mysql" )->check;
        $db2->run( 'sh', '-c', 'mkdir /var/lib/far && touch /var/lib/far/db.opt && ln -s /var/lib/far "$0/far"',
            $datadir )->check;
        is_refused( $cluster, db2 => qr/another server.*is a link/s, 'a shared and linked data directory' );
        $db2->run( qw(rm -r), "$datadir/3307", "$datadir/far" )->check;

        # Sparse, so it takes no room here.
        $db3->run( 'sh', '-c', 'mkdir /var/lib/far && truncate -s 4T /var/lib/far/t.MYD && ln -s /var/lib/far "$0/far"',
            $db3->datadir )->check;
        is_refused( $cluster, db2 => qr/MB are free/, "no room for the donor's linked database", '--dry_run' );
        $db3->run( qw(rm -r /var/lib/far), $db3->datadir . '/far' )->check;

        $db3->change_source($db2);
        wait_for 'db3 to follow db2', sub { $db3->is_replicating };
        is_refused( $cluster, db2 => qr/it has replicas/, 'a server with a replica' );
        $db3->change_source($db1);

        $db1->sql('SET GLOBAL read_only = 1');
        is_refused( $cluster, db2 => qr/is read-only|Cannot tell/,     'a master that is read-only' );
        is_refused( $cluster, db1 => qr/it is the master|Cannot tell/, 'which is no replica for that' );
        $db1->sql('SET GLOBAL read_only = 0');
    };

    subtest "$combination->{name}: the old data" => sub {
        purge_binlogs($db2);
        plans( $cluster, db2 => qr/Delete its old data/, 'goes if the cluster has it all' );

        $db2->sql(q{SELECT 1 INTO OUTFILE './app/rescued.csv'});
        plans( $cluster, db2 => qr{Keep its old data.*app/rescued[.]csv}, "stays for an operator's file" );
        unlink $db2->local_path("$datadir/app/rescued.csv");

        as_admin( $db2, 'INSERT INTO app.notes VALUES (1)' );
        plans( $cluster, db2 => qr/1 extra transaction.*Delete its old data/s, 'goes if its own writes can be saved' );
        $db1->sql('INSERT INTO app.notes VALUES (10)');
        $cluster->catch_up;
        purge_binlogs($db2);
        plans( $cluster, db2 => qr/Keep its old data/, 'stays if they have been purged' )
            if $db2->is_mariadb || $cluster->gtid;    # nothing else remembers them

        $db3->stop_replica;
        $db3->reset_replica;
        plans( $cluster, db3 => qr/Keep its old data/, 'or if nothing shows where it stands' ) if !$cluster->gtid;

        $db2->sql(q{SELECT 1 INTO OUTFILE './app/rescued.csv'});
        rebuilds( $cluster, db2 => 'a rebuild' );
        is slurp( glob $db2->local_path($datadir) . '/.masterha-rebuild/old-*/app/rescued.csv' ), "1\n", 'keeps it';
        rebuilds( $cluster, db3 => 'and that server can be a donor', '--donor_host=' . $db2->hostname );
        $cluster->is_intact( master => 'db1', replicas => ['db2'] );
    };

    subtest "$combination->{name}: the only copy" => sub {
        $_->crash for $db1, $db3;
        is_refused( $cluster, db2 => qr/Cannot tell which server is the master/, 'is refused' );
    };
}

done_testing;
