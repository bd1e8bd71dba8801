use v5.26;
use warnings;
use experimental 'signatures';

# Takes every example out of the manual and runs it on MariaDB, with the documented account and what masterha_init writes.
# One that is neither run here nor listed in @ELSEWHERE fails the test.

use FindBin;
use lib map { "$FindBin::Bin/../$_" } qw(lib node/lib t/lib xt/lib);
use Test::Cluster qw(slurp spew);

use Examples::Manual qw(all_examples output_pattern);
use Examples::Shell;
use List::Util qw(pairs);
use MasterHA::Config;
use Test::Cluster::Util qw(checkout);
use Test::Files         qw(write_file);
use Test::More;
use Test::Vip qw(sudo_rules);

plan skip_all => "the examples' names and ports need root" if !Test::Cluster::Sandbox::is_active();

my @ELSEWHERE = (
    qr{\A(?:samples/demo|t/run)\z|\ABefore:}   => 'xt/packaging runs the demo and the tests as a newcomer',
    qr{\A(?:\w+=\S+ )?(?:prove|x?t/)}          => 'a test or a benchmark of its own',
    qr{\A(?:sudo apt-get|dpkg-|rpmbuild)}      => 'xt/packaging does the same in clean roots',
    qr{\A(?:perl Makefile[.]PL|export PATH=~)} => 'xt/packaging does the same in clean roots',
    qr{\Asudo (?:dnf|cpanm) }                  => 'not run: it needs RHEL',
    qr{\Asudo systemctl }                      => 'not run: it needs a booted systemd',
    qr{\Acibadmin }                            => 'xt/pacemaker.t loads the same files',
    qr{\ACREATE USER (?!.*BINLOG MONITOR)}s    => 't/cluster/accounts.t runs it on MySQL',
    qr{\Arestrict,command=}                    => 'not run: all hosts of a test share one authorized_keys',
    qr{ --defaults-file=/root/}                => 't/cluster/init.t gives it a file of its own',
    qr{ --rebuild\b}                           => 't/cluster/rebuild.t runs it, with a service manager',
    qr{ has diverged: }                        => 't/cluster/rejoin_diverged.t looks for these lines',
    qr{\A(?:old master's|Manager's host) }     => 'a drawing',
);

my @untried = all_examples();
take( $_->[0] ) for pairs @ELSEWHERE;

