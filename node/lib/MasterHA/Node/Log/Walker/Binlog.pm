package MasterHA::Node::Log::Walker::Binlog;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# A master's own files, or a binlog server's copies: an event's offset is its position.

use parent 'MasterHA::Node::Log::Walker';

use List::Util                     qw(any first);
use MasterHA::Node::Log::Directory qw(binlog_files indexed_numbers neighbour);
use MasterHA::Node::Log::Event     qw(:all);
use MasterHA::Node::Log::GtidEvent qw(earlier_gtids);
use MasterHA::Node::Log::Landmark  qw(nearest_boundary);
use MasterHA::Node::Position       qw(position_text);

sub source ($self) {
    return 'the binlogs in ' . join ', ', @{ $self->{logs}{dirs} };
}

sub has_inexact_lengths ($self) {
    return !!0;
}

sub is_in_step ($self) {
    return !$self->{last_words};
}

sub start ($self) {
    my $from  = $self->{from};
    my @files = binlog_files( $self->{logs}, $from && $from->{file} );
    $self->{files} = \@files;
    my $entry = $from ? $self->_entry( $from->{file} ) : $files[0];
    my $file  = $entry && $self->open_file( $entry->{path} );
    my $pos   = $from ? $from->{pos} : FIRST_OFFSET;

    # A replica can be at the start of a file that the master did not live to write.
    if ( !( $file && $file->format ) && $from && $pos == FIRST_OFFSET ) {
        my $previous = $self->_entry( neighbour( $from->{file}, -1 ) );
        ( $entry, $file, $pos ) = ( $previous, $self->open_file( $previous->{path} ), undef ) if $previous;
    }
    die "$files[0]{dir}: ${\ position_text($from) } is not held (purged, or never written): "
        . "the binlogs there are $files[0]{name} to $files[-1]{name}\n"
        if !$file;

    $self->{coverage}->begin( { file => $entry->{name}, pos => FIRST_OFFSET } );
    $self->_enter( $entry, $file );
    my $header = { map { $_ => $self->{offset} } qw(offset pos) };
    my $start  = nearest_boundary( $file, $header, $pos, $self->{checksums} );

    # The last GTID in a file can show whether more should follow.
    if ( $start->{offset} == $file->size && $entry != $files[-1] ) {
        my $earlier = nearest_boundary( $file, $header, $file->size - 1, $self->{checksums} );
        $start = $earlier if $earlier != $header;
    }
    $self->{last_gtid} = undef if $start != $header;
    $self->_move_to( $start->{offset} );
    return;
}

sub on_event ( $self, $event ) {
    my ( $file, $start, $offset ) = ( @$self{qw(file cursor)}, $event->{offset} );
    $file->fault( $offset, 'there are events after the one that closed the file' ) if $self->{last_words};
    $file->fault( $offset, "corrupt event: its end_log_pos is $event->{end_log_pos}, but it ends at $self->{offset}" )
        if $event->{end_log_pos} && $event->{end_log_pos} != ( $self->{offset} & POSITION_MASK );
    $self->{cursor}     = { file => $start->{file}, pos => $self->{offset} };
    $self->{last_words} = $event if $event->{type} == ROTATE_EVENT || $event->{type} == STOP_EVENT;
    return $self->accept_event( $event, $start, $self->{cursor} );
}

sub leave_file ($self) {
    my ( $file, $entry ) = @$self{qw(file entry)};
    my $is_torn = $self->ends_inside_event( $self->{offset} ) || $self->{open};
    $file->fault( $self->{offset}, 'there are bytes after the event that closed the file' )
        if $is_torn && $self->{last_words};

    my $next_name  = neighbour( $entry->{name}, 1 );
    my $next_entry = $self->_entry($next_name);
    my $next       = $next_entry && $self->open_file( $next_entry->{path} );
    my $is_newest  = !( $next && $next->format );
    $self->_require_nothing_later( $next_name, $next )            if $is_newest;
    $self->_require_crash( $is_torn, $is_newest ? undef : $next ) if !$self->{last_words};
    $self->{torn} ||= $is_torn || $next && $is_newest;

    $self->{coverage}->pass_to_file( { file => $next_name, pos => FIRST_OFFSET } ) if !$is_newest || $self->_rotated;
    return $self->_enter( $next_entry, $next )                                     if !$is_newest;
    delete $self->{file};
    return;
}

sub _entry ( $self, $name ) {
    return first { $_->{name} eq $name } @{ $self->{files} };
}

sub _rotated ($self) {
    return $self->{last_words} && $self->{last_words}{type} == ROTATE_EVENT;
}

sub _enter ( $self, $entry, $file ) {
    $file->fault( $file->size, 'truncated: the file ends inside its header' ) if !$file->format;
    $self->enter_file($file);
    delete @$self{qw(open last_words last_gtid)};
    @$self{qw(entry format)} = ( $entry, $file->format );
    $self->_move_to( $self->{offset} );
    return;
}

sub _move_to ( $self, $offset ) {
    @$self{qw(offset cursor)} = ( $offset, { file => $self->{entry}{name}, pos => $offset } );
    return $self->{coverage}->pass( $self->{cursor} );
}

# A server writes no transaction to a new file before its index lists it. So after a Rotate, only the index can tell
# a crash between the two steps from a file that has been lost.
sub _require_nothing_later ( $self, $next_name, $next ) {
    my ( $file, $entry ) = @$self{qw(file entry)};
    my @indexed = indexed_numbers($entry);
    my $newest  = $entry->{number} + ( $next ? 1 : 0 );
    my $why =
          $self->{files}[-1]{number} > $newest       ? 'later files exist'
        : ( any { $_ > $entry->{number} } @indexed ) ? 'the index file lists it'
        : $self->_rotated && !@indexed && !$next     ? 'this one ends in a Rotate to it, and there is no index file'
        :                                              return;
    return $file->fault( $file->size,
        "the next binlog, $next_name, is ${\ ( $next ? 'truncated' : 'missing' ) }: $why" );
}

# A file without a final Rotate or Stop must be the one in use, or have been so when the server crashed.
# Crash recovery may cut the file back to a whole transaction and clear its in-use flag.
sub _require_crash ( $self, $is_torn, $next ) {
    my $file        = $self->{file};
    my $left_in_use = $file->format->in_use || $self->{logs}{copy};
    my $why =
          !$left_in_use && ( $is_torn || !$next )                ? 'the server had closed it'
        : !$next                                                 ? return
        : !$next->format->follows_restart                        ? 'the server went on without a restart'
        : !$left_in_use && $self->_next_header_knows_more($next) ? 'the next file counts more transactions'
        :                                                          return;
    return $file->fault( $file->size, "truncated: the file lacks its final Rotate or Stop event, but $why" );
}

sub _next_header_knows_more ( $self, $next ) {
    my @before = earlier_gtids( $self->{file} );
    if ( !exists $self->{last_gtid} ) {    # the file holds no transaction
        my %was_before = map { $_->text => 1 } @before;
        return any { !$was_before{ $_->text } } earlier_gtids($next);
    }
    my @following = @{ $self->{last_gtid} // return !!0 };
    $following[-1]++;
    return !( any { $_->has(@following) } @before ) && any { $_->has(@following) } earlier_gtids($next);
}

1;
