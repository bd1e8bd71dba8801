use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Failover qw(fail_over no_perl_noise report_line);
use Test::More;

sub tear_master_binlog {
    my ($cluster) = @_;
    my $master = $cluster->server('db1');
    $master->sql('INSERT INTO app.torn VALUES (1, REPEAT("x", 9000)), (2, REPEAT("y", 9000))');
    my $end = $master->binlog_position;
    $master->crash;
    truncate $master->local_path( $master->datadir . "/$end->{file}" ), $end->{position} - 5000 or die "truncate: $!";
    return;
}

for my $combination (other_per_flavor) {
    subtest "$combination->{name}: relay logs and the binlog end inside transactions" => sub {
        needs_root 'tearing a relay log';
        my $cluster = Test::Cluster->new( %$combination, parallel_workers => 4 );
        $cluster->server('db1')->sql('CREATE TABLE app.torn (id int, body blob)');
        $cluster->write_config( db3 => { candidate_master => 1 } );
        $cluster->ledger->write(3);
        $cluster->catch_up->tear_relay_log('db3');
        $cluster->ledger->write(3);
        $cluster->catch_up('db2')->tear_relay_log('db2');
        $cluster->ledger->write(3);
        tear_master_binlog($cluster);

        # A plain STOP would take a minute here, and so would outlast this deadline.
        my $run = fail_over( $cluster, { timeout => 45 } );
        is $run->exit, 0, 'the failover completes';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        is $cluster->server($_)->value('SELECT COUNT(*) FROM app.torn'), 0,
            "$_ has no part of the master's torn transaction"
            for qw(db2 db3);
        like $run->log, qr/end inside a transaction/, 'the log says so';
        is report_line( $run, 'loss verdict' ), 'none lost', 'the verdict';
        no_perl_noise($run);
    };
}

for my $combination ( usually(qw(mariadb:position mysql-8.4:position)) ) {
    subtest "$combination->{name}: a torn write that cannot be rolled back" => sub {
        needs_root 'tearing a relay log';
        my $cluster = Test::Cluster->new(%$combination);
        my ( $master, $torn ) = map { $cluster->server($_) } qw(db1 db3);
        $master->sql('CREATE TABLE app.plain (body blob) ENGINE=MyISAM');
        $cluster->write_config( db3 => { candidate_master => 1 } );
        my $insert = 'INSERT INTO app.plain VALUES ' . join ',', ('(REPEAT("z", 4000))') x 100;
        $cluster->catch_up->tear_relay_log( 'db3', write => sub { $master->sql($insert) } );
        $cluster->catch_up('db2');
        $master->crash;

        my $run = fail_over( $cluster, { timeout => 45 } );
        if ( $torn->is_mariadb || $cluster->gtid ) {
            is $run->exit, 10, 'it cannot be continued, so that replica is left behind';
            like $run->log, qr/ERROR: Left behind: .*cannot be rolled back \(app[.]plain\)/, 'with the table named';
            $cluster->is_intact( master => 'db2', replicas => [] );
        }
        else {
            is $run->exit, 0, 'MySQL continues it by position';
            $cluster->is_intact( master => 'db3', replicas => ['db2'] );
            is $torn->value('SELECT COUNT(*) FROM app.plain'), 100, 'each row once';
        }
        no_perl_noise($run);
    };
}

done_testing;
