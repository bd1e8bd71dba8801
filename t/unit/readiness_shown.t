use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::More;

BEGIN {
    plan skip_all => 'HTTP needs Mojolicious' if !eval { require Mojo::DOM } && !$ENV{CI};
}

use JSON::PP qw(decode_json);
use MasterHA::Check;
use MasterHA::Cluster;
use MasterHA::Config;
use MasterHA::Decision::Finding qw(finding);
use MasterHA::Report::Board;
use MasterHA::Report::StatusFile;
use MasterHA::State::Markers;
use Test::Files     qw(checkout read_file run_program scratch write_file);
use Test::Snapshots qw(master);
use Test::Http      qw(get get_json start_http state_of);

# What the check has found, on its way to masterha_ctl, the JSON, the metrics and the page.

my $conf = scratch('shop.cnf');
write_file( $conf, "[server1]\nhostname=db1\nip=127.0.0.1\nmanager_workdir=" . scratch('work') . "\n" );
my $cluster = MasterHA::Cluster->new(
    config => MasterHA::Config->load( conf => $conf, global_conf => '/dev/null' )->resolve,
    log    => MasterHA::Report::Log->new( file => scratch('manager.log') )
);
my $board = MasterHA::Report::Board->new(
    cluster => $cluster,
    status  => MasterHA::Report::StatusFile->new( workdir => scratch('work'), app => 'shop' ),
    view    => MasterHA::Report::View->new( state => state_of('shop') )
);
my ( $http, $master ) = ( start_http( ['shop'] ), $cluster->config->first );

my $topology = MasterHA::Decision::Topology->new(
    snapshots => [ master( 1, config => { ip => '127.0.0.1' } ) ],
    promoted  => $master->id
);
my %SEEN = (
    topology => $topology,
    record   => {},
    hosts    => MasterHA::Decision::HostHealth->new( topology => $topology, answers => {}, machine => 'manager' )
);

sub show (@findings) {
    my $markers = MasterHA::State::Markers->new( config => $cluster->config );
    $board->show_checkup( $master,
        MasterHA::Check->new( cluster => $cluster, markers => $markers, findings => \@findings, %SEEN ) );
    $board->set('PING_OK');
    return $board->touch;
}

sub ctl (@flags) {
    return run_program( q{}, $^X, checkout('bin/masterha_ctl'),
        'status', "--conf=$conf", '--global_conf=/dev/null', @flags );
}

my $slow   = finding( warning => 'slow',   $master, 'it is slow',    'Wait', effect => 'degrades' );
my $broken = finding( error   => 'broken', $master, 'it is broken',  'Fix it' );
my $risk   = finding( warning => 'risk',   $master, 'it is at risk', 'Look', is_alarm => 1 );

for my $case (
    [ yes      => 0, 'good' ],
    [ degraded => 0, 'warn', $slow ],
    [ no       => 3, 'bad',  $slow, $broken ],
    [ yes      => 3, 'bad',  $risk ],
    )
{
    my ( $answer, $exit, $tone, @findings ) = @$case;
    subtest join( q{ }, $answer, map { $_->code } @findings ) => sub {
        show(@findings);
        my ( $run, $page ) = ( ctl(), Mojo::DOM->new( get( $http, '/' )->{content} ) );
        is $run->{exit}, $exit, 'the exit code';
        like $run->{out}, qr/Could fail over now: $answer$/m, 'the text';
        is_deeply [ $_->{readiness}, 0 + $_->{can_fail_over} ], [ $answer, $answer eq 'no' ? 0 : 1 ], 'the JSON'
            for decode_json( ctl('--format=json')->{out} ), get_json( $http, '/status/shop' );
        is_deeply [ get( $http, '/metrics' )->{content} =~ /^masterha_readiness\S*answer="(\w+)"\S* 1$/mg ], [$answer],
            'the metric';
        ok $page->at("h2 .badge.$tone"), "the page is $tone";
        for my $text ( map { $_->text } @findings ) {
            is scalar( () = $_ =~ /\Q$text/g ), 1, "says once: $text" for $run->{out}, $page->at('.findings')->all_text;
        }
    };
}

$board->show_alarms( { id => '192.0.2.9:3306', kind => 'demoted', at => time, text => 'It came back.' } );
show($risk);
is_deeply [ map { "$_->{kind} $_->{id}" } @{ $board->view->read->{alarms} } ],
    [ 'risk 127.0.0.1:3306', 'demoted 192.0.2.9:3306' ], q{the check's alarms stand beside those about old masters};
is scalar( () = read_file( scratch('manager.log') ) =~ /ALARM: /g ), 1, 'one that lasts is logged once';
show();
is_deeply [ map { $_->{kind} } @{ $board->view->read->{alarms} } ], ['demoted'], 'and goes with its cause';

show();
$board->show_pause( { by => 'hold', reason => 'a switchover', since => time, until => undef } );
like ctl()->{out}, qr/Could fail over now: no$/m, 'a manager that is only beginning to stand aside is not ready';
$board->show_pause(undef);

my @looks;
$board->on_change( sub (%seen) { push @looks, $seen{is_checked} ? 'all is known' : 'not yet' } );
$board->set('INITIALIZING_MONITOR');
my $markers = MasterHA::State::Markers->new( config => $cluster->config );
my $nobody  = MasterHA::Decision::Topology->new( snapshots => [] );
$board->show_checkup( $master,
    MasterHA::Check->new( cluster => $cluster, markers => $markers, topology => $nobody, findings => [] ) );
$board->set('PING_OK');
is_deeply \@looks, [ 'not yet', 'all is known' ], 'for event_script, a check counts only once monitoring has begun';

done_testing;
