package Bench::Work;
use v5.26;
use Moo;
use experimental 'signatures';

# One run of one kind of work by one tool. Each method returns its figures, and dies unless the ledger is clean.

use Bench::Rebuild;
use List::Util                  qw(first max sum0);
use POSIX                       ();
use Test::Cluster::ProcessTable qw(descendants);
use Test::Cluster::Util         qw(give_up now slurp wait_for);
use Time::HiRes                 qw(sleep);

has [qw(cluster tool)] => ( is => 'ro', required => 1 );
has log                => ( is => 'rw' );

sub _ledger ($self) { return $self->cluster->ledger }

# Clients share the two cores with the servers, so only the candidate is tried often for a first write.
sub _start_writers ( $self, @names ) {
    $self->_ledger->start(
        on       => [$_],
        interval => 0.005,
        poll     => $_ eq 'db3' ? 0.005 : 0.1,
        seconds  => 1800,
        beside   => $self->cluster->round_trip,
        wait     => 0
    ) for @names;
    return $self->_ledger;
}

sub _start_load ($self) {
    return $self->_start_writers( map { $_->name } $self->cluster->servers )->wait_for_writes(20);
}

sub _monitor ( $self, %how ) {
    my %interval = $how{interval} && $self->tool->is_ours ? ( ping_interval => $how{interval} ) : ();
    my %config =
        ( fence => $how{fence}, default => { %interval, check_repl_delay => 0 }, db3 => { candidate_master => 1 } );
    $self->tool->prepare( $self->cluster, %config );
    return $self->tool->start_manager( $self->cluster );
}

