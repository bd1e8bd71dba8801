package MasterHA::Node::Feed::Stream;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use List::Util                   qw(min sum0);
use MasterHA::Node::Feed::Had    qw(had_in);
use MasterHA::Node::Feed::Pieces qw(walk_pieces);
use MasterHA::Node::Log::Event   qw(HEARTBEAT_EVENT POSITION_MASK build_event is_gtid_event parse_header rotate_event);
use MasterHA::Node::Log::Events;
use MasterHA::Node::Log::GtidEvent qw(gtid_of);
use MasterHA::Node::Position       qw(compare_positions position_text);
use Time::HiRes                    qw(setitimer ITIMER_REAL);

use constant {
    CHUNK_SIZE => 1 << 20,

    # slave_net_timeout is a second or more.
    HEARTBEAT_SECONDS => 0.4,
    LOOKS_PER_BEAT    => 20,
};

# The events that one connection gets. `file` and `pos` are always the replica's own idea of what it has read:
# a heartbeat that disagrees stops its IO thread.
# Takes wire, files, from, to, flavor, server_id, checksums (as the handshake said), and optionally have (the replica's
# GTIDs, as text) with is_placed (see Had), and by_gtid, which needs the master's format.
sub new ( $class, %stream ) {
    return bless { %stream, %{ $stream{from} } }, $class;
}

sub send_all ($self) {
    # The walker checks a whole transaction before it yields any of it, which for a huge one takes seconds.
    local $SIG{ALRM} = sub (@) {
        local ( $@, $! ) = ( $@, $! );
        eval { $self->_send_heartbeat } if $self->{is_reading};
    };
    setitimer( ITIMER_REAL, HEARTBEAT_SECONDS, HEARTBEAT_SECONDS );
    my $sent = eval { $self->_send_stretches; 1 };
    setitimer( ITIMER_REAL, 0 );
    die $@ if !$sent;
    return;
}

# Closing the connection would only make the replica ask again. Ends by dying, when the replica hangs up.
sub hold_open ( $self, $next_sequel ) {
    for ( my $looks = 1 ; ; $looks++ ) {
        while ( my $sequel = $next_sequel->() ) {
            @$self{qw(from to files is_sequel)} = ( $self->{to}, @$sequel{qw(to files)}, 1 );
            $self->send_all;
        }
        $self->{wire}->idle( HEARTBEAT_SECONDS / LOOKS_PER_BEAT );
        $self->_send_heartbeat if $looks % LOOKS_PER_BEAT == 0;
    }
    return;
}

sub _send_stretches ($self) {
    $self->_announce_new_connection if $self->{by_gtid} && !$self->{is_sequel};
    $self->{had} = do { local $self->{is_reading} = 1; had_in( $self, $self->{have} ) };
    my $walker  = walk_pieces( $self, inside => ['from'], in_runs => 1 );
    my $stretch = $self->_read($walker);
    $self->{format} = $stretch ? $stretch->{format} : $walker->end && $walker->format;
    die $walker->problem . "\n"             if !$self->{format};
    $self->_move_to( $self->{from}, undef ) if !$self->{by_gtid} && !$self->{is_sequel};

    while ($stretch) {
        $self->_send_stretch($stretch);
        $stretch = $self->_read($walker);
    }
    die $walker->problem . "\n" if $walker->problem;
    $self->{after_gap} ||= $walker->ends_in_gap;
    $self->_skip_to( $self->{to} );
    return $self->_correct_drift;
}

# The next run of whole, verified transactions.
sub _read ( $self, $walker ) {
    local $self->{is_reading} = 1;
    return $walker->next_stretch;
}

sub _send_stretch ( $self, $stretch ) {
    $self->{format} = $stretch->{format};
    $self->{after_gap} ||= $stretch->{after_gap};
    my $start = { file => $stretch->{file}, pos => $stretch->{start} };
    my $had   = $self->{had} ? grep { $self->{had}->has(@$_) } @{ $stretch->{gtids} } : 0;
    return $self->_send_some($stretch) if compare_positions( $start, $self ) < 0 || $had && $had < $stretch->{count};
    return $self->{after_gap} = 1      if $had;

    $self->_skip_to($start);
    $self->_send_range(@$_) for @{ $stretch->{ranges} };
    $self->{pos} = $stretch->{end};
    $self->{has_drifted} ||= $stretch->{end} - $stretch->{start} != sum0 map { $_->[2] } @{ $stretch->{ranges} };
    return;
}

