#!/usr/bin/env perl
use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../node/lib";
use Test::Files qw(checkout run_program);
use Test::Logs  qw(:all);
use Test::More;

# The node commands on stored logs; t/cluster/node_commands.t replays on real servers.

seed();

sub node {
    my ( $command, %flags ) = @_;
    return run_program(
        q{}, $^X,
        checkout("node/bin/$command"),
        map { defined $flags{$_} ? "--$_=$flags{$_}" : "--$_" } sort keys %flags
    );
}

sub without_files { return shift =~ s/\S*:(\d+)/$1/gr }

for my $command (qw(save_binary_logs apply_diff_relay_logs filter_mysqlbinlog)) {
    is node( $command, version => undef )->{out}, "$command version 1.1.\n", "$command --version";
    my $refused = node( $command, nonsense => 1 );
    is $refused->{exit}, 1, '... refuses an unknown flag';
    like $refused->{err}, qr/Usage:/, '... with its usage';
}

for my $name (qw(mariadb-gtid mysql-5.7.20-position mysql-9.6.0-position)) {
    subtest "$name: three files, cut at any events, join into the master's transactions" => sub {
        my $sample = sample($name);
        my ( $dir, @all ) = ( $sample->{dir}, @{ $sample->{transactions} } );
        splice @all, 0, 3;
        my @events = grep { $_->{type} !~ /Annotate_rows/ } map { @{ $_->{events} } } @all[ 0 .. $#all - 1 ];
        my %status = %{ $sample->{replica} };
        my $target = end_of( $events[ rand @events ] );
        my $latest = at( @status{qw(Master_Log_File Read_Master_Log_Pos)} );
        my %relay  = ( relay_dir => $dir, current_relay_log => 'relay.000002', server_id => 2 );
        my $range  = sub {
            return target_mlf => $_[0]{file},
                target_rmlp   => $_[0]{pos},
                latest_mlf    => $_[1]{file},
                latest_rmlp   => $_[1]{pos};
        };
        my @answers = (
            node( apply_diff_relay_logs => command => 'find', %relay, $range->( $target, $latest ) ),
            node(
                apply_diff_relay_logs => command => 'generate',
                %relay, $range->( start_of( $all[0] ), $target ), diff_file_readtolatest => "$dir/out/1"
            ),
            node(
                apply_diff_relay_logs => command => 'generate',
                %relay, $range->( $target, $latest ), diff_file_readtolatest => "$dir/out/2"
            ),
            node(
                save_binary_logs => command => 'save',
                binlog_dir       => "$dir/none,$dir",
                start_file       => $latest->{file},
                start_pos        => $latest->{pos},
                output_file      => "$dir/out/3"
            ),
        );
        is_deeply [ map { "$_->{exit}$_->{err}" } @answers ], [ (0) x 4 ], 'find, generate and save succeed';

        my $total = "$dir/total_binlog_for_127.0.0.1_3306.0.binlog";
        my $join  = sub {
            unlink $total;
            return node(
                apply_diff_relay_logs => command => 'apply',
                no_apply              => undef,
                target_version        => 8,
                workdir               => $dir,
                apply_files           => join ',',
                map { "$dir/out/$_" } @_
            );
        };
        my $joined = sub { without_files( events_in( slurp($total) ) ) };
        $join->( 1, 2, 3 );
        my $tail =
            { events =>
                [ grep { $_->{start} >= $latest->{pos} || $_->{type} ne 'Annotate_rows' } @{ $all[-1]{events} } ] };
        is $joined->(),
            without_files(
            events_of( $sample->{relay}, @all[ 0 .. $#all - 1 ] ) . events_of( $sample->{binlog}, $tail ) ),
            'all three';
        $join->( 1, 2 );
        is $joined->(), without_files( events_of( $sample->{relay}, @all[ 0 .. $#all - 1 ] ) ),
            'an unfinished end is left out';
        like $join->(3)->{err}, qr/middle of a transaction/, 'a missing start is refused';
        ok !-e $total, '... and leaves no file';
        node(
            apply_diff_relay_logs => command => 'generate',
            %relay, $range->( start_of( $all[-2] ), end_of( $all[-2]{events}[0] ) ),
            diff_file_readtolatest => "$dir/out/half"
        );
        like $join->( 'half', 3 )->{err}, qr/does not continue the transaction/,
            'so are halves of different transactions';

        # The replica's own backlog, from the start of a relay log whose directory only relay-log.info knows.
        spew( "$dir/relay-log.info", "7\n./relay.000002\n4\n" );
        node(
            save_binary_logs => command => 'save',
            relay_log_info   => "$dir/relay-log.info",
            datadir          => $dir,
            start_file       => 'relay.000002',
            start_pos        => 4,
            output_file      => "$dir/out/backlog"
        );
        $join->( 'backlog', 3 );
        is $joined->(),
            without_files(
            events_of( $sample->{relay}, @all[ 0 .. $#all - 1 ] ) . events_of( $sample->{binlog}, $tail ) ),
            'saved relay logs join the tail too';
    };
}

subtest 'refusals' => sub {
    my $sample = sample('mysql-8.4.2-gtid');
    my ( $dir, @all ) = ( $sample->{dir}, @{ $sample->{transactions} } );
    my %save = (
        command     => 'save',
        binlog_dir  => $dir,
        start_file  => 'bin.000001',
        start_pos   => 4,
        output_file => "$dir/out"
    );
    my %find = (
        command           => 'find',
        relay_dir         => $dir,
        current_relay_log => 'relay.000002',
        server_id         => 2,
        latest_mlf        => 'bin.000006',
        latest_rmlp       => 4
    );
    is node( save_binary_logs => %save, command => 'test', start_file => 'bin.000006' )->{exit}, 0, 'test passes';
    is node( save_binary_logs => %save, start_file => 'bin.000006', start_pos => $all[-1]{end} )->{exit}, 10,
        'nothing to save';
    unlink "$dir/bin.000003", "$dir/relay.000002";
    for my $case (
        [ qr/bin.000003, is missing/, save_binary_logs => %save ],
        [
            qr/inside an event/,
            save_binary_logs => %save,
            start_file       => 'bin.000006',
            start_pos        => $all[-1]{start} + 1
        ],
        [ qr/must be 0.54 or later/,    save_binary_logs => %save, manager_version   => '0.53' ],
        [ qr/missing --oldest_version/, save_binary_logs => %save, handle_raw_binlog => 0 ],
        [ qr/not a regular file/,       save_binary_logs => %save, output_file       => $dir ],
        [ qr/--command must be/,        save_binary_logs => %save, command           => 'dance' ],
        [ qr/no binlog other[.]000001/, save_binary_logs => %save, command => 'test',  start_file  => 'other.000001' ],
        [ qr/is not held/, apply_diff_relay_logs => %find, target_mlf => 'bin.000001', target_rmlp => $all[4]{start} ],
        [ qr/missing --target_mlf/, apply_diff_relay_logs => %find ],
        [
            qr/never received bin.000004/,
            apply_diff_relay_logs  => %find,
            command                => 'generate',
            target_mlf             => 'bin.000004',
            target_rmlp            => 4,
            diff_file_readtolatest => "$dir/out"
        ],
        )
    {
        my ( $error, @command ) = @$case;
        my $answer = node(@command);
        like "$answer->{exit} $answer->{err}", qr/\A1 .*$error/, "exit code 1: $error";
    }
    is_deeply [ glob "$dir/out*" ], [], 'none of these leaves a file';
};

subtest filter_mysqlbinlog => sub {
    my $start =
        "DELIMITER /*!*/;\n# at 4\n#260101  9:00:00 server id 1  end_log_pos 126 \tStart: binlog v 4, server v 8.4.2\n";
    my $added = "ROLLBACK/*!*/;\nBINLOG '\nAAAA\n'/*!*/;\n";
    my $query = "# at 126\n#260101  9:00:01 server id 1  end_log_pos 300 \tQuery\nBEGIN\n/*!*/;\n"
        . "INSERT INTO t VALUES ('\0\r\nROLLBACK /* added by mysqlbinlog */;\n')\n/*!*/;\nROLLBACK\n/*!*/;\n";
    my $rows   = "BINLOG '\nBBBB\n'/*!*/;\n";
    my $end    = "DELIMITER ;\n# End of log file\n";
    my $filter = sub {
        run_program( join( q{}, @_ ), $^X, checkout('node/bin/filter_mysqlbinlog') )->{out} =~
            s/^# .* was here.\n/#\n/mgr;
    };
    is $filter->( $start, $added, $query, $end, "ROLLBACK /* added by mysqlbinlog */;\n" ),
        "$start#\n#\n$query$end#\n", "only mysqlbinlog's own go";
    is $filter->( $start, $added, $query, $rows, $rows ), "$start#\n#\n${query}BINLOG '\nAAAA\n'/*!*/;\n$rows$rows",
        'row events get their description';
};

subtest 'purge_relay_logs, with more relay logs than descriptors' => sub {
    my $dir = scratch();
    spew( sprintf( '%s/relay.%06d', $dir, $_ ), 'x' ) for 1 .. 100;
    my $with_stand_in = <<~'PERL';
        use MasterHA::Node::Command::PurgeRelayLogs;
        my ( $dir, $file ) = ( shift, 'relay.000100' );
        *MasterHA::Node::Purge::Replica::connect = sub { bless {} };
        sub relay_log_dir { $dir }
        sub channels      { +{ name => '', relay_file => $file, is_applying => 1 } }
        sub rotate        { $file = 'relay.000101'; unlink map { sprintf '%s/relay.%06d', $dir, $_ } 1 .. 99 }
        sub try_lock      { 1 }
        *$_ = sub { 0 } for qw(unlock purges set_purging is_lock_wanted);
        exit MasterHA::Node::Command::PurgeRelayLogs->run;
        PERL
    my @limited = ( '/bin/sh', '-c', 'ulimit -n 64 && exec "$@"', 'sh' );
    my $run     = run_program( q{}, @limited, $^X, '-I', checkout('node/lib'), '-e', $with_stand_in, $dir );
    is_deeply [ @$run{qw(exit err)} ], [ 0, q{} ], 'succeeds';
    like $run->{out}, qr/purged: 99 of 100/, 'and counts them all';
};

done_testing;
