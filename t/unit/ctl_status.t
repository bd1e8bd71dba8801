use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);

use JSON::PP qw(decode_json);
use MasterHA::Config;
use MasterHA::Config::Fingerprint qw(changed_keys fingerprint);
use MasterHA::Report::View::Rows  qw(progress_row);
use Test::Cluster::Process;
use Test::Cluster::Util qw(checkout spew wait_for);
use Test::Files         qw(scratch);
use Test::Http          qw(free_port move_facts outlook_fields server_row write_move write_upkeep write_view);
use Test::More;
use Test::Snapshots qw(MARIADB master snapshot topology uuid);

# What masterha_ctl makes of a cached status, and how it finds a cluster.

my $dir    = scratch('conf');
my $global = spew( scratch('global.cnf'), "[server default]\nmanager_workdir=" . scratch('work') . "\n" );
local $ENV{MASTERHA_CONF} = $dir;

sub config ( $app, $more = q{} ) {
    return spew( "$dir/$app.cnf", "[server1]\nhostname=db1\nip=127.0.0.1\n$more" );
}

sub start (@arguments) {
    return Test::Cluster::Process->new(
        dir     => scratch(q{}),
        command => [ $^X, checkout() . '/bin/masterha_ctl', "--global_conf=$global", @arguments ]
    );
}

sub ctl (@arguments) {
    my $process = start(@arguments);
    $process->finish;
    return $process->exit . ' ' . $process->stdout . $process->stderr;
}

subtest 'one cluster needs no name' => sub {
    spew( "$dir/purge.cnf", "[client]\nuser=purge\n" );
    like ctl('status'), qr/\A1 There is no cluster in \Q$dir\E\. Give --conf/, 'a login file is none';
    config('shop');
    like ctl('status'), qr/\A2 shop: .*no manager is running/, 'without a manager';
    write_view( 'shop', outlook_fields() );
    is ctl('status') =~ s/^Manager: .*\n//mr, <<~'END', 'with one';
        0 shop: db1:3306 takes writes

        SERVER    ROLE     STATE        POSITION          LAG  SEMI-SYNC  VERSION  SITE  NEXT
        db1:3306  master   writable     3e11fa47:1-48213  -    on         8.4.2    -     -
        db2:3306  replica  replicating  3e11fa47:1-48213  0 s  on         8.4.2    -     next
        db3:3306  replica  replicating  3e11fa47:1-48213  0 s  on         8.4.2    -     -

        Could fail over now: yes
        If the master died now: db2:3306 would be promoted.
          db3:3306 would not: it is not a candidate_master.

        Protections that hold: binlog rescue, sync_binlog, lossless semi-sync, fence, stopping a cut-off master
        Protections that do not:
          witnesses: nobody but the manager judges whether the master is dead
        END
};

subtest 'the headline, and the exit code' => sub {
    my @replicas = map { server_row($_) } 2, 3;
    my ( $writable, $read_only ) = ( server_row( 2, is_writable => 1 ), server_row( 1, is_writable => 0 ) );
    my $unknown = 'It is unknown who takes writes:';
    for my $case (
        [ two  => 'Two servers take writes: db1:3306 and db2:3306',        servers => [ server_row(1), $writable ] ],
        [ none => 'Nobody takes writes: the master db1:3306 is read-only', servers => [ $read_only,    @replicas ] ],
        [ dead => 'Nobody takes writes: the master db1:3306 is down', servers => [ server_row( 1, state => 'dead' ) ] ],
        [ other => 'db2:3306 takes writes, but is not known to be the master', servers => [ $read_only, $writable ] ],
        [ mute  => "$unknown the master db1:3306 does not answer",             status  => 'PING_FAILING' ],
        [ old   => "$unknown what the manager knows is stale",                 checked_at => time - 4000 ],
        )
    {
        my ( $app, $headline, %fields ) = @$case;
        config($app);
        write_view( $app, %fields );
        like ctl( status => $app ), qr/\A3 $app: \Q$headline\E\n/, $headline;
    }
};

