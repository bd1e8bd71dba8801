package MasterHA::Node::Feed::Feeder;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use List::Util                      qw(uniq);
use MasterHA::Node::Feed::Handshake qw(await_dump_request);
use MasterHA::Node::Feed::Pieces    qw(master_format);
use MasterHA::Node::Feed::Stream;
use MasterHA::Node::Feed::Wire;
use MasterHA::Node::Gtid     qw(gtid_set);
use MasterHA::Node::Position qw(compare_positions log_stem position_text);

use constant {
    ER_MASTER_FATAL_ERROR_READING_BINLOG => 1236,
    OWN_UUID                             => '6d617374-6572-4861-8000-666565646572',
};

# Stands in for the dead master towards one replica.
# Takes files, from, to, flavor, and optionally gtid_mode, have, is_placed, logged, auto_position,
# server_uuid, replica_server_id and sequel, which gives by its number a further { files, to }, once there is one.
sub new ( $class, %order ) {
    my $self   = bless { sequel => sub ($) { undef }, %order, sequels_taken => 0 }, $class;
    my $format = $self->{format} = master_format( \%order );
    $self->{master} = {
        version     => $format->version,
        server_id   => $format->server_id,
        server_uuid => $order{server_uuid} || OWN_UUID,
        gtid_mode   => $order{gtid_mode}   || 'OFF',
        checksums   => $format->knows_checksums ? 1 : 0,
    };
    return $self;
}

# Returns when the replica has gone. $note->( FACT => TEXT ) records what the manager should know.
sub serve ( $self, $socket, $note ) {
    my $wire = MasterHA::Node::Feed::Wire->new($socket);
    eval { $self->_converse( $wire, $note ); 1 } and return;
    my $error = $@ =~ s/\n\z//r;
    return if $@ eq MasterHA::Node::Feed::Wire::HUNG_UP;

    $note->( error => $error );
    return if $wire->is_inside_packet;
    eval {
        $wire->send_error( ER_MASTER_FATAL_ERROR_READING_BINLOG, "MasterHA's feeder: $error" );
        $wire->flush;
    };
    return;
}

sub _converse ( $self, $wire, $note ) {
    my $request = await_dump_request( $wire, $self->{master}, sub ($query) { $note->( unknown_query => $query ) } )
        // return;

    # A replica that was left pointing at a dead feeder may find another's on that port.
    my $expected = $self->{replica_server_id};
    if ( $expected && $expected != $request->{server_id} ) {
        $note->( refused => "server id $request->{server_id}; these events are for $expected" );
        $wire->send_error( ER_MASTER_FATAL_ERROR_READING_BINLOG, "MasterHA's feeder serves server id $expected only" );
        return $wire->flush;
    }

    # A replica that connects again may have got beyond the first order.
    while ( my $sequel = $self->_next_sequel ) {
        @$self{qw(files to)} = ( [ uniq @{ $self->{files} }, @{ $sequel->{files} } ], $sequel->{to} );
    }
    my $stream = MasterHA::Node::Feed::Stream->new(
        wire => $wire,
        $self->{master}->%{qw(server_id checksums)},
        $self->%{qw(files to flavor is_placed logged)},
        $request->{gtids} ? $self->_start_by_gtid( $request->{gtids} ) : $self->_start_at( $request->{position} ),
    );
    $stream->send_all;
    return $stream->hold_open( sub () { $self->_next_sequel } );
}

sub _next_sequel ($self) {
    my $sequel = $self->{sequel}->( $self->{sequels_taken} + 1 ) // return undef;
    $self->{sequels_taken}++;
    return $sequel;
}

sub _start_at ( $self, $position ) {
    my ( $from, $to ) = @$self{qw(from to)};
    my $is_held =
           $position->{file} =~ /[.]\d+\z/a
        && log_stem( $position->{file} ) eq log_stem( $from->{file} )
        && compare_positions( $position, $from ) >= 0
        && compare_positions( $position, $to ) <= 0;
    return ( from => $position, have => $self->{have} ) if $is_held;
    die sprintf "the replica asks for %s, but only %s to %s is served\n", map { position_text($_) } $position, $from,
        $to;
}

sub _start_by_gtid ( $self, $gtids ) {
    die "the replica asks by GTID, but was to ask by file and position\n" if !$self->{auto_position};
    my $have = gtid_set( @$self{qw(flavor have)} );
    die "the replica asks by GTIDs that are not of the master's flavor, $self->{flavor}\n" if ref $gtids ne ref $have;
    return ( $self->%{qw(from format)}, by_gtid => 1, have => $have->followed_by($gtids)->text );
}

1;
