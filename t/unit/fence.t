#!/usr/bin/env perl
use v5.26;
use warnings;
use FindBin;
use lib "$FindBin::Bin/../../node/lib";

use File::Copy qw(copy);
use File::Path qw(make_path);
use File::Temp qw(tempdir);
use POSIX      ();
use Test::More;

use MasterHA::Node::Clock         qw(wait_until);
use MasterHA::Node::Fence::Arming qw(disarm is_going_down);
use MasterHA::Node::Fence::File;
use MasterHA::Node::Fence::Json   qw(from_json to_json);
use MasterHA::Node::Fence::Launch qw(parse_option program_of);
use MasterHA::Node::Fence::Requests;
use MasterHA::Node::Fence::Servers qw(other_servers);
use MasterHA::Node::Process        qw(boot_id can_still_act is_running process_identity read_proc);

plan skip_all => "/proc hides other users' processes" if !-e '/proc/1/stat';

my ( $dir, $fence_file, $identity, @children );

END {
    kill KILL => map { $_->{pid} } grep { is_running($_) } @children;
}

sub spew {
    my ( $name, $text ) = @_;
    open my $file, '>', "$dir/$name" or die "$name: $!";
    print {$file} $text;
    close $file or die "$name: $!";
    return chmod oct 644, "$dir/$name";
}

# A server that has crashed, with its files in a new directory.
sub set_up {
    my (%launch) = @_;
    $dir        = tempdir( CLEANUP => 1 );
    $fence_file = "$dir/conf.d/zz-masterha.cnf";
    make_path( map { "$dir/$_" } qw(conf.d data/mysql other/mysql home) );
    spew( 'my.cnf', "[mysqld]\ndatadir = \"$dir/data\" # here\n!includedir $dir/conf.d/\n" );
    $identity = {
        boot_id       => boot_id(),
        pid           => $$,
        start_time    => process_identity($$)->{start_time} - 1,
        pid_namespace => readlink('/proc/self/ns/pid'),
        hostname      => 'db1',
        machine_id    => '',
        port          => 1,
        datadir       => "$dir/data",
        build         => { files   => [ "$dir/my.cnf", '~/.my.cnf' ], groups => [qw(mysqld server mariadb)] },
        launch        => { program => "$dir/server", environment => {}, defaults => {}, options => [], %launch },
    };
    return;
}

sub node {
    my ( $request, %more ) = @_;
    my %arguments = ( identity => $identity, option_file => $fence_file, timeout => 10, %more );
    return MasterHA::Node::Fence::Requests->can($request)->( \%arguments, undef );
}

sub fence {
    my (@more) = @_;
    return { node( fence => @more )->%{qw(confirmed killed)} };
}

sub problems { return join "\n", node( check_fence => @_ )->{problems}->@* }    ## no critic (RequireArgUnpacking)

# A process of the recorded binary that has not got far: a copy of perl, which has its program on standard input.
sub start_server {
    my (@arguments) = @_;
    -e "$dir/server" or copy( $^X, "$dir/server" ) and chmod oct 755, "$dir/server" or die "server: $!";
    spew( program => 'sleep 60' ) if !-e "$dir/program";
    my $pid = fork // die "fork: $!";
    if ( !$pid ) {
        open STDIN, '<', "$dir/program" or POSIX::_exit(1);
        exec "$dir/server", '-', @arguments or POSIX::_exit(1);
    }
    wait_until( 10, sub { program_of($pid) eq "$dir/server" && read_proc("$pid/cmdline") } ) or die 'no exec';
    push @children, process_identity($pid);
    return $children[-1];
}

sub next_tick {
    my $tick = MasterHA::Node::Fence::File::current_tick();
    return wait_until( 10, sub { MasterHA::Node::Fence::File::current_tick() > $tick } );
}

