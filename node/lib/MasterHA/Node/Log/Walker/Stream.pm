package MasterHA::Node::Log::Walker::Stream;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# Files in relay-log form: the master's stream as it was sent, in which Rotate events say where we are.
# The stream may go back and repeat itself. Only an event that starts exactly where the last one ended is taken.
# A subclass sets `break` (a reason) when only a Rotate back to known ground may follow, and `doubt` when the stream
# must also come back to where it was before it may skip anything.

use parent 'MasterHA::Node::Log::Walker';

use MasterHA::Node::Log::Directory qw(neighbour);
use MasterHA::Node::Log::Event     qw(:all);
use MasterHA::Node::Position       qw(compare_positions log_stem position_text);

use constant {
    EMPTY_PREVIOUS_GTIDS => HEADER_LENGTH + 8,
    LAST_WORDS           => 100,                 # room for a Binlog_checkpoint and a Stop, but not for a transaction
};

# See may_differ_in_length.
sub has_inexact_lengths ($self) {
    return $self->{format} && $self->{format}->flavor eq 'mariadb';
}

sub is_in_step ($self) {
    my $cursor = $self->{cursor};
    return
           $cursor
        && $self->{format}
        && !$self->{break}
        && !compare_positions( $cursor, $self->{coverage}->at );
}

# Starts at a transaction boundary { offset, pos } in the current file, which holds part of master file $name.
sub start_at ( $self, $boundary, $name, $format ) {
    @$self{qw(offset format checksums)} = ( $boundary->{offset}, $format, $format->checksums );
    return $self->_begin( { file => $name, pos => $boundary->{pos} } );
}

sub on_event ( $self, $event ) {
    my $type = $event->{type};
    $self->{checksums} = $event->{format}->checksums if $event->{format};
    return undef                            if $self->is_local($event);
    return $self->_on_rotate($event)        if $type == ROTATE_EVENT;
    return $self->_on_format($event)        if $type == FORMAT_DESCRIPTION_EVENT;
    return undef                            if !$self->{format}         && !$self->{cursor};
    return $self->_on_resume_marker($event) if $type == GTID_LIST_EVENT && $event->{flags} & ARTIFICIAL_FLAG;
    return $self->_on_master_event($event);
}

# Where the master's event that the file ends in may have started.
sub possible_starts ($self) {
    return map { $_->{pos} } grep { defined } $self->{cursor}, $self->_furthest;
}

sub _furthest ($self) {
    return $self->{open} ? $self->{open}->end : $self->{coverage}->at;
}

sub _begin ( $self, $position ) {
    $self->{coverage}->begin($position);
    $self->{cursor} = $position;
    return;
}

