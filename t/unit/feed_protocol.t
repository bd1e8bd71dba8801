#!/usr/bin/perl
use v5.26;
use warnings;

use File::Temp qw(tempfile);
use FindBin;
use lib "$FindBin::Bin/../../node/lib";
use Socket qw(AF_UNIX SHUT_WR SOCK_STREAM);
use Test::More;

use MasterHA::Node::Feed::Feeder;
use MasterHA::Node::Feed::Handshake qw(await_dump_request);
use MasterHA::Node::Feed::Wire;
use MasterHA::Node::Log::Event qw(:all);

my $FULL   = 0xFF_FFFF;
my $UUID   = '3e11fa47-71ca-11e1-9e33-c80aa9429562';
my %MASTER = ( version => '8.4.2', server_id => 7, server_uuid => $UUID, gtid_mode => 'ON', checksums => 1 );

# Each as [ sequence number, payload ].
sub packets_in {
    my ($fh) = @_;
    my @packets;
    while ( read $fh, my $header, 4 ) {
        read $fh, my $payload, unpack( 'V', $header ) & $FULL;
        push @packets, [ unpack( 'V', $header ) >> 24, $payload ];
    }
    return @packets;
}

# Logs in and sends the commands. Returns the request (or the error), the unknown queries and the answers.
sub converse {
    my (@commands) = @_;
    socketpair my $ours, my $theirs, AF_UNIX, SOCK_STREAM, 0 or die $!;
    syswrite $theirs, pack( 'V', length ) . $_ for 'login', @commands;
    shutdown $theirs, SHUT_WR;
    my ( $wire, @unknown ) = MasterHA::Node::Feed::Wire->new($ours);
    my $request = eval {
        await_dump_request( $wire, \%MASTER, sub { push @unknown, @_ } );
    } // $@;
    $wire->flush;
    close $ours or die $!;
    my ( undef, undef, @answers ) = map { $_->[1] } packets_in($theirs);
    return $request, \@unknown, @answers;
}

sub gtid_request {
    my ($encoded) = @_;
    return ( converse( pack 'C v V V/a Q< V/a', 0x1E, 4, 9, q{}, 4, $encoded ) )[0];
}

