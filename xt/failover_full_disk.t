use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../t/lib";
use Test::Cluster;
use Test::Failover qw(dead_switch no_perl_noise);
use Test::More;

# The candidate's binlog or relay log has no room: from before the master's death, or from some point of the feed.

needs_root 'a small disk';
my $DISK = '/var/lib/logs';

sub move_to_small_disk ( $cluster, $server, $option ) {
    $cluster->catch_up;
    $server->stop_replica->reset_replica->shutdown;
    $server->run( 'sh', '-ec', "mkdir $DISK; mount -t tmpfs -o size=1m,mode=777 small $DISK" )->check;
    $server->start( arguments => ["--$option=$DISK/db2"] )->change_source( $cluster->server('db1') );
    $cluster->ledger->write(1);
    return $cluster->catch_up;
}

my @CASES = (
    [ 'mariadb:position',   'log-bin',   'before the crash' ],
    [ 'mysql-8.4:gtid',     'log-bin',   'before the crash' ],
    [ 'mysql-8.4:position', 'relay-log', 'before the crash' ],
    [ 'mysql-5.7:position', 'log-bin',   'during the feed' ],
    [ 'mariadb:position',   'relay-log', 'during the feed' ],
    [ 'mysql-8.4:position', 'relay-log', 'during the feed' ],
);
for my $case (@CASES) {
    my ( $name, $option, $when ) = @$case;
    for my $combination ( combinations($name) ) {
        subtest "$name: $option fills its disk $when" => sub {
            my $cluster = Test::Cluster->new(%$combination);
            my ( $db1, $db2, $db3 ) = $cluster->servers;
            move_to_small_disk( $cluster, $db2, $option );
            $cluster->write_config( db2 => { candidate_master => 1 }, default => { apply_stall_timeout => 5 } );
            $cluster->hold('db2') if $when =~ /feed/;
            $cluster->ledger->write( 10, bytes => 100_000 );
            $cluster->catch_up('db3');
            if ( $when =~ /before/ ) {
                wait_for 'the disk to be full', sub { $db2->run( 'df', $DISK )->stdout =~ /100%/ };
                like $cluster->run('masterha_check_repl')->log, qr/\(\Q$DISK\E\) is full/, 'the check names the disk';
            }
            $db1->crash;

            my $run = $cluster->spawn( dead_switch($cluster) );
            is $run->finish, 10, 'the candidate is left behind';
            like $run->log, qr/\Q$DISK\E/, 'the log names the disk';
            no_perl_noise($run);
            note $run->log;
            $db2->crash;
            $cluster->is_intact( master => 'db3', replicas => [] );
        };
    }
}

done_testing;
