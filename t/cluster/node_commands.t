#!/usr/bin/env perl
use v5.26;
use warnings;

use File::Basename qw(dirname);
use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../node/lib";
use Test::Cluster;
use Test::Logs qw(sample samples scratch);
use Test::More;

# A rescue by hand, in MHA's three steps: the replica's own backlog, another replica's relay logs, the master's binlog.

for my $combination (one_per_flavor) {
    subtest $combination->{name} => sub { rescue( Test::Cluster->new( %$combination, log_slave_updates => 0 ) ) };
    subtest "$combination->{name}: a saved file replays by hand" => sub { replay_by_hand($combination) };
}
done_testing;

sub node {
    my ( $server, $command, %flags ) = @_;
    $flags{client_bindir} = dirname( $server->build->program('mysqlbinlog') );
    return $server->run( "$FindBin::RealBin/../../node/bin/$command", map { "--$_=$flags{$_}" } sort keys %flags );
}

sub exits {
    my ( $process, $code, $what ) = @_;
    return is( $process->exit, $code, $what ) || diag $process->stdout, $process->stderr;
}

# The stored logs hold every kind of transaction, and a checksum setting that changes.
sub replay_by_hand {
    my ($combination) = @_;
    my $cluster       = Test::Cluster->new( %$combination, servers => 1, options => { local_infile => 1 } );
    my $server        = $cluster->server('db1');
    my $mode          = $combination->{gtid} ? 'gtid' : 'position';
    my $sample        = sample( grep { /\A\Q$combination->{build}\E.*-$mode\z/ } samples() );
    my $dir           = scratch();
    $server->sql('SET GLOBAL gtid_strict_mode = 0') if $server->is_mariadb;

    my @save = (
        '--command=save',          "--binlog_dir=$sample->{dir}",
        '--start_file=bin.000001', '--start_pos=4',
        "--output_file=$dir/saved"
    );
    exits $cluster->run( 'save_binary_logs', @save, { conf => 0 } ), 0, 'saved';
    my $pipeline =
        '"$1" --no-defaults --local-load="$3" "$3/saved" | "$2" --no-defaults --binary-mode --skip-comments --local-infile=1 -uroot -S "$4"';
    my @programs = map { $server->build->program($_) } qw(mysqlbinlog mysql);
    exits $cluster->run(
        '/bin/sh', '-c', $pipeline, 'sh', @programs, $dir,
        $server->local_path( $server->socket ),
        { conf => 0 }
        ),
        0, 'replayed';
    is $server->value(q{SELECT COUNT(*) FROM d.t WHERE v = 'tear always'}), 1, '... to the last transaction';
    return;
}

sub fall_behind {
    my ( $cluster, $name ) = @_;
    $cluster->ledger->write(3);
    return $cluster->tear_relay_log($name) if $cluster->can_partition;
    $cluster->server($name)->wait_until_received( $cluster->server('db1') );
    return $cluster->hold($name);
}

