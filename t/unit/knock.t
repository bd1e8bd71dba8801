#!/usr/bin/env perl
use v5.26;
use warnings;
use FindBin;
use lib "$FindBin::Bin/../../node/lib";

use IO::Socket::IP;
use Test::More;

use MasterHA::Node::Clock        qw(wait_until);
use MasterHA::Node::Probe::Knock qw(knock knock_all);
use MasterHA::Node::Probe::Write;

sub packet {
    my ( $sequence, $payload ) = @_;
    return pack( 'V', length($payload) | $sequence << 24 ) . $payload;
}
my $greeting = packet( 0, "\x0a8.4.2\0" . "\1" x 43 . "\0caching_sha2_password\0" );

# Starts a knock at a listener of ours, and returns it with the server's end of the connection.
sub knock_at {
    my ( $address, $timeout ) = @_;
    my $listener = IO::Socket::IP->new( LocalHost => $address, Listen => 1 ) or return;
    my $knock =
        MasterHA::Node::Probe::Knock->start( host => $address, port => $listener->sockport, timeout => $timeout // 20 );
    return ( $knock, scalar $listener->accept );
}

sub reply_from {
    my ( $knock, $peer ) = @_;
    $peer->blocking(0);
    return wait_until( 10, sub { $knock->is_ready; sysread $peer, my $bytes, 999; $bytes } );
}

for my $address ( '127.0.0.1', '::1' ) {
    subtest "a handshake on $address" => sub {
        my ( $knock, $peer ) = knock_at($address) or plan skip_all => "no $address";
        ok !$knock->is_ready, 'waits for the greeting without blocking';
        syswrite $peer, substr $greeting, 0, 9;
        ok !$knock->is_ready, 'and for the rest of it';
        syswrite $peer, substr $greeting, 9;
        like reply_from( $knock, $peer ), qr/\A...\x01.{32}masterha_knock\0\0caching_sha2_password\0\z/s, 'logs in';
        syswrite $peer, packet( 2, "\xfemysql_native_password\0salt" );
        is reply_from( $knock, $peer ), packet( 3, '' ), 'follows a change of plugin';
        syswrite $peer, packet( 4, "\xff\x15\x04#28000Access denied" );
        is_deeply $knock->answer,
            { answer => 'alive', detail => 'greeting from 8.4.2', refused => 0, connected => 1, timed_out => 0 },
            'alive';
    };
}

for my $case (
    [ 'an error packet',          packet( 0, "\xff\x10\x04Too many\e" ), alive   => qr/\Aerror 1040: Too many\?\z/ ],
    [ 'a greeting, then nothing', $greeting,                             alive   => qr/greeting/ ],
    [ 'another protocol',         "SSH-2.0-OpenSSH\r\n",                 unknown => qr/not as MySQL/ ],
    [ 'a close',                  '',                                    dead    => qr/closed without a greeting/ ],
    )
{
    my ( $name, $bytes, $answer, $detail ) = @$case;
    my ( $knock, $peer ) = knock_at('127.0.0.1');
    syswrite $peer, $bytes;
    $peer->close;
    is $knock->answer->{answer}, $answer, "$name is $answer";
    like $knock->answer->{detail}, $detail, 'and says why';
}

{
    my ( $knock, $peer ) = knock_at( '127.0.0.1', 0.05 );
    syswrite $peer, $greeting;
    wait_until( 10, sub { MasterHA::Node::Clock::now() > $knock->deadline } );
    is $knock->answer->{answer}, 'alive', 'a greeting counts although we look late';
}

my $silent  = IO::Socket::IP->new( LocalHost => '127.0.0.1', Listen => 1 );
my $closed  = IO::Socket::IP->new( LocalHost => '127.0.0.1', Proto  => 'tcp' );
my @answers = knock_all(
    ( map { +{ host => '127.0.0.1', port => $_->sockport, timeout => 0.2 } } $silent, $closed ),
    { host => 'x' x 70, port => $closed->sockport, timeout => 10 },    # too long to be sent to a name server
);
is_deeply [ map { join ' ', $_->@{qw(answer refused timed_out)} } @answers ], [ 'dead 0 1', 'dead 1 0', 'unknown 0 0' ],
    'silence, a refusal and a bad name, in the order asked';
is knock( host => 'localhost', port => $closed->sockport, timeout => 10 )->{refused}, 1, 'a name is looked up';

ok !eval { knock( host => '127.0.0.1', port => $closed->sockport, timeout => 1, %$_ ) }, "@{[ %$_ ]} is refused"
    for { port => 70_000 }
, { timeout => 0 }, { host => '' };

local $ENV{PATH} = '/nonexistent';
is MasterHA::Node::Probe::Write::try_write( host => '127.0.0.1', port => $closed->sockport, timeout => 1 )->{outcome},
    'failed', 'without a client, a write has failed and not stalled';

done_testing;
