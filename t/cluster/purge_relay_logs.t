#!/usr/bin/perl
use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster qw(spew);
use Test::More;

my $LOCK = q{'MHA_Master_High_Availability_Failover'};
my $TIME = qr/\d{4}-\d\d-\d\d \d\d:\d\d:\d\d/;
my ( $cluster, $master, $replica );

sub start_purge {
    my ( $server, @flags ) = @_;
    my @login =
        ( '--user=mha', '--password=' . $cluster->password('mha'), '--host', $server->ip, '--port', $server->port );
    return $server->spawn( $^X, "$FindBin::Bin/../../node/bin/purge_relay_logs", @login, @flags );
}

sub purge {
    my (@arguments) = @_;
    my $purge = start_purge(@arguments);
    $purge->finish;
    return $purge;
}

sub purges  { return $replica->value('SELECT @@relay_log_purge') }
sub is_free { return $replica->value("SELECT IS_FREE_LOCK($LOCK)") }

# Returns the relay logs that the applier has finished with.
sub pile_up {
    for ( 1 .. 3 ) {
        $cluster->ledger->write(1);
        $master->sql('FLUSH LOCAL BINARY LOGS');
    }
    $cluster->ledger->write(1);
    $cluster->catch_up;
    my $current = $replica->replica_status->{Relay_Log_File};
    my $dir     = $replica->local_path( $replica->datadir );
    return grep { /[.]\d+\z/ && $_ lt "$dir/$current" } glob "$dir/" . $current =~ s/\d+\z/*/r;
}

# Starts a purge whose applier cannot move on, so that purging stays on for a while.
sub stalled_purge {
    my $purge = start_purge($replica);
    wait_for 'purging to be on', \&purges;
    return $purge;
}

sub ordinary_runs {
    my @old  = pile_up();
    my @ours = ( "$old[0].masterha-tag", $replica->local_path( $replica->datadir . '/notes.000001' ) );
    link $old[0], $_ or die $! for @ours;

    $replica->sql('SET GLOBAL relay_log_purge = 1');
    my $purge = purge($replica);
    is $purge->exit, 0, 'a server that purges by itself is no error';
    like $purge->stdout, qr/^ relay_log_purge is enabled[.] Exit[.]\n\z/m, 'the command says so';
    is purges(), 1, 'and leaves it alone';

    $purge = purge( $replica, '--disable_relay_log_purge', '--workdir', $replica->datadir, '--use_hardlink=1' );
    is $purge->exit, 0, 'with --disable_relay_log_purge it goes on' or diag $purge->log;
    like $purge->stdout, qr/\A$TIME: purge_relay_logs script started[.]\n/,              'first line';
    like $purge->stdout, qr/^$TIME: All relay log purging operations succeeded[.]\n\z/m, 'last line';
    is_deeply [ grep { -e } @old, @ours ], \@ours, 'the applied logs are gone, and nothing else';
    is_deeply [ purges(), is_free() ], [ 0, 1 ], 'purging is off and the lock is free';
    is $replica->gtid_executed, $master->gtid_executed, 'there is no errant GTID';

    @old = pile_up();
    my $file = $replica->path('/var/tmp/purge.cnf');
    spew( $replica->local_path($file), "[client]\nuser=mha\npassword=" . $cluster->password('mha') . "\n", '600' );
    $purge = $replica->run( $^X, "$FindBin::Bin/../../node/bin/purge_relay_logs",
        "--defaults_file=$file", '--socket', $replica->socket );
    is_deeply [ $purge->exit, grep { -e } @old ], [0], 'a defaults file and a socket work too' or diag $purge->log;
    return;
}

sub refusals {
    my %cases = (
        'is not a replica' => [$master],
        'Access denied'    => [ $replica, '--password=wrong' ],
        'Unknown option'   => [ $replica, '--frobnicate' ],
    );
    $cases{'is not this machine'} = [ $replica, '--host', $master->ip ] if $cluster->can_partition;
    for my $reason ( sort keys %cases ) {
        my $purge = purge( @{ $cases{$reason} } );
        like $purge->exit . q{ } . $purge->stderr, qr/\A1 .*$reason/, "exit 1: $reason";
    }
    is purge( $master, '--allow_master' )->exit, 0, 'a master is no error with --allow_master';
    return;
}

sub interruptions {
    my $failover = $replica->connect;
    $failover->do("SELECT GET_LOCK($LOCK, 0)");
    my @old   = pile_up();
    my $purge = start_purge($replica);
    wait_for 'the command to ask for the lock',
        sub { $replica->value(q{SELECT COUNT(*) FROM information_schema.processlist WHERE state = 'User lock'}) };
    is_deeply [ purges(), grep { !-e } @old ], [0], 'nothing is purged during a failover';
    $failover->do("SELECT RELEASE_LOCK($LOCK)");
    is $purge->finish, 0, 'but after it';

    $replica->change_source( undef, master_delay => 3600 );
    $cluster->ledger->write(1);
    $replica->wait_until_received($master);
    for my $signal (qw(TERM KILL)) {
        stalled_purge()->signal($signal);
        is $failover->selectrow_array("SELECT GET_LOCK($LOCK, 20)") . purges(), '10',
            "after SIG$signal purging is off before the lock is free";
        $failover->do("SELECT RELEASE_LOCK($LOCK)");
    }

    $purge = stalled_purge();
    $replica->sql( 'KILL ' . $replica->value("SELECT IS_USED_LOCK($LOCK)") );
    is $purge->finish . purges(), '10', 'a lost connection is an error, with purging off';

    $purge = stalled_purge();
    is $failover->selectrow_array("SELECT GET_LOCK($LOCK, 2)") . purges(), '10', 'it gives way to a failover';
    is $purge->finish,                                                     0,    'and that is no error';
    return;
}

for my $combination (one_per_flavor) {
    subtest $combination->{name} => sub {
        $cluster = Test::Cluster->new( %$combination, servers => 2, $combination->{gtid} ? ( channel => 'east' ) : () );
        ( $master, $replica ) = $cluster->servers;
        ordinary_runs();
        refusals();
        interruptions();
        $cluster->stop;
    };
}

done_testing;