# held: the replicas that fall behind, one after the other. megabytes: written before that.
sub crash ( $self, %how ) {
    my $cluster = $self->cluster;
    if ( $how{megabytes} ) {
        $self->_write_megabytes( $how{megabytes}, 100 );
        $self->_wait_for_bulk($_) for qw(db2 db3);
    }
    my $manager = $self->_monitor(%how);
    $self->_start_load;
    for my $name ( ( $how{held} // [] )->@* ) {
        $cluster->hold($name);
        $self->_ledger->wait_for_writes(50);
    }
    return $self->_outage( $manager, sub { $cluster->server('db1')->crash } );
}

# The candidate is far behind. What that costs at best is measured first: its twin fetches the same from the live master.
sub gap ( $self, %how ) {
    my $cluster = $self->cluster;
    my $manager = $self->_monitor;
    $cluster->hold('db3');
    my $twin = $cluster->server('db2')->stop_io_thread;
    $self->_write_megabytes( $how{megabytes}, $how{kilobytes} // 10 );

    my $began = now();
    $twin->start_io_thread;
    $self->_wait_for_bulk('db2');
    my $live = now() - $began;

    $self->_start_load;
    my %figures = $self->_outage( $manager, sub { $cluster->server('db1')->crash } );
    return %figures, $self->tool->is_ours ? ( 'seconds live' => $live, 'times live' => $figures{seconds} / $live ) : ();
}

# The writers move off the master first: with asynchronous replication no tool could save its last commits.
sub silence ( $self, %how ) {
    my $cluster = $self->cluster;
    my $manager = $self->_monitor(%how);
    $self->_start_load;
    $cluster->hold('db3');
    $self->_ledger->wait_for_writes(50)->stop;
    $cluster->catch_up('db2');
    $self->_start_writers(qw(db2 db3));
    return $self->_outage( $manager, sub { $cluster->silence('db1') } );
}

sub _outage ( $self, $manager, $fault ) {
    sleep rand 1;    # anywhere between two pings
    my $struck_at = now();
    $fault->();
    my $peak = 0;
    while ( $manager->is_running && now() - $struck_at < $manager->timeout ) {
        $peak = ( slurp( '/proc/' . $manager->pid . '/status' ) =~ /VmHWM:\s+(\d+)/ )[0] // $peak;
        sleep 0.1;
    }
    $self->log( $manager->check->log );
    $self->_ledger->wait_for_writes( 1, on => 'db3' );
    $self->_require_intact( 'db3', grep { !/\Adb[13]\z/ } map { $_->name } $self->cluster->servers );
    my $write = first { $_->{server} eq 'db3' } $self->_ledger->acknowledgements;
    return seconds => $write->{time} - $struck_at,
        $self->tool->is_ours ? ( 'peak MB' => $peak / 1024 ) : ();
}

sub switchover ( $self, %how ) {
    my $cluster = $self->cluster;
    $self->tool->prepare($cluster);
    $self->_open_sessions( $how{sessions} ) if $how{sessions};
    $self->_start_load;
    my @flags = qw(--master_state=alive --interactive=0 --new_master_host=db3 --orig_master_is_new_slave);
    my $took  = $self->_time( 'masterha_master_switch', @flags, '--running_updates_limit=10' );
    $self->_ledger->wait_for_writes( 1, on => 'db3' );
    $self->_require_intact(qw(db3 db1 db2));
    return 'seconds blocked' => $self->_ledger->verdict('db3')->{outage}, 'seconds in all' => $took;
}

# They end with the cluster.
sub _open_sessions ( $self, $count ) {
    my $master  = $self->cluster->server('db1');
    my $program = <<~'END';
        my ( $dsn, $count ) = @ARGV;
        my @sessions = map { DBI->connect( $dsn, 'app', $ENV{PASSWORD}, { RaiseError => 1 } ) } 1 .. $count;
        $sessions[0]->do("XA $_ 'bench'") for qw(START END ROLLBACK);
        syswrite STDOUT, "ready\n";
        sleep;
        END
    my @command = ( 'prlimit', '--nofile=' . ( $count + 100 ), $^X, '-MDBI', '-e', $program );
    my $dsn     = sprintf 'dbi:mysql:host=%s;port=%d', $master->ip, $master->port;
    return $self->_ledger->clients->spawn_on_network( @command, $dsn, $count,
        { env => { PASSWORD => $self->cluster->password('app') } } )->wait_for_log( qr/^ready$/m, 120 );
}

sub rebuild ( $self, %how ) {
    my ( $log, %figures ) = Bench::Rebuild->new( cluster => $self->cluster )->run(%how);
    $self->log($log);
    $self->_require_intact(qw(db1 db2));
    return %figures;
}

sub check_repl ($self) {
    $self->tool->prepare( $self->cluster );
    return seconds => $self->_time('masterha_check_repl');
}

sub monitor ( $self, %how ) {
    my $manager = $self->_monitor;
    sleep 3;
    my @nodes = $self->tool->is_ours ? _nodes_by_host() : ();
    my ( $began, $before, @nodes_before ) =
        ( now(), _cpu_seconds( $manager->pid ), map { _own_cpu_seconds(@$_) } @nodes );
    sleep $how{seconds};
    my %figures = (
        '% CPU'  => 100 * ( _cpu_seconds( $manager->pid ) - $before ) / ( now() - $began ),
        'MB PSS' => _megabytes( _tree( $manager->pid ) ),
    );
    if (@nodes) {
        my $most = max map { _own_cpu_seconds( $nodes[$_]->@* ) - $nodes_before[$_] } keys @nodes;
        $figures{'% CPU of the busiest node'}  = 100 * $most / ( now() - $began );
        $figures{'MB PSS of the largest node'} = max map { _megabytes(@$_) } @nodes;
    }
    $manager->kill;
    return %figures;
}

# The pids of each host's node: the session, and on the master the lease holder and its latch.
sub _nodes_by_host () {
    my %pids;
    push $pids{ readlink "/proc/$_/ns/net" }->@*, $_
        for grep { slurp("/proc/$_/cmdline") =~ /\Amasterha_node/ } map { m{(\d+)\z} } glob '/proc/[0-9]*';
    return %pids ? values %pids : give_up('No node is running');
}

sub _megabytes (@pids) {
    return sum0( map { slurp("/proc/$_/smaps_rollup") =~ /^Pss:\s+(\d+)/m } @pids ) / 1024;
}

# Under a write load, with a busy loop on every core. Growth counts from the end of the first tenth.
sub soak ( $self, %how ) {
    my $manager = $self->_monitor( interval => 0.1 );
    my $spin    = 'my $end = time + shift; 1 while time < $end';
    my @hogs    = map { $self->cluster->server('db1')->spawn( $^X, '-e', $spin, $how{seconds} ) } 1 .. `nproc`;
    $self->_ledger->start( interval => 0.1, seconds => $how{seconds} );
    sleep $how{seconds} / 10;
    my %before = _footprint( $manager->pid );
    sleep $how{seconds} * 9 / 10;
    give_up( "The manager did not keep monitoring:\n" . $manager->log )
        if !$manager->is_running || $manager->log =~ /Master is down/;
    my %after = _footprint( $manager->pid );
    $_->kill for $manager, @hogs;
    $self->_require_intact(qw(db1 db2 db3));
    return 'failed pings' => scalar( () = $manager->log =~ /Ping\(\w+\) of \S+ failed/g ),
        map { ( "growth in $_" => $after{$_} - $before{$_} ) } keys %after;
}

# Without mapped files, whose pages come and go as the kernel likes.
sub _footprint ($pid) {
    my @tree = _tree($pid);
    return processes   => scalar @tree,
        descriptors    => scalar( map { glob "/proc/$_/fd/*" } @tree ),
        'MB of memory' => sum0( map { slurp("/proc/$_/status") =~ /^RssAnon:\s+(\d+)/m } @tree ) / 1024;
}

sub _tree ($pid) { return $pid, descendants($pid) }

# Children that have ended count only in whole clock ticks.
sub _cpu_seconds ($pid) {
    return _own_cpu_seconds( _tree($pid) );
}

sub _own_cpu_seconds (@pids) {
    my $ticks = sum0 map { ( split ' ', slurp("/proc/$_/stat") =~ s/.*\) //sr )[ 13, 14 ] } @pids;
    return $ticks / POSIX::sysconf(POSIX::_SC_CLK_TCK) + 1e-9 * sum0 map { slurp("/proc/$_/schedstat") =~ /(\d+)/ }
        @pids;
}

sub _time ( $self, @command ) {
    my $began   = now();
    my $process = $self->tool->spawn( $self->cluster, @command );
    sleep 0.002 while $process->is_running && now() - $began < $process->timeout;
    my $took = now() - $began;
    $self->log( $process->check->log );
    return $took;
}

# In transactions of so many rows of 1 kB.
sub _write_megabytes ( $self, $megabytes, $rows ) {
    my $master = $self->cluster->server('db1');
    $master->sql('CREATE TABLE app.bulk (id int AUTO_INCREMENT PRIMARY KEY, body varbinary(1000))');
    my ( $dbh, $insert ) =
        ( $master->dbh, 'INSERT INTO app.bulk (body) VALUES ' . join ',', (q{(REPEAT('x', 965))}) x $rows );
    $dbh->do($insert) for 1 .. 1000 * $megabytes / $rows;
    return;
}

sub _wait_for_bulk ( $self, $name ) {
    my ( $replica, $newest ) = ( $self->cluster->server($name), 'SELECT COALESCE(MAX(id), 0) FROM app.bulk' );
    my $goal      = $self->cluster->server('db1')->value($newest);
    my $has_table = q{SELECT COUNT(*) FROM information_schema.tables WHERE table_name = 'bulk'};
    wait_for 'the bulk table', sub { $replica->value($has_table) };
    return wait_for 'the bulk rows', sub { $replica->value($newest) == $goal }, 1800;
}

sub _require_intact ( $self, $master, @replicas ) {
    my @problems = $self->cluster->problems( master => $master, replicas => \@replicas, timeout => 120 );
    give_up( join "\n", $self->tool->name . ' left the cluster damaged:', @problems, $self->log ) if @problems;
    return;
}

1;
