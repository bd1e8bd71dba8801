#!/usr/bin/env perl
use v5.26;
use warnings;

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);
use Test::More;

use Encode   qw(encode);
use JSON::PP qw(decode_json);
use MasterHA::Config;
use MasterHA::Config::Editor;
use Test::Files qw(checkout scratch write_file read_file run_command start_program);

my $HEAD   = "# mine\n[server default]\npassword=s3cret\n\n";
my $NINE   = "[server9]\nhostname=db9 ; old\n# why\nrepl_password=other\n";
my $TAIL   = "\n# about one\n[server1]\nhostname=db1\n";
my $TEXT   = "$HEAD$NINE$TAIL";
my $GLOBAL = write_file( 'empty.cnf', '' );
my $conf   = scratch('app.cnf');

sub conf_host {
    my @flags = @_;
    return run_command( 'masterha_conf_host', "--conf=$conf", @flags );
}

subtest 'add and delete, through a symlink' => sub {
    my $real = write_file( 'real.cnf', $TEXT );
    symlink $real, $conf or die $!;
    chmod oct 640, $real;
    chown 1, 1, $real if $> == 0;
    my @before = ( stat $real )[ 2, 4, 5 ];

    my $run = conf_host(qw(--command=add --hostname=db2 --block=2 --params=no_master=1;password=a=b));
    is_deeply [ @$run{qw(exit out err)} ], [ 0, "Wrote server2 entry to $conf .\n", '' ], 'add';
    is read_file($real), "$TEXT\n[server2]\nhostname=db2\nno_master=1\npassword=a=b\n",
        'appends, and changes nothing else';
    is_deeply [ -l $conf, ( stat $real )[ 2, 4, 5 ] ], [ 1, @before ], 'link, mode and owner are kept';

    is conf_host(qw(--command=delete --block=server2))->{out}, "Deleted server2 entry from $conf .\n", 'delete';
    is read_file($real),                                       $TEXT,                                  'undoes it';
    $run = conf_host(qw(--command=remove --hostname=db7));
    is_deeply [ @$run{qw(exit out)} ], [ 0, "Entry server_db7 not found from $conf .\n" ],
        'a missing entry is no error';
};

subtest 'refusals change nothing' => sub {
    for (
        [ qr/server9 already exists/,   qw(--command=add --hostname=x --block=9) ],
        [ qr/Did you mean 'no_master'/, qw(--command=add --hostname=x --params=nomaster=1) ],
        [ qr/line break/,                 qw(--command=add --hostname=x), "--params=password=a\n[server5]" ],
        [ qr/section name/,               qw(--command=add --hostname=x --block=a]b) ],
        [ qr/--hostname is required/,     qw(--command=add --block=3) ],
        [ qr/Cannot edit .*No such file/, qw(--command=delete --block=3), '--conf=' . scratch('none') ],
        )
    {
        my ( $message, @arguments ) = @$_;
        my $run = conf_host(@arguments);
        like "$run->{exit} $run->{err}", qr/\A1 .*$message/, "$message";
    }
    is read_file($conf), $TEXT, 'the file';
};

subtest 'editors at the same time' => sub {
    my @command = ( $^X, checkout('bin/masterha_conf_host'), "--conf=$conf", '--command=add', '--hostname=db1' );
    my @runs    = map { $_->() } map { ( start_program( '', @command, "--block=2$_" ) )[1] } 1 .. 4;
    is_deeply [ sort( read_file($conf) =~ /^\[server2(\d)\]/mg ) ], [ 1 .. 4 ], 'every edit survives';
    like $runs[0]{err}, qr/\[server1\] is db1:3306 too/, 'the same server twice gives a warning';
};

subtest 'show' => sub {
    write_file( $conf, "${TEXT}node_label=caf\xC3\xA9\nreport_script=send --password=s3cret\nping_interval=0.5\n" );
    my $run     = conf_host( '--command=show', "--global_conf=$GLOBAL" );
    my $servers = decode_json( $run->{out} )->{servers};
    is_deeply [ $servers->[0]->@{qw(section password repl_password node_label report_script ip)} ],
        [ 'server1', 'xxx', undef, "caf\xE9", 'send --password=xxx', undef ], 'effective settings';
    like $run->{out},   qr/"ping_interval" : 0.5,.*"port" : 3306,/s, 'sorted, with numbers as numbers';
    unlike $run->{out}, qr/s3cret|other/,                            'no password';
};

