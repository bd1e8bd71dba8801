#!/usr/bin/env perl
use v5.26;
use warnings;

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);
use Test::More;

use Fcntl qw(F_SETFD);
use MasterHA::Config;
use MasterHA::Hook::Scripts;
use MasterHA::Node::Clock   qw(wait_until);
use MasterHA::Node::Process qw(process_identity);
use MasterHA::Report::Log;
use Test::Files qw(checkout scratch write_file read_file run_program);

my $PASSWORD = qq{a\$b 'c' "d";\\`e`\xC3\xA0z};
my $ESCAPED  = qq{a\\\$b\\ 'c'\\ \\"d\\"\\;\\\\\\`e\\`\xC3\xA0z};
my $LONG = '-o ServerAliveInterval=60 -o ServerAliveCountMax=20 -o StrictHostKeyChecking=no -o ConnectionAttempts=5 '
    . '-o PasswordAuthentication=no -o BatchMode=yes -4';
my $PROBE = '-o StrictHostKeyChecking=no -o PasswordAuthentication=no -o BatchMode=yes -o ConnectTimeout=5 -4';

my ( $seen, $log_file ) = map { scratch($_) } qw(seen log);
my $recorder = write_file( 'record', qq{printf '%s\\0' "\$@" > $seen; env -0 > $seen.env\n} );
my ( $hooks, $old, $new, $conf );

sub configure {
    my ( $command, $defaults, $one, $two ) = @_;
    $_ //= '' for $defaults, $one, $two;
    my @hooks =
        map { "${_}_script=$command\n" } qw(master_ip_failover master_ip_online_change shutdown report secondary_check);
    $conf = write_file(
        'app.cnf',
        join '',
        "[server default]\nssh_user=u1\npassword=$PASSWORD\n",
        @hooks,
        $defaults,
        "[server1]\nhostname=db1\nip=127.0.0.1\nssh_ip=127.0.0.11\n$one",
        "[server2]\nhostname=db2\nip=127.0.0.2\nssh_ip=127.0.0.12\nport=3307\nssh_user=u2\nuser=a b\n$two"
    );
    my $config = MasterHA::Config->load( conf => $conf, global_conf => write_file( 'empty.cnf', '' ) )->resolve;
    ( $old, $new ) = $config->servers;
    $hooks = MasterHA::Hook::Scripts->new( config => $config, log => MasterHA::Report::Log->new( file => $log_file ) );
    return;
}

sub arguments_of {
    my ( $name, %call ) = @_;
    unlink $seen;
    my $result = $hooks->$name( master => $old, new_master => $new, %call );
    $result->wait if $result->can('wait');
    return [ split /\0/, read_file($seen) ];
}

sub environment { return { read_file("$seen.env") =~ /(?:\A|\0)MASTERHA_(\w+)=([^\0]*)/g } }

my @ORIG = qw(--orig_master_host=db1 --orig_master_ip=127.0.0.1 --orig_master_port=3306);
my @NEW  = qw(--new_master_host=db2 --new_master_ip=127.0.0.2 --new_master_port=3307);
my @HOST = qw(--host=db1 --ip=127.0.0.1);

