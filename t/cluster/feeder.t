#!/usr/bin/perl
use v5.26;
use warnings;

use FindBin;
use lib map { "$FindBin::Bin/../$_" } qw(lib ../lib ../node/lib);
use Test::Cluster qw(eventually slurp spew);
use Test::More;

use Digest::MD5          qw(md5_hex);
use File::Temp           qw(tempfile);
use Test::Cluster::Login qw(host_of);

# The feeder's contract, with a real replica and through a real SSH session.

my ( $cluster, $master, $replica, %host, $place, $flavor, $pieces );

sub node { my ( $request, %arguments ) = @_; return $host{db2}->call( $request, { place => $place, %arguments } ) }

sub refusal {
    my (@request) = @_;
    return eval { node(@request); 'accepted' } // "$@";
}

sub here {
    my $position = $master->binlog_position;
    return { file => $position->{file}, pos => 0 + $position->{position} };
}

sub at { my ($position) = @_; return "$position->{file}:$position->{pos}" }

sub positions {
    my $status = $replica->replica_status;
    return (
        "$status->{Master_Log_File}:$status->{Read_Master_Log_Pos}",
        "$status->{Relay_Master_Log_File}:$status->{Exec_Master_Log_Pos}"
    );
}

sub insert {
    my (@notes) = @_;
    $master->sql( 'INSERT INTO app.fed VALUES (UNHEX(?))', unpack 'H*', $_ ) for @notes;
    return here();
}

sub contents {
    my ($server) = @_;
    return [ map { $server->column("SELECT SHA2(note, 256) FROM app.$_ ORDER BY 1") } qw(fed plain) ];
}

# Cuts a piece on the master's host and stores it on the replica's, after $edit has had its bytes in $_.
sub piece {
    my ( $from, $to, $edit ) = @_;
    my ( $fh, $path ) = tempfile( DIR => $cluster->dir );
    my $logs = { kind => 'binlog', dirs => [ $master->datadir ] };
    my $cut  = $host{db1}->call( cut => { logs => $logs, from => $from, to => $to }, into => $fh );
    die $cut->{problem} if $cut->{problem};
    close $fh or die $!;

    local $_ = slurp($path);
    $edit->() if $edit;
    open $fh, '<:raw', spew( $path, $_ ) or die $!;
    $host{db2}->call( store => { place => $place, name => ++$pieces, md5 => md5_hex($_) }, from => $fh );
    unlink $path;
    return $pieces;
}

sub feed {
    my ( $from, $to, %more ) = @_;
    $more{pieces} //= [ piece( $from, $to ) ];
    my %order = ( from => $from, to => $to, flavor => $flavor, gtid_mode => $cluster->gtid ? 'ON' : 'OFF' );
    return node( feed => %order, mysql_port => $replica->port, replica_server_id => $replica->id, %more )->{port};
}

sub point_at {
    my ( $port, $position ) = @_;
    $replica->change_source(
        undef,
        master_host     => '127.0.0.1',
        master_port     => $port,
        master_log_file => $position->{file},
        master_log_pos  => $position->{pos},
        master_ssl      => 0,
        $replica->is_mariadb ? ( master_use_gtid => 'no' ) : ( master_auto_position => 0 ),
    );
    return;
}

sub arrives_at {
    my ( $to, $name ) = @_;
    my $errors = sub { join q{}, $replica->replica_status->@{qw(Last_IO_Error Last_SQL_Error)} };
    eventually( sub { ( positions() )[1] eq at($to) || $replica->replica_status->{Slave_SQL_Running} ne "Yes" }, 20 );
    is_deeply [ positions(), $errors->(), contents($replica) ], [ at($to), at($to), q{}, contents($master) ], $name
        or diag explain node('feed_status');
    return;
}

sub feeder_pid { return ( slurp( $replica->local_path("$place->{workdir}/masterha-app/feeder") ) =~ /^pid=(\d+)/m )[0] }

# Starts a peer on the replica's host that says nothing, and prints what it hears first.
sub peer {
    my ( $port, $uid ) = @_;
    my $script = '$> = pop; $s = IO::Socket::INET->new("127.0.0.1:" . pop) or die $@; $| = 1;'
        . 'print "heard ", sysread( $s, $_, 1000 ) // 0, "\n"; sleep 60 if length';
    my $peer = $replica->spawn( $^X, '-MIO::Socket::INET', '-e', $script, $port, $uid );
    $peer->wait_for_log(qr/heard/);
    return $peer;
}

