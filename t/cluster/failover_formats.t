use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Failover qw(no_perl_noise report_line);
use Test::More;

# The gap spans binlog and relay log rotations, and holds DDL, awkward bytes and a 20 MB event.
my %variants = (
    'row, parallel, compressed'       => { binlog_format => 'ROW', parallel_workers => 4, compression => 1 },
    'statement, no log_slave_updates' =>
        { binlog_format => 'STATEMENT', parallel_workers => 0, log_slave_updates => 0 },
    'mixed, no checksums, slave_updates 0' =>
        { binlog_format => 'MIXED', parallel_workers => 4, checksums => 0, log_slave_updates => 0 },
);
my @names = sort keys %variants;
my $bytes = "nul\0 crlf\r\n quote' backslash\\ \x1a \xff\xfe";

sub write_awkwardly {
    my ( $cluster, $table, $large ) = @_;
    my $master = $cluster->server('db1');
    $master->sql("CREATE TABLE app.$table (id int AUTO_INCREMENT PRIMARY KEY, body longblob)");
    $master->sql( "INSERT INTO app.$table (body) VALUES (_binary ?)", $bytes );
    $master->sql('FLUSH BINARY LOGS');
    $cluster->ledger->write(20);
    $master->sql( "INSERT INTO app.$table (body) VALUES (?)", $large ) if $large;
    $master->sql("ALTER TABLE app.$table ADD COLUMN extra int DEFAULT 7");
    $master->sql('FLUSH BINARY LOGS');
    $cluster->ledger->write(3);
    return;
}

my $turn = 0;
for my $combination (other_per_flavor) {
    for my $name ( is_wide_run ? @names : @names[ map { $turn++ % @names } 1, 2 ] ) {
        subtest "$combination->{name}: $name" => sub {
            my $cluster =
                Test::Cluster->new( %$combination, options => { %{ $variants{$name} }, max_relay_log_size => 4096 } );
            $cluster->write_config( fence => 1, db3 => { candidate_master => 1 } );
            my $manager = $cluster->start_manager;
            my $large   = join '', map { sprintf '%08x', rand 2**32 } 1 .. 125_000;

            $cluster->ledger->write(3);
            $cluster->catch_up->hold('db3');
            write_awkwardly( $cluster, 'relayed', $large x 20 );
            $cluster->catch_up('db2')->hold('db2');
            write_awkwardly( $cluster, 'rescued' );
            $cluster->server('db1')->crash;

            is $manager->finish, 0, 'the failover completes';
            $cluster->is_intact( master => 'db3', replicas => ['db2'] );
            my $master = $cluster->server('db3');
            is $master->value("SELECT HEX(body) FROM app.$_ WHERE id = 1 AND extra = 7"), uc unpack( 'H*', $bytes ),
                "every byte of $_"
                for qw(relayed rescued);
            is $master->value('SELECT LENGTH(body) FROM app.relayed WHERE id = 2'), 20_000_000, 'the large event';
            like $manager->log, qr/Saved \d+ transactions .* from the relay logs of/, 'relay logs were a source';
            is report_line( $manager, 'loss verdict' ), 'none lost', 'the verdict';
            no_perl_noise($manager);
        };
    }
}

done_testing;