for my $is_full ( 0, 1 ) {
    subtest $is_full ? 'arguments, with SSH settings' : 'arguments' => sub {
        configure( "sh $recorder",
            $is_full ? ( "ssh_options=-4\nssh_port=2222\nmaster_pid_file=/p\n", "ssh_host=adm1\n" ) : () );
        my $if      = sub { $is_full ? @_ : () };
        my @ssh     = $if->(qw(--ssh_host=adm1 --ssh_ip=127.0.0.11 --ssh_port=2222));
        my @old_ssh = map { s/--/--orig_master_/r } @ssh;
        my @new_ssh = $if->('--new_master_ssh_port=2222');
        my @long    = $if->("--ssh_options=$LONG");
        my @probe   = $if->("--ssh_options=$PROBE");
        my @start   = ( qw(--command=start --ssh_user=u2), @ORIG, @NEW, '--new_master_user=a\ b', @old_ssh );
        my @online  = (
            @ORIG, '--orig_master_user=root', @NEW,
            '--new_master_user=a\ b',
            qw(--orig_master_ssh_user=u1 --new_master_ssh_user=u2),
            @old_ssh, @long, @new_ssh
        );
        my @passwords = map { "--${_}_master_password=$ESCAPED" } qw(orig new);
        my @report    = ( subject => '$(id)', body => "a\n'b'" );

        for (
            [ ['ip_status'],                     qw(--command=status --ssh_user=u1), @ORIG,   @old_ssh, @long ],
            [ [ ip_stop => ssh_reachable => 1 ], @ORIG,  qw(--command=stopssh --ssh_user=u1), @old_ssh, @long ],
            [ ['ip_start'],                      @start, @long,                               @new_ssh, $passwords[1] ],
            [ [ ip_stop => ssh_reachable => 0 ], @ORIG,  '--command=stop',                    @old_ssh, @probe ],
            [ ['ip_start'],                      @start, @probe,                              @new_ssh, $passwords[1] ],
            [ ['shutdown_status'],               qw(--command=status --ssh_user=u1), @HOST,   @ssh,     @long ],
            [
                [ shutdown => ssh_reachable => 1 ],
                qw(--command=stopssh --ssh_user=u1),
                @HOST, '--port=3306', $if->('--pid_file=/p'),
                @ssh,  @long
            ],
            [
                [ shutdown => ssh_reachable => 0 ],
                '--command=stop', @HOST, '--port=3306', $if->('--pid_file=/p'),
                @ssh, @probe
            ],
            [ ['online_stop'], '--command=stop', @online, @passwords ],
            [
                [ online_start => orig_master_is_new_slave => 1 ],
                '--command=start', @online, '--orig_master_is_new_slave', @passwords
            ],
            [
                [ report => @report, replicas => [ $old, $new ] ],
                $ORIG[0], $NEW[0], '--new_slave_hosts=db1,db2', "--conf=$conf", '--subject=$(id)', "--body=a\n'b'"
            ],
            [
                [ report => @report, new_master => undef ], $ORIG[0], "--conf=$conf", '--subject=$(id)',
                "--body=a\n'b'"
            ],
            [
                ['start_secondary_check'],     '--user=u1',
                ( map { s/orig_//r } @ORIG ),  '--master_user=root',
                "--master_password=$PASSWORD", '--ping_type=SELECT',
                $if->("--options=$PROBE")
            ],
            )
        {
            my ( $call, @expected ) = @$_;
            is_deeply arguments_of(@$call), \@expected, $call->[0];
        }
    };
}

subtest 'environment and secrets' => sub {
    arguments_of( ip_start => facts => { verdict => 'none lost', rerun => 1, fenced => undef } );
    is_deeply [ environment()->@{qw(APP VERDICT RERUN FENCED NEW_MASTER_USER NEW_MASTER_PASSWORD)} ],
        [ 'app', 'none lost', 1, undef, 'a b', $PASSWORD ], 'facts and the plain login';
    arguments_of('ip_status');
    is environment()->{NEW_MASTER_PASSWORD}, undef, 'no password where MHA gave none';
    unlike read_file($log_file), qr/\xC3\xA0z/, 'none in the log';

    configure( 'old', '', "shutdown_script=\n", "master_ip_failover_script=new --db-password=abc\n" );
    like $hooks->command_line( ip_start => master => $old, new_master => $new ),
        qr/\Anew --db-password=xxx --command=start .* --new_master_password=xxx\z/,
        q{start is the new master's script, masked};
    is $hooks->shutdown( master => $old, ssh_reachable => 1 ), undef, 'a hook that is not configured';
};

sub result_of {
    my ( $command, %call ) = @_;
    configure("$command #");
    return $hooks->ip_status( master => $old, %call );
}

subtest 'results' => sub {
    my $result = result_of('echo out; echo err >&2; exit 10');
    is_deeply [ $result->exit_code, $result->text, $result->is_ok, $result->is_ok( 0, 10 ) ],
        [ 10, 'exited 10', 0, 1 ], 'exit 10';
    like read_file($log_file), qr/\nout\nerr\n\z/, 'output goes to the log';
    $result = result_of('kill -USR1 $$');
    is_deeply [ $result->text, $result->is_ok( 0, 10 ) ], [ 'was killed by signal 10', 0 ], 'a signal is no exit code';
    is result_of( scratch('missing') )->text, 'exited 127 (command not found)', 'missing';

    open my $socket, '<', $conf or die $!;
    fcntl $socket, F_SETFD, 0;
    ok result_of( 'test ! -e /proc/$$/fd/' . fileno $socket )->is_ok, 'descriptors are not inherited';
    local $SIG{PIPE} = 'IGNORE';
    is result_of('kill -PIPE $$')->text, 'was killed by signal 13', 'nor is an ignored SIGPIPE';

    local $ENV{PERL5LIB} = '';
    ok result_of("$^X -MMHA::ManagerUtil -e 1")->is_ok, 'a Perl hook finds the MHA modules';
};

subtest 'the whole group is ended' => sub {
    my $child    = scratch('child');
    my $stubborn = "trap '' TERM; sleep 60 & echo \$! > $child.new; mv $child.new $child";
    my $is_gone  = sub {
        wait_until( 20, sub { !process_identity( 0 + read_file($child) ) } ) && unlink $child;
    };

    is result_of( "$stubborn; wait", timeout => 1 )->text, 'did not finish within 1 s', 'at the deadline';
    ok $is_gone->(), 'its child too';

    local $SIG{USR1} = sub { die "stop\n" };
    is eval { result_of("$stubborn; kill -USR1 \$PPID; wait") } // $@, "stop\n", 'when a signal handler dies';
    ok $is_gone->(), 'its child too';

    configure("$stubborn; wait #");
    my $check = $hooks->start_secondary_check( master => $old );
    wait_until( 20, sub { -e $child } );
    is_deeply [ $check->is_done, $check->result ], [ 0, undef ], 'the secondary check runs alongside';
    $check->cancel;
    ok $check->is_done && !$check->result->is_ok && $is_gone->(), 'until it is cancelled';
};

SKIP: {
    skip 'needs script(1) from util-linux', 1
        if ( run_program( '', qw(script --version) )->{out} // '' ) !~ /util-linux/;
    my $program = write_file( 'ask.pl', <<~'PERL' );
        use MasterHA::Hook::Process;
        my $result = MasterHA::Hook::Process->new( command => 'read a; echo "hook got $a" #', timeout => 20 )->start->wait;
        print 'hook ', $result->text, ', we got ', scalar <STDIN>;
        PERL
    my $command = join ' ', map { "'$_'" } $^X, ( map { '-I' . checkout($_) } qw(lib node/lib) ), $program;
    like run_program( "one\ntwo\n", 'script', '-qec', $command, '/dev/null' )->{out},
        qr/hook got one\s+hook exited 0, we got two/,
        'a hook can read the terminal, and gives it back';
}

subtest 'the MHA utility modules' => sub {
    require MHA::ManagerUtil;
    my $quoted = MHA::NodeUtil::escape_for_shell($PASSWORD);
    is run_program( '', 'sh', '-c', "printf %s $quoted" )->{out}, $ESCAPED, 'escape_for_shell';
    is MHA::NodeUtil::unescape_for_shell($ESCAPED), $PASSWORD =~ s/\\/\\\\/r,
        'unescape_for_shell leaves backslashes doubled';
    my $output = scratch('a b.log');
    is_deeply [ MHA::ManagerUtil::exec_system( 'echo a; echo b >&2; exit 3', $output ), read_file($output) ],
        [ 3, 0, "a\nb\n" ], 'exec_system';

    mkdir scratch('bin');
    chmod oct 755, write_file( 'bin/ssh', "#!/bin/sh\n. $recorder\n" );
    local $ENV{PATH} = scratch('bin') . ":$ENV{PATH}";
    MHA::ManagerUtil::exec_ssh_cmd( 'u@db1', 2222, 'ip addr; true', $output );
    is_deeply [ split /\0/, read_file($seen) ],
        [ split( ' ', $LONG =~ s/ -4//r ), qw(-p 2222 u@db1), 'ip addr; true' ], 'exec_ssh_cmd';
    no warnings 'once';    ## no critic (ProhibitNoWarnings)
    is "$MHA::ManagerConst::SSH_OPT_CHECK -4", $PROBE,      'SSH_OPT_CHECK has a real time-out';
    is MHA::NodeUtil::get_ip('127.0.0.1'),     '127.0.0.1', 'get_ip';

    my $marker = scratch('x/y/marker');
    MHA::NodeUtil::create_dir_if( scratch('x/y') ) for 1, 2;
    MHA::NodeUtil::create_file_if($marker)         for 1, 2;
    ok -f $marker, 'create_dir_if, create_file_if';
    MHA::NodeUtil::drop_file_if($marker) for 1, 2;
    ok !-e $marker, 'drop_file_if';
};

done_testing;