my $editor = MasterHA::Config::Editor->new( path => $conf );

subtest 'a writable file in a directory that is not' => sub {
    mkdir( my $directory = scratch('closed') );
    my $path = write_file( 'closed/app.cnf', $TEXT );
    chmod oct 666, $path;
    chmod oct 555, $directory;
    chmod oct 711, scratch('');
    {
        local $> = $> || 65_534;
        my $in_place = MasterHA::Config::Editor->new( path => $path );
        $in_place->add_section( 'server3', [ hostname => 'db3' ] );
        $in_place->delete_section('server9');
    }
    is read_file($path), $HEAD . substr( $TAIL, 1 ) . "\n[server3]\nhostname=db3\n", 'is written over';
    chmod oct 755, $directory;
};

subtest 'encoding and line ends' => sub {
    my $notepad = sub { encode( 'UTF-16LE', "\x{FEFF}" . shift =~ s/\n/\r\n/gr ) };
    write_file( $conf, $notepad->($TEXT) );
    is $editor->section_text('server9'),   $NINE, 'section_text';
    is $editor->delete_section('server9'), $NINE, 'delete_section';
    $editor->add_section( 'server3', [ hostname => 'db3' ] );
    is read_file($conf), $notepad->( $HEAD . substr( $TAIL, 1 ) . "\n[server3]\nhostname=db3\n" ), 'are kept';

    write_file( $conf, "[server1]\nhostname=a\n[server2]\nhostname=b\n[server1]\nport=1" );
    $editor->delete_section('server1');
    is read_file($conf), "[server2]\nhostname=b\n", 'a section in two parts goes whole';
};

subtest 'removing a dead master, and restoring it' => sub {
    my $sections = sub {
        join ' ', map { $_->section } MasterHA::Config->load( conf => $conf, global_conf => $GLOBAL, @_ )->servers;
    };
    write_file( $conf, $TEXT );
    is $editor->set_aside('server9'), $NINE, 'set_aside';
    unlike read_file($conf), qr/server9|db9/, 'leaves no trace in the config';
    is_deeply [ ( stat $editor->aside_path )[ 2, 4, 5 ] ], [ ( stat $conf )[ 2, 4, 5 ] ], 'and guards the copy as well';
    is $sections->( with_removed => 1 ), 'server1 server9', 'with_removed';

    $editor->add_section( 'server5', [ hostname => 'db9' ] );
    is $sections->( with_removed => 1 ), 'server1 server5', 'but not once it is back under another name';
    $editor->delete_section('server5');

    is $editor->restore('server9'), $NINE,                                  'restore';
    is read_file($conf),            $HEAD . substr( $TAIL, 1 ) . "\n$NINE", 'brings every line back';
    ok !-e $editor->aside_path, 'and cleans up';
    is $editor->restore('server9'), undef, 'once';
};

subtest 'delete by host name' => sub {
    my %section = (
        server1 => "hostname=db1.example.com\n",
        server2 => "hostname=db2\n",
        server3 => "hostname=db3\nip=192.0.2.3\n",
        server4 => "hostname=db2\nport=3307\n",
        binlog1 => "hostname=db3\n",
    );
    for (
        [ '--hostname=db3',       0, qr/Deleted server3 entry/, 'server3' ],
        [ '--hostname=DB3',       0, qr/Deleted server3 entry/, 'server3' ],
        [ '--hostname=192.0.2.3', 0, qr/Deleted server3 entry/, 'server3' ],
        [ '--block=binlog1',      0, qr/Deleted binlog1 entry/, 'binlog1' ],
        [ '--hostname=db2',       1, qr/--block=server2 or --block=server4/ ],
        [ '--hostname=db1',       1, qr/Nothing was deleted.*--block=server1/ ],
        [ '--block=db1',          1, qr/Nothing was deleted.*--block=server1/ ],
        [ '--hostname=192.0.2.9', 0, qr/not found/ ],
        )
    {
        my ( $flag, $exit, $words, @gone ) = @$_;
        my $path = write_file( 'by_host.cnf', join '', map { "[$_]\n$section{$_}" } sort keys %section );
        my $run  = run_command( 'masterha_conf_host', "--conf=$path", '--command=delete', $flag );
        like "$run->{exit} $run->{out}$run->{err}", qr/\A$exit .*$words/, $flag;
        is_deeply [ grep { read_file($path) !~ /\[$_\]/ } sort keys %section ], \@gone, 'and what is gone';
    }
};

done_testing;
