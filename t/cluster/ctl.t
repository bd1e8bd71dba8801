use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);
use Test::Cluster qw(spew);

use JSON::PP     qw(decode_json);
use Test::Daemon qw(ctl ctl_json id_of soon);
use Test::Http   qw(free_port get);
use Test::More;

# A cluster's everyday life through masterha_ctl alone, with the status page beside it.
for my $combination ( usually('mariadb:gtid') ) {
    my $cluster = Test::Cluster->new( %$combination, semi_sync => 1 );
    my ( $db1, $db2, $db3 )   = $cluster->servers;
    my ( $one, $two, $three ) = map { $_->hostname . ':' . $_->port } $cluster->servers;
    my $http   = '127.0.0.1:' . free_port();
    my %config = ( fence => 1, db2 => { site => 'north' }, db3 => { candidate_master => 1 } );

    # Routine checks then come every 30 s, later than we wait: the status has to ask for one.
    my $hook    = $cluster->hook;
    my %default = ( ping_interval => 3, http_listen => $http, master_ip_online_change_script => $hook->command );
    $cluster->write_config( %config, default => \%default );
    $cluster->ledger->write(3);
    $cluster->start_manager('--keep_running');

    my $shows = sub ( $exit, $headline ) {
        local $Test::Builder::Level = $Test::Builder::Level + 1;
        my $status;
        soon(
            sub {
                ( $status = ctl( $cluster, 'status' ) )->stdout =~ /\Aapp: \Q$headline\E\n/ && $status->exit == $exit;
            }
        );
        like $status->exit . ' ' . $status->stdout, qr/\A$exit app: \Q$headline\E\n/, "exit $exit: $headline";
        note $status->stdout;
        my $page = get( $http, '/' )->{content};
        like $page,   qr/class="headline @{[ $exit ? 'bad' : 'good' ]}">\Q$headline\E</, 'so says the page';
        unlike $page, qr/class="[^"]*\bgood\b/, 'on which nothing is green' if $exit;
        return $status->stdout;
    };

    subtest "$combination->{name}: status" => sub {
        $cluster->catch_up;
        my $text = $shows->( 0, "$one takes writes" );
        my $position =
            !$cluster->gtid
            ? join ':', @{ $db1->binlog_position }{qw(file position)}
            : $db1->gtid_executed =~ s/\A\w{8}\K[-\w]{28}//r;
        like $text, qr/^$one +master +writable +\Q$position\E +- +on +\d\S+ +- +-$/m,           'the master';
        like $text, qr/^$two +replica +replicating +\Q$position\E +0 s +on +\d\S+ +north +-$/m, 'a replica';
        like $text, qr/^$three +replica .* next$/m,                                             'and who is next';
        like $text, qr/^Protections that hold: binlog rescue, sync_binlog, lossless semi-sync, fence/m,
            'the protections';

        my $list = $cluster->run(
            'masterha_ctl', 'list',
            '--global_conf=' . $cluster->global_config_file,
            '--conf_dir=' . $cluster->dir,
            { conf => 0 }
        );
        like $list->stdout, qr/^app +$one takes writes +Ready to fail over +2 of 2 +0 s$/m, 'list';
        is ctl_json( $cluster, 'check' )->{if_master_died}{new_master}, $db3->hostname . '(' . id_of($db3) . ')',
            'check';
    };

    subtest "$combination->{name}: no writer, and two" => sub {
        $db1->sql('SET GLOBAL read_only=1');
        $shows->( 3, "Nobody takes writes: the master $one is read-only" );
        ctl( $cluster, 'pause' )->check;
        $_->sql('SET GLOBAL read_only=0') for $db1, $db2;
        $shows->( 3, "Two servers take writes: $one and $two" );
        $db2->sql('SET GLOBAL read_only=1');
        ctl( $cluster, 'resume' )->check;
    };

    subtest "$combination->{name}: reload" => sub {
        $cluster->write_config( %config, default => { %default, ping_interval => 0.3, log_level => 'debug' } );
        like ctl( $cluster, 'status' )->stdout, qr/on disk differs .* in log_level, ping_interval\. Run/,
            'drift is shown';
        is ctl( $cluster, 'reload' )->stdout,
            "app: reloaded. Now in force: ping_interval. Restart the manager for log_level.\n", 'and reloaded';
        is_deeply ctl_json( $cluster, 'status' )->{config_drift}, ['log_level'], 'but for what needs a restart';

        my $file = $cluster->write_config( %config, default => { %default, ping_interval => 'soon' } );
        my $run  = ctl( $cluster, 'reload' );
        like $run->exit . $run->stderr, qr/\A1\Q$file\E.*ping_interval/s, 'a broken config is refused';
        $cluster->write_config( %config, default => { %default, ping_interval => 0.3 } );
    };

    subtest "$combination->{name}: switchover" => sub {
        my $run = ctl( $cluster, 'switchover', { stdin => "no\n" } );
        like $run->exit . $run->stdout,
            qr/\A1Plan .*Make the old master a replica.*Switch over from \S+ to \Q${\ $db3->hostname }\E/s,
            'shows the plan, and asks';
        ok $db1->is_writable, 'no changes nothing';
        is ctl( $cluster, 'switchover', 'app', $one )->exit, 0, 'to the master itself there is nothing to do';

        $cluster->ledger->start;
        $run = ctl( $cluster, 'switchover', $two, '--format=json', { stdin => "yes\n" } );
        is scalar( () = $run->stderr =~ /\(yes\/NO\)/g ), 1, 'it asks once';
        my $answer = decode_json( $run->stdout );
        is "$answer->{exit_code} @{ $answer->{move} }{qw(result old_master new_master)}", "0 completed $one $two",
            'JSON';
        is ctl_json( $cluster, 'status' )->{writer}, id_of($db2), 'the manager has followed by the time it returns';
        $cluster->is_intact( master => 'db2', replicas => [qw(db1 db3)] );
    };

    subtest "$combination->{name}: failover and rejoin" => sub {
        my $run = ctl( $cluster, 'failover', '--yes' );
        like $run->exit . $run->stderr, qr/\A1.*answers, so nothing was changed.*switchover/s, 'not from a live master';

        spew( $cluster->workdir . '/app.failover.error', q{} );    # the manager keeps trying, and being refused
        $db2->crash;
        $shows->( 3, "Nobody takes writes: the master $two is down" );
        $run = ctl( $cluster, 'failover', '--yes' );
        like $run->exit . $run->stdout, qr/\A1Plan .*would be refused/s, 'what stops the manager stops it too';
        $run = ctl( $cluster, 'failover', '--ignore_last_failover' );
        like $run->exit . $run->stdout, qr/\A1Plan .*Fail over from/s, 'without an answer, nothing is done';
        $run = ctl( $cluster, qw(failover --ignore_last_failover --format=json), { stdin => "yes\n" } );
        like $run->stderr,   qr/^Started manual[(]interactive[)] failover/m, 'the report says that a person agreed';
        unlike $run->stderr, qr/Stop it first/,                              'the manager may stay';
        my $answer = decode_json( $run->stdout );
        is "$answer->{exit_code} @{ $answer->{move} }{qw(old_master new_master loss)}", "0 $two $three none lost",
            'it finds the dead master by itself';

        is ctl_json( $cluster, 'status' )->{writer}, id_of($db3), 'the manager has followed';

        ctl( $cluster, 'pause' )->check;    # or it would do the rejoin itself
        $db2->start;
        is ctl_json( $cluster, 'rejoin', $two )->{exit_code}, 0, 'rejoin';
        $cluster->is_intact( master => 'db3', replicas => [qw(db1 db2)] );
        like ctl( $cluster, 'status' )->stdout, qr/\Aapp: $three takes writes\n.*^$two +replica +replicating/ms,
            'all are back';
    };

    subtest "$combination->{name}: a switchover that was killed" => sub {
        ctl( $cluster, 'resume' )->check;
        $hook->block('stop');
        my $killed = $cluster->spawn( 'masterha_ctl', 'switchover', $one, '--yes' );
        $hook->wait_for_call( stop => 2 );
        $killed->kill;
        $killed->finish;
        $hook->release('stop');
        like ctl( $cluster, 'status' )->stdout, qr/Unfinished.*run masterha_ctl switchover/, 'is shown';
        my $run = ctl( $cluster, 'switchover', '--yes' );
        is $run->exit, 0, 'and run again';
        $cluster->is_intact( master => 'db1', replicas => [qw(db2 db3)] );
    };

    is join( q{}, map { $_->stderr =~ /^(.* at \S+ line \d+.*)/mg } @{ $cluster->commands } ),
        q{},
        'Perl has had no complaint';
}

done_testing;