subtest 'spellings of an option' => sub {
    my %meaning = (
        'read-only'               => 'ON',
        'loose_read_only=0'       => '0',
        'skip-read-only'          => 'OFF',
        'loose-disable-read-only' => 'OFF',
        'enable-read-only'        => 'ON',
        'read_on=off'             => 'off',
    );
    is_deeply parse_option( ( split /=/ )[ 0, 1 ] ), [ read_only => $meaning{$_} ], $_ for sort keys %meaning;
    is_deeply [ parse_option( $_, 1 ) ], [], "$_ is another"
        for qw(read_buffer_size transaction_read_only skip_name_resolve);
};

subtest 'would the file be read, and win?' => sub {
    set_up();
    is problems(), '', 'in an included directory';
    like problems( option_file => "$dir/$_" ), qr/would not read/, "not as $_" for qw(conf.d/zz.conf home/zz.cnf);
    like problems( option_file => "$dir/none/zz.cnf" ), qr/cannot write in/, 'nor in a missing directory';
    ok !eval { problems( option_file => 'zz.cnf' ) }, 'nor under a relative name';
    symlink "$dir/conf.d", "$dir/link";
    is problems( option_file => "$dir/link/zz.cnf" ), '', 'but through a link';

    spew( 'conf.d/a.cnf',   "[mysqld]\nread_only=0\n" );
    spew( 'conf.d/zzz.cnf', "[client]\nread_only=0\n[mysqld]\n# read_only=0\n" );
    is problems(), '', 'it beats an earlier file, and other groups';
    spew( 'conf.d/zzz.cnf', "[MariaDB]\nevent-scheduler = on\nskip-read-only\n" );
    like problems(), qr/zzz.cnf sets read_only to OFF\n.*zzz.cnf sets event_scheduler to on\z/, 'not a later one';
    chmod oct 666, "$dir/conf.d/zzz.cnf";
    is problems(), '', 'unless the server ignores that as world-writable';

    spew( 'my.cnf', "!includedir $dir/conf.d\n[mysqld]\nread_only=OFF\n" );
    like problems(), qr/my.cnf sets read_only to OFF/, 'nor lines after the include';
    spew( 'my.cnf', "!include $dir/my.cnf\n!include $fence_file\n" );
    is problems(), '', 'an !include will do, and a loop ends';

    spew( 'my.cnf',   "[mysqld]\ninit-file=$dir/init.sql\n!includedir $dir/conf.d\n" );
    spew( 'init.sql', "SET GLOBAL read_only = 0;\n" );
    like problems(), qr/init_file .* mentions read_only/, 'an init_file may undo it';
};

subtest 'which files a start reads' => sub {
    for my $case (
        [ { 'no-defaults' => 1 },                          {},                     qr/would not read/ ],
        [ { 'defaults-file' => 'DIR/home/.my.cnf' },       {},                     qr/would not read/ ],
        [ { 'defaults-extra-file' => 'DIR/home/.my.cnf' }, {},                     qr/[.]my.cnf sets read_only/ ],
        [ {},                                              { HOME => 'DIR/home' }, qr/[.]my.cnf sets read_only/ ],
        [ { 'defaults-file' => 'my.cnf' },                 { PWD => 'DIR', HOME => 'DIR/home' }, qr/\A\z/ ],
        [ { 'defaults-file' => 'my.cnf' },                 {},                                   qr/relative path/ ],
        )
    {
        my ( $defaults, $environment, $expected ) = @$case;
        my $name = join ' ', %$defaults, sort keys %$environment;
        set_up( defaults => $defaults, environment => $environment );
        s/DIR/$dir/ for values %$defaults, values %$environment;
        spew( 'home/.my.cnf', "[server]\nread_only=0\n" );
        like problems(), $expected, $name;
    }

    set_up( defaults => { 'defaults-group-suffix' => '@one' } );
    start_server("--datadir=$dir/other");
    is problems(), '', 'with a group suffix, the file is for one instance only';
    $identity->{launch}{defaults} = {};
    like problems(), qr/another mysqld \(process $children[-1]{pid}\)/, 'without one it is not';
    kill KILL => $children[-1]{pid};
};