sub heartbeats {
    return $replica->is_mariadb
        ? $replica->replica_status->{Slave_received_heartbeats}
        : $replica->value('SELECT count_received_heartbeats FROM performance_schema.replication_connection_status');
}

# The receiver reads this as it connects.
sub set_net_timeout {
    my ($seconds) = @_;
    my $side = $replica->build->is_modern ? 'replica' : 'slave';
    return $replica->sql("SET GLOBAL ${side}_net_timeout = $seconds");
}

# With the applier left running, as the manager does. By position the torn write is continued; by GTID it is redone.
sub torn_transaction {
    my ( $from, $table ) = ( here(), $cluster->gtid ? 'fed' : 'plain' );
    my $rows = join ',', map { "(REPEAT('$_ ', 2000))" } 1 .. 100;

    # The receiver must not give up on the stalled stream before the tear has been seen.
    set_net_timeout(60);
    $replica->stop_io_thread->start_io_thread;
    wait_for 'the receiver to connect', sub { $replica->is_replicating };
    $cluster->tear_relay_log( db2 => write => sub { $master->sql("INSERT INTO app.$table VALUES $rows") } );
    my $to = insert('after the torn one');
    $replica->stop_io_thread;
    set_net_timeout(1);
    $cluster->heal;

    my $port = feed( $from, $to, auto_position => $cluster->gtid );
    my ( $file, $pos ) = split /:/, ( positions() )[0];
    my $change = "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = $port, MASTER_SSL = 0";
    $change .= ", MASTER_LOG_FILE = '$file', MASTER_LOG_POS = $pos"          if !$cluster->gtid;
    $change = $change =~ s/MASTER/REPLICATION SOURCE/r =~ s/MASTER/SOURCE/gr if $replica->build->is_modern;
    $replica->sql($change);
    $replica->start_io_thread;
    return arrives_at( $to, 'a torn transaction is finished' );
}

sub gtid_only {
    my ( $from, $to ) = ( here(), insert('by GTID alone') );
    my $port = feed( $from, $to, auto_position => 1 );
    my %gtid = ( master_auto_position => 1, require_row_format => 1, gtid_only => 1 );
    $replica->change_source( undef, master_host => '127.0.0.1', master_port => $port, %gtid );
    arrives_at( $to, 'a GTID_ONLY channel is fed' );

    $to = insert('and more');
    feed( $from, $to, auto_position => 1 );
    arrives_at( $to, 'and on reconnecting gets only what it lacks' );
    $replica->change_source( undef, gtid_only => 0, start => 0 )
        ->change_source( undef, require_row_format => 0, start => 0 );
    return;
}

sub varied_events {
    my $from = here();
    insert("NUL \0 and CRLF \r\n\xFF");
    $master->sql($_) for 'CREATE TABLE app.made (id INT)', q{INSERT INTO app.plain VALUES ('MyISAM')};
    my $overlap = insert('before a rotation');
    $master->sql('SET GLOBAL binlog_checksum = NONE');
    my $middle = insert('without checksums');
    $master->sql($_) for 'SET GLOBAL binlog_checksum = CRC32', 'FLUSH LOCAL BINARY LOGS';
    $master->sql(q{INSERT INTO app.fed VALUES (REPEAT('0123456789', 2100000))});
    my $to = insert('last');
    insert('beyond the end');

    my $port = feed( $from, $to, pieces => [ piece( $from, $middle ), piece( $overlap, here() ) ] );
    $master->sql_unlogged(q{DELETE FROM app.fed WHERE note = 'beyond the end'});
    $host{db2}->close;

    my $mysqld_uid = ( stat '/proc/' . $replica->pid )[4];
    my $silent     = peer( $port, $mysqld_uid );
    like $silent->stdout, qr/heard [1-9]/, "the feeder outlives the session, and greets mysqld's uid";
    if ( $> == 0 ) {
        cmp_ok $port, '<', 1024, 'on a privileged port';
        is peer( $port, $_ )->stdout, "heard 0\n", "uid $_ gets nothing" for 0, 1;
    }

    point_at( $port, $from );
    arrives_at( $to, 'DDL, binary data, rotations, changing checksums and a 20 MB event arrive once' );
    $silent->kill;

    my $pid = feeder_pid();
    my @peaks =
        $replica->run( 'sh', '-c',
        "for p in $pid \$(cat /proc/$pid/task/$pid/children); do cat /proc/\$p/status; done" )->stdout =~
        /^VmHWM:\s*(\d+)/mg;
    is_deeply [ map { $_ < 50_000 } @peaks[ 0, -1 ] ], [ 1, 1 ], "in little memory (kB: @peaks)";

    my $heard = heartbeats();
    wait_for 'more heartbeats than fit into slave_net_timeout', sub { heartbeats() > $heard + 3 };
    is_deeply [ node('feed_status')->@{qw(running port connections error unknown_query)}, $replica->is_replicating ],
        [ 1, $port, 2, undef, undef, 1 ], 'an idle replica stays connected';

    $master->sql_unlogged(q{INSERT INTO app.fed VALUES ('beyond the end')});
    $from = $to;
    $to   = here();
    is feed( $from, $to ), $port, 'a second feed keeps the port';
    arrives_at( $to, 'and the replica follows it' );

    $replica->kill_process( feeder_pid() );
    wait_for 'the replica to lose the feeder', sub { !$replica->is_replicating };
    is node('feed_status')->{running}, 0, 'a killed feeder is seen';
    $to = insert('after the kill');
    is feed( $from, $to ), $port, 'and comes back on its port';
    arrives_at( $to, 'where the replica resumes' );
    is $replica->value('SELECT @@gtid_slave_pos'), $master->gtid_executed, 'with the right GTIDs'
        if $replica->is_mariadb;
    is $replica->gtid_executed, $master->gtid_executed, 'with the right GTIDs'
        if $cluster->gtid && !$replica->is_mariadb;
    return;
}

