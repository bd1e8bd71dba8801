package MasterHA::Node::Log::RelayFiles;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# A replica's relay logs, known by their heads: whose events each file holds, and from which of the master's files.

use List::Util                     qw(first max);
use MasterHA::Node::Log::Directory qw(neighbour relay_files);
use MasterHA::Node::Log::Event     qw(:all);
use MasterHA::Node::Log::File;
use MasterHA::Node::Log::Head qw(read_head);
use MasterHA::Node::Position  qw(compare_positions log_stem);

sub new ( $class, $logs, $on_read = undef ) {
    return bless { logs => $logs, on_read => $on_read, entries => [ relay_files($logs) ], heads => [] }, $class;
}

sub entry     ( $self, $index ) { return $self->{entries}[$index] }
sub indexes   ($self)           { return keys @{ $self->{entries} } }
sub master_id ($self)           { return $self->{master_id} }

# Whether the replica wrote this event itself. The file's first event tells the id that it had at the time.
sub is_local ( $self, $file, $event ) {
    my ( $type, $id ) = @$event{qw(type server_id)};
    return !!1 if $type == PREVIOUS_GTIDS_EVENT && $event->{flags} & RELAY_LOG_FLAG;
    return !!0
        if $type != ROTATE_EVENT
        && $type != STOP_EVENT
        && $type != FORMAT_DESCRIPTION_EVENT
        && $type != PREVIOUS_GTIDS_EVENT;
    return $id && ( $id == $file->format->server_id || $id == ( $self->{logs}{server_id} // 0 ) );
}

sub head ( $self, $index ) {
    return $self->{heads}[$index] //= do {
        my $file = eval { MasterHA::Node::Log::File->new( $self->entry($index)->{path}, $self->{on_read} ) };
        $file ? read_head( $file, sub ($event) { $self->is_local( $file, $event ) } ) : {};
    };
}

# The file to start from, and whether at its first transaction: the newest whose first transaction starts at or before
# $from, or else the oldest of this master's. $from may also be 'end', or undef for the start.
sub locate ( $self, $from ) {
    my ( $oldest, $has_seen_master );
    $self->{master_id} = $self->{logs}{master_server_id};
    for my $index ( reverse keys @{ $self->{entries} } ) {
        my $head = $self->head($index);
        if ( defined $head->{master_id} && $head->{master_id} != ( $self->{master_id} //= $head->{master_id} ) ) {
            last if $has_seen_master;
            undef $oldest;
            next;
        }
        $has_seen_master ||= defined $head->{master_id};
        $oldest = $index;
        return $index, !!1 if $head->{anchor} && $from && ( !ref $from || $self->_starts_by( $index, $from ) );
    }
    return $oldest, !!0;
}

# Where this master's first transaction starts; undef if there is no telling.
sub first_position ($self) {
    my ($oldest) = $self->locate(undef);
    my $index = first { $_ >= ( $oldest // 0 ) && $self->head($_)->{anchor} && $self->name_in($_) } $self->indexes;
    return defined $index ? { file => $self->name_in($index), pos => $self->head($index)->{anchor}{pos} } : undef;
}

# The master's file that a relay log's transactions come from; undef if there is no telling.
sub name_in ( $self, $index ) {
    return $self->head($index)->{name} // $self->name_before($index);
}

# The master's file that was being received when a relay log began.
sub name_before ( $self, $index ) {
    return $self->{names}[$index] //= $self->_name_from_earlier($index) // $self->_name_from_later($index);
}

# Whether a file ends with the replica's Rotate to the next one.
sub announces_next ( $self, $index, $file ) {
    my $next = neighbour( $self->entry($index)->{name}, 1 );
    my $tail = $file->bytes( max( 0, $file->size - length($next) - CRC_LENGTH ), length($next) + CRC_LENGTH );
    return index( $tail, $next ) >= 0;
}

sub _starts_by ( $self, $index, $from ) {
    my $name = $self->name_in($index) // return !!0;
    return log_stem($name) eq log_stem( $from->{file} )
        && compare_positions( { file => $name, pos => $self->head($index)->{anchor}{pos} }, $from ) <= 0;
}

sub _leads_to_next ( $self, $index ) {
    return $self->head($index)->{is_sound}
        && $self->entry($index)->{number} + 1 == $self->entry( $index + 1 )->{number};
}

sub _name_from_earlier ( $self, $index ) {
    while ( --$index >= 0 && $self->_leads_to_next($index) ) {
        my $head = $self->head($index);
        return undef         if ( $head->{master_id} // $self->{master_id} // 0 ) != ( $self->{master_id} // 0 );
        return $head->{name} if defined $head->{name};
    }
    return undef;
}

# The file with the Rotate has been purged. The next Rotate may tell; if there is none, the replica's status does.
sub _name_from_later ( $self, $index ) {
    my ( $unnamed, $newest ) = ( $self->head($index), $#{ $self->{entries} } );
    for my $later ( $index .. $newest ) {
        my $head = $self->head($later);
        return $self->_name_before_rotate( $unnamed, $head ) if $head->{rotate};
        return undef                                         if $later < $newest && !$self->_leads_to_next($later);
    }
    my $file = eval { MasterHA::Node::Log::File->new( $self->entry($newest)->{path} ) };
    return $file && !$self->announces_next( $newest, $file ) ? $self->{logs}{master_file} : undef;
}

# A reconnect by position names the same file. One by GTID names the start of a file, which is the same one if it was
# created at the same time and the master goes on from further in.
sub _name_before_rotate ( $self, $unnamed, $head ) {
    my $rotate = $head->{rotate};
    return undef                            if ( $head->{master_id} // -1 ) != ( $unnamed->{master_id} // -1 );
    return neighbour( $rotate->{file}, -1 ) if $rotate->{is_real};
    return $rotate->{file}                  if $rotate->{pos} > FIRST_OFFSET;
    return undef if !$unnamed->{anchor} || !$head->{format} || $head->{format}->written != $unnamed->{format}->written;
    my $resumes = $head->{anchor} ? $head->{anchor}{pos} : $head->{reach};
    return $resumes > $unnamed->{anchor}{pos} ? $rotate->{file} : undef;
}

1;
