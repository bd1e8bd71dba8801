use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib);

use File::Temp qw(tempdir);
use IO::Socket::UNIX;
use MasterHA::Control::Client;
use MasterHA::Control::Listener;
use MasterHA::Control::Socket qw(connect_in);
use MasterHA::Error           qw(attempt error_kind);
use MasterHA::Report::View;
use MasterHA::State;
use Test::More;

use constant NOBODY => 65_534;

sub new_state ( $below = q{} ) {
    return MasterHA::State->new( workdir => tempdir( CLEANUP => 1 ) . $below, app => 'app' );
}

sub client ( $state, @arguments ) {
    return MasterHA::Control::Client->new( state => $state, @arguments );
}

sub listener ($state) {
    my $listener = MasterHA::Control::Listener->new( state => $state );
    $listener->open;
    return $listener;
}

subtest 'the socket' => sub {
    my $state = new_state( '/' . 'long' x 40 );
    ok !client($state)->is_listening, 'nobody listens at first';
    ok !-e $state->path,              'and asking creates nothing';
    is error_kind( attempt { client($state)->hold('why') } ), 'unreachable', 'so there is nobody to hold';

    my $listener = listener($state);
    ok client($state)->is_listening, 'a work dir may be longer than the name of a socket';
    is error_kind( attempt { client( $state, timeout => 0.05 )->pause } ), 'timeout',
        'a busy manager is not waited for';
    is_deeply [ map { ( $_->{request}{command}, !!$_->{is_gone} ) } $listener->poll ], [ pause => !!1 ],
        'and sees later that the sender has given up';

    my @callers = map { connect_in($state) } 1 .. 3;
    syswrite $callers[0], '{"command":';
    syswrite $callers[1], "nonsense\n";
    syswrite $callers[2], 'x' x 20_000;
    is_deeply [ map { $_->{request} } $listener->poll ], [ {} ], 'half a request waits, and nonsense is empty';
    is scalar( () = $listener->descriptors ), 3, 'an endless one is dropped';
    syswrite $callers[0], qq{"resume"\}\n};
    is_deeply [ map { $_->{request}{command} } $listener->poll ], ['resume'], 'the other half arrives';

    unlink $state->path('control');
    $listener->open;
    ok client($state)->is_listening, 'a socket that was cleaned away comes back';
    $listener->close;
    ok !-e $state->path('control'), 'and goes at the end';
};

# Each prepares the state directory's name as another user of /var/tmp could.
my %plant = (
    'open to other users' => sub ($path) { mkdir $path and chmod oct 777, $path },
    'symbolic link' => sub ($path) { mkdir "$path.real", oct 700 and symlink "$path.real", $path },
    $> == 0 ? ( 'belongs to uid' => sub ($path) { mkdir $path, oct 700 and chown NOBODY, NOBODY, $path } ) : (),
);
for my $complaint ( sort keys %plant ) {
    subtest "a planted directory: $complaint" => sub {
        my $state = new_state();
        $plant{$complaint}->( $state->path )                                                 or die "Cannot plant: $!";
        my $planted = IO::Socket::UNIX->new( Local => $state->path('control'), Listen => 1 ) or die "Cannot listen: $!";
        $planted->blocking(0);
        like attempt { client($state)->is_listening }, qr/$complaint/, 'it is not taken for a manager';
        like attempt { client($state)->hold('why') },  qr/$complaint/, 'and grants no hold';
        ok !$planted->accept, 'nothing has connected to it';
        like attempt { listener($state) }, qr/$complaint/, 'a manager does not listen there';

        my $view = MasterHA::Report::View->new( state => $state );
        $view->update( status => 'PING_OK' );
        ok !-e $view->path, 'or write its view there';
        like attempt { $view->read }, qr/$complaint/, 'and no view is read from there';
    };
}

subtest 'the view' => sub {
    my $state = new_state();
    my $view  = MasterHA::Report::View->new( state => $state );
    my $read  = sub (@names) { [ @{ MasterHA::Report::View->new( state => $state )->read }{@names} ] };
    my $show  = sub (%row) {
        $view->update( master => 'a', servers => [ { id => 'a', state => 'alive', is_writable => 1, %row } ] );
    };
    is $view->read, undef, 'there is none at first';
    $show->();
    is_deeply $read->(qw(pinged_at is_stale writer)), [ undef, 1, undef ], 'it is stale before the first ping';
    $view->touch;
    is_deeply $read->(qw(is_stale writer can_fail_over)), [ 0, 'a', 1 ], 'and then names the writer';
    for my $row ( [ is_writable => 0 ], [ state => 'dead' ] ) {
        $show->(@$row);
        is_deeply $read->('writer'), [undef], "but not with @$row";
    }

    utime 0, -5, $view->path;
    $show->( lag => 1 );
    is_deeply $read->(qw(pinged_at is_stale alarms)), [ undef, 1, [] ], 'a time before 1970 is no ping';

    for my $shift ( -60, 60 ) {
        utime 0, time + $shift, $view->path;
        $show->( lag => $shift );
        is_deeply $read->(qw(is_stale writer)), [ 1, undef ], "a ping $shift s from now is stale, also after an update";
    }
    unlink $view->path;
    $view->touch;
    is_deeply $read->('writer'), ['a'], 'a ping brings a removed file back';

    mkdir $view->path . '.new';
    $show->( state => 'dead' );
    ok !-e $view->path, 'a view that cannot be replaced is removed';
    is $read->('servers')->[0][0]{state}, 'dead',            'and the new one is kept elsewhere';
    is $read->('alarms')->[0][0]{kind},   'manager_workdir', 'with an alarm';
    rmdir $view->path . '.new';
    $view->touch;
    is_deeply [ -e $view->path, @{ $read->('alarms') } ], [ 1, [] ], 'until it can be written';

    $view->update( process => { %{ MasterHA::Node::Process::process_identity($$) }, start_time => 1 } );
    is_deeply $read->(qw(is_running is_stale can_fail_over)), [ 0, 1, 0 ],
        'a later process with the pid is not its writer';
};

done_testing;