# Commits a row that the master then forgets, and returns a GTID set that holds it.
sub already_had {
    my ($number) = @_;
    my $uuid     = '11111111-2222-3333-4444-555555555555';
    my $dbh      = $master->connect;
    $dbh->do( $master->is_mariadb ? 'SET gtid_domain_id = 7' : "SET gtid_next = '$uuid:$number'" );
    $dbh->do(q{INSERT INTO app.fed VALUES ('had')});
    $master->sql_unlogged(q{DELETE FROM app.fed WHERE note = 'had'});
    return $master->is_mariadb ? "7-1-$number" : "$uuid:1-$number";
}

sub left_out {
    my $from = here();
    already_had(1);
    insert('first');
    already_had(2);
    insert('second');
    my $have = already_had(3);
    point_at( feed( $from, here(), have => $have ), $from );
    return arrives_at( here(), 'what the replica has is left out, at the start, in the middle and at the end' );
}

sub refusals {
    my @at    = ( here(), map { insert("sound $_") } 1 .. 3 );
    my $whole = piece( @at[ 0, 3 ] );
    my %cases = (
        'a position before the start' => [ qr/asks for .* only/, $at[0], $at[1], $whole ],
        'a position inside an event'  =>
            [ qr/not on a boundary/, { %{ $at[0] }, pos => $at[0]{pos} + 1 }, $at[0], $whole ],
        'a hole between pieces' => [
            qr/the piece starts later than those before it end/,
            @at[ 0, 0 ],
            piece( @at[ 0, 1 ] ),
            piece( @at[ 2, 3 ] )
        ],
        'a flipped bit' => [ qr/checksum/, @at[ 1, 1 ], piece( @at[ 1, 3 ], sub { s/sound 2/sound 3/ } ) ],
    );
    for my $case ( sort keys %cases ) {
        my ( $reason, $asked, $from, @names ) = @{ $cases{$case} };
        $replica->stop_replica;
        my $port = feed( $from, $at[3], pieces => \@names );
        point_at( $port, $asked );
        like wait_for( 'an IO error', sub { $replica->replica_status->{Last_IO_Error} } ), qr/1236.*MasterHA's feeder/,
            "$case stops the replica";
        like node('feed_status')->{error}, $reason, 'and is on record';
        wait_for 'the first row', sub { ( positions() )[1] eq at( $at[1] ) }
            if $case =~ /hole/;
    }
    is_deeply [ $replica->column(q{SELECT note FROM app.fed WHERE note LIKE 'sound%'}) ], ['sound 1'],
        'nothing past a fault was fed';

    $replica->stop_replica;
    point_at( feed( @at[ 1, 3 ], pieces => [$whole] ), $at[1] );
    arrives_at( $at[3], 'a sound piece finishes the job' );
    $replica->stop_replica;
    my $state = [ 'cat', '/proc/' . feeder_pid() . '/status' ];
    like $replica->run(@$state)->stdout, qr/^State:\s+[RS]/m, 'the feeder outlasts its replica';
    node('clear_place');
    unlike $replica->run(@$state)->stdout, qr/^State:\s+[RS]/m, 'until its place is cleared';
    return;
}

