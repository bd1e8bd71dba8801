package MasterHA::Node::Log::Head;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# The start of a file in relay-log form, up to its first transaction. A replica starts a new relay log whenever the
# master sends a Rotate, so the head is the only place where the name of the master's file can change.

use Exporter 'import';
use MasterHA::Node::Log::Event       qw(:all);
use MasterHA::Node::Log::Transaction qw(statement_of);

our @EXPORT_OK = qw(read_head);

# Returns what it finds of:
#   master_id, format   the master, and its format description
#   rotate, name        the first Rotate that is not local, as { file, pos, is_real }; the file that the last one names
#   is_described        the format description is that of the named file
#   reach               the furthest position that Rotates or MariaDB's Gtid_list name
#   anchor              { offset, pos } of the first transaction that starts in the file
#   has_mysql_gtids     the replica had received GTIDs
#   is_sound            nothing can be missing from the head
# $format is the master's format description, if that is the one the file starts with.
sub read_head ( $file, $is_local, $format = undef ) {
    my %head = ( reach => 0, format => $format );
    return \%head if !$file->format;
    $head{is_sound} = eval { _read( \%head, $file, $is_local ) };    # the walk reports a fault if it comes this way
    return \%head;
}

sub _read ( $head, $file, $is_local ) {
    my ( $offset, $checksums, $is_closed ) = ( $file->format->end, $file->format->checksums );
    while ( my $event = $file->event_at( $offset, $checksums ) ) {
        my $type = $event->{type};
        $offset += $event->{length};
        $checksums = $event->{format}->checksums if $event->{format};
        if ( $is_local->($event) ) {
            $is_closed = $type == ROTATE_EVENT || $type == STOP_EVENT;
            $head->{has_mysql_gtids} = 1 if $type == PREVIOUS_GTIDS_EVENT && $event->{length} > HEADER_LENGTH + 12;
        }
        elsif ( $type == FORMAT_DESCRIPTION_EVENT ) { _note_format( $head, $event ) }
        elsif ( $type == ROTATE_EVENT )             { _note_rotate( $head, $event ) }
        elsif ( $type == GTID_LIST_EVENT )          { $head->{reach} = $event->{end_log_pos} || $head->{reach} }
        elsif ( $head->{format} && _starts_transaction( $event, $head->{format} ) ) {
            $head->{anchor}          = { offset => $event->{offset}, pos => $event->{end_log_pos} - $event->{length} };
            $head->{has_mysql_gtids} = 1 if $type == GTID_EVENT || $type == TAGGED_GTID_EVENT;
            return !!1;
        }
    }
    return $is_closed;
}

sub _note_format ( $head, $event ) {
    @$head{qw(master_id format is_described)} = ( @$event{qw(server_id format)}, defined $head->{name} );
    return;
}

sub _note_rotate ( $head, $event ) {
    my $target = rotate_target( $event->{bytes} ) // die "corrupt Rotate event\n";

    $head->{rotate} //= { %$target, is_real => ends_master_file( $event, $target ) };
    $head->{master_id} = $event->{server_id} if $event->{server_id};
    delete $head->{is_described}             if ( $head->{name} // q{} ) ne $target->{file};
    @$head{qw(name reach)} = @$target{qw(file pos)};
    return;
}

sub _starts_transaction ( $event, $format ) {
    return !!0 if $event->{end_log_pos} <= $event->{length};
    return !!1 if is_gtid_event( $event->{type} );
    return
          !$format->always_has_gtid_events
        && $event->{type} == QUERY_EVENT
        && statement_of( $event, $format ) eq 'BEGIN';
}

1;
