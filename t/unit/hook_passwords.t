#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);
use Test::More;

use MasterHA::Check::Secrets;
use MasterHA::Cluster;
use MasterHA::Config;
use MasterHA::Config::Editor;
use MasterHA::Hook::Call qw(escape_like_mha);
use MasterHA::Report::Log;
use Test::Files qw(checkout scratch write_file read_file);

# Each hook records its arguments, and waits until we have read the command line of every process in its group.

my $MARK      = "s3cret$$";
my @PASSWORDS = ( qq{$MARK\$b 'c' "d";\\`e`\$(f) *\xC3\xA0\xE2\x82\xAC}, qq{-$MARK=\xFF\t%s\\} );
my ( $seen, $go ) = map { scratch($_) } qw(seen go);

my %BODY = (
    perl => <<~"PERL",
        BEGIN { \@::early = \@ARGV }
        exit 3 if caller;
        open my \$f, '>', '$seen.new'; print \$f map { "\$_\\0" } \$0, \@::early; close \$f; rename '$seen.new', '$seen';
        select undef, undef, undef, 0.01 until -e '$go';
        exit 10;
        PERL
    python => <<~"PYTHON",
        import os, sys, time
        if __name__ == "__main__" and os.path.samefile(__file__, sys.argv[0]):
            if not sys.flags.isolated: import beside
            with open("$seen.new", "wb") as f: f.write(b"".join(os.fsencode(a) + b"\\0" for a in sys.argv))
            os.rename("$seen.new", "$seen")
            while not os.path.exists("$go"): time.sleep(0.01)
            sys.exit(10)
        PYTHON
    shell => <<~"SHELL",
        printf '%s\\0' "\$0" "\$\@" > $seen.new; mv $seen.new $seen
        until [ -e $go ]; do sleep 0.01; done
        exit 10
        SHELL
);
write_file( 'beside.py', q{} );

sub script ( $first_lines, $language = undef ) {
    state $count = 0;
    my $path = write_file( 'hook' . ++$count, "$first_lines\n" . ( $language ? $BODY{$language} : q{} ) );
    chmod oct 755, $path;
    return $path;
}

sub cluster_with ( $command, $more = q{}, $global = q{} ) {
    my $conf = write_file( 'app.cnf', <<~"END" );
        [server default]
        manager_workdir=${\ scratch('work')}
        master_ip_online_change_script=$command
        secondary_check_script=$command
        $more
        [server1]
        hostname=127.0.0.1
        password=$PASSWORDS[0]
        [server2]
        hostname=127.0.0.2
        password=$PASSWORDS[1]
        END
    chmod oct 600, $conf;
    my $config =
        MasterHA::Config->load( conf => $conf, global_conf => write_file( 'global.cnf', "[server default]\n$global" ) );
    return MasterHA::Cluster->new(
        config => $config->resolve,
        log    => MasterHA::Report::Log->new( file => scratch('log') )
    );
}

sub findings_of ($cluster) {
    return join "\n",
        map { $_->code . ': ' . $_->cause } MasterHA::Check::Secrets->new( cluster => $cluster )->findings;
}

