#!/usr/bin/env perl
use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../node/lib";
use List::Util qw(first sum);
use Test::Logs qw(:all);
use Test::More;

sub error_of {
    my @request = @_;
    return eval { request(@request); 'no error' } // $@;
}

sub received {
    my ( $sample, $read ) = @_;
    my %status = %{ $sample->{replica} };
    return request(
        received => logs => { %{ $sample->{relay} }, master_file => undef },
        read     => $read // at( @status{qw(Master_Log_File Read_Master_Log_Pos)} ),
        executed => at( @status{qw(Relay_Master_Log_File Exec_Master_Log_Pos)} ),
    );
}

subtest check_logs => sub {
    my $sample = sample('mysql-8.4.2-gtid');
    my ( $logs, $dir ) = @$sample{qw(binlog dir)};
    my %expected = ( dir => $dir, newest => 'bin.000006', closed => 0, checksums => 1, written_this_boot => 1 );
    my $mark     = sub () { request( check_logs => logs => $logs )->{newest_mark} };
    like $expected{newest_mark} = $mark->(), qr/\A\d+-\d+\z/, 'the newest file has a mark';
    @expected{qw(oldest oldest_written)} = ( 'bin.000001', unpack 'x4 V', slurp("$dir/bin.000001") );
    is_deeply request( check_logs => logs => $logs ), \%expected, 'a master that is running, or crashed';
    is_deeply request(
        check_logs => logs => { kind => 'binlog', dirs => [ "$dir/none", scratch(), $dir ] },
        file       => 'bin.000002'
        ),
        \%expected, 'the first directory that holds the file counts';
    is request( check_logs => logs => $sample->{relay} )->{newest}, $sample->{replica}{Relay_Log_File}, 'relay logs';

    unlink map { "$dir/bin.00000$_" } 4 .. 6;
    utime 1, 1, "$dir/bin.000003";
    isnt $mark->(), $expected{newest_mark}, 'another file has another';
    is_deeply request( check_logs => logs => $logs ),
        {
        %expected,
        newest            => 'bin.000003',
        newest_mark       => $mark->(),
        closed            => 1,
        checksums         => 0,
        written_this_boot => 0
        },
        'an old, closed log';
    like error_of( check_logs => logs => $logs, file => 'bin.000005' ), qr/bin.000005 is missing/, 'a missing file';
    like error_of( check_logs => logs => { %$logs, stem => 'b' } ),     qr/no binlog b[.][*] in/,  'another name';
    spew( "$dir/bin.1000000", "\xfdbin" );
    like error_of( check_logs => logs => $logs ), qr/bin.1000000, offset 0: the log is encrypted/, 'an encrypted one';
};

