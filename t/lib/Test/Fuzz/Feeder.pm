package Test::Fuzz::Feeder;
use v5.26;
use warnings;
use experimental 'signatures';

# A replica that garbles, stalls or floods, at the other end of a socket pair from a feeder whose pieces may be damaged.

use MasterHA::Node::Clock qw(now);
use MasterHA::Node::Feed::Feeder;
use POSIX              ();
use Socket             qw(AF_UNIX SHUT_WR SOCK_STREAM);
use Test::Fuzz::Damage qw(damage_bytes gtid_set_bytes noise number write_damaged);
use Test::Logs         qw(at cut end_of sample samples scratch spew start_of);
use Test::Property     qw(chance pick);

my @COMMANDS = (
    "\x0e",
    "\x15" . "\0" x 17,
    map { "\x03$_" } 'SELECT UNIX_TIMESTAMP()',
    q{SHOW VARIABLES LIKE 'SERVER_ID'},
    'SELECT @@GLOBAL.SERVER_UUID',
    'SET @master_binlog_checksum= @@global.binlog_checksum',
    'SELECT @master_binlog_checksum',
    'SET NAMES utf8',
    q{SELECT binlog_gtid_pos('bin.000001',4)},
    q{SHOW VARIABLES LIKE 'rpl_semi_sync_master_enabled'},
    'SELECT @@novelty'
);

# What the replica does with the bytes that it has to send. Only the first two ever let go of the connection.
my %PEERS = (
    reads    => sub ( $socket, $bytes ) { print {$socket} $bytes; shutdown $socket, SHUT_WR; _drain($socket) },
    hangs_up => sub ( $socket, $bytes ) { print {$socket} $bytes; sysread $socket, my $some, 300 },
    stalls   => sub ( $socket, $bytes ) { print {$socket} $bytes; _drain($socket) },
    floods   => sub ( $socket, $bytes ) { 1 while print {$socket} $bytes },
);

# Returns a case for Test::Fuzz.
sub case ($class) {
    my ( $dir, @sources ) = ( scratch(), map { _cut_up( sample($_) ) } sort( samples() ) );
    return sub () { _run( $dir, pick(@sources), pick(@sources) ) };
}

# Two pieces that overlap, from each kind of log.
sub _cut_up ($sample) {
    return map {
        my ( $logs, @all ) = ( $sample->{$_}, grep { $_->{file} le 'bin.000003' } @{ $sample->{transactions} } );
        shift @all while cut( $logs, start_of( $all[0] ), end_of( $all[0] ) )->{problem};    # before the replica began
        +{
            flavor       => $sample->{name} =~ /mariadb/ ? 'mariadb' : 'mysql',
            transactions => \@all,
            pieces       => [
                map { cut( $logs, start_of( $all[ $_->[0] ] ), end_of( $all[ $_->[1] ] ) )->{piece} } [ 0, -4 ],
                [ -6, -1 ]
            ]
        };
    } qw(binlog relay);
}

sub _run ( $dir, $source, $other ) {
    my ( $all, $pieces ) = @$source{qw(transactions pieces)};
    my @files = map { spew( "$dir/$_", $pieces->[$_] ) } keys @$pieces;
    write_damaged( $files[$_], $pieces->[$_], @{ $other->{pieces} } ) for grep { chance(0.3) } keys @files;
    my $feeder = eval {
        MasterHA::Node::Feed::Feeder->new(
            files             => \@files,
            from              => start_of( $all->[ pick( 0, 0, rand @$all ) ] ),
            to                => end_of( $all->[-1] ),
            flavor            => $source->{flavor},
            have              => pick( undef, pick(@$all)->{gtid} ),
            replica_server_id => 2,
            auto_position     => chance(0.9),
            is_placed         => chance(0.5),
        );
    } or return;

    my @talk = ( 'login', map { chance(0.2) ? damage_bytes($_) : $_ } map { pick(@COMMANDS) } 1 .. rand 8 );
    my $peer = pick( ('reads') x 16, qw(hangs_up hangs_up stalls floods) );
    return _serve( $feeder, $peer, _packets( pick(@COMMANDS) ) x 999 ) if $peer eq 'floods';
    return _serve( $feeder, $peer, _packets(@talk) . substr _packets( 'x' x 99 ), 0, rand 99 ) if $peer eq 'stalls';
    my $bytes =
        _packets( @talk, map { chance(0.25) ? damage_bytes($_) : $_ } _request( pick( ($source) x 9, $other ) ) );
    return _serve( $feeder, $peer,
        ( chance(0.1) ? damage_bytes($bytes) : $bytes ) . noise( rand 9 ) x pick( 0, 0, 9999 ) );
}

sub _packets (@payloads) {
    return join q{}, map { pack( 'V', length ) . $_ } @payloads;
}

sub _request ($source) {
    my $transaction = pick( @{ $source->{transactions} } );
    my $position =
        pick( ( start_of($transaction) ) x 3, start_of( pick( @{ $transaction->{events} } ) ), at( 2, number() ) );
    my $dump = pack 'C V v V a*', 0x12, $position->{pos}, 0, 2, $position->{file};
    return $dump if chance(0.5);
    return pack 'C v V V/a Q< V/a', 0x1e, 4, 2, q{}, 4, gtid_set_bytes() if $source->{flavor} eq 'mysql';
    my $state =
        chance(0.02)
        ? join( ',', map { "$_-1-1" } 1 .. pick( 9000, 90_000 ) )
        : pick( $transaction->{gtid}, q{}, '0-1-' . '9' x 400 );
    return "\x03SET \@slave_connect_state='$state'", $dump;
}

sub _serve ( $feeder, $peer, $bytes ) {
    socketpair my $ours, my $theirs, AF_UNIX, SOCK_STREAM, 0 or die "Cannot make a socket pair: $!\n";
    my $pid = fork // die "Cannot fork: $!\n";
    if ( !$pid ) {
        close $ours or POSIX::_exit(1);
        $theirs->autoflush(1);
        $PEERS{$peer}->( $theirs, $bytes );
        POSIX::_exit(0);
    }
    close $theirs or die "Cannot close a socket: $!\n";

    # For one that stalls, every time-out is a thousand times shorter.
    my $pace = $peer eq 'stalls' ? 1000 : 1;
    no warnings 'redefine';    ## no critic (ProhibitNoWarnings)
    local *MasterHA::Node::Feed::Wire::now = sub () { now() * $pace };
    local *MasterHA::Node::Feed::Wire::seconds_left =
        sub ($end) { MasterHA::Node::Clock::seconds_left( $end / $pace ) };
    $feeder->serve( $ours, sub (@) { } );
    kill KILL => $pid;
    return waitpid $pid, 0;
}

sub _drain ($socket) {
    1 while sysread $socket, my $ignored, 1 << 16;
    return;
}

1;
