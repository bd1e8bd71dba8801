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

use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Node::Fence::File;
use MasterHA::Node::Fence::Launch qw(parse_option program_of);
use MasterHA::Node::Fence::Requests;
use MasterHA::Node::Fence::Servers qw(other_servers);
use MasterHA::Node::Process        qw(boot_id is_running process_identity read_proc);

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
    is_deeply node( check_fence => identity => undef ), { present => 1 }, 'but the file is written';
    like node( fence => identity => { pid => $$ } )->{why}, qr/not in a form/, 'a damaged identity is refused';
};

subtest 'restarts that have no pid file or port yet' => sub {
    set_up();
    my %same  = ( files => start_server(), flag => start_server( '-h', "$dir/data/../data" ) );
    my @other = ( start_server("--datadir=$dir/other"), start_server(qw(--verbose --help)) );
    unlink "$dir/server";
    is scalar( grep { $_->{instance} eq 'same' } other_servers($identity) ), 2,
        'are seen, also when an upgrade has removed their binary';
    is_deeply node('fence'), { confirmed => 1, killed => [ sort { $a <=> $b } map { $_->{pid} } values %same ] },
        'and killed';
    is scalar( grep { is_running($_) } @other ), 2, 'other uses of the binary are not';

    next_tick();
    my $later = start_server();
    is_deeply node('fence'), { confirmed => 1, killed => [] }, 'nor is a start after the file';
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
    is_deeply node('fence'), { confirmed => 1, killed => [] }, 'is not whoever has its pid now';

    $identity->{start_time} = $server->{start_time};
    is_deeply node( fence => timeout => 1 ), { confirmed => 1, killed => [ $server->{pid} ] },
        'has only so long to shut down';
    is node('inspect')->{process}, 'gone', 'and is gone as a zombie';
};

done_testing;
