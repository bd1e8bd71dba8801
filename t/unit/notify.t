#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);
use Test::More;

use File::Temp ();
use JSON::PP   qw(decode_json);
use MasterHA::Cluster;
use MasterHA::Config;
use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Report::Log;
use POSIX       ();
use Test::Files qw(read_file write_file);

my $dir;

# The script notes its event, and then waits for as long as there is a file named after that.
sub set_up (%settings) {
    $dir = File::Temp->newdir;
    write_file( "$dir/script", <<~"END" );
        echo \$PPID >$dir/sender
        { printf '%s %s ' "\$MASTERHA_EVENT" "\$MASTERHA_APP"; cat; } >$dir/call && cat $dir/call >>$dir/calls
        while [ -e $dir/\$MASTERHA_EVENT ]; do sleep 0.02; done
        [ \$MASTERHA_EVENT != failing ]
        END
    write_file( "$dir/$_", q{} ) for qw(calls log);
    %settings = ( manager_workdir => $dir, event_script => "exec sh $dir/script", password => 's3cret!', %settings );
    write_file(
        "$dir/app.cnf", join "\n",
        '[server default]',
        ( map { "$_=$settings{$_}" } keys %settings ),
        "[server1]\nhostname=db1\n"
    );
    return cluster();
}

sub cluster () {
    my $config = MasterHA::Config->load( conf => "$dir/app.cnf", global_conf => '/dev/null' );
    my $log    = MasterHA::Report::Log->new( file => "$dir/log" );
    $log->hide( $config->passwords );
    return MasterHA::Cluster->new( config => $config, log => $log );
}

sub calls ($count) {
    my @calls;
    wait_until( 20, sub () { ( @calls = read_file("$dir/calls") =~ /^(.+)\n/mg ) >= $count } );
    return @calls;
}

sub names ($count) {
    return join ' ', map { /\A(\w+)/ } calls($count);
}

sub waiting ($count) {
    return wait_until( 20, sub () { $count == ( () = glob "$dir/app.state/events/*[a-z]" ) } );
}

subtest 'what the script gets' => sub {
    my $cluster = set_up();
    my $text    = "caf\xc3\xa9 \xff '\$(x)' s3cret!\n";
    $cluster->announce( one => server => $cluster->config->first, text => $text, lag => 3, list => [ $text x 9999 ] );
    my ( $name, $app, $json ) = split / /, ( calls(1) )[0], 3;
    my $event = decode_json($json);
    is "$name $app", 'one app', 'the environment';
    is_deeply [ @$event{qw(event app server text)} ], [ qw(one app db1:3306), "caf\xe9 \x{fffd} '\$(x)' xxx\n" ],
        'UTF-8, without the password';
    like $json, qr/"lag":3,.*"time":\d+/, 'numbers';
    cmp_ok length $event->{list}[0], '<=', 16_000, 'a long text is cut';
    $cluster->notify->finish(20);
};

subtest 'one order for all processes, behind a script that hangs' => sub {
    my ( $manager, $command ) = ( set_up(), cluster() );
    write_file( "$dir/first", q{} );
    my ( $notify, $config ) = ( $manager->notify, $manager->config );
    $notify->release( $config, $notify->draft( $config, first => text => 'It is down' ), 'it crashed' );
    $command->announce('second') if calls(1);
    $manager->announce($_) for qw(failing fourth);
    undef $command;
    ok waiting(4), 'the others wait';
    like join( q{}, calls(1) ), qr/"reason":"it crashed".*"text":"It is down: it crashed[.]"/,
        'a drafted one has its reason';
    is names(1), 'first', 'and are not called meanwhile';
    unlink "$dir/first";
    $manager->notify->finish(20);
    is names(4), 'first second failing fourth', 'each once, in order';
    like read_file("$dir/log"), qr/event_script for failing exited 1/, 'a failure is logged';
};

subtest 'the time limit, after the announcer has exited' => sub {
    my $cluster = set_up( hook_timeout => 1 );
    write_file( "$dir/hanging", q{} );
    my $pid = fork // die $!;
    if ( !$pid ) { $cluster->announce($_) for qw(hanging next); POSIX::_exit(0) }
    waitpid $pid, 0;
    is names(2), 'hanging next', 'the next event follows';
    like read_file("$dir/log"), qr/for hanging did not finish within 1 s/, 'the log says why it was late';
    waiting(0);
};

subtest 'a sender that is killed' => sub {
    my $cluster = set_up();
    write_file( "$dir/first", q{} );
    $cluster->announce($_) for qw(first second);
    calls(1) && waiting(2);
    kill KILL => 0 + read_file("$dir/sender");
    $cluster->notify->finish(20);
    unlink "$dir/first";
    my $next = cluster();
    $next->notify->start( $next->config );
    $next->notify->finish(20);
    is names(3), 'first first second', 'the next manager sends what was left, and what was cut short';
};

subtest 'a work dir that cannot be written' => sub {
    my $cluster = set_up( manager_workdir => '/dev/null/work' );
    $cluster->announce($_) for qw(first second);
    $cluster->notify->finish(20);
    is names(2), 'first second', 'events are sent all the same';
};

done_testing;
