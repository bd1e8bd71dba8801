package MasterHA::Node::Feed::Handshake;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use MasterHA::Node::Gtid qw(gtid_set);
use MasterHA::Node::Gtid::MySQL;

our @EXPORT_OK = qw(await_dump_request);

use constant {
    PACKET_SECONDS => 30,

    # A replica sends about fifteen. The answers to this many fit the socket's buffer, so no write waits for the peer.
    MOST_COMMANDS => 60,

    # Of MariaDB's GTID position: some thousands of domains, each of which takes over a kilobyte here.
    LONGEST_STATE => 128 << 10,

    # LONG_PASSWORD, LONG_FLAG, PROTOCOL_41, TRANSACTIONS, SECURE_CONNECTION, PLUGIN_AUTH: no TLS, no compression.
    CAPABILITIES => 0x1 | 0x4 | 0x200 | 0x2000 | 0x8000 | 0x8_0000,

    COM_QUIT             => 0x01,
    COM_QUERY            => 0x03,
    COM_PING             => 0x0E,
    COM_BINLOG_DUMP      => 0x12,
    COM_REGISTER_SLAVE   => 0x15,
    COM_BINLOG_DUMP_GTID => 0x1E,

    ER_UNKNOWN_COM_ERROR       => 1047,
    ER_UNKNOWN_SYSTEM_VARIABLE => 1193,
    ER_NOT_SUPPORTED_YET       => 1235,
};

# Plays $master ({ version, server_id, server_uuid, gtid_mode, checksums }) until the replica asks for events. Returns
# { server_id, position } or { server_id, gtids }, or undef if it leaves. $on_unknown hears of queries that we refuse.
sub await_dump_request ( $wire, $master, $on_unknown ) {
    _log_in( $wire, $master );
    my $state;    # MariaDB names its GTIDs beforehand
    for ( 1 .. MOST_COMMANDS ) {
        my ( $command, $body ) = unpack 'C a*', $wire->receive(PACKET_SECONDS);
        return undef                              if !$command || $command == COM_QUIT;
        return _position_request( $body, $state ) if $command == COM_BINLOG_DUMP;
        return _gtid_request($body)               if $command == COM_BINLOG_DUMP_GTID;

        $state = $1 if $command == COM_QUERY && $body =~ /\ASET \@slave_connect_state='([^']*)'/;
        if    ( $command == COM_QUERY ) { _answer( $wire, $master, $body, $on_unknown ) }
        elsif ( $command == COM_REGISTER_SLAVE || $command == COM_PING ) { $wire->send_ok }
        else { $wire->send_error( ER_UNKNOWN_COM_ERROR, 'Unknown command' ) }
    }
    die "the peer has sent ${\MOST_COMMANDS} commands and has not asked for events, so it is no replica\n";
}

# Every client takes an OK to this greeting, whichever plugin its account has. The peer's uid is the guard.
sub _log_in ( $wire, $master ) {
    my $version  = $master->{version} =~ /MariaDB/ ? "5.5.5-$master->{version}" : $master->{version};
    my $scramble = join q{}, map { chr 33 + rand 94 } 1 .. 20;
    my @head     = ( 10, $version, $$, substr $scramble, 0, 8 );
    my @features = ( CAPABILITIES & 0xFFFF, 33, 2, CAPABILITIES >> 16, 21 );
    $wire->send(
        pack 'C Z* V a8 x v C v v C x10 Z* Z*',
        @head, @features, substr( $scramble, 8 ),
        'mysql_native_password'
    );
    $wire->receive(PACKET_SECONDS);
    $wire->send_ok;
    return;
}

sub _answer ( $wire, $master, $query, $on_unknown ) {
    my %values = (
        'unix_timestamp()'        => time,
        '@@global.server_id'      => $master->{server_id},
        '@@global.server_uuid'    => $master->{server_uuid},
        '@@global.gtid_mode'      => $master->{gtid_mode},
        '@@global.gtid_domain_id' => 0,
        map { ( "\@${_}_binlog_checksum" => $master->{checksums} ? 'CRC32' : 'NONE' ) } qw(master source),
    );
    my @variables = qw(Variable_name Value);
    local $_ = lc $query;
    my ($selected) = /\Aselect (.*)/s;
    my ($shown)    = /\Ashow (?:global )?variables like '(server_id|server_uuid)'/;

    return $wire->send_ok if /\Aset (?:\@\w|names )/;
    return $wire->send_rows( ['value'],   [ $values{$selected} ] )          if $selected && exists $values{$selected};
    return $wire->send_rows( ['value'],   [undef] )                         if /\Aselect binlog_gtid_pos\(/;
    return $wire->send_rows( \@variables, [ $shown => $master->{$shown} ] ) if $shown;

    # On this error, MariaDB filters the events that are marked for skipping itself.
    return $wire->send_error( ER_UNKNOWN_SYSTEM_VARIABLE, 'Unknown system variable' ) if /\Aset skip_replication\b/;

    # These answers make a semi-sync replica carry on asynchronously.
    return $wire->send_rows( \@variables ) if /\Ashow (?:global )?variables like 'rpl_semi_sync/;
    $on_unknown->($query)                  if !/rpl_semi_sync/;
    return $wire->send_error( ER_UNKNOWN_SYSTEM_VARIABLE, 'Unknown system variable' ) if /\Aselect \@\@/;
    return $wire->send_error( ER_NOT_SUPPORTED_YET, "MasterHA's feeder does not know this statement" );
}

sub _position_request ( $body, $state ) {
    die "the request for events is malformed\n" if length $body < 10;
    die "the replica's GTID position is too long, with ${\length $state} bytes\n"
        if length( $state // q{} ) > LONGEST_STATE;
    my ( $pos, $server_id, $file ) = unpack 'V x2 V Z*', $body;
    return { server_id => $server_id, gtids    => gtid_set( mariadb => $state ) } if defined $state;
    return { server_id => $server_id, position => { file => $file, pos => $pos } };
}

# Flags, the server id, a file name with its length, a position, and the set with its length.
sub _gtid_request ($body) {
    my ( $server_id, $name_length ) = unpack 'x2 V V', pack 'a10', $body;
    my $at = 10 + $name_length + 8;
    my $gtids =
        $at + 4 <= length $body && eval { MasterHA::Node::Gtid::MySQL->decode( unpack 'V/a', substr $body, $at ) }
        or die "the request for events by GTID is malformed\n";
    return { server_id => $server_id, gtids => $gtids };
}

1;
