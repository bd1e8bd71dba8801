package MasterHA::Node::Feed::Stream;
use v5.26;
use warnings;
use experimental 'signatures';

use MasterHA::Node::Log::Event qw(HEARTBEAT_EVENT POSITION_MASK build_event rotate_event);
use MasterHA::Node::Log::Reader;
use MasterHA::Node::Position qw(compare_positions);
use Time::HiRes              qw(setitimer ITIMER_REAL);

use constant {
    CHUNK_SIZE => 1 << 20,

    # slave_net_timeout is a second or more.
    HEARTBEAT_SECONDS => 0.4,
};

# The events that one connection gets. `file` and `pos` are always the replica's own idea of what it has read:
# a heartbeat that disagrees stops its IO thread.
# Takes wire, files, from, to, server_id, and optionally have (a GTID set to leave out) and by_gtid.
sub new ( $class, %stream ) {
    return bless { %stream, %{ $stream{from} }, checksums => 1 }, $class;
}

sub send_all ($self) {
    # The reader checks a whole transaction before it yields any of it, which for a huge one takes seconds.
    local $SIG{ALRM} = sub (@) {
        local ( $@, $! ) = ( $@, $! );
        eval { $self->_send_heartbeat } if $self->{is_reading};
    };
    setitimer( ITIMER_REAL, HEARTBEAT_SECONDS, HEARTBEAT_SECONDS );
    my $sent = eval { $self->_send_events; 1 };
    setitimer( ITIMER_REAL, 0 );
    die $@ if !$sent;
    return;
}

# Closing the connection would only make the replica ask again. Ends by dying, when the replica hangs up.
sub hold_open ($self) {
    while (1) {
        $self->{wire}->idle(HEARTBEAT_SECONDS);
        $self->_send_heartbeat;
    }
    return;
}

sub _send_events ($self) {
    $self->{is_reading} = 1;
    my $reader = MasterHA::Node::Log::Reader->new(
        logs => { kind => 'pieces', files => $self->{files} },
        $self->%{qw(from to)}
    );
    my $format = $reader->format // die $reader->problem . "\n";
    $self->{is_reading} = 0;
    $self->_announce_new_connection($format) if $self->{by_gtid};
    $self->_move_to( $self->{from}, $format, undef );

    my ( $have, $skipped, $is_left_out ) = $self->{have};
    while (1) {
        $self->{is_reading} = 1;
        my $event = $reader->next_event;
        $self->{is_reading} = 0;
        last if !$event;

        $format      = $event->{format};
        $is_left_out = $have && $event->{gtid} && $have->has( @{ $event->{gtid} } ) if $event->{first};
        $skipped     = 'gap'                                                        if $is_left_out;
        $skipped     = $event->{skipped} if $event->{skipped} && ( $skipped // q{} ) ne 'gap';
        next if $is_left_out;

        $self->_move_to( { file => $event->{file}, pos => $event->{start} }, $format, $skipped ) if $skipped;
        $skipped = undef;
        $self->_send_event( $reader, $event );
    }
    die $reader->problem . "\n" if $reader->problem;

    $skipped = 'gap'                                               if $reader->ends_in_gap;
    $self->_move_to( $self->{to}, $format, $skipped // 'nothing' ) if compare_positions( $self, $self->{to} );
    return;
}

sub _send_event ( $self, $reader, $event ) {
    my ( $wire, $length ) = ( $self->{wire}, $event->{length} );
    $self->{pos} = $event->{end};
    return $wire->send( "\0" . $reader->bytes($event) ) if $length <= CHUNK_SIZE;

    $wire->begin( 1 + $length );
    $wire->send_part("\0");
    for ( my $offset = 0 ; $offset < $length ; $offset += CHUNK_SIZE ) {
        my $rest = $length - $offset;
        $wire->send_part( $reader->bytes( $event, $offset, $rest < CHUNK_SIZE ? $rest : CHUNK_SIZE ) );
    }
    return;
}

# A Rotate sets both of the replica's positions. Some replicas stop unless a format description follows.
sub _move_to ( $self, $position, $format, $skipped, $format_end = 0 ) {
    $self->{wire}->send( "\0" . rotate_event( $position, $format->server_id, $self->{checksums}, $skipped ) );
    $self->{wire}->send( "\0" . $format->patched($format_end) );
    @$self{qw(file pos checksums)} = ( @$position{qw(file pos)}, $format->checksums );
    return;
}

# With auto-position a torn transaction is sent again from its start. A parallel applier rolls the torn copy back
# only on seeing a format description that has a position.
sub _announce_new_connection ( $self, $format ) {
    return $self->_move_to( $self->{from}, $format, undef, $self->{from}{pos} );
}

sub _send_heartbeat ($self) {
    return if $self->{pos} > POSITION_MASK;
    my %heartbeat = ( type => HEARTBEAT_EVENT, body => $self->{file}, end_log_pos => $self->{pos} );
    $self->{wire}->send( "\0" . build_event( %heartbeat, $self->%{qw(server_id checksums)} ) );
    $self->{wire}->flush;
    return;
}

1;
