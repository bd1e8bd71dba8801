#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);
use Test::More;

use List::Util            qw(first);
use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Node::Place;
use MasterHA::State;
use Test::Files qw(scratch write_file run_program);

my $tmpfiles = first { -x } qw(/usr/bin/systemd-tmpfiles /bin/systemd-tmpfiles);
plan skip_all => 'needs systemd-tmpfiles' if !$tmpfiles;

my $workdir = scratch('tmp');
my $state   = MasterHA::State->new( workdir => $workdir, app => 'app' );
write_file( $state->directory('history') . '/old.json', '{"format":1}' );
$state->renew;
$state->save( { step => 1 }, history => 'new.json' );
$state->load( history => $_ ) for qw(old.json new.json);

my $place = MasterHA::Node::Place->new( { workdir => $workdir, name => 'mirror' } )->create;
$place->write_record( state => { version => 1 } );

my $stranger = write_file( "$workdir/stranger", 'x' );
my $rules    = write_file( 'tmp.conf',          "d $workdir - - - 1s\n" );
ok wait_until( 30, sub () { run_program( q{}, $tmpfiles, '--clean', $rules ); !-e $stranger } ),
    'a younger file is aged out';

ok $state->load( history => 'new.json' ), "the manager's state is not";
ok $state->load( history => 'old.json' ), 'nor what an older version left';
ok $place->read_record('state'), 'nor what a host keeps';
cmp_ok( ( stat $state->path( history => 'new.json' ) )[9], '<=', time, 'the time of the last change stays true' );

done_testing;