sub order_to_apply {
    my ( $from, $to, %more ) = @_;
    my %login = ( host => $replica->ip, port => $replica->port, user => 'mha', password => $cluster->password('mha') );
    return ( pieces => [ piece( $from, $to ) ], from => $from, to => $to, flavor => $flavor, %login, %more );
}

sub outcome {
    return wait_for 'the replay to end',
        sub { my $status = node('apply_status'); $status->{state} ne 'running' && $status };
}

sub fallback {
    my $from = here();
    $replica->sql('SET GLOBAL max_allowed_packet = 1048576');
    insert( "replayed NUL \0 and CRLF \r\n", 'x' x 1_000_000 );
    $master->sql('SET GLOBAL binlog_checksum = NONE');
    my $have = $cluster->gtid || $master->is_mariadb ? already_had(4) : undef;
    $master->sql($_)
        for 'SET binlog_format = STATEMENT', 'SET NAMES latin1', "INSERT INTO app.fed VALUES ('raw \0\r\n')",
        'SET binlog_format = ROW';
    my %order = order_to_apply( $from, here(), have => $have );

    like refusal( apply => %order, password => 'wrong' ), qr/ERROR 1045/, 'a wrong password starts nothing';
    node( apply => %order ) for 1, 2;
    $host{db2}->close;
    is_deeply [ outcome()->@{qw(error state from to)} ], [ undef, done => $from, here() ], 'the fallback replays';
    is $replica->value('SELECT @@GLOBAL.max_allowed_packet'), 1 << 20, 'and restores max_allowed_packet';
    $replica->sql('SET GLOBAL max_allowed_packet = 67108864');
    node( apply => %order );
    node( apply => order_to_apply( $from, insert('one more'), have => $have ) );
    is outcome()->{state}, 'done', 'a longer request takes up where it ended';
    is_deeply contents($replica), contents($master), 'and every row is there once';

    $from = here();
    $master->sql('CREATE TABLE app.keyed (secret VARCHAR(40) PRIMARY KEY)');
    node( apply => order_to_apply( $from, here() ) );
    outcome();
    $replica->sql_unlogged(q{INSERT INTO app.keyed VALUES ('hush')});
    $from = here();
    $master->sql(q{INSERT INTO app.keyed VALUES ('hush')});
    spew( $replica->local_path( $replica->path('/var/lib/home/.my.cnf') ), "[mysql]\nforce\n" );
    my $unwrapped_clients = $replica->build->program('mysql') =~ s{/[^/]+\z}{}r;
    %order = order_to_apply( $from, insert('after the error'), client_bindir => $unwrapped_clients );
    node( apply => %order );
    like outcome()->{error}, qr/ERROR 1062 .*Duplicate entry '[.]{3}'/, 'an error is reported without the row';
    is $replica->value(q{SELECT COUNT(*) FROM app.fed WHERE note = 'after the error'}), 0, 'and ends the replay';
    like refusal( apply => order_to_apply( $from, insert('later') ) ), qr/twice/, 'which is never begun again';
    return;
}

for my $combination (one_per_flavor) {
    subtest $combination->{name} => sub {
        $cluster = Test::Cluster->new(
            %$combination,
            servers           => 2,
            parallel_workers  => $ENV{MASTERHA_TEST_WORKERS} // 4 * $combination->{gtid},
            semi_sync         => 1,
            semi_sync_timeout => 1,
            options           => {
                slave_net_timeout => 1,
                $combination->{build} eq 'mariadb' ? () : ( slave_checkpoint_period => 10 ),
            },
        );
        ( $master, $replica ) = $cluster->servers;
        %host = map { $_ => host_of( $cluster, $_ ) } qw(db1 db2);
        $_->open for values %host;
        $flavor = $replica->is_mariadb ? 'mariadb' : 'mysql';
        $place  = { workdir => $replica->path('/var/tmp/work'), name => 'app' };

        is node( check_place => mysql_port => $replica->port )->{feeder}, 1, 'this mysqld can use a feeder';
        $master->sql("CREATE TABLE app.$_") for 'fed (note LONGBLOB)', 'plain (note LONGBLOB) ENGINE=MyISAM';
        $cluster->catch_up;

        torn_transaction() if $cluster->can_partition && !$replica->is_mariadb;
        $replica->stop_replica;
        gtid_only() if $cluster->gtid && $replica->build->is_modern;
        varied_events();
        $replica->stop_replica;
        left_out() if $cluster->gtid || $replica->is_mariadb;
        refusals();
        fallback();

        node('clear_place');
        is_deeply [ glob $replica->local_path("$place->{workdir}/*") ], [], 'nothing is left on the host';
        $_->close for values %host;
        $cluster->stop;
    };
}

done_testing;