sub rescue {
    my ($cluster) = @_;
    my ( $master, $latest, $behind ) = map { $cluster->server($_) } qw(db1 db2 db3);
    $cluster->catch_up;
    $_->stop_sql_thread for $latest, $behind;
    fall_behind( $cluster, 'db3' );
    $master->sql($_)
        for 'CREATE TABLE app.more (v BLOB)', q{INSERT INTO app.more VALUES ('a\0b\r\n')}, 'FLUSH BINARY LOGS';
    fall_behind( $cluster, 'db2' );
    $master->sql('SET GLOBAL binlog_checksum = NONE');
    $cluster->ledger->write(3);
    my $end = $master->binlog_position;
    $master->crash;
    $cluster->heal if $cluster->can_partition;    # on loopback it would start the IO threads
    $_->stop_io_thread for $latest, $behind;

    my ( $ahead, $status ) = map { $_->replica_status } $latest, $behind;
    my %file  = map { $_ => $behind->path("/var/tmp/rescue/$_") } qw(backlog difference tail);
    my %login = (
        target_version => $behind->value('SELECT VERSION()'),
        slave_host     => $behind->hostname,
        slave_port     => $behind->port,
        slave_user     => 'mha',
        slave_pass     => $cluster->password('mha') =~ s/([\\ "#&;\$,])/\\$1/gr,
        workdir        => $behind->path('/var/tmp/rescue'),
    );
    my %relay = ( relay_dir => $latest->datadir, current_relay_log => $ahead->{Relay_Log_File} );
    my %ssh   = (
        scp_host    => $behind->hostname,
        scp_port    => $behind->ssh_port,
        scp_user    => $cluster->ssh->user,
        ssh_options => $cluster->ssh->options
    );
    my %range = (
        server_id   => $latest->id,
        target_mlf  => $status->{Master_Log_File},
        target_rmlp => $status->{Read_Master_Log_Pos},
        latest_mlf  => $ahead->{Master_Log_File},
        latest_rmlp => $ahead->{Read_Master_Log_Pos},
    );

    my %test = ( command => 'test', %login, %relay, %ssh );
    exits node( $latest, apply_diff_relay_logs => %test ), 0, 'test';
    exits node( $latest, apply_diff_relay_logs => %test, slave_pass => 'wrong' ), 1, '... fails on a wrong password';
    exits node(
        $latest,
        apply_diff_relay_logs => %test,
        slave_user            => 'repl',
        slave_pass            => $cluster->password('repl') =~ s/\\/\\\\/gr
        ),
        1,
        '... and for an account that cannot write';

    exits node(
        $behind, save_binary_logs => command => 'save',
        binlog_dir  => $behind->datadir,
        start_file  => $status->{Relay_Log_File},
        start_pos   => $status->{Relay_Log_Pos},
        output_file => $file{backlog}
        ),
        0, "the replica's backlog is saved";
    exits node( $latest, apply_diff_relay_logs => command => 'find', %relay, %range ), 0,
        'the other replica has the rest';
    exits node(
        $latest, apply_diff_relay_logs => command => 'generate_and_send',
        %relay,  %range, %ssh, diff_file_readtolatest => $file{difference}
        ),
        0, '... and sends it';

    my %save = ( command => 'save', binlog_dir => $master->datadir, output_file => $master->path('/var/tmp/tail') );
    exits node( $master, save_binary_logs => %save, start_file => $end->{file}, start_pos => $end->{position} ), 10,
        'nothing follows the end of the binlog';
    exits node(
        $master,
        save_binary_logs => %save,
        start_file       => $range{latest_mlf},
        start_pos        => $range{latest_rmlp}
        ),
        0, 'the tail is saved';
    Test::Cluster::spew( $behind->local_path( $file{tail} ),
        Test::Cluster::slurp( $master->local_path( $save{output_file} ) ), '600' );
    is sprintf( '%o', ( stat $behind->local_path( $file{$_} ) )[2] & oct 777 ), 600, "the $_ is private"
        for qw(backlog difference);

    $behind->sql('SET GLOBAL super_read_only = 1') if !$behind->is_mariadb;
    my %apply = ( command => 'apply', %login );
    exits node( $behind, apply_diff_relay_logs => %apply, apply_files => "$file{backlog},$file{tail}" ), 1,
        'files that do not join are refused'
        if $cluster->can_partition;
    is $cluster->ledger->verdict('db3')->{lost}, $cluster->ledger->acknowledged,
        'so far the replica has none of the writes';

    exits node( $behind, apply_diff_relay_logs => %apply, apply_files => join ',', @file{qw(backlog difference tail)} ),
        0, 'the three files are replayed';
    is_deeply [ @{ $cluster->ledger->verdict('db3') }{qw(lost duplicated partial)} ], [ 0, 0, 0 ],
        '... with every write once';
    is $behind->value('SELECT v FROM app.more'),   "a\0b\r\n", '... and binary data unchanged';
    is $behind->value('SELECT @@super_read_only'), 1, '... and super_read_only back on' if !$behind->is_mariadb;

    # The other replica gets the new table by hand, so that the replay of its backlog clashes with it.
    $latest->sql_unlogged('CREATE TABLE app.more (v BLOB)');
    my $own  = $latest->path('/var/tmp/own.sql');
    my %text = ( handle_raw_binlog => 0, oldest_version => 5.7 );
    exits node(
        $latest, save_binary_logs => command => 'save',
        %text,
        binlog_dir  => $latest->datadir,
        start_file  => $ahead->{Relay_Log_File},
        start_pos   => $ahead->{Relay_Log_Pos},
        output_file => $own
        ),
        0, 'a backlog is saved as text';
    delete $text{oldest_version};
    my $clash = node(
        $latest,
        apply_diff_relay_logs => %apply,
        %text,
        slave_host  => $latest->hostname,
        slave_port  => $latest->port,
        apply_files => $own
    );
    exits $clash, 22, 'a replay that fails has its own exit code';
    like $clash->stderr, qr/ERROR 1050/, "... and the server's error";
    cmp_ok $latest->value('SELECT COUNT(*) FROM app.ledger'), '>=', 9,
        '... after the row events before it were replayed';
    return;
}
