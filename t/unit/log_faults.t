#!/usr/bin/env perl
use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../node/lib";
use MasterHA::Node::Log::Event qw(:all);
use Test::Logs                 qw(:all);
use Test::More;

# Real logs, with files lost, swapped or rewritten the way that accidents and other servers would.

for my $name (qw(mariadb-position mariadb-gtid mysql-5.7.20-position mysql-8.4.2-gtid)) {
    subtest "$name: lost binlogs"      => sub { lost_binlogs($name) };
    subtest "$name: unreadable logs"   => sub { unreadable_logs($name) };
    subtest "$name: crashed master"    => sub { crashed_master($name) };
    subtest "$name: lost relay logs"   => sub { lost_relay_logs($name) };
    subtest "$name: purged relay logs" => sub { purged_relay_logs($name) };
    subtest "$name: another master"    => sub { another_master($name) };
}

subtest 'a binlog server has no in-use flag' => sub {
    my $sample = sample('mysql-8.0.33-gtid');
    my $log    = slurp("$sample->{dir}/bin.000006");
    vec( $log, 21, 8 ) = 0;
    spew( "$sample->{dir}/bin.000006", $log );
    like cut( $sample->{binlog}, at( 6, 4 ) )->{problem}, qr/lacks its final Rotate or Stop/,
        "a master's would be truncated";
    is cut( { %{ $sample->{binlog} }, copy => 1 }, at( 6, 4 ) )->{problem}, undef, 'a copy is not';
};

subtest 'bad requests' => sub {
    my $logs = sample('mariadb-gtid')->{binlog};
    for my $case (
        [ qr/not a kind of log/,     { kind => 'diary' }, at( 1, 4 ) ],
        [ qr/needs a position/,      $logs,               undef ],
        [ qr/not a binlog position/, $logs,               at( '../bin.000001', 4 ) ],
        [ qr/not a binlog position/, $logs,               at( 1,               'four' ) ],
        [ qr/cannot read backwards/, $logs,               at( 2,               4 ), at( 1, 4 ) ],
        )
    {
        my ( $error, @arguments ) = @$case;
        like eval { cut(@arguments) } // $@, $error, "refused: $error";
    }
};
done_testing;

sub in_files {
    my ( $sample, @numbers ) = @_;
    my %wanted = map { ( "bin.00000$_" => 1 ) } @numbers;
    return grep { $wanted{ $_->{file} } } @{ $sample->{transactions} };
}

sub stops {
    my ( $logs, $from, $expected, $problem, $what ) = @_;
    my $answer = cut( $logs, $from );
    is events_in( $answer->{piece} ), events_of( $logs, @$expected ), "$what: the right transactions";
    $problem ? like $answer->{problem}, $problem, '... and the problem' : is $answer->{problem}, undef,
        '... no problem';
    return $answer;
}

sub rewrite {
    my ( $path, $change ) = @_;
    return spew( $path, MAGIC, $change->( split_events( slurp($path) ) ) );
}

