use v5.26;
use warnings;
use experimental 'signatures';

# What 1.0 stored in two switchovers and a failover that was killed at its commit point; history.json is what its
# masterha_ctl made of that, and watched.state is from its paused manager after another failover.
# Never regenerate these files. xt/upgrade.t finishes such a failover on real servers.

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);

use Digest::MD5 qw(md5_hex);
use File::Temp  qw(tempdir);
use JSON::PP    qw(decode_json);
use MasterHA::Cluster;
use MasterHA::Daemon::RetiredList;
use MasterHA::Node::Mirror::Requests;
use MasterHA::Recovery::Spool;
use MasterHA::Report::Log;
use MasterHA::State;
use MasterHA::State::Alarms qw(load_alarms);
use MasterHA::State::Journal;
use MasterHA::State::MasterRecord qw(load_record);
use MasterHA::State::Pause        qw(load_pause);
use Test::Cluster::Process;
use Test::Cluster::Util qw(checkout slurp spew);
use Test::More;

my $dir = tempdir( CLEANUP => 1 );
system( 'cp',    '-R', checkout() . '/t/data/stored-by-1.0/.', $dir ) == 0 or BAIL_OUT 'Cannot copy the files';
system( 'chmod', '-R', 'u+w,go=',                              $dir ) == 0 or BAIL_OUT 'Cannot make them private';
my $state   = MasterHA::State->new( workdir => $dir, app => 'app' );
my $journal = MasterHA::State::Journal->find($state);

subtest 'the history' => sub {
    my $conf  = spew( "$dir/app.cnf", "[server default]\nmanager_workdir=$dir\n[server1]\nhostname=127.0.0.1\n" );
    my @flags = ( "--conf=$conf", '--global_conf=' . spew( "$dir/global.cnf", "[server default]\n" ) );
    my $ctl   = Test::Cluster::Process->new(
        dir     => $dir,
        command => [ $^X, checkout() . '/bin/masterha_ctl', @flags, qw(history --format=json) ]
    );
    $ctl->finish;
    my ( $now, $then ) = map { decode_json($_)->{moves} } $ctl->stdout, slurp("$dir/history.json");
    is scalar @$now, 3, 'has every entry';
    is_deeply + { $now->[$_]->%{ keys $then->[$_]->%* } }, $then->[$_], "entry $_ has the same fields" for 0 .. 2;
};

subtest 'the open journal' => sub {
    my $before = decode_json( slurp( $journal->path ) );
    is $journal->get('commit')->{new_master}{hostname}, 'db3', 'names the new master';
    $journal->note( reason => 'changed' );
    is_deeply decode_json( slurp( $journal->path ) ), { %$before, reason => 'changed' },
        'loses nothing when it is written';
};

subtest 'the saved logs' => sub {
    my $spool = MasterHA::Recovery::Spool->new(
        state => $state,
        log   => MasterHA::Report::Log->new,
        name  => $journal->get('spool')
    );
    my @pieces = $spool->pieces->@*;
    is join( q{ }, sort map { $_->{gtids} } @pieces ), '0-1-13 0-1-17', 'are all found';
    is md5_hex( slurp( $spool->path_of($_) ) ),        $_->{md5},       "$_->{gtids} is whole" for @pieces;
};

subtest 'the mirror' => sub {
    my $copy  = MasterHA::Node::Mirror::Requests::load_mirror( { place => { workdir => $dir, name => 'mirror' } } );
    my %files = unpack '(N/a*)*', $copy->{state}{body};
    is decode_json( $files{'journal.json'} )->{id},  $journal->id, 'has the journal';
    is scalar( grep { m{\Ahistory/} } keys %files ), 2,            'the history';
    is scalar( keys $copy->{pieces}->%* ),           2,            'and the saved logs';
};

subtest "a running manager's files" => sub {
    my $watched = MasterHA::State->new( workdir => $dir, app => 'watched' );
    my $cluster = bless { state => $watched, retired => {}, log => MasterHA::Report::Log->new }, 'MasterHA::Cluster';
    my $list    = MasterHA::Daemon::RetiredList->new( cluster => $cluster, is_lasting => 1 );
    is_deeply [ $list->promoted, $list->fallen ], [ '10.77.0.12:3306', '10.77.0.11:3306' ],   'the new and old master';
    is_deeply [ map { $_->{kind} } load_alarms( $watched, $cluster->retired ) ], ['demoted'], 'its alarm';
    is load_pause($watched)->{reason},                          'upgrade', 'the pause';
    is load_record( $watched, $list->promoted )->{binlog_stem}, 'db2-bin', "the master's record";
};

done_testing;