subtest 'several clusters' => sub {
    like ctl('status'),           qr/\A1 Name the cluster.*Known here: dead, mute/, 'need a name';
    like ctl(qw(status shops)),   qr/\A1 There is no cluster called shops/,         'that exists';
    like ctl(qw(stauts shop)),    qr/\A1 Say what to do.*Did you mean status/,      'a misspelt subcommand';
    like ctl(qw(help failover)),  qr/\A0 NAME/,                                     'a call for help is no failover';
    like ctl(qw(status shop x)),  qr/\A1 Unknown options: x/,                       'a word too many';
    like ctl(qw(rejoin shop)),    qr/\A1 Say which server/,                         'a word too few';
    like ctl(qw(switchover db2)), qr/\A1 Name the cluster/,                         'a host is not enough';
    like ctl( 'switchover', "--conf_dir=$dir" ), qr/\A1 Name the cluster/,          'and there is no switchover of all';
    like ctl(qw(switchover shop db1 --new_master_host=db2)), qr/\A1 Give either HOST or/, 'two new masters';
    like ctl(qw(switchover shop db9)), qr/\A1 db9 is not a server in/, 'a host that is not in the config';
    like ctl( 'switchover', 'db1', '--conf=' . spew( scratch('db1.cnf'), "[server1]\nhostname=db1\n" ) ),
        qr/\A1 db1 is the cluster and a server/, 'a word that could be either';

    config('worn');
    write_view( worn => servers => [ server_row(1), server_row(2), server_row( 3, role => 'retired' ) ] );
    my @order = qw(two dead none mute old other worn shop);
    is_deeply [ ctl('list') =~ /^([a-z]+)  /mg ], \@order, 'list has the worst first';
    is_deeply [ map { $_->{app} } @{ decode_json( ctl(qw(list --format=json)) =~ s/\A0 //r ) } ], \@order,
        'in JSON too';
    config( broken => "port=x\n" );
    like ctl('list'), qr/\A1 .*^broken .*cannot be read.*^shop .*^broken: .*port/ms, 'a broken config hides no other';

    local $ENV{MASTERHA_CONF} = "$dir/missing.cnf";
    like ctl('status'), qr/\A1 MASTERHA_CONF names \S+missing.cnf: No such file/, 'MASTERHA_CONF that names nothing';
};

subtest '--watch' => sub {
    my $watch = start(qw(--watch status shop));
    wait_for 'the first status', sub { $watch->stdout =~ /takes writes/ };
    write_view( shop => servers => [ server_row( 1, is_writable => 0, version => "\e[2J" ) ] );
    wait_for 'the change', sub { $watch->stdout =~ /Nobody takes writes/ };
    $watch->signal('INT');
    is $watch->finish, 3, 'ends with the last exit code';
    unlike $watch->stdout, qr/\e/, 'and a pipe gets no escape sequence, not even from a server';
};

subtest 'the history' => sub {
    write_move( shop => failover => move_facts() );
    write_upkeep('shop');
    is_deeply [ ctl(qw(history shop)) =~ /^  \d\S+ \S+ (\w+) .*: (\w+)$/mg ],
        [qw(repair completed repair failed rebuild completed failover refused failover completed)], 'has every kind';
};

subtest 'config drift' => sub {
    my $print =
        sub ($more) { fingerprint( MasterHA::Config->load( conf => config( shop => $more ), global_conf => $global ) ) };
    my $before = $print->("password=secret-one\n");
    for my $case (
        [ "# a comment\npassword = secret-one\n"           => () ],
        [ "password=secret-two\n"                          => 'password' ],
        [ "no_master=1\n"                                  => qw(no_master password) ],
        [ "password=secret-one\n[server2]\nhostname=db2\n" => 'hostname' ],
        )
    {
        my ( $text, @keys ) = @$case;
        is_deeply [ changed_keys( $before, $print->($text) ) ], \@keys, "changed: @keys";
    }
    write_view( shop => config => { fingerprint => $before, global_conf => $global, overrides => {} } );
    like ctl(qw(status shop)), qr/\A0 .*differs from the one in force, in hostname\./s, 'is said, and is no fault';
    unlike ctl(qw(status shop --format=json)), qr/fingerprint/, 'the fingerprint stays in the work dir';
};

subtest 'reload, under a supervisor whose servers are all down' => sub {
    my ( $many, $closed ) = ( scratch('many'), free_port() );
    my $text = "[server1]\nhostname=127.0.0.1\nport=$closed\nssh_port=$closed\nssh_options=-F /dev/null\n";
    spew( "$many/first.cnf", $text );
    my $supervisor = Test::Cluster::Process->new(
        dir     => scratch(q{}),
        command => [ $^X, checkout() . '/bin/masterha_manager', "--global_conf=$global", "--conf_dir=$many" ]
    );
    wait_for 'its manager', sub { ctl( 'status', "--conf_dir=$many" ) =~ /\A3 first: Nobody takes writes/ };
    spew( "$many/$_.cnf", "${text}no_master=1\n" ) for qw(first second);
    like ctl( 'list', "--conf_dir=$many" ), qr/^first: The config on disk differs .* in no_master/m, 'list shows drift';
    is ctl( 'reload', "--conf_dir=$many" ),
        "0 first: reloaded. Now in force: no_master.\nsecond: reloaded. Nothing has changed.\n",
        'a new file gets a manager';
    unlike ctl( 'list', "--conf_dir=$many" ), qr/differs/, 'and the drift is gone';
    $supervisor->signal('TERM');
    $supervisor->finish;
};

subtest 'positions' => sub {
    my $many = join ',', map { uuid($_) =~ s/\A0/$_/r . ":1-${_}0" } 2 .. 4;
    for my $case (
        [ 'bin.000001:1000'  => () ],
        [ '0-1-7,1-2-3'      => gtids => '0-1-7,1-2-3', version => MARIADB ],
        [ '00000000:1-7'     => gtids => uuid(1) . ':1-7' ],
        [ '00000000:1-7,...' => gtids => "$many," . uuid(1) . ':1-7' ],
        )
    {
        my ( $position, %options ) = @$case;
        my $topology = topology( master( 1, %options ), snapshot( 2, %options ) );
        is_deeply [ map { progress_row( $_, $topology, undef )->{position} } $topology->alive ], [ ($position) x 2 ],
            $position;
    }
};

done_testing;