subtest 'a large payload is split' => sub {
    my %expected = (
        $FULL - 1 => [ $FULL - 1 ],
        $FULL     => [ $FULL, 0 ],
        $FULL + 1 => [ $FULL, 1 ],
        2 * $FULL => [ $FULL, $FULL, 0 ],
    );
    for my $length ( sort keys %expected ) {
        my $fh      = tempfile();
        my $payload = substr '0123456' x ( $length / 7 + 1 ), 0, $length;
        my $wire    = MasterHA::Node::Feed::Wire->new($fh);
        $wire->begin($length);
        $wire->send_part($_) for unpack '(a1000003)*', $payload;
        $wire->send('next');
        $wire->flush;
        seek $fh, 0, 0;
        my @packets = packets_in($fh);
        is_deeply [ map { length $_->[1] } @packets ], [ @{ $expected{$length} }, 4 ], "$length bytes";
        is_deeply [ map { $_->[0] } @packets ],        [ 0 .. $#packets ],             'in sequence';
        ok join( q{}, map { $_->[1] } @packets ) eq "${payload}next", 'unchanged';
    }
};

subtest 'the conversation' => sub {
    my ( $request, $unknown, @answers ) =
        converse( "\x03SELECT \@\@GLOBAL.GTID_MODE", pack 'C V v V a*', 0x12, 120, 0, 9, 'bin.000003' );
    is $answers[3], "\2ON", 'a known query gets its value';
    is_deeply $request, { server_id => 9, position => { file => 'bin.000003', pos => 120 } }, 'a request by position';

    my @queries = ( 'SELECT @@global.rpl_semi_sync_source_enabled', 'SELECT @@novelty', 'DROP TABLE t' );
    ( $request, $unknown, @answers ) = converse( ( map { "\x03$_" } @queries ), "\x16" );
    is_deeply [ map { unpack 'x v' } @answers ], [ 1193, 1193, 1235, 1047 ], 'what we do not know gets an error';
    is_deeply $unknown,                          [ @queries[ 1, 2 ] ],       'and is noted, but for semi-sync';
    is $request, MasterHA::Node::Feed::Wire::HUNG_UP, 'a replica may hang up';

    like( ( converse("\x12\0") )[0], qr/malformed/, 'a short request is refused' );
};

subtest 'what only other servers ask' => sub {
    my ( undef, $unknown, @answers ) =
        converse( map { "\x03$_" } q{SHOW VARIABLES LIKE 'SERVER_UUID'}, 'SET skip_replication=1' );
    is $answers[4],                   pack( '(C/a)2', server_uuid => $UUID ), 'MySQL 5.6 is told the UUID';
    is unpack( 'x v', $answers[-1] ), 1193, 'MariaDB gets the error on which it filters skipped events itself';
    is_deeply $unknown, [], 'and neither is a surprise';
};

# A feeder that holds one transaction of MySQL 5.5, and that transaction's events.
sub old_feeder {
    my (%order) = @_;
    my %common  = ( server_id => 7, time => 1 );
    my $format  = build_event(
        %common,
        type => FORMAT_DESCRIPTION_EVENT,
        body => pack( 'v Z50 V C x14 C x12', 4, '5.5.62-log', 0, 19, 84 )
    );
    my ( $from, $to ) = map { +{ file => 'bin.000003', pos => 1000 } } 1, 2;
    my @events = map {
        my ( $type, $body ) = @$_;
        build_event( %common, type => $type, body => $body, end_log_pos => $to->{pos} += HEADER_LENGTH + length $body );
    } ( map { [ QUERY_EVENT, "\0" x 14 . $_ ] } 'BEGIN', 'DELETE FROM t' ), [ XID_EVENT, "\0" x 8 ];
    my ( $piece, $path ) = tempfile( UNLINK => 1 );
    syswrite $piece, join q{}, MAGIC, $format, rotate_event( $from, 7, 0 ), @events;
    return MasterHA::Node::Feed::Feeder->new( files => [$path], from => $from, to => $to, flavor => 'mysql', %order ),
        @events;
}

# All the payloads that it sends to a replica that logs in, sends the commands and hangs up.
sub served_by {
    my ( $feeder, @commands ) = @_;
    socketpair my $ours, my $theirs, AF_UNIX, SOCK_STREAM, 0 or die $!;
    syswrite $theirs, pack( 'V', length ) . $_ for 'login', @commands;
    shutdown $theirs, SHUT_WR;
    $feeder->serve( $ours, sub { fail("@_") } );
    close $ours or die $!;
    return map { $_->[1] } packets_in($theirs);
}

subtest 'MySQL 5.5 gets no checksum' => sub {
    my ( $feeder, @events ) = old_feeder();
    my @packets =
        served_by( $feeder, "\x03SELECT \@master_binlog_checksum", pack 'C V v V a*', 0x12, 1000, 0, 9, 'bin.000003' );
    my ( $rotate, undef, @sent ) =
        grep { vec( $_, 4, 8 ) != HEARTBEAT_EVENT } map { substr $_, 1 } @packets[ 7 .. $#packets ];
    is $packets[5], "\4NONE", 'a newer replica is told so';
    like $rotate, qr/bin[.]000003\z/, 'the first Rotate ends with the name';
    is_deeply \@sent, \@events, 'the transaction follows';
};

subtest 'a first transaction that takes long to check, asked for by GTID' => sub {
    my ( $feeder, @events ) = old_feeder( auto_position => 1 );
    my $next_stretch = MasterHA::Node::Log::Walker->can('next_stretch');
    no warnings 'once';    ## no critic (ProhibitNoWarnings)
    local *MasterHA::Node::Log::Walker::Pieces::next_stretch = sub {
        sleep 10;          # until the heartbeat's timer interrupts it
        goto &$next_stretch;
    };
    my ( undef, undef, @sent ) =
        map { substr $_, 1 } served_by( $feeder, pack 'C v V V/a Q< V/a', 0x1E, 4, 9, q{}, 4, pack 'Q<', 0 );
    is_deeply [ map { vec $_, 4, 8 } splice @sent, 0, 5 ],
        [ ( ROTATE_EVENT, FORMAT_DESCRIPTION_EVENT ) x 2, HEARTBEAT_EVENT ],
        'the replica is told where it is before any heartbeat';
    is_deeply [ grep { vec( $_, 4, 8 ) != HEARTBEAT_EVENT } @sent ], \@events, 'the transaction follows';
};

subtest 'a request by GTID' => sub {
    my $uuid = pack 'H*', $UUID =~ tr/-//dr;
    is gtid_request( pack 'Q< a16 Q<*', 1, $uuid, 2, 1, 6, 9, 10 )->{gtids}->text, "$UUID:1-5:9", 'plain';
    is gtid_request( pack 'Q<', 0 )->{gtids}->text, q{}, 'empty';
    my $tagged = pack 'Q< a16 C Q<3 a16 C a3 Q<3', 1 << 56 | 2 << 8 | 1, $uuid, 0, 1, 1, 3, $uuid, 6, 'tag', 1, 4, 5;
    is gtid_request($tagged)->{gtids}->text, "$UUID:1-2,$UUID:tag:4", 'with tags';
    like gtid_request( pack 'Q< a16 Q<', 1 << 40, $uuid, 0 ), qr/malformed/, 'cut short';
};

done_testing;