sub descendants () {
    my %children;
    for my $pid ( map { m{(\d+)} } glob '/proc/[0-9]*' ) {
        push @{ $children{$1} }, $pid if ( read_file("/proc/$pid/stat") // q{} ) =~ /.*[)] \S (\d+)/s;
    }
    my @pids = ($$);
    for ( my $i = 0 ; $i < @pids ; $i++ ) {
        push @pids, @{ $children{ $pids[$i] } // [] };
    }    ## no critic (ProhibitCStyleForLoops)
    return @pids[ 1 .. $#pids ];
}

# Returns { exit, name, arguments, passwords, is_visible }.
sub run_hook ( $cluster, $call = 'online_start' ) {
    unlink $seen, $go;
    my ( $old, $new, $listed ) = $cluster->config->servers;
    my $look = sub () {
        return if defined $listed || !-e $seen;
        $listed = join "\n", map { read_file("/proc/$_/cmdline") // () } descendants();
        write_file( $go, q{} );
    };
    my $result = $cluster->hooks->$call( master => $old, new_master => $new, timeout => 30, meanwhile => $look );
    $result = $result->wait($look) if $result->can('wait');
    my ( $name, @arguments ) = split /\0/, read_file($seen) // q{};
    like $listed, qr/master_port=3306/, 'its processes were seen' or diag read_file( scratch('log') );
    return {
        exit       => $result->exit_code,
        name       => $name,
        arguments  => \@arguments,
        passwords  => [ map { /\A--\w+_password=(.*)/s } @arguments ],
        is_visible => ( $listed // q{} ) =~ /$MARK/ ? 1 : 0,
    };
}

my @ESCAPED = map { escape_like_mha($_) } @PASSWORDS;
my $perl    = script( "#!$^X -w",  'perl' );
my $shell   = script( '#!/bin/sh', 'shell' );
local $ENV{PATH} = scratch(q{}) . ":$ENV{PATH}";

my @python =
    !-x '/usr/bin/python3'
    ? ()
    : (
    python           => script( '#!/usr/bin/python3',    'python' ),
    'python -I'      => script( '#!/usr/bin/python3 -I', 'python' ),
    'python by name' => '/usr/bin/python3 -u ' . script( q{}, 'python' ),
    );
my @sure = (
    perl                     => $perl,
    'perl -T'                => script( "#!$^X -T",            'perl' ),
    'env perl'               => script( '#!/usr/bin/env perl', 'perl' ),
    'perl by name'           => "$^X -w $perl",
    'found in the PATH'      => $perl =~ s{.*/}{}r,
    'arguments of its own'   => qq{A='b c' exec "$perl" --vip='a; b' "\$A" 2>&1},
    'after other commands'   => "cd / && true; timeout 60 $perl",
    'behind a wrapper'       => script(qq{#!/bin/sh\n# ours\nexec $perl --first "\$\@"}) . ' --second',
    sh                       => $shell,
    'no #! line'             => script( q{},                                                              'shell' ),
    'bash -eu, with a guard' => script( qq{#!/bin/bash -eu\n[[ \${BASH_SOURCE[0]} == "\$0" ]] || exit 3}, 'shell' ),
    'bash by name'           => "bash $shell",
    @python,
);
while ( my ( $name, $command ) = splice @sure, 0, 2 ) {
    subtest $name => sub {
        my $plain = run_hook( cluster_with( $command, 'hook_password_swap=0' ) );
        is_deeply [ @$plain{qw(exit passwords is_visible)} ], [ 10, \@ESCAPED, 1 ], 'visible without the swap';

        my $cluster = cluster_with($command);
        is_deeply run_hook($cluster), { %$plain, is_visible => 0 }, 'with it, nothing else differs';
        is_deeply [ @{ run_hook( $cluster, 'start_secondary_check' ) }{qw(passwords is_visible)} ],
            [ [ $PASSWORDS[0] ], 0 ], 'the secondary check has it unescaped';
        is findings_of($cluster), q{}, 'no finding';
    };
}

my @unsure = (
    [ "env -i $perl",                                                     qr/-i is not in the PATH/ ],
    [ "\$(echo $perl)",                                                   qr/only a shell can tell/ ],
    [ 'cd ' . scratch(q{}) . ' && ./' . $perl =~ s{.*/}{}r,               qr/depends on the commands before/ ],
    [ script( "#!$^X -s", 'perl' ) . ' --',                               qr/is run with -s/ ],
    [ script( "#!/bin/bash\n(return 0 2>/dev/null) && exit 3", 'shell' ), qr/looks at how it was started/ ],
    [ script(qq{#!/bin/sh\ncd /\nexec env -i $perl "\$\@"}),              qr/gives its arguments to another/ ],
    [ "/usr/bin/setsid -w $perl",                                         qr/is no Perl, Python or shell script/ ],
);
for (@unsure) {
    my ( $command, $why ) = @$_;
    subtest "unsure: $why" => sub {
        my $cluster = cluster_with($command);
        is_deeply [ @{ run_hook($cluster) }{qw(exit passwords)} ], [ 10, \@ESCAPED ], 'it gets the real passwords';
        like findings_of($cluster), qr/\Ahook_password_visible: .*online_change_script [(].*$why/, 'which is a finding';

        $cluster = cluster_with( $command, 'hook_password_flags=0' );
        is_deeply [ @{ run_hook($cluster) }{qw(exit passwords is_visible)} ], [ 10, [], 0 ], 'or none at all';
        is findings_of($cluster), q{}, 'and no finding';
    };
}

subtest 'under sshd, a bash hook reads no .bashrc' => sub {
    local @ENV{qw(HOME SSH_CLIENT SHLVL)} = ( scratch(q{}), '127.0.0.1 1 22', 0 );
    write_file( '.bashrc', "exit 3\n" );
    is run_hook( cluster_with( script( '#!/bin/bash', 'shell' ) ) )->{exit}, 10, 'it runs';
};

subtest 'our own programs need no finding' => sub {
    is findings_of( cluster_with( checkout($_) . ' -s db3' ) ), q{}, $_
        for qw(bin/masterha_secondary_check samples/scripts/master_ip_failover samples/scripts/master_ip_online_change);
    is findings_of( cluster_with('/bin/true #') ), q{}, 'nor does a command that takes no arguments';
};

subtest 'a password that the user wrote into a command' => sub {
    like findings_of( cluster_with( $perl, "repl_password=abc1\nreport_script=/bin/true --password=abc1" ) ),
        qr/\Apassword_in_command: .*report_script/, 'is a finding';
    is findings_of( cluster_with( $perl, "repl_password=true\nreport_script=/bin/true --password_file=/x" ) ), q{},
        'a look-alike is none';
};

subtest 'a config that others can read' => sub {
    my $cluster = cluster_with($perl);
    chmod oct 644, scratch('global.cnf');
    chmod oct 640, scratch('app.cnf');
    is findings_of($cluster), q{}, 'a group is trusted, and a file without a password may be open';
    chmod oct 644, scratch('app.cnf');
    like findings_of($cluster), qr{\Aconfig_readable: .*/app[.]cnf [(]mode 0644[)]\z}, "the cluster's";
    like findings_of( cluster_with( $perl, q{}, "[other]\nrepl_password=x\n" ) ),
        qr{in \S*/global[.]cnf [(]mode 0644[)]\z},
        'the global one';

    $cluster = cluster_with($perl);
    my $aside = write_file( MasterHA::Config::Editor->new( path => scratch('app.cnf') )->aside_path,
        "[server3]\npassword=x\n" );
    chmod oct 644, $aside;
    like findings_of($cluster), qr/in \Q$aside\E /, 'the sections that were set aside';
};

done_testing;
