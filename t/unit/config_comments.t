use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);
use Test::More;

use MasterHA::Config;
use MasterHA::Config::CommandLine qw(last_command);
use MasterHA::Config::Witnesses   qw(witnesses_in witnesses_on);
use MasterHA::Hook::Process;
use Test::Files qw(checkout read_file run_program scratch write_file);

# Comments after values, and what is read out of a hook's command line.

my $GLOBAL = write_file( 'empty.cnf', '' );

sub load ($line) {
    my $path = write_file( 'app.cnf', "[server default]\n$line\n[server1]\nhostname=127.0.0.1\n" );
    return MasterHA::Config->load( conf => $path, global_conf => $GLOBAL );
}

my $in_use = scratch('ha # ours');
mkdir $in_use;

for (
    [ 'manager_workdir=/srv/ha # ours',         '/srv/ha' ],
    [ "manager_workdir=/srv/ha\t#ours",         '/srv/ha' ],
    [ 'manager_workdir=/srv/ha ;ours',          '/srv/ha' ],
    [ 'manager_workdir="/srv/my ha" # "ours"',  '/srv/my ha' ],
    [ 'manager_workdir="/srv/ha # 2"',          '/srv/ha # 2' ],
    [ 'manager_workdir=/srv/ha#2',              '/srv/ha#2' ],
    [ "manager_workdir=$in_use",                $in_use, qr/that whole path exists/ ],
    [ 'manager_log= # none',                    undef ],
    [ q{master_binlog_dir=/a, /b # db1's},      '/a,/b' ],
    [ 'fence_option_file=/etc/my.d/z.cnf # f',  '/etc/my.d/z.cnf' ],
    [ 'ssh_options=-i "/k" # our key',          '-i /k' ],
    [ 'password=secret # ours',                 'secret # ours' ],
    [ 'user=mha # ours',                        'mha # ours', qr/part of the value/ ],
    [ q{report_script=/x --a=1 # don't touch},  '/x --a=1' ],
    [ 'report_script="/x --a" # ours',          '/x --a' ],
    [ 'report_script="/x --a # ours"',          '/x --a' ],
    [ 'report_script=/x;# ours',                '/x' ],
    [ 'report_script=/x ;',                     '/x' ],
    [ 'report_script=# /x',                     undef ],
    [ 'report_script=/x --to="a #b" c#d \#e',   '/x --to="a #b" c#d \#e' ],
    [ q{report_script=/x '#ops' ${y:- #} # z},  q{/x '#ops' ${y:- #}} ],
    [ 'report_script=/x "$(y "a #b")" `z #` w', '/x "$(y "a #b")" `z #` w' ],
    [ 'report_script=/x #',                     '/x #', qr/does not get its arguments/ ],
    [ 'report_script=/x &',                     '/x &', qr/does not get its arguments/ ],
    )
{
    my ( $line, $value, $warning ) = @$_;
    my ( $config, $key ) = ( load($line), $line =~ /(\w+)/ );
    is $config->first->$key, $value, $line;
    like join( '', $config->warnings ), $warning // qr/\A\z/, $warning ? 'with a warning' : 'with no warning';
}

my $out     = scratch('arguments');
my $command = load("report_script=echo >$out # ours")->first->report_script;
MasterHA::Hook::Process->new( command => $command, timeout => 30, arguments => ['--a=1'] )->start->wait;
is read_file($out), "--a=1\n", 'a hook with a comment gets its arguments';

is last_command( $_->[0] ), $_->[1], "the arguments of $_->[0]"
    for [ '/x ;ours', 'ours' ], [ 'cd /a && ./x "b;c" 2>&1', './x "b;c" 2>&1' ], [ '/x $(a | b)', '/x $(a | b)' ];

subtest 'a refused login' => sub {
    my $hint = sub ($line) { load($line)->first->login_hint(qw(user password)) };
    like $hint->('password=secret # ours'),   qr/app.cnf line 2: what looks like a comment .* password/, 'a comment';
    unlike $hint->('password=secret # ours'), qr/secret|ours/,                        'is not quoted';
    like $hint->('password=secret'),          qr/Check password in .*app.cnf line 2/, 'any other password has its line';
    is $hint->(''), '', 'unless there is none';
};

subtest 'witnesses' => sub {
    is join( ' ', witnesses_in('/bin/masterha_secondary_check -s a --secondary_host=b --user=u --secondary_host "c"') ),
        'a b c', 'in each spelling';
    is join( ' ', witnesses_in('/bin/mine -s a') ), '', "another program's flags mean something else";
    is join( ' ', witnesses_on( [qw(db1 127.0.0.1)], qw(DB1 127.0.0.2 root@db1 127.1) ) ), 'DB1 root@db1 127.1',
        'by name and by address';
};

subtest 'a large file that is no config, with little memory' => sub {
    my @limited = ( '', qw(sh -c), 'ulimit -v 200000; exec "$@"', 'sh', $^X, checkout('bin/masterha_conf_host') );
    my $run     = sub ( $text, @flags ) {
        my $result =
            run_program( @limited, '--conf=' . write_file( 'big.cnf', $text ), "--global_conf=$GLOBAL", @flags );
        return "$result->{exit} $result->{err}";
    };
    like $run->( "x\n" x 490_000, '--command=show' ), qr/\A1 .*line 1: Expected.*The rest was not read/s, 'junk';
    like $run->( "x\n" x 490_000, qw(--command=delete --block=1) ), qr/\A1 .*too many to edit/, 'nor is it edited';
    is $run->( "#\n" x 300_000 . "[server1]\nhostname=a\n", '--command=show' ), '0 ', 'comments cost nothing';
};

done_testing;