for my $name ( samples() ) {
    subtest "$name: received" => sub {
        my $sample = sample($name);
        my ( $dir, @all ) = ( $sample->{dir}, @{ $sample->{transactions} } );
        is_deeply received($sample),
            {
            position => start_of( $all[-1] ),
            torn     => { tables => [ [qw(d t)] ], statements => 0, transactional => $name =~ /mariadb/ ? 1 : undef }
            },
            'the torn transaction is not counted';

        # The relay log as it was after each event of the first binlog.
        unlink grep { !/00000[12]\z/ } glob "$dir/relay.*";
        my $log = slurp("$dir/relay.000002");
        my ( @answers, @expected, %torn );
        for my $transaction ( grep { $_->{file} eq 'bin.000001' } @all[ 3 .. $#all ] ) {
            for my $event ( grep { $_->{type} ne 'Annotate_rows' } @{ $transaction->{events} } ) {
                spew( "$dir/relay.000002", substr $log, 0,
                    index( $log, $event->{relayed} ) + length $event->{relayed} );
                my $answer   = received( $sample, end_of($event) );
                my $is_whole = $event->{end} == $transaction->{end};
                push @answers, [ $answer->{position}{pos}, !$answer->{torn} ];
                push @expected, [ $transaction->{ $is_whole ? 'end' : 'start' }, $is_whole ];
                $torn{rows} //= $answer->{torn} if $torn{'(d.m)'} && $event->{type} =~ /rows/;
                $torn{$_} = $answer->{torn} // $torn{$_} for grep { $event->{info} =~ /\Q$_/ } 'RAND()', '(d.m)';
            }
        }
        is_deeply \@answers,              \@expected,    'wherever the log ends';
        is_deeply $torn{rows}{tables},    [ [qw(d m)] ], 'a torn row write names its table';
        is_deeply $torn{'(d.m)'}{tables}, [],            '... once rows have arrived';
        is $torn{'(d.m)'}{transactional}, 0, '... and MariaDB says that it is not transactional' if $name =~ /mariadb/;
        is $torn{'RAND()'}{statements},   1, 'a torn statement is counted';
    };

    subtest "$name: list_transactions" => sub {
        my $sample = sample($name);
        my ( $logs, @all ) = ( $sample->{binlog}, @{ $sample->{transactions} } );
        my $answer = request( list_transactions => logs => $logs, from => at( 1, 4 ), limit => 1000 );
        is_deeply [ map { [ @$_{qw(position gtid server_id time)} ] } @{ $answer->{list} } ],
            [ map { [ start_of($_), $_->{gtid}, 1, unpack 'V', $_->{events}[0]{bytes} ] } @all ], 'each is listed';
        my @summaries = map { $_->{summary} } @{ $answer->{list} };
        is_deeply [ @summaries[ 0 .. 4 ] ],
            [ 'CREATE DATABASE d', 'CREATE TABLE d.t', 'CREATE TABLE d.m', 'd.t', 'd.m' ],
            'with its tables or first words';
        ok scalar( grep { $_ eq 'CREATE TABLE d.packed' } @summaries ), '... compressed or not' if $name !~ /5[.]7/;
        unlike "@summaries", qr/secret|zzz|'/, '... and no values';

        return if !$all[0]{gtid};
        my $kept    = first { $all[$_]{file} eq 'bin.000003' } keys @all;
        my $without = join ',', map { $_->{gtid} } $name =~ /mariadb/ ? $all[$kept] : @all[ 0 .. $kept ];
        unlink map { "$sample->{dir}/bin.00000$_" } 1, 2;
        $answer = request( list_transactions => logs => $logs, without => $without, limit => 2 );
        is events_in( $answer->{piece} ), events_of( $logs, @all[ $kept + 1 .. $#all ] ),
            'those outside a GTID set are saved';
        is_deeply [ scalar @{ $answer->{list} }, @$answer{qw(transactions problem)} ], [ 2, $#all - $kept, undef ],
            '... and the first few listed';
        unlink "$sample->{dir}/bin.000003";
        like request( list_transactions => logs => $logs, without => $without )->{problem},
            qr/bin.000004, offset 4: .* purged, and held \Q$all[ $kept + 1 ]{gtid}\E\z/, 'a purged one is a problem';
    };
}

subtest 'a MariaDB history that forked' => sub {
    my $sample = sample('mariadb-gtid');
    my @all    = @{ $sample->{transactions} };
    my $answer =
        request( list_transactions => logs => $sample->{binlog}, without => "$all[-3]{gtid},0-2-500", limit => 9 );
    is_deeply [ map { $_->{gtid} } @{ $answer->{list} } ], [ map { $_->{gtid} } @all[ -2, -1 ] ],
        'shows against a binlog state';
};

subtest measure => sub {
    my $sample = sample('mysql-8.0.33-position');
    my @all    = @{ $sample->{transactions} };
    my %range  = ( from => start_of( $all[4] ), to => end_of( $all[-2] ) );
    my $bytes  = sum( map { -s "$sample->{dir}/bin.00000$_" } 1 .. 5 ) - $range{from}{pos} + $range{to}{pos};
    is request( measure => logs => $sample->{binlog}, %range )->{bytes}, $bytes, 'binlogs, across rotations';
    my $relayed = request( measure => logs => $sample->{relay}, %range )->{bytes};
    ok $relayed >= $bytes && $relayed < $bytes + 400 * 15, 'relay logs, give or take their own headers';
    is request( measure => logs => $sample->{relay}, %range, to => end_of( $all[4] ) )->{bytes},
        $all[4]{end} - $all[4]{start}, 'within a file';
    unlink "$sample->{dir}/bin.000001", "$sample->{dir}/relay.000002";
    like error_of( measure => logs => $sample->{$_}, %range ), qr/is not held/, "purged $_" for qw(binlog relay);
};

subtest 'pin and unpin' => sub {
    my $sample = sample('mariadb-position');
    my ( $logs, $dir ) = @$sample{qw(relay dir)};
    my $from   = start_of( $sample->{transactions}[3] );
    my $before = cut( $logs, $from );
    my @files  = glob "$dir/*";

    spew( "$dir/relay.000001.masterha-app", 'left by a pin that was killed' );
    is_deeply request( pin => logs => $logs, tag => $_ ), { pinned => 1 }, "pinned as $_" for qw(app other);
    is_deeply cut( $logs, $from ), $before, 'the links are not taken for live files';
    is_deeply request( unpin => logs => $logs, tag => 'other' ), {}, 'one pin is removed';

    unlink grep { /relay/ } @files;
    spew( "$dir/relay.000099", 'a later stream' );
    is_deeply request( pin => logs => $logs, tag => 'app' ), { pinned => 1 }, 'pinning again';
    is_deeply cut( { %$logs, pin => 'app' }, $from ), $before, '... changes nothing, and the pin outlives the files';
    request( unpin => logs => $logs, tag => 'app' ) for 1, 2;
    is_deeply [ glob "$dir/relay*" ], ["$dir/relay.000099"], 'unpin removes the links and nothing else';

    mkdir "$dir/relay.000100";
    like request( pin => logs => $logs, tag => 'app' )->{why}, qr/cannot link .*relay.000100/,
        'a file that cannot be linked';
    is_deeply [ glob "$dir/*masterha*" ], [], '... leaves no pin at all';
    like request( pin => logs => $logs, tag => '../app' )->{why}, qr/without slashes/, 'a tag is not a path';
};

done_testing;