subtest 'the file' => sub {
    set_up();
    spew( 'conf.d/zz-masterha.cnf', "[mysqld]\nport=1\n" );
    like problems(),           qr/not written by MasterHA/, "someone else's file is a problem";
    like node('fence')->{why}, qr/not written by MasterHA/, 'and is not overwritten';
    ok !node('unfence')->{removed} && -s $fence_file == 16, 'or removed';
    unlink $fence_file;

    is node( fence => identity => undef )->{confirmed}, 0, 'without an identity nothing is confirmed';
    is_deeply node( check_fence => identity => undef ), { present => 1, found => $fence_file, role => 'fenced' },
        'but the file is written';
    like node( fence => identity => { pid => $$ } )->{why}, qr/not in a form/, 'a damaged identity is refused';
};

sub place {
    my $answer = node( check_fence => option_file => undef );
    return ( $answer->{file} // join "\n", $answer->{problems}->@* ) =~ s/\Q$dir\E/DIR/gr;
}

sub text_of {
    my ($path) = @_;
    open my $file, '<', $path or return 'none';
    local $/ = undef;
    return <$file>;
}

sub as_mysql {
    my ($version) = @_;
    return $identity->{build}->@{qw(groups version)} = ( [qw(mysqld server)], $version );
}

subtest 'it finds its own place' => sub {
    set_up();
    make_path("$dir/later.d");
    spew( 'my.cnf', "!includedir $dir/conf.d\n!includedir $dir/later.d/\n" );
    is place(), 'DIR/later.d/zz-masterha.cnf', 'the last included directory';
    $identity->{launch}{defaults} = { 'defaults-group-suffix' => '@one' };
    is place(), 'DIR/later.d/zz-masterha@one.cnf', 'under a name of its own where instances share it';
    $identity->{launch}{defaults} = {};

    spew( 'my.cnf', "[mysqld]\nport=1\n" );
    like place(), qr/no place .* '!include \S+zz-masterha-1.cnf'/, 'with none, it says what to add';
    spew( 'my.cnf', "!include $dir/zz-masterha-1.cnf\n" );
    is place(), 'DIR/zz-masterha-1.cnf', 'and then takes that';
    spew( 'my.cnf', "[mysqld]\nread_only\n" );
    is_deeply [ node( check_fence => option_file => undef )->@{qw(effective file)} ], [ 1, undef ],
        'a server that starts read-only needs none';

    set_up();
    my $neighbour = start_server("--datadir=$dir/other");
    like place(), qr/another mysqld .* too.*no place/s, 'not a directory that a neighbour reads';
    as_mysql(80_400);
    is place(), 'DIR/data/masterha-fence.txt', 'but on MySQL 8 its persisted variables';
    kill KILL => $neighbour->{pid};
    is node( check_fence => is_off => 1 )->{effective}, 0, 'fence=off refuses them all';
};

subtest 'a file that 1.0 wrote, under any name' => sub {
    set_up();
    spew( 'conf.d/old.cnf',
        "# Written by MasterHA: this server was the master, and has been failed over.\n[mysqld]\nread_only=1\n" );
    is_deeply [ node( check_fence => option_file => undef )->@{qw(role file starts_read_only)} ],
        [ 'fenced', "$dir/conf.d/old.cnf", 0 ], 'is found';
    is_deeply node( unfence => option_file => undef )->{files}, ["$dir/conf.d/old.cnf"], 'and lifted';
};

subtest "MariaDB's privileged accounts" => sub {
    for my $case (
        [ 101_100, fenced  => qr/^read_only=1$ .* transaction_read_only=1 .* GLOBAL\ tx_read_only=0/msx ],
        [ 110_800, armed   => qr/^read_only=1$ .* GLOBAL\ transaction_read_only=0/msx ],
        [ 110_800, replica => qr/^read_only=1\nloose-super_read_only=1\n#/m ],
        [ 120_001, replica => qr/^read_only=NO_LOCK_NO_ADMIN$/m ],
        )
    {
        my ( $version, $role, $expected ) = @$case;
        set_up();
        $identity->{build}{version} = $version;
        node( put_fence => role => $role );
        like text_of($fence_file), $expected, "$version, $role";
    }
    set_up();
    spew( 'conf.d/a.cnf', "[mysqld]\ninit-slave='DO 1'\n" );
    node('fence');
    unlike text_of($fence_file), qr/init_slave/, "the user's init_slave stays";
};

subtest 'JSON' => sub {
    my $text = <<'END' =~ s/\n//r;
{"a":[1,-2,1.50,true,null,{},[],"7"],"b\"":"\\\u000a","c":12345678901234567890123}
END
    is to_json( from_json($text) ),              $text,                         'comes back as it was';
    is from_json(q( "\u00e9\ud83d\ude00\/\t" )), "\xc3\xa9\xf0\x9f\x98\x80/\t", 'escapes become UTF-8';
    ok !eval { from_json($_); 1 }, "not: $_" for '', '{"a":1', '{"a" 1}', '[1 2]', '[1,]', '{} x';
};

subtest 'persisted variables' => sub {
    set_up();
    as_mysql(80_400);
    my $json = '{"Version":2,"mysql_dynamic_variables":{"max_connections":{"Metadata":{"Timestamp":1700000000000001},'
        . '"Value":"77"},"read_only":{"Metadata":{"User":"root"},"Value":"OFF"}}}';
    spew( 'data/mysqld-auto.cnf', $json );
    is problems(),                 '', 'read_only=OFF is no obstacle';
    is node('fence')->{confirmed}, 1,  'for a fence';
    like text_of("$dir/data/mysqld-auto.cnf"), qr/"77".*"read_only":.*"Value":"ON"/, 'which overrules it';
    is node('check_fence')->{starts_read_only}, 0, 'and knows that for its own doing';
    is_deeply node('unfence')->{persisted}, { read_only => 'OFF' }, 'lifting it';
    is text_of("$dir/data/mysqld-auto.cnf"), $json, 'puts everything back';
    spew( 'data/mysqld-auto.cnf.backup', $json );
    like problems(), qr/SET PERSIST .* sets read_only to OFF/, 'unless a backup would be read instead';
};

subtest 'arming' => sub {
    set_up();
    my $server = start_server();
    @$identity{qw(pid start_time)} = @$server{qw(pid start_time)};
    my %arm = ( role => 'armed', facts => { channels => [ "a\nb" x 3000 ] } );
    node( put_fence => %arm, was => '' );
    my $found = node('check_fence');
    is_deeply [ @$found{qw(role holds has_restarted)}, $found->{facts}{channels} ],
        [ 'armed', 1, 0, $arm{facts}{channels} ], 'the file keeps its facts';
    unlike text_of($fence_file), qr/.{200}/, 'in lines that a server can read';
    ok is_going_down( $server, 1 ), 'a server that has closed its port is on its way down';
    is_deeply [ disarm($identity), text_of($fence_file) ], ['none'], 'letting go removes it';

    node( put_fence => role => 'replica' );
    ok !eval { node( put_fence => %arm, was => '' ) }, 'a manager that has slept through a switchover arms nothing';
    disarm($identity);
    is node('check_fence')->{role}, 'replica', 'and removes nothing';

    node( put_fence => %arm, was => 'replica' );
    node( fence     => timeout   => 1 );
    is_deeply node( take_back_fence => facts => {} ), { file => $fence_file }, 'a daemon that gives up keeps it armed';
    my $restart = start_server();
    is_deeply [ disarm($identity) ], [$fence_file], 'a restart behind it keeps it, as proof';
    is node( check_fence => identity => { %$identity, %$restart } )->{has_restarted}, 1, 'for the next manager';
    like eval { node( put_fence => %arm, was => 'armed' ) } // $@, qr/has ended since it was checked/,
        'a process that is gone does not pass for armed';
    kill KILL => $restart->{pid};
    wait_until( 10, sub { !can_still_act($restart) } );
    is_deeply node( take_back_fence => facts => {}, lets_go => 1 ), { file => undef }, 'one that is down does not';
};

subtest 'restarts that have no pid file or port yet' => sub {
    set_up();
    my %same  = ( files => start_server(), flag => start_server( '-h', "$dir/data/../data" ) );
    my @other = ( start_server("--datadir=$dir/other"), start_server(qw(--verbose --help)) );
    unlink "$dir/server";
    is scalar( grep { $_->{instance} eq 'same' } other_servers($identity) ), 2,
        'are seen, also when an upgrade has removed their binary';
    is_deeply fence(), { confirmed => 1, killed => [ sort { $a <=> $b } map { $_->{pid} } values %same ] },
        'and killed';
    is scalar( grep { is_running($_) } @other ), 2, 'other uses of the binary are not';

    next_tick();
    my $later = start_server();
    is_deeply fence(), { confirmed => 1, killed => [] }, 'nor is a start after the file';
    my $daemon = start_server('--daemonize');
    is_deeply node('fence')->{killed}, [ $daemon->{pid} ], 'unless its parent may have read the options before';

    my $writable = start_server('--skip-read-only');
    like node('fence')->{why}, qr/restarted \(process $writable->{pid}\) and may be writable/, 'one that overrides it';
    kill KILL => $writable->{pid};

    my $unclear = start_server('--datadir=data');
    like node( fence => timeout => 0.1 )->{why}, qr/cannot tell whether process $unclear->{pid}/,
        'one that cannot be placed';
    ok is_running($unclear) && is_running($later), 'withhold the confirmation, and are not killed';
    kill KILL => map { $_->{pid} } $unclear, $later, @other;
};

subtest 'the recorded process' => sub {
    set_up();
    my $server = start_server("--datadir=$dir/other");
    $identity->{pid} = $server->{pid};
    is_deeply fence(), { confirmed => 1, killed => [] }, 'is not whoever has its pid now';

    $identity->{start_time} = $server->{start_time};
    is_deeply + { node( fence => timeout => 4 )->%{qw(confirmed killed was_shutting_down)} },
        { confirmed => 1, killed => [ $server->{pid} ], was_shutting_down => 1 }, 'has only so long to shut down';
    is node('inspect')->{process}, 'gone', 'and is gone as a zombie';
};

subtest 'a slow shutdown' => sub {
    my $stop = pack 'x4 C x4 V x6', 3, 19;
    for my $case (
        [ 1, 'is left to finish once it has closed its binlog', 0, $stop ],
        [ 0, 'but not while that is in use',                    1, q{} ],
        [ 0, 'nor between two binlogs',                         0, q{} ],
        [ 0, 'nor while it has one open',                       0, $stop, 'is_open' ],
        )
    {
        my ( $is_spared, $title, $is_in_use, $end, $is_open ) = @$case;
        set_up();
        spew( 'data/bin.000001', pack( 'a4 x9 V x4 v x100', "\xfebin", 119, $is_in_use ) . $end );
        local $^F = 1000;    # the server inherits it
        open my $binlog, '<', $is_open ? "$dir/data/bin.000001" : "$dir/my.cnf" or die $!;
        my $server = start_server("--datadir=$dir/other");
        close $binlog or die $!;
        $identity = { %$identity, %$server{qw(pid start_time)}, open_logs => { bin => "$dir/data/bin.000001" } };
        if ($is_spared) { is_deeply fence(), { confirmed => 1, killed => [] }, $title }
        else            { is_deeply fence( timeout => 1 )->{killed}, [ $server->{pid} ], $title }
        kill KILL => $server->{pid};
    }
};

done_testing;