# Another master's events end the walk, unless it has yet to find this master's.
sub _is_foreign ( $self, $event ) {
    return !!0 if $event->{server_id} == ( $self->{master_id} // $event->{server_id} );
    delete $self->{ $self->{cursor} ? 'file' : 'format' };
    return !!1;
}

sub _on_format ( $self, $event ) {
    return undef if $self->_is_foreign($event);
    my ( $format, $cursor ) = ( $event->{format}, $self->{cursor} );
    $self->{format} = $format;
    return undef if !$cursor || $cursor->{pos} != FIRST_OFFSET || $event->{end_log_pos} != $format->end;
    $self->{cursor} = { file => $cursor->{file}, pos => $format->end };
    $self->{coverage}->pass( $self->{cursor} );
    return undef;
}

sub _on_rotate ( $self, $event ) {
    return undef if $event->{server_id} ? $self->_is_foreign($event) : !$self->{cursor} && !$self->{format};
    my $target = rotate_target( $event->{bytes} ) // $self->{file}->fault( $event->{offset}, 'corrupt Rotate event' );
    my $known  = $self->{cursor} // $self->{from} // $target;
    $self->{file}->fault( $event->{offset}, "the master's logs are named $target->{file} here, not $known->{file}" )
        if log_stem( $known->{file} ) ne log_stem( $target->{file} );

    if ( ends_master_file( $event, $target ) ) {
        $self->{name} //= neighbour( $target->{file}, -1 );
        $self->_on_master_event($event);
        $self->{coverage}->pass_to_file($target) if compare_positions( $target, $self->_furthest ) > 0;
        $self->{cursor} = $target;
        return undef;
    }
    return $self->_jump( $event, $target );
}

# MariaDB sends an artificial Gtid_list after the transactions that it leaves out for a replica in GTID mode.
sub _on_resume_marker ( $self, $event ) {
    return undef if !$self->{cursor} || !$event->{server_id} || !$event->{end_log_pos};
    return $self->_jump( $event, { file => $self->{cursor}{file}, pos => $event->{end_log_pos} } );
}

sub _jump ( $self, $event, $target ) {
    my ( $coverage, $break ) = ( $self->{coverage}, delete $self->{break} );
    return $self->_begin($target) if !$self->{cursor};
    $self->{cursor} = $target;
    my $order = compare_positions( $target, $self->_furthest );
    delete $self->{doubt}                          if $break && !$order;
    return undef                                   if $order <= 0;
    $break //= $self->{doubt}                      if !$self->_is_header($target);
    $self->_refuse_hole( $event, $target, $break ) if $break && !$coverage->is_unwanted($target);
    delete $self->{doubt}                          if $break;

    my $was_open = delete $self->{open};
    $self->{torn} = 1 if $was_open;
    my $is_marked = $event->{type} == ROTATE_EVENT && $event->{flags} & PROVEN_FLAG && !$was_open;
    if    ( $is_marked || $self->_is_header( $target, 'declared' ) ) { $coverage->pass($target) }
    elsif ( $self->_is_master_restart( $event, $target ) )           { $coverage->pass_to_file( $target, LAST_WORDS ) }
    else                                                             { $coverage->pass_gap($target) }
    return undef;
}

# A master that stops or crashes writes no Rotate, and later sends the next file as soon as it has sent all of this
# one. Under MySQL's auto-position it may instead have skipped the rest, and the relay log looks the same.
sub _is_master_restart ( $self, $event, $target ) {
    return
           $event->{server_id}
        && $target->{pos} == FIRST_OFFSET
        && $target->{file} eq neighbour( $self->{coverage}->at->{file}, 1 )
        && !$self->{has_mysql_gtids};
}

# Whether all that lies between here and $target is a file's header. MySQL never copies Previous_gtids to a relay log,
# and declares that first. Its length is 8 bytes, 24 more for each server and 16 for each interval.
sub _is_header ( $self, $target, $declared = undef ) {
    my ( $at, $format ) = ( $self->{coverage}->at, $self->{format} );
    return !!0 if !$format || $target->{file} ne $at->{file};
    return !!1 if $target->{pos} <= $format->header_limit;
    return !!0
        if !$declared || $at->{pos} != $format->end || $format->flavor ne 'mysql' || !$self->expects_previous_gtids;
    return !( ( $target->{pos} - $at->{pos} - EMPTY_PREVIOUS_GTIDS - ( $format->checksums ? CRC_LENGTH : 0 ) ) % 8 );
}

sub _on_master_event ( $self, $event ) {
    my ( $start, $end )  = $self->_span_of($event) or return undef;
    my ( $open,  $type ) = ( $self->{open}, $event->{type} );
    $self->{file}->fault( $event->{offset}, 'an event comes before any format description' )
        if !$self->{format} && $type != ROTATE_EVENT;
    $self->_refuse_hole( $event, $start, $self->{break} ) if $self->{break};
    $self->{has_mysql_gtids} = 1 if $type == GTID_EVENT || $type == TAGGED_GTID_EVENT;
    $self->{cursor}          = $end = { file => $start->{file}, pos => $end };

    my $order         = compare_positions( $start, $self->_furthest );
    my $is_sent_again = $open && !compare_positions( $start, $open->start );
    return $self->_on_repeat($event)     if $order < 0 && !$is_sent_again;
    $self->_cross_hole( $event, $start ) if $order > 0;
    delete $self->{open}                 if $is_sent_again;
    delete $self->{doubt};
    return $self->accept_event( $event, $start, $end ) if $type != IGNORABLE_EVENT || $self->{open};

    # A filler stands for whatever its sender left out.
    my $move = $self->_is_header($end) ? 'pass' : 'pass_gap';
    $self->{coverage}->$move($end);
    return undef;
}

# Where an event starts in the master's file (a position) and where it ends (a number). MariaDB 11.4 writes
# end_log_pos 0 inside transactions, and end_log_pos has only 32 bits.
sub _span_of ( $self, $event ) {
    my ( $cursor, $open, $end, $length ) = ( @$self{qw(cursor open)}, @$event{qw(end_log_pos length)} );
    if ( !$cursor ) {
        return if !defined $self->{name} || $end < $length;
        $self->_begin( { file => $self->{name}, pos => $end - $length } );
        return $self->{cursor}, $end;
    }
    for my $start ( $end || !$open ? $cursor : (), $self->_furthest ) {
        my $expected = $start->{pos} + $length;
        return $start, $expected if !$end || $start->{file} eq $cursor->{file} && $end == ( $expected & POSITION_MASK );
    }
    if ( $self->has_inexact_lengths ) {
        my $true_end = unwrap( $end, $cursor->{pos} );
        return $cursor, $true_end if may_differ_in_length( $event->{type} ) && $true_end > $cursor->{pos};
        return $open->end, $true_end
            if $open
            && $open->{lacks_positions}
            && !$self->stands_alone($event)
            && !is_gtid_event( $event->{type} )
            && $true_end > $open->{start};
    }
    $end += $cursor->{pos} & ~POSITION_MASK;
    $self->{file}->fault( $event->{offset}, "corrupt event: its end_log_pos is $end" ) if $end < $length;
    return { file => $cursor->{file}, pos => $end - $length }, $end;
}

# Overlapping pieces can repeat a lot, so what follows a repeat gets the fast path.
sub _on_repeat ( $self, $event ) {
    my $furthest = $self->_furthest;
    if ( compare_positions( $self->{cursor}, $furthest ) > 0 ) {
        $self->{file}->fault( $event->{offset}, 'this event overlaps others, which end at ' . position_text($furthest) )
            if !$self->stands_alone($event);
        return undef;
    }
    $self->run_to( $self->{cursor}{file} eq $furthest->{file} ? $furthest->{pos} : undef, 0 )
        if !$self->{open} && $self->{format};
    return undef;
}

# The master's event starts later than the last one ended, and no Rotate has said so.
sub _cross_hole ( $self, $event, $start ) {
    my ( $coverage, $is_mariadb ) = ( $self->{coverage}, $self->has_inexact_lengths );
    return                         if $self->{open}  && $self->{lenient};
    return $coverage->pass($start) if !$self->{open} && $self->_is_header($start);

    # MariaDB sends these from among the transactions that it leaves out, before it says that it has left any out.
    my $is_declared = $is_mariadb && ( $event->{type} == BINLOG_CHECKPOINT_EVENT || $event->{type} == ROTATE_EVENT );
    $self->_refuse_hole( $event, $start, $self->{doubt} )
        if ( !$is_declared || $self->{doubt} ) && !$coverage->is_unwanted($start);
    delete $self->{open};
    return $coverage->pass_gap($start);
}

sub _refuse_hole ( $self, $event, $resumption, $cause = undef ) {
    return if $self->{lenient};
    my ( $from, $to ) = map { position_text($_) } $self->_furthest, $resumption;
    return $self->{file}->fault( $event->{offset},
        $cause ? "events after $from may be missing: $cause" : "the master's events from $from to $to are missing" );
}

1;
