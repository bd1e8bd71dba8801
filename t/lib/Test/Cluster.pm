package Test::Cluster;
use v5.26;
use Moo;
use experimental 'signatures';

use Exporter     ();
use File::Path   qw(remove_tree);
use File::Spec   ();
use File::Temp   ();
use List::Util   qw(first sum0);
use Scalar::Util qw(weaken);
use Test::Cluster::Combinations
    qw(usually runs_on is_wide_run combinations every_combination other_per_flavor one_per_flavor);
use Test::Cluster::Network;
use Test::Cluster::ProcessTable qw(end_processes_of);
use Test::Cluster::Sandbox      qw(needs_root);
use Test::Cluster::Ssh;
use Test::Cluster::Util qw(eventually give_up now random_hex slurp spew times_given_up wait_for);

## no critic (ProhibitAutomaticExportation)
our @EXPORT =
    qw(usually runs_on is_wide_run combinations every_combination other_per_flavor one_per_flavor needs_root wait_for);
## use critic
our @EXPORT_OK = qw(eventually now slurp spew);

my %running;

has build      => ( is => 'ro',   default  => 'mariadb' );
has gtid       => ( is => 'ro',   default  => 0 );
has is_frugal  => ( is => 'ro',   init_arg => 'frugal', default => 1 );
has round_trip => ( is => 'ro',   default  => $ENV{MASTERHA_TEST_ROUND_TRIP} // 0 );
has is_on_disk => ( is => 'ro',   init_arg => 'on_disk' );
has dir        => ( is => 'lazy', init_arg => undef );
has passwords => (
    is      => 'ro',
    default => sub {
        +{ map { $_ => "$_-" . random_hex(16) } qw(mha repl app) };
    }
);
has [qw(network ssh ledger tls)] => ( is => 'ro', init_arg => undef );

with map { "Test::Cluster::$_" } qw(Setup Faults Product Inspection);

sub import ( $class, @names ) {
    Test::Cluster::Sandbox::enter();
    state $is_wrapped = _wrap_cases();
    local $Exporter::ExportLevel = 1;    ## no critic (ProhibitPackageVars)
    return Exporter::import( $class, ':DEFAULT', @names );
}

sub _wrap_cases () {
    require Class::Method::Modifiers;
    require Test::Builder;
    return Class::Method::Modifiers::install_modifier( 'Test::Builder', around => subtest => \&_run_case );
}

# Only the outermost subtests are cases: those within often build on each other. One that dies has failed, and hides
# the later ones only if they share its cluster.
sub _run_case ( $run, $test, $name, @rest ) {
    return $test->$run( $name, @rest ) if $test->parent;
    return $test->skip($name)          if length $ENV{MASTERHA_TEST_CASE} && $name !~ $ENV{MASTERHA_TEST_CASE};
    my ( $shares, $has_passed ) = scalar %running;
    return $has_passed if eval { $has_passed = $test->$run( $name, @rest ); 1 };
    die $@ if $shares || %running;
    return $test->ok( 0, "$name ran to its end" ) || $test->diag($@);
}

sub BUILD ( $self, $plan ) {
    my %known = map { $_ => 1 } Test::Cluster::Setup::SETTINGS(),
        qw(name build gtid servers options server_options builds sources hosts channel tls passwords frugal round_trip on_disk),
        'mysqld_env';
    my @unknown = grep { !$known{$_} } sort keys %$plan;
    give_up("Test::Cluster does not know @unknown") if @unknown;

    ## no critic (RequireLocalizedPunctuationVars)
    for my $signal (qw(INT TERM HUP)) {
        $SIG{$signal} ||= sub (@) { exit 1 };    # so that END runs
    }
    $SIG{PIPE} ||= sub (@) { };
    ## use critic
    umask oct 22;
    weaken( $running{ $self->dir } = $self );
    $self->@{qw(owner failures)} = ( $$, _failures() );
    $self->{network}             = Test::Cluster::Network->new( map { $_ => $self->$_ } qw(dir is_frugal round_trip) );
    $self->{ssh}                 = Test::Cluster::Ssh->new( dir => $self->dir, cheap_kex => $self->is_frugal );
    $self->set_up($plan);
    return;
}

sub _build_dir ($self) {
    my $parent = !$self->is_on_disk && _has_roomy_shm() ? '/dev/shm' : File::Spec->tmpdir;
    give_up("$parent is in memory: set TMPDIR to a directory on a disk, outside /var")
        if $self->is_on_disk && `stat -f -c %T '$parent'` =~ /tmpfs|ramfs/;
    my $dir = File::Temp::tempdir( 'masterha-XXXXXX', DIR => $parent );
    chmod oct 711, $dir if $> == 0;    # mysqld runs as nobody
    return $dir;
}

# In a container /dev/shm is small, and forbids programs.
sub _has_roomy_shm () {
    return 1 if Test::Cluster::Sandbox::is_active();
    return 0 if !-w '/dev/shm' || slurp('/proc/mounts') =~ m{ /dev/shm \S+ \S*noexec};
    return `df -Pk /dev/shm` =~ /(\d+) +\d+%/ && $1 > 2_000_000;
}

sub servers ($self) { return ( $self->{servers} // [] )->@* }

# For a pattern that names servers as db1: without namespaces, the product knows them by their addresses.
sub with_hostnames ( $self, $pattern ) {
    my $text = $pattern =~ s/\b(db\d+)\b/quotemeta $self->server($1)->hostname/ger;
    return qr/$text/;
}

sub server ( $self, $name ) {
    return $name if ref $name;
    return ( first { $_->name eq $name } $self->servers ) // give_up("There is no server '$name'");
}

sub password ( $self, $user ) { return $self->passwords->{$user} }

sub catch_up ( $self, @names ) {
    @names = map { $_->name } grep { $_->is_running && $_->replica_status } $self->servers if !@names;
    $self->server($_)->wait_until_applied( $self->source_of($_) ) for @names;
    return $self;
}

sub keep ($self) {
    delete $running{ $self->dir };
    return $self;
}

sub stop ($self) {
    return if ( $self->{owner} // 0 ) != $$ || !exists $running{ $self->dir };
    delete $running{ $self->dir };
    my $failed = ${^GLOBAL_PHASE} ne 'RUN' && $? || _failures() > $self->{failures};
    local ( $?, $@, $! ) = ( 0, '', 0 );
    local @SIG{qw(INT TERM HUP)} = ('IGNORE') x 3;
    Test::Builder->new->diag( eval { $self->diagnostics } // $@ ) if $failed && $INC{'Test/Builder.pm'};

    end_processes_of( $self->dir );
    $self->ledger->stop if $self->ledger;
    $_->kill for $self->commands->@*;
    $_->after_crash->%* = () for $self->servers;
    $_->power_off for $self->servers, values %{ $self->{hosts} };
    $self->network->unplug if $self->network;
    remove_tree( $self->dir );
    return;
}

sub _failures () {
    return times_given_up() + ( $INC{'Test2/API.pm'} ? sum0 map { $_->failed } Test2::API::test2_stack()->all : 0 );
}

sub DEMOLISH ( $self, $ ) { return $self->stop }

END {
    $_->stop for grep { defined } values %running;
}

1;

__END__

=head1 NAME

Test::Cluster - real mysqld and sshd for tests, with faults and a client's view of what was lost

=head1 SYNOPSIS

    use FindBin;
    use lib "$FindBin::Bin/../lib";
    use Test::Cluster;
    use Test::More;

    for my $combination (other_per_flavor) {
        subtest $combination->{name} => sub {
            my $cluster = Test::Cluster->new(%$combination);
            $cluster->write_config( fence => 1, db3 => { candidate_master => 1 } );
            my $manager = $cluster->start_manager;

            $cluster->hold('db3')->ledger->write(10);
            $cluster->server('db1')->crash;

            is $manager->finish, 0;
            $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        };
    }
    done_testing;

=head1 TWO MODES

As root, C<use Test::Cluster> restarts the test in namespaces that nothing outlives. Each host then has its own network,
pids, F</etc/mysql>, F</etc/ssh>, F</run>, F</var/lib> and F</var/tmp>; the names C<db1>, C<db2>... resolve (to the newest
cluster); the ports are 3306 and 22; and mysqld runs as C<nobody>. The test itself sits on the host C<manager>, and the
ledger's writers on C<clients>.

For another user, with C<MASTERHA_TEST_LOOPBACK=1>, or after C<use Test::Cluster ()>, hosts are the addresses 127.0.0.11,
127.0.0.12... with free ports, and C<can_partition> is false. Ask servers for their C<hostname> and C<port>, and a test
works in both modes.

A cluster stops when it goes out of scope, and shows the commands' logs and the servers' errors if a test failed
meanwhile. Every wait dies at its deadline, and C<prove -v> names the long ones. Methods with nothing to return return
their object.

=head1 FUNCTIONS

=over

=item usually(PATTERNS), every_combination, other_per_flavor, one_per_flavor

Lists of C<{ name, build, gtid }>: those named, as in C<usually(qw(mariadb mysql-8.0:gtid))>; all ten; C<mariadb:gtid> and
C<mysql-8.4:position>; C<mariadb:position> and C<mysql-8.4:gtid>. A pattern may also be a mode, C<mysql>, or C<mysql-8.0+>
for that build and the later ones.

C<MASTERHA_TEST_ALL=1> widens each to ten, and C<MASTERHA_TEST_ONLY=PATTERN,PATTERN> picks among the ten. Where a case cannot
apply to all, write C<< usually(PATTERNS, { at_most => [PATTERNS] }) >> under a comment that says why. A missing build counts
as a skipped test, or a failed one when C<CI> is set.

=item runs_on(COMBINATION, PATTERNS), is_wide_run

Whether C<usually(PATTERNS)> would include it, for cases that share a cluster; and whether either variable is set.

=item combinations(PATTERNS)

Exactly those, for F<xt/>.

=item needs_root WHAT

Skips the test or subtest on loopback. Call it before building a cluster.

=item wait_for WHAT, CODE [, SECONDS]

The first true value of CODE; dies after 30 s. On request also C<eventually(CODE, SECONDS)>, which returns undef instead,
C<now> (monotonic), C<slurp(PATH)> and C<spew(PATH, TEXT, '644')>.

=back

=head1 THE CLUSTER

=head2 new

    build          => 'mariadb',     # mysql-5.7, mysql-8.0, mysql-8.4, mysql-9.6
    gtid           => 0,
    servers        => 3,             # db1 is the master
    options        => { max_binlog_size => 4096 },    # '' is a bare flag, undef removes, a list repeats
    server_options => { db2 => { replicate_ignore_table => 'app.skip' } },
    builds         => { db3 => 'mysql-8.4' },
    sources        => { db3 => 'db2', db1 => 'db2' }, # undef: replicates from nobody
    hosts          => { db4 => 'db3' },               # a second instance on db3's host
    channel        => 'name',
    tls            => 1,             # required for replication; $cluster->tls->{ca}, {cert}, {key}
    frugal         => 0,             # for benchmarks: SSH's own key exchange, and no other short cuts
    round_trip     => 0.02,          # seconds from the manager or the clients to each host; twice that between hosts
    on_disk        => 1,             # data and work dir under TMPDIR, not in memory
    mysqld_env     => { TZ => 'UTC' },

C<round_trip> needs root and F</dev/net/tun>. C<MASTERHA_TEST_ROUND_TRIP> gives one to every cluster.

These work on every build, as arguments or within C<options> and C<server_options>: C<binlog_format>, C<log_slave_updates>,
C<parallel_workers> (the build's default otherwise), C<checksums>, C<compression> (none on 5.7), C<semi_sync> (lossless;
the source side is turned on at run time, on db1) and C<semi_sync_timeout> (in ms; an hour).

Defaults: row format, C<sync_binlog=1>, C<log_slave_updates=1>, C<relay_log_purge=0>, C<max_allowed_packet=64M>, and
C<read_only=1> in the option file of all but db1. Logs are F<db1-bin.*> and F<db1-relay.*> in the data directory. Accounts
are C<mha>, C<repl> and C<app>, each with C<< $cluster->password(USER) >>. The database C<app> has the tables C<ledger> and
C<marker>.

=head2 Methods

    server(NAME)  servers  source_of(NAME)  ledger  dir  build  gtid  can_partition
    ssh                    # ->options, ->user, ->config, ->known_hosts
    catch_up(NAMES)        # until they (or all replicas) have applied what their sources have now
    stop  keep             # end it now; leave it running (loopback only)

=head2 is_intact

    $cluster->is_intact( master => 'db3', replicas => ['db2'] );

One test. It stops the writers, then checks that the master is writable, each replica replicates from it, a new row arrives,
the ledger's verdict is clean and all user tables have equal checksums. Also takes C<< sources => { db4 => 'db2' } >>,
C<< allow_loss => 1 >> (and forgives what is lost), C<< ignore_tables => ['app.skip'] >>, C<timeout> and C<name>.
C<problems>, with the same arguments, returns the complaints instead.

=head1 SERVERS

SQL goes through the socket as root, so it works in any partition.

    sql(SQL, VALUES)  value(...)  column(...)  row(...)  rows(...)    # rows are hashes
    sql_unlogged(STATEMENTS)   # on this server alone
    end_sessions(CONDITION)    # those whose row in the process list meets it
    dbh  connect(USER)         # the shared session; a new one
    sql_seconds(N)             # how long a statement may take; 60
    name  id  hostname  ip  port  ssh_port  build  is_mariadb  is_writable  error_log

    replica_status             # with the old column names, or undef
    binlog_position            # { file, position }
    gtid_executed  is_replicating  replicates_from(SERVER)
    wait_until_received(SERVER)  wait_until_applied(SERVER)
    start_replica  stop_replica  reset_replica  enable_semi_sync_source
    start_io_thread  stop_io_thread  start_sql_thread  stop_sql_thread
    change_source(SERVER, master_delay => 5, start => 0)   # by GTID, or from SERVER's present position
    change_source(undef, master_delay => 5)                # these settings alone

    crash  shutdown(wait => 0)  start(wait => 0, arguments => [...])  wait_until_up
    shutdown(drop_replicas => 1)              # or MySQL goes on sending to them for 8 s
    freeze  thaw  signal(NAME)  is_running  pid

    run(COMMAND..., {OPTIONS})  spawn(...)    # on its host; see PROCESSES
    kill_process(PID)                         # by the pid that its host knows
    stop_sshd  start_sshd
    datadir  conf_dir  fence_file  pid_file  socket  path('/var/tmp')    # as its host sees them
    local_path(PATH)                                                     # the same file, for the test

=head1 FAULTS

A side is a server's name (meaning its host), C<manager>, C<clients>, or a list of those. All but C<hold>, C<release> and
C<heal> need C<can_partition>.

    silence(SIDE)
    partition(SIDE, SIDE, one_way => 1, port => 3306)
    lose_packets(SIDE, SIDE, PERCENT)
    hold(NAMES)  release(NAMES)
    tear_relay_log(NAME, write => sub {...})
    heal                       # ends all of these

A held replica receives nothing more from its present source, while its threads run and its host can still reach the source.
When the source crashes, its connection breaks like any other's. On loopback, C<hold> stops the IO thread.

C<tear_relay_log> commits a 400 kB ledger transaction (or calls C<write>), lets only its start through, and leaves the replica
held. It dies if the relay log ends between transactions, so stop the writers first.

=head1 THE LEDGER

    write(N, on => NAME, rows => 3, bytes => 16)    # now, through the socket; returns the ids
    start(writers => 1, interval => 0.02, poll => 0.02, rows => 3, bytes => 16, seconds => 180, on => [NAMES])
    stop
    wait_for_writes(N, on => NAME)    # N more
    acknowledged(NAME)                # how many, by all or by one
    acknowledgements                  # { id, server, sent, time } in order
    verdict(NAMES)                    # { acknowledged, lost, duplicated, partial, overlaps, outage, ids => { lost => [...] } }
    forgive(IDS)  new_round  clear

C<start> gives each server its own writers, which log in as C<app> from C<clients> and commit whenever that server lets them.
With C<< beside => 1 >> they run on their server's host, out of reach of latency and partitions.
It returns after the first acknowledgement, unless given C<< wait => 0 >>. C<outage> is the gap in seconds at the latest change
of writer. An overlap is an acknowledgement from a server after a newer master's first. Before an earlier master may
rightly write again, call C<new_round>, as C<is_intact> does.

=head1 RUNNING THE PRODUCT

    write_config(
        default => { ping_interval => 1, repl_password => undef },    # undef leaves a key out
        fence   => 1,                                                 # fence_option_file for every server; or 'off'
        db2     => { candidate_master => 1 },                         # [server2]
        db3     => undef,                                             # left out
        binlog1 => { hostname => ... },                               # any other section
        app     => 'app',
    );
    config_file  global_config_file  workdir  log_file  log  program(NAME)

    run(COMMAND, ARGUMENTS, {OPTIONS})    # a finished process
    spawn(COMMAND, ARGUMENTS, {OPTIONS})
    start_manager(ARGUMENTS)              # returns once it is monitoring
    start_and_arm(ARGUMENTS)              # and once the master also has its lease and its fence file

Commands come from F<bin/> and F<node/bin/>, or from C<MASTERHA_TEST_BIN>. They get C<--conf> (the latest config, or a default
one) and an empty C<--global_conf>, unless the options say C<< conf => 0 >>.

=head2 Processes

Options are C<stdin> (text), C<env>, C<cwd> and C<timeout> (60).

    exit  stdout  stderr  pid  is_running
    log                           # what the manager's log gained while it ran, then stderr and stdout
    wait_for_log(PATTERN, SECONDS)
    finish(SECONDS)               # the exit code; 128 + N after signal N
    check                         # finish, and die unless it succeeded
    signal(NAME)
    kill                          # kill -9 of its process group

=head2 Hooks

    my $hook = $cluster->hook('failover');
    $cluster->write_config( default => { master_ip_failover_script => $hook->command } );

    fail(COMMAND, EXIT_CODE)  succeed(COMMAND)  block(COMMAND)  release(COMMAND, EXIT_CODE)
    hang(COMMAND)                    # as block, and ignores TERM
    calls(COMMAND)                   # { command, args, options, env, time, pid } each
    commands                         # such as qw(status stopssh start)
    wait_for_call(COMMAND, NUMBER)

COMMAND is the value of C<--command>. Leave it out, or say C<any> in a rule, for every call.

=cut
