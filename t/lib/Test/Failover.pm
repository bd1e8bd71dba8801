package Test::Failover;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use Test::Cluster       ();
use Test::Cluster::Util qw(wait_for);
use Test::Interrupt;
use Test::More;

our @EXPORT_OK = qw(spread_replicas crashed_cluster dead_switch fail_over paused_at standby report_line no_perl_noise
    block_applier);

# db3 is furthest behind, db2 has more, and the last transactions are on db1 alone.
sub spread_replicas ($cluster) {
    for my $name (qw(db3 db2)) {
        $cluster->ledger->write(4);
        $cluster->server($name)->wait_until_received( $cluster->server('db1') );
        $cluster->hold($name);
    }
    $cluster->ledger->write(4);
    return;
}

# A new cluster whose master has crashed, with db3 as the candidate. It takes the arguments of write_config, and
# load => CODE for other writes than those of spread_replicas.
sub crashed_cluster ( $settings, %config ) {
    my $load    = delete $config{load} // \&_spread_and_apply;
    my $cluster = Test::Cluster->new(%$settings);
    $cluster->write_config( db3 => { candidate_master => 1 }, %config );
    $load->($cluster);
    $cluster->server('db1')->crash;
    return $cluster;
}

# So that a test may damage db2's relay logs.
sub _spread_and_apply ($cluster) {
    spread_replicas($cluster);
    my $db2 = $cluster->server('db2');
    return wait_for 'db2 to apply', sub { $db2->value('SELECT COUNT(DISTINCT id) FROM app.ledger') == 8 };
}

sub dead_switch ( $cluster, @arguments ) {
    my $master = $cluster->server('db1');
    return 'masterha_master_switch', '--master_state=dead', '--interactive=0',
        '--dead_master_host=' . $master->hostname,
        '--dead_master_port=' . $master->port, @arguments;
}

sub fail_over ( $cluster, @arguments ) {
    return $cluster->run( dead_switch( $cluster, @arguments ) );
}

# A failover that stands still before that step, until it gets CONT.
sub paused_at ( $cluster, @point ) {
    my $run =
        $cluster->spawn( dead_switch($cluster), { env => Test::Interrupt::env( step => @point, signal => 'STOP' ) } );
    wait_for "the failover to reach $point[0]", sub { Test::Interrupt::has_stopped( $run->pid ) };
    return $run;
}

# The flag that makes a command a standby: a work dir of its own.
sub standby ($cluster) {
    state $count = 0;
    return '--workdir=' . $cluster->dir . '/standby' . ++$count;
}

sub report_line ( $run, $name ) {
    my ($value) = $run->log =~ /^\Q$name\E: (.*?) \(/m;
    return $value;
}

sub no_perl_noise ($run) {
    return unlike $run->log, qr/ at \S+ line \d+/, 'no Perl warning or error';
}

# Its applier waits for as long as the returned session lives.
sub block_applier ($server) {
    my $session = $server->connect('root');
    $session->do('LOCK TABLES app.ledger READ');
    return $session;
}

1;