sub lost_binlogs {
    my $sample = sample(shift);
    my ( $logs, $dir ) = @$sample{qw(binlog dir)};
    my @first_two = in_files( $sample, 1, 2 );
    unlink "$dir/bin.000003";
    stops(
        $logs,       at( 1, 4 ),
        \@first_two, qr/bin.000002, offset \d+: the next binlog, bin.000003, is missing/,
        'a hole'
    );
    unlink map { "$dir/bin.00000$_" } 4 .. 6;
    stops( $logs, at( 1, 4 ), \@first_two, qr/bin.000003, is missing: the index file lists it/, 'the newest lost' );

    spew( "$dir/bin.index", "./bin.000001\n./bin.000002\n" );
    is_deeply stops( $logs, at( 1, 4 ), \@first_two, undef, 'a crash while rotating' )->{end}, at( 3, 4 ),
        '... its end';
    stops( $logs, at( 3, 4 ), [], undef, '... seen from a replica that got the Rotate' );
    spew( "$dir/bin.000003", MAGIC );
    ok stops( $logs, at( 3, 4 ), [], undef, 'a crash while writing the header' )->{torn}, '... is a torn end';
    unlink "$dir/bin.index", "$dir/bin.000003";
    stops( $logs, at( 1, 4 ), \@first_two, qr/there is no index file/, 'no index to ask' );

    unlink "$dir/bin.000001";
    stops( $logs, at( 1, 322 ), [], qr/bin.000001:322 is not held \(purged/, 'purged' );
    stops( { %$logs, dirs => ["$dir/none"] }, at( 2, 4 ), [], qr{no binlog bin.000002 in \Q$dir\E/none},
        'wrong place' );
    return;
}

sub unreadable_logs {
    my $sample = sample(shift);
    my ( $logs, $path )     = ( $sample->{binlog}, "$sample->{dir}/bin.000002" );
    my ( $format, @events ) = split_events( slurp($path) );
    my $after_format = 4 + length $format;
    my %event        = ( server_id => 1, checksums => 1 );
    my @before       = in_files( $sample, 1 );

    spew( $path, "\xfdbin", 'x' x 600 );
    stops( $logs, at( 1, 4 ), \@before, qr/bin.000002, offset 0: the log is encrypted/, "MySQL's encryption" );
    spew( $path, MAGIC, $format, build_event( %event, type => START_ENCRYPTION_EVENT, body => 'x' x 17 ), 'x' x 600 );
    stops( $logs, at( 2, 4 ), [], qr/bin.000002, offset $after_format: the log is encrypted/, "MariaDB's encryption" );

    my ( $one, $two ) = in_files( $sample, 2 );
    my $start = substr MAGIC . $format . join( q{}, @events ), 0, $two->{start};
    spew( $path, $start,
        build_event( %event, type => INCIDENT_EVENT, body => "\1\0\0", end_log_pos => $two->{start} + 26 ) );
    stops( $logs, at( 2, 4 ), [$one], qr/bin.000002, offset $two->{start}: Incident event/, 'an incident' );
    return;
}

sub crashed_master {
    my $sample = sample(shift);
    my ( $logs, $dir ) = @$sample{qw(binlog dir)};
    my ($lost) = in_files( $sample, 5 );
    my $log = slurp("$dir/bin.000005");

    vec( $log, 21, 8 ) = IN_USE_FLAG;
    spew( "$dir/bin.000005", substr $log, 0, $lost->{end} - 5 );
    ok stops( $logs, at( 5, 4 ), [ in_files( $sample, 6 ) ], undef, 'left torn, with later files' )->{torn}, '... torn';
    stops( $logs, end_of($lost), [], qr/beyond the end/, 'a replica that got more than the master kept' );

    vec( $log, 21, 8 ) = 0;
    spew( "$dir/bin.000005", substr $log, 0, $lost->{end} - 5 );
    stops( $logs, at( 5, 4 ), [], qr/bin.000005, offset \d+: truncated/, 'torn although it was closed' );

    return if !$lost->{gtid};
    my ($kept) = in_files( $sample, 4 );
    my $stopped = slurp("$dir/bin.000004");
    spew( "$dir/bin.000004", substr $stopped, 0, $kept->{end} );
    is cut( $logs, end_of($kept), at( 5, 4 ) )->{problem}, undef, 'cut back to its last transaction, as recovery does';
    spew( "$dir/bin.000004", $stopped );

    spew( "$dir/bin.000005", substr $log, 0, $lost->{start} );
    stops( $logs, at( 5, 4 ), [], qr/next file counts more transactions/, 'cut back further than recovery would' );
    return;
}

sub lost_relay_logs {
    my ($name) = @_;
    my $sample = sample($name);
    my ( $logs, $dir ) = @$sample{qw(relay dir)};
    my @second = in_files( $sample, 2 );
    my $from   = start_of( $second[0] );
    my $fifth  = slurp("$dir/relay.000005");

    rewrite(
        "$dir/relay.000005",
        sub {
            my %gone = map { $_->{bytes} => 1 } @{ $second[1]{events} };
            grep { !$gone{$_} } @_;
        }
    );
    stops(
        $logs, $from,
        [ $second[0] ],
        qr/relay.000005, offset \d+: .* from bin.000002:$second[1]{start} to bin.000002:$second[1]{end} are missing/,
        'a transaction that nothing says was skipped'
    );

    unlink "$dir/relay.000005";
    stops( $logs, $from, [ $second[0] ], qr/the next relay log, relay.000005, is missing/, 'a hole in the sequence' );

    # After a crash, a replica asks again for what its relay log lacks.
    spew( "$dir/relay.000005", substr $fifth, 0, rindex( $fifth, ( split_events($fifth) )[-1] ) + 10 );
    my $answer = cut( $logs, $from, end_of( $second[-1] ) );
    is events_in( $answer->{piece} ), events_of( $logs, @second ), 'a relay log cut short is fine if nothing is lost';

    unlink grep { !/00000[1-4]\z/ } glob "$dir/relay.*";
    stops( $logs, $from, [ $second[0] ], qr/the next relay log, relay.000005, is missing/, 'the newest lost' );
    return;
}

# Relay log 5 was begun by FLUSH RELAY LOGS, so only number 4 names the master's file.
sub purged_relay_logs {
    my $sample = sample(shift);
    my ( $logs, $dir ) = @$sample{qw(relay dir)};
    my @second = in_files( $sample, 2 );
    unlink map { "$dir/relay.00000$_" } 1 .. 4;
    my $answer = cut( $logs, start_of( $second[1] ), end_of( $second[-1] ) );
    is events_in( $answer->{piece} ), events_of( $logs, @second[ 1 .. $#second ] ), 'a later Rotate tells the name';
    stops( $logs, start_of( $second[0] ),     [], qr/is not held/, 'what was purged' );
    stops( $logs, at( 1, $second[1]{start} ), [], qr/is not held/, 'the same offset in an earlier file' );

    unlink grep { !/000005\z/ } glob "$dir/relay.*";
    $logs->{master_file} = 'bin.000002';
    stops( $logs, start_of( $second[1] ), [], qr/relay.000006, is missing/, 'the status cannot speak for a lost file' );
    rewrite( "$dir/relay.000005", sub { @_[ 0 .. $#_ - 1 ] } );
    stops( $logs, start_of( $second[1] ), [ $second[1] ],                undef, "the replica's status tells the name" );
    stops( { %$logs, master_file => undef }, start_of( $second[1] ), [], qr/nothing says which/, 'nothing does' );
    return;
}

# Relay logs 2 to 7 come again as 8 to 13, from a master with id 7 and the same file names.
sub another_master {
    my $sample = sample(shift);
    my ( $logs, $dir ) = @$sample{qw(relay dir)};
    unlink grep { !/00000[1-7]\z/ } glob "$dir/relay.*";
    for my $number ( 2 .. 7 ) {
        my @events = split_events( slurp("$dir/relay.00000$number") );
        pop @events if $number == 7;
        spew( sprintf( "$dir/relay.%06d", $number + 6 ),
            MAGIC, map { unpack( 'x5 V', $_ ) == 1 ? edit_event( $_, server_id => 7 ) : $_ } @events );
    }
    my @held = in_files( $sample, 1, 2 );
    splice @held, 0, 3;
    stops( $logs, start_of( $held[0] ), \@held, undef, 'the earlier master, when asked for' );
    for my $id ( 7, undef ) {
        my $answer  = cut( { %$logs, master_server_id => $id }, start_of( $held[0] ) );
        my %writers = map { unpack( 'x5 V', $_ ) => 1 } split_events( $answer->{piece} );
        is_deeply [ $answer->{transactions}, $answer->{problem}, keys %writers ], [ scalar @held, undef, 7 ],
            'the later one';
    }
    stops( { %$logs, master_server_id => 8 }, start_of( $held[0] ), [], qr/no events of this master/, 'neither' );
    return;
}
