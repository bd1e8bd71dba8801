use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../t/lib";
use Test::Cluster;
use Test::Cluster::Util qw(slurp spew);
use Test::More;

# The installed packages against real servers, by the command lines of their systemd units. xt/packaging runs this.
plan skip_all => 'MASTERHA_TEST_BIN does not name the installed commands' if !$ENV{MASTERHA_TEST_BIN};

sub unit_command ( $unit, %replacements ) {
    my ($line) = slurp("/lib/systemd/system/$unit.service") =~ /^ExecStart=(.+)/m or die "$unit is not installed\n";
    $line =~ s/\Q$_\E/$replacements{$_}/ or die "$unit has no $_\n" for keys %replacements;
    return split q{ }, $line;
}

my $cluster = Test::Cluster->new( build => 'mariadb' );
my ( $ledger, $hook ) = ( $cluster->ledger, $cluster->hook );
my $config = $cluster->write_config(
    fence   => 1,
    default => { master_ip_failover_script => $hook->command },
    db3     => { candidate_master          => 1 }
);

is $cluster->run($_)->exit, 0, $_ for qw(masterha_check_ssh masterha_check_repl);

my $manager = $cluster->spawn( unit_command( 'masterha-manager@', '/etc/masterha/%i.cnf' => $config ), { conf => 0 } );
$manager->wait_for_log(qr/succeeded, waiting until MySQL doesn't respond/);
is $cluster->run('masterha_check_status')->exit, 0, 'masterha_check_status';

$ledger->start;
for my $name (qw(db3 db2)) {
    $ledger->wait_for_writes(5);
    $cluster->hold($name);
}
$ledger->wait_for_writes(5);
$hook->block('stopssh');
$cluster->server('db1')->crash;

# What "systemctl restart" sends.
$hook->wait_for_call('stopssh');
kill TERM => $manager->pid;
$hook->release('stopssh');
is $manager->finish, 0, 'a manager that is stopped in mid-failover exits 0';
$ledger->wait_for_writes( 3, on => 'db3' );
$cluster->is_intact( master => 'db3', replicas => ['db2'] );
like $manager->log, qr/Got signal TERM.*^loss verdict: none lost /ms, 'having finished it, with nothing lost';

my $directory = $cluster->dir . '/conf.d';
spew( "$directory/app.cnf", slurp($config), '600' );
my $supervisor =
    $cluster->spawn( unit_command( 'masterha-manager', '/etc/masterha/conf.d' => $directory ), { conf => 0 } );
$supervisor->wait_for_log(qr/succeeded, waiting until MySQL doesn't respond/);
kill USR1 => $supervisor->pid;
is $cluster->run('masterha_check_status')->exit, 0, 'the unit for a directory watches the new master, through a reload';
kill TERM => $supervisor->pid;
is $supervisor->finish, 0, 'and stops cleanly';

my $login = spew( $cluster->dir . '/purge.cnf', "[client]\nuser=mha\npassword=" . $cluster->password('mha') . "\n" );
for my $server ( map { $cluster->server($_) } qw(db2 db3) ) {
    my $purge = $server->host->run( unit_command( 'masterha-purge-relay-logs', '/etc/masterha/purge.cnf' => $login ) );
    is $purge->exit, 0, 'the purge job succeeds on ' . $server->name or diag $purge->log;
}

done_testing;
