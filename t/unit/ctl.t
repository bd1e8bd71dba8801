use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);

use File::Temp                  qw(tempdir);
use JSON::PP                    qw(decode_json);
use MasterHA::Config::Directory qw(configs_in);
use MasterHA::State;
use MasterHA::State::Journal;
use MasterHA::State::Pause qw(load_pause save_pause);
use Test::Cluster::Process;
use Test::Cluster::Util qw(checkout spew);
use Test::More;

# masterha_ctl and masterha_manager --conf_dir, as far as they go without a server.

my $dir    = tempdir( CLEANUP => 1 );
my $global = spew( "$dir/conf/shared.cnf", "[server default]\nmanager_workdir=$dir\n" );
my $conf   = '--conf=' . spew( "$dir/conf/app.cnf", "[server1]\nhostname=127.0.0.1\n" );
spew( "$dir/conf/$_", "[server1]\n" ) for qw(broken.cnf masterha_default.cnf .hidden.cnf app.cnf.removed);
mkdir "$dir/empty";

sub run ( $name, @arguments ) {
    my $program = checkout() . "/bin/masterha_$name";
    my $process =
        Test::Cluster::Process->new( dir => $dir, command => [ $^X, $program, "--global_conf=$global", @arguments ] );
    $process->finish;
    return $process;
}

is_deeply [ configs_in( "$dir/conf/", $global ) ], [ map { "$dir/conf/$_.cnf" } qw(app broken) ],
    'which files are clusters';

for my $case (
    [ 1, qr/Say what to do/,              ctl => $conf ],
    [ 1, qr/Give either --conf/,          ctl => 'status', $conf, "--conf_dir=$dir" ],
    [ 1, qr/--for goes with pause/,       ctl => $conf,    qw(resume --for=1h) ],
    [ 1, qr/--for takes a time/,          ctl => $conf,    qw(pause --for=0) ],
    [ 1, qr/--for takes a time/,          ctl => $conf,    qw(pause --for=1w) ],
    [ 1, qr/--reason takes one line/,     ctl => $conf,    'pause', "--reason=a\nb" ],
    [ 2, qr/No manager is running/,       ctl => $conf,    qw(--reason status pause) ],
    [ 0, qr/no failover or switch/,       ctl => $conf,    'history' ],
    [ 1, qr/Say which replica/,           ctl => $conf,    qw(downtime --for=1h) ],
    [ 1, qr/either --for=TIME/,           ctl => $conf,    qw(downtime --host=127.0.0.1) ],
    [ 1, qr/db9 is not a server/,         ctl => $conf,    qw(downtime --host=db9 --for=1h) ],
    [ 0, qr/no replica is in a downtime/, ctl => $conf,    'downtime' ],
    [ 0, qr/3306 is in a downtime until/, ctl => $conf,    qw(downtime --host=127.0.0.1 --for=2h --reason=disk) ],
    [ 0, qr/3306 is in a downtime until .* [(]disk[)]/, ctl     => $conf, 'downtime' ],
    [ 0, qr/downtime of \S+ is over/,                   ctl     => $conf, qw(downtime --host=127.0.0.1 --end) ],
    [ 0, qr/was in no downtime/,                        ctl     => $conf, qw(downtime --host=127.0.0.1 --end) ],
    [ 1, qr/cannot go with --conf_dir/,                 manager => $conf, "--conf_dir=$dir/conf" ],
    [ 1, qr/There is no APP.cnf/,                       manager => "--conf_dir=$dir/empty" ],
    [ 1, qr/--http_listen must be/,                     manager => "--conf_dir=$dir/conf", '--http_listen=web' ],
    )
{
    my ( $code, $pattern, @command ) = @$case;
    my $run = run(@command);
    ok( $run->exit == $code && $run->log =~ $pattern, "exit $code with $pattern" ) or diag $run->log;
}

my $state = MasterHA::State->new( workdir => $dir, app => 'app' );
save_pause( $state, 'disks', undef );
my $status = run( ctl => 'status', "--conf_dir=$dir/conf", '--format=json' );
my ( $app, $broken ) = @{ decode_json( $status->stdout ) };
is_deeply [ $status->exit, $app->{status}, $app->{paused}{reason} ], [ 2, 'NOT_RUNNING', 'disks' ],
    'a pause that waits';
like $broken->{error}, qr/has no hostname/, 'beside a cluster that cannot be asked';
is run( ctl => $conf, 'resume' )->stdout, "app: resumed.\n", 'can be ended without a manager';
is load_pause($state),                    undef,             'for good';

my $journal = MasterHA::State::Journal->draft( $state, 'failover' );
$journal->note;
$journal->close( outcome => { exit_code => 1, error => "caf\xC3\xA9 \xE2\x82\xAC \xFF" } );
is decode_json( run( ctl => $conf, qw(history --format=json) )->stdout )->{moves}[0]{error},
    "caf\xE9 \x{20AC} \x{FFFD}",
    'the history is UTF-8 in JSON, whatever a server said';

done_testing;
