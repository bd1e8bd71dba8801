#!/usr/bin/env perl
use v5.26;
use warnings;

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);
use Test::More;

use Encode qw(encode decode);
use MasterHA::Config;
use MasterHA::Config::Parameters qw(parameter_names);
use Test::Files                  qw(scratch write_file);

local $SIG{__WARN__} = sub { fail "Perl warned: @_" };

my $NO_GLOBAL = write_file( 'empty.cnf', '' );
my $SERVER    = "[server1]\nhostname=127.0.0.1\n";

sub load {
    my ( $text, %more ) = @_;
    return MasterHA::Config->load( conf => write_file( 'app.1.cnf', $text ), global_conf => $NO_GLOBAL, %more );
}

sub error_of {
    my ($text) = @_;
    return eval { load($text)->resolve; 'accepted' } // "$@";
}

sub settings {
    my ($config) = @_;
    return [
        map {
            my $server = $_;
            +{ map { $_ => $server->$_ } 'section', parameter_names() }
        } $config->servers
    ];
}

subtest 'precedence and scope' => sub {
    my $global = write_file( 'global.cnf',
        "[server default]\nuser=g\nport=1\nssh_port=1\nping_interval=1\nrepl_user=g\n[other]\nnonsense=1\n" );
    my $config =
        load( <<~'INI', global_conf => $global, overrides => { manager_log => '/l', manager_workdir => undef } );
        [server default]
        port=2
        ssh_port=2
        ping_interval=0.25
        no_master=1
        manager_log=/file
        manager_workdir=/w
        report_script=mail
        ssh_options=-i "/a/key"
        master_binlog_dir=/a, /b
        init_conf_load_script=printf 'ssh_port=3\n\nport=3\npassword= a=b \073 c\n'
        [server1]
        hostname=127.0.0.1
        port=4
        report_script=
        ssh_options='-4'
        [server2]
        hostname=127.0.0.2
        ping_type=insert
        [binlog1]
        hostname=127.0.0.2
        INI
    my ( $one, $two ) = $config->resolve->servers;
    is $config->app, 'app.1', 'app';
    is_deeply [ map { $one->$_ }
            qw(user ping_interval ssh_port port ssh_connection_timeout manager_log manager_workdir) ],
        [ 'g', 0.25, 3, 4, 5, '/l', '/w' ], 'global < default < script < own < command line';
    is $one->password,  ' a=b ; c', q{the script's value is whole};
    is $one->no_master, 0,          'an own-only key is not inherited';
    like join( "\n", $config->warnings ), qr/\A\S+ line 5: no_master has no effect in \[server default\][^\n]+\z/,
        'and says so';
    is_deeply [ map { $_->report_script } $one, $two ], [ undef, 'mail' ],     'an empty value switches a hook off';
    is_deeply [ map { $_->ssh_options } $one, $two ],   [ '-4', '-i /a/key' ], 'ssh_options are per server';
    is_deeply [ $one->binlog_dirs ],                    [qw(/a /b)],           'binlog_dirs';
    is_deeply [ $two->label, $two->ping_type ],         [ '127.0.0.2(127.0.0.2:3)', 'INSERT' ], 'label, ping_type';
    is_deeply [ map { $_->section } $config->binlog_servers ], ['binlog1'], 'a binlog server may be a server too';
};

subtest 'order' => sub {
    my $order = sub {
        join ' ', map { $_->section } load( join '', map { "[$_]\nhostname=h\n" } @_ )->servers;
    };
    is $order->(qw(server10 server_b2x9 server9)), 'server_b2x9 server9 server10', 'by first number';
    is $order->(qw(server_a server9 server10)),    'server10 server9 server_a',    'by name if one has none';
};

subtest 'values' => sub {
    my $odd = qq{!^*\$#;='"\\ \xC3\xA0};
    for (
        [ password         => $odd,                    $odd ],
        [ password         => '" x y "',               ' x y ' ],
        [ password         => q{'abc},                 q{'abc} ],
        [ password         => q{abc'},                 q{abc'}, qr/ends in a quote/ ],
        [ password         => q{"abc'"},               q{abc'} ],
        [ password         => 'a #b',                  'a #b' ],
        [ password         => 'a ; comment',           'a' ],
        [ password         => '"a ; b"',               'a ; b' ],
        [ password         => '"a" ; "b"',             'a' ],
        [ password         => '"a ; b" ; c',           '"a', qr/cut short/ ],
        [ password         => '""',                    '' ],
        [ password         => "1\npassword=2",         2, qr/line 4: password is also set on line 3/ ],
        [ report_script    => 'send --to "b c"',       'send --to "b c"' ],
        [ report_script    => '"send --to "b c""',     'send --to "b c"' ],
        [ report_script    => '"/my send" --to "b c"', '"/my send" --to "b c"' ],
        [ remote_workdir   => '/tmp # mine',           '/tmp' ],
        [ port             => '3307 # second',         3307 ],
        [ port             => '',                      3306 ],
        [ latest_priority  => '',                      0 ],
        [ candidate_master => 'Yes',                   1 ],
        [ check_repl_delay => 'off',                   0, qr/read as 0/ ],
        )
    {
        my ( $key, $text, $value, $warning ) = @$_;
        my $config = load("$SERVER$key=$text\n");
        is $config->first->$key, $value, "$key=" . $text =~ s/\n/ /r;
        like join( "\n", $config->warnings ), $warning // qr/\A\z/, 'warnings';
    }
};

subtest 'files as people save them' => sub {
    my $clean    = "# caf\xC3\xA9\n[server default]\npassword=\xC3\xA0\n\n${SERVER}no_master=1\n";
    my $expected = settings( load($clean) );
    is $expected->[0]{password}, "\xC3\xA0", 'the clean file';
    my $text    = decode( 'UTF-8', $clean =~ s/\n/\r\n/gr );
    my %variant = (
        'BOM'               => "\xEF\xBB\xBF$clean",
        'CR'                => $clean                  =~ tr/\n/\r/r,
        'tabs and blanks'   => $clean                  =~ s/=/\t= /gr =~ s/\n/ \t\n\t/gr,
        'no-break spaces'   => $clean                  =~ s/^/\xC2\xA0/mgr,
        'upper case'        => $clean                  =~ tr/a-z/A-Z/r,
        'no last line end'  => $clean                  =~ s/\n\z//r,
        'comment on header' => $clean                  =~ s/\]/] # note/gr,
        'Latin-1 comment'   => $clean                  =~ s/\xC3\xA9/\xE9/r,
        'BOM, then Latin-1' => "\xEF\xBB\xBF" . $clean =~ s/\xC3\xA9/\xE9/r,
        map { $_ => encode( $_, "\x{FEFF}$text" ) } qw(UTF-16LE UTF-16BE UTF-32LE),
    );
    is_deeply settings( load( $variant{$_} ) ), $expected, $_ for sort keys %variant;
};

subtest 'errors' => sub {
    my @errors = split /\n/, error_of( <<~'INI' );
        user=x
        [server 1]
        [server1]
        hostname=-oProxyCommand
        canidate_master=1
        port=70000
        no_master=maybe
        ping_interval=0
        ssl_mode=on
        fence_option_file=zz.cnf
        password hunter2
        [server_default]
        INI
    my @expected = (
        'line 1: This setting is in no section',
        'line 2: [server 1] is not a valid section',
        'line 4: hostname must be a host name',
        q{line 5: Unknown parameter 'canidate_master'. Did you mean 'candidate_master'?},
        'line 6: port must be a whole number from 1 to 65535',
        'line 7: no_master must be 0 or 1',
        'line 8: ping_interval must be a positive number',
        'line 9: ssl_mode must be one of disabled,',
        'line 10: fence_option_file must be an absolute path',
        'line 11: Expected "key=value"',
        'line 12: [server_default] has no hostname. Did you mean [server default]?',
    );
    is @errors, @expected, 'all are reported together';
    like $errors[$_], qr/app\.1\.cnf \Q$expected[$_]/, $expected[$_] for 0 .. $#expected;
    unlike "@errors", qr/hunter2/,                     'a broken line is not quoted';

    like error_of("\e[1m$SERVER"),                  qr/line 1: .*colour code/, 'pasted from a terminal';
    like error_of(''),                              qr/No server is defined/,  'empty';
    like error_of("\0\1\2"),                        qr/binary data/,           'binary';
    like error_of("\xFF\xFE\0\xD8a\0"),             qr/not valid UTF-16LE/,    'broken UTF-16';
    like error_of( encode( 'UTF-16LE', $SERVER ) ), qr/save it as UTF-8/,      'UTF-16 without a byte order mark';
    like error_of("${SERVER}[server2]\nhostname=localhost\nip=127.0.0.1\nssh_ip=::1\n"),
        qr/\[server2\] and \[server1\] are both 127.0.0.1:3306/, 'one server twice';
    like eval { MasterHA::Config->load( conf => scratch('none'), global_conf => $NO_GLOBAL ) } // "$@",
        qr/Cannot read .*none: No such/, 'no file';
};

subtest 'limits' => sub {
    my $servers = sub {
        join '', map { "[server$_]\nhostname=127.0.0.1\nport=$_\n" } 1 .. shift;
    };
    is error_of( $servers->(1000) ), 'accepted', '1,000 servers';
    like error_of( $servers->(1001) ), qr/has 1001 servers/, '1,001';
    my $full = $SERVER . '#' x ( 2**20 - length $SERVER );
    is error_of($full), 'accepted', '1 MB';
    like error_of("$full#"), qr/larger than 1 MB/, 'a byte more';
};

subtest 'init_conf_load_script' => sub {
    my $with = sub { error_of("[server default]\nhook_timeout=$_[0]\ninit_conf_load_script=$_[1]\n$SERVER") };
    like $with->( 20,  'exit 3' ),        qr/init_conf_load_script exited 3/,                  'fails';
    like $with->( 0.1, 'sleep 60' ),      qr/did not finish within 0.1 s/,                     'hangs';
    like $with->( 20,  'yes' ),           qr/more than 1 MB/,                                  'never stops printing';
    like $with->( 20, 'echo pasword=x' ), qr/line 1: Unknown parameter 'pasword'.*'password'/, 'prints an unknown name';
};

subtest 'addresses' => sub {

    # Stands in for DNS, in the child that asks it.
    my %dns  = ( db1 => '127.0.0.11', admin1 => '127.0.0.21' );
    my $real = \&MasterHA::Config::Resolver::_address;
    my $hangs;
    no warnings qw(redefine once);    ## no critic (ProhibitNoWarnings)
    local *MasterHA::Config::Resolver::_address =
        sub { $_[1] ? $real->(@_) : $hangs ? sleep(600) && undef : $dns{ $_[0] } };

    my $text   = "[server1]\nhostname=db1\nssh_host=admin1\n[server2]\nhostname=[0::1]\nssh_ip=127.0.0.22\n";
    my $config = load($text);
    is $config->first->ip, undef, 'load resolves nothing';
    my $addresses = sub {
        join ' ', map { ( $_->ip, $_->ssh_ip ) } shift->servers;
    };
    is $addresses->( $config->resolve ), '127.0.0.11 127.0.0.21 ::1 127.0.0.22', 'resolve';
    like error_of("[server1]\nhostname=db9\n"), qr/line 1: The name 'db9' in \[server1\] does not resolve/,
        'unknown name';
    is $addresses->( load("[server1]\nhostname=db9\nip=127.0.0.9\n")->resolve ), '127.0.0.9 127.0.0.9',
        'unless it has ip=';

    %dns = ( db1 => '127.0.0.12' );
    write_file( 'app.1.cnf', "${text}no_master=1\n" );
    my $fresh = $config->reload;
    is $addresses->($fresh), '127.0.0.12 127.0.0.21 ::1 127.0.0.22', 'reload follows DNS, and keeps what is gone';
    like join( '', $fresh->warnings ), qr/admin1 does not resolve now/, 'with a warning';
    is( ( $fresh->servers )[1]->no_master, 1, 'and sees the edit' );
    $hangs = 1;
    is $addresses->( $fresh->reload ), $addresses->($fresh), 'a resolver that hangs does not block it';
};

subtest 'whether reading it again could change anything' => sub {
    my $text   = "[server1]\nhostname=127.0.0.1\n";
    my $global = write_file( 'global.cnf', "[server default]\n" );
    my $load   = sub { MasterHA::Config->load( conf => write_file( 'app.1.cnf', $_[0] ), global_conf => $global ) };
    my $config = $load->($text);
    ok $config->is_current, 'not while the files are untouched';
    write_file( 'app.1.cnf', "${text}no_master=1\n" );
    ok !$config->is_current, 'after an edit';

    $config = $load->($text);
    write_file( 'global.cnf', "[server default]\nuser=dba\n" );
    ok !$config->is_current,                                                        'after an edit of the global file';
    ok !$load->("[server default]\ninit_conf_load_script=true\n$text")->is_current, 'always, with a script';
};

done_testing;