my @configs = take(qr/\A(?:#.*\n)*(?:\[server|\w+=\S+\z)/);
my $cluster = Test::Cluster->new(
    passwords => { repl      => 'change-me-too', mha => 'secret', app => 'app' },
    options   => { read_only => 1 }
);
my ( $db1, $db2, $db3 ) = $cluster->servers;
my $shell   = Examples::Shell->new( cluster => $cluster );
my $workdir = $shell->localise('/var/lib/masterha/app1');

subtest 'setting up'     => \&set_up;
subtest 'checks'         => \&check;
subtest 'managers'       => \&monitor;
subtest 'switchovers'    => \&switch_over;
subtest 'failovers'      => \&fail_over;
subtest 'virtual IP'     => \&add_address;
subtest 'rescue by hand' => \&rescue;
is join( "\n", map { "$_->{file}: $_->{text}" } @untried ), q{}, 'no example is left';
done_testing;

# The examples that match, each text once. No later call gets them.
sub take ($pattern) {
    my @taken = grep { $_->{text} =~ $pattern } @untried or die "No example matches $pattern\n";
    @untried = grep { $_->{text} !~ $pattern } @untried;
    my %seen;
    return grep { !$seen{ join "\n", $_->{text}, $_->{shown} // () }++ } @taken;
}

sub run_all ( $pattern, %how ) {
    return map { $shell->run( $_, %how ) } take($pattern);
}

# A fragment gets the sections that it lacks.
sub parsed ($example) {
    my $text = $example->{text} =~ s/\A(?=\w)/[server default]\n/r;
    $text .= "\n[server1]\nhostname=db1" if $text !~ /^hostname=/m;
    return MasterHA::Config->load(
        conf        => write_file( 'a.cnf', "$text\n" ),
        global_conf => write_file( 'b.cnf', q{} )
    );
}

sub set_up () {
    is join( "\n", parsed($_)->warnings ), q{}, "$_->{file}: the config loads" for @configs;
    my $etc = $shell->root . '/etc/masterha';
    $db1->sql($_) for map { split /;\n?/, $_->{text} } take(qr/\ACREATE USER /);

    my ($client) = take(qr/\A\[client\]/);
    my %login = slurp( spew( "$etc/purge.cnf", "$client->{text}\n" ) ) =~ /^(\w+)=(.*)/mg;
    $db1->sql("GRANT SUPER, RELOAD, SLAVE MONITOR ON *.* TO $login{user} IDENTIFIED BY '$login{password}'");
    $cluster->catch_up;

    my $passwords = 'MYSQL_PWD=change-me MASTERHA_REPL_PASSWORD=change-me-too';
    $shell->run( { %$_, text => "$passwords $_->{text} --workdir=/var/lib/masterha/app1" } )
        for take(qr/\Amasterha_init /);
    spew( "$etc/conf.d/app1.cnf", slurp("$etc/app1.cnf"), '600' );

    run_all( qr{samples/(?:systemd|logrotate|completion)/}, in => checkout() );
    run_all(qr/\Amasterha_conf_host /);
    return;
}

sub check () {
    run_all( qr/\Amasterha_check_repl .*--strict/, exit => qr/\A[01]\z/ );
    run_all(qr/\Amasterha_check_(?:repl|ssh) /);
    my ($witnesses) = grep { $_->{text} =~ /^secondary_check_script=/m } @configs;
    my $command = parsed($witnesses)->first->secondary_check_script =~ s/web(\d)/'db' . ( $1 + 1 )/ger;
    $shell->run( { %$witnesses, text => "$command --master_host=db1" }, exit => qr/\A3\z/ );
    return;
}

sub monitor () {
    my ($stop) = take(qr/\Amasterha_stop /);
    my $has_looked;
    for my $example ( take(qr/\A(?:nohup )?masterha_manager /) ) {
        my $manager = $shell->start($example);
        $manager->finish if $example->{text} =~ /&\z/;
        wait_for "PING_OK from $example->{text}", sub { slurp("$workdir/app1.master_status.health") =~ /PING_OK/ };
        if ( $example->{text} =~ /--http_listen/ && !$has_looked++ ) {
            run_all(qr/\A(?:masterha_check_status|masterha_ctl .*\b(?:status|list)|curl)\b/);
            run_all($_) for map { qr/\Amasterha_ctl .*\b$_\b/ } qw(pause resume reload);
        }
        $shell->run($stop);
        $manager->signal('TERM')->finish;
        $shell->judge( $example, $manager, qr/\A0\z/ );
    }
    return;
}

sub switch_over () {
    run_all(qr/(?:--master_state=alive|_ctl switchover) .*--(?:dry_run|check_only)/);
    for my $example ( take(qr/--master_state=alive|_ctl switchover/) ) {
        $shell->run($example);
        ok $db2->is_writable && !$db1->is_writable, 'db2 is the master';
        switch_back();
    }
    return;
}

sub fail_over () {
    my @plans        = take(qr/--master_state=dead .*--dry_run/);
    my @rejoin_plans = take(qr/\Amasterha_rejoin .*--dry_run/);
    my @rejoins      = take(qr/\Amasterha_(?:ctl )?rejoin /);
    for my $example ( take(qr/--master_state=dead|_ctl failover|masterha_alert /) ) {
        $cluster->ledger->write(1);
        $db1->crash;
        $shell->run($_) for splice @plans;
        $shell->run($example);

        unlink "$workdir/app1.failover.complete" or die "No failover is complete: $!\n";
        $db1->start;
        $shell->run($_) for splice(@rejoin_plans), @rejoins;
        switch_back();
    }
    run_all(qr/\Amasterha_ctl .*\bhistory\b/);
    $cluster->is_intact( master => 'db1', replicas => [qw(db2 db3)] );
    return;
}

sub switch_back () {
    my $flags = '--conf=app1.cnf --master_state=alive --new_master_host=db1 --orig_master_is_new_slave --interactive=0';
    return $shell->start( { text => "masterha_master_switch $flags" } )->check;
}

# Test::Vip's rules are all that the cluster tests let sudo do.
sub add_address () {
    run_all( qr/\Aip address add /, on => $db1 );
    for my $example ( take(qr/ NOPASSWD: /) ) {
        my @rules = map { s/\\:/:/gr } $example->{text} =~ /^masterha ALL=\(root\) NOPASSWD: ((?:[^:\n]|\\:)+)$/mg;
        is_deeply [ sort @rules ], [ sort( sudo_rules( $rules[0] =~ m{(\S+/\d+)} ) ) ], "$example->{file}: sudoers";
    }
    return;
}

# Of two writes, db2 has received the first and db3 neither; both have applied neither. Positions are the cluster's own.
sub rescue () {
    $shell->run( { %$_, text => $_->{text} =~ s/\A(?:\S+ ){6}//r }, on => $db2 ) for take(qr/ mysql purge_relay_logs /);

    $cluster->catch_up;
    $db3->stop_replica;
    $db2->stop_sql_thread;
    $cluster->ledger->write( 1, on => 'db1' );
    $db2->wait_until_received($db1)->stop_io_thread;
    $cluster->ledger->write( 1, on => 'db1' );
    my ( $latest, $behind ) = map { $_->replica_status } $db2, $db3;
    my %values = ( current_relay_log => $latest->{Relay_Log_File}, target_version => $db3->value('SELECT VERSION()') );
    @values{qw(target_mlf target_rmlp)} = $behind->@{qw(Master_Log_File Read_Master_Log_Pos)};
    @values{qw(latest_mlf latest_rmlp start_file start_pos)} =
        ( $latest->@{qw(Master_Log_File Read_Master_Log_Pos)} ) x 2;

    run_all( qr/--command=generate_and_send/,         on => $db2, values => \%values );
    run_all( qr/--command=apply/,                     on => $db3, values => \%values );
    run_all( qr/\A(?:save_binary_logs|mysqlbinlog) /, on => $db1, values => \%values );
    is $cluster->ledger->verdict('db3')->{lost}, 1, 'db3 has the first write';

    spew( $shell->root . '/etc/masterha/first.binlog',  slurp( $db2->local_path('/var/tmp/diff.binlog') ) );
    spew( $shell->root . '/etc/masterha/second.binlog', slurp( $db1->local_path('/var/tmp/tail.binlog') ) );
    run_all( qr/filter_mysqlbinlog/, on => $db2 );
    is $cluster->ledger->verdict('db2')->{lost}, 0, 'db2 has both';
    return;
}
