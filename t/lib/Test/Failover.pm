package Test::Failover;
use v5.26;
use warnings;

use Exporter 'import';
use Test::Cluster       ();
use Test::Cluster::Util qw(wait_for);
use Test::Interrupt;
use Test::More;

our @EXPORT_OK = qw(spread_replicas dead_switch fail_over paused_at report_line no_perl_noise block_applier);

# db3 is furthest behind, db2 has more, and the last transactions are on db1 alone.
sub spread_replicas {
    my ($cluster) = @_;
    for my $name (qw(db3 db2)) {
        $cluster->ledger->write(4);
        $cluster->server($name)->wait_until_received( $cluster->server('db1') );
        $cluster->hold($name);
    }
    $cluster->ledger->write(4);
    return;
}

sub dead_switch {
    my ( $cluster, @arguments ) = @_;
    my $master = $cluster->server('db1');
    return 'masterha_master_switch', '--master_state=dead', '--interactive=0',
        '--dead_master_host=' . $master->hostname,
        '--dead_master_port=' . $master->port, @arguments;
}

sub fail_over {
    my ( $cluster, @arguments ) = @_;
    return $cluster->run( dead_switch( $cluster, @arguments ) );
}

# A failover that stands still before that step, until it gets CONT.
sub paused_at {
    my ( $cluster, @point ) = @_;
    my $run =
        $cluster->spawn( dead_switch($cluster), { env => Test::Interrupt::env( step => @point, signal => 'STOP' ) } );
    wait_for "the failover to reach $point[0]", sub { Test::Interrupt::has_stopped( $run->pid ) };
    return $run;
}

sub report_line {
    my ( $run, $name ) = @_;
    my ($value) = $run->log =~ /^\Q$name\E: (.*?) \(/m;
    return $value;
}

sub no_perl_noise {
    my ($run) = @_;
    return unlike $run->log, qr/ at \S+ line \d+/, 'no Perl warning or error';
}

# Its applier waits for as long as the returned session lives.
sub block_applier {
    my ($server) = @_;
    my $session = $server->connect('root');
    $session->do('LOCK TABLES app.ledger READ');
    return $session;
}

1;
