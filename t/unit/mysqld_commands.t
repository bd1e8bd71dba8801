use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);
use Test::More;

use MasterHA::Cluster;
use MasterHA::Cluster::Mysqld;
use MasterHA::Config;
use MasterHA::Error       qw(attempt error_text);
use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Report::Log;
use Test::FakeSsh qw(fake_ssh);
use Test::Files   qw(scratch write_file);

local $ENV{PATH} = fake_ssh() . ":$ENV{PATH}";

sub mysqld ($settings) {
    write_file( 'app.cnf', "[server1]\nhostname=127.0.0.1\n$settings\n" );
    my $config = MasterHA::Config->load( conf => scratch('app.cnf'), global_conf => '/dev/null' )->resolve;
    is_deeply [ $config->warnings ], [], 'the command draws no warning';
    my $cluster = MasterHA::Cluster->new( config => $config, log => MasterHA::Report::Log->new );
    return MasterHA::Cluster::Mysqld->new( cluster => $cluster, config => $config->first );
}

my ( $go, $done ) = map { scratch($_) } qw(go done);
my $daemon = "for i in \$(seq 600); do [ -e $go ] && break; sleep 0.05; done; echo still here && touch $done";
for my $command ( $daemon, "($daemon) &" ) {
    unlink $go, $done;
    my $mysqld = mysqld("mysqld_start_command=$command");
    $mysqld->start;
    $mysqld->cluster->host( $mysqld->config )->close;
    write_file( 'go', q{} );
    ok wait_until( 20, sub () { -e $done } ), 'what it starts outlives the session, and can still print';
}

like error_text( attempt { mysqld('mysqld_start_command=echo no such; echo unit >&2; exit 5')->start } ),
    qr/mysqld_start_command exited with 5: no such unit/, 'a failure is told with its output';
like error_text( attempt { mysqld(q{})->stop } ), qr/mysqld_stop_command is not set/, 'and so is a missing command';
ok !attempt { mysqld('mysqld_stop_command=true')->stop }, 'a stop that ends is fine';
like error_text( attempt { mysqld("mysqld_stop_command=sleep 2\nhook_timeout=0.1")->stop } ),
    qr/has not ended after 0.1 s/, 'and one that does not is an error';

done_testing;