# Event by event, for a stretch of which the replica has a part.
sub _send_some ( $self, $stretch ) {
    my ( $events, $is_left_out ) = MasterHA::Node::Log::Events->new($stretch);
    while ( my $event = $events->next_event ) {
        if ( $stretch->{file} eq $self->{file} && $event->{start} < $self->{pos} ) {
            next if $event->{end} <= $self->{pos};
            die position_text($self) . " is not on a boundary: it lies inside an event\n";
        }
        if ( is_gtid_event( $event->{type} ) ) {
            my $gtid = gtid_of( $event->{log}->bytes( $event->{offset}, min( $event->{length}, CHUNK_SIZE ) ) );
            $is_left_out = $gtid && $self->{had} && $self->{had}->has(@$gtid);
            if ($is_left_out) { $self->{after_gap} = 1 }
            else              { $self->_skip_to( { file => $stretch->{file}, pos => $event->{start} } ) }
        }
        next if $is_left_out;
        $self->_send_range( @$event{qw(log offset length)} );
        $self->{pos} = $event->{end};
        $self->{has_drifted} ||= $event->{end} - $event->{start} != $event->{length};
    }
    return;
}

sub _send_range ( $self, $log, $offset, $length ) {
    my ( $wire, $end ) = ( $self->{wire}, $offset + $length );
    while ( $offset < $end ) {
        my $chunk = $log->bytes( $offset, min( CHUNK_SIZE, $end - $offset ) );
        my $sent  = $wire->send_events($chunk);
        if ( !$sent ) {
            $sent = parse_header($chunk)->{length};
            $wire->begin( 1 + $sent );
            $wire->send_part("\0");
            $log->each_chunk( $offset, $sent, sub ($part) { $wire->send_part($part) } );
        }
        $offset += $sent;
    }
    return;
}

sub _skip_to ( $self, $position ) {
    my $skipped = delete $self->{after_gap} ? 'gap' : 'nothing';
    $self->_move_to( $position, $skipped ) if compare_positions( $self, $position );
    return;
}

# A replica adds up the lengths of what it is sent, and MariaDB's relay logs hold compressed events at their full length.
sub _correct_drift ($self) {
    $self->_move_to( { %$self{qw(file pos)} }, 'nothing' ) if $self->{has_drifted};
    return;
}

# A Rotate sets both of the replica's positions. Some replicas stop unless a format description follows.
sub _move_to ( $self, $position, $skipped, $format_end = 0 ) {
    my $format = $self->{format};
    $self->{wire}->send( "\0" . rotate_event( $position, $format->server_id, $self->{checksums}, $skipped ) );
    $self->{wire}->send( "\0" . $format->patched($format_end) );
    @$self{qw(file pos checksums has_drifted)} = ( @$position{qw(file pos)}, $format->checksums, 0 );
    return;
}

# With auto-position a torn transaction is sent again from its start. A parallel applier rolls the torn copy back
# only on seeing a format description that has a position. Such a replica learns from this where it is, so no heartbeat
# may come before it.
sub _announce_new_connection ($self) {
    $self->_move_to( $self->{from}, undef, $self->{from}{pos} ) if $self->{flavor} ne 'mariadb';
    return $self->_move_to( $self->{from}, undef );
}

sub _send_heartbeat ($self) {
    return if $self->{pos} > POSITION_MASK;
    $self->_correct_drift;
    my %heartbeat = ( type => HEARTBEAT_EVENT, body => $self->{file}, end_log_pos => $self->{pos} );
    $self->{wire}->send( "\0" . build_event( %heartbeat, $self->%{qw(server_id checksums)} ) );
    $self->{wire}->flush;
    return;
}

1;
