package MasterHA::Node::Log::File;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# One binlog, relay log or piece, as long as it was when we opened it. Every fault dies, naming file and offset.

use Compress::Raw::Zlib        ();
use List::Util                 qw(max min);
use MasterHA::Node::Log::Event qw(:all);
use MasterHA::Node::Log::Format;
use MasterHA::Node::Log::GtidEvent qw(holds_its_gtid);

use constant {
    ENCRYPTED_MAGIC => "\xfdbin",
    FIRST_READ      => 1 << 13,
    LARGEST_READ    => 1 << 20,
    LONGEST_CONTROL => 1 << 10,     # no Rotate, Stop or format description is longer
};

# $on_read is called before each read from the disk.
sub new ( $class, $path, $on_read = undef ) {
    my $self = $class->_open( $path, $on_read );
    $self->_read_start;
    return $self;
}

sub is_encrypted ( $class, $path ) {
    my $self;
    eval { ( $self = $class->_open( $path, undef ) )->_read_start };
    return !!( $self && $self->{is_encrypted} );
}

sub _open ( $class, $path, $on_read ) {
    die "$path is not a regular file\n" if -e $path && !-f _;
    open my $handle, '<:raw', $path or die "cannot read $path: $!\n";
    return bless {
        path      => $path,
        handle    => $handle,
        size      => ( stat $handle )[7],
        on_read   => $on_read,
        buffer    => q{},
        base      => 0,
        read_size => FIRST_READ,
    }, $class;
}

sub path ($self) { return $self->{path} }
sub size ($self) { return $self->{size} }

# The file's own format description; undef if the file ends before that does.
sub format ($self) { return $self->{format} }

sub fault ( $self, $offset, $what ) {
    die "$self->{path}, offset $offset: $what\n";
}

# A reference to a buffer that holds $length bytes from $offset (fewer at the end of the file), and where they start in it.
sub window ( $self, $offset, $length ) {
    my $end = min( $offset + $length, $self->{size} );
    if ( $offset < $self->{base} || $end > $self->{base} + length $self->{buffer} ) {
        $self->_fill( $offset, min( max( $length, $self->{read_size} ), $self->{size} - $offset ) );
    }
    return \$self->{buffer}, $offset - $self->{base};
}

sub bytes ( $self, $offset, $length ) {
    return q{} if $offset >= $self->{size};
    my ( $buffer, $at ) = $self->window( $offset, $length );
    return substr $$buffer, $at, $length;
}

sub each_chunk ( $self, $offset, $length, $take ) {
    while ( $length > 0 ) {
        my $size = min( $length, LARGEST_READ );
        $take->( $self->bytes( $offset, $size ) );
        ( $offset, $length ) = ( $offset + $size, $length - $size );
    }
    return;
}

# Lets go of the buffer, for a file that is kept only because a transaction began in it.
sub release ($self) {
    undef $self->{buffer};
    @$self{qw(buffer base)} = ( q{}, 0 );
    return;
}

# The header at $offset, unverified; undef if the file ends first.
sub header_at ( $self, $offset ) {
    return undef if $offset + HEADER_LENGTH > $self->{size};
    my $header = parse_header( $self->bytes( $offset, HEADER_LENGTH ) );
    my ( $type, $length ) = @$header{qw(type length)};
    $self->fault( $offset, "corrupt event: it claims a length of $length" )
        if $length < HEADER_LENGTH
        || $length > LONGEST_CONTROL
        && ( $type == ROTATE_EVENT || $type == STOP_EVENT || $type == FORMAT_DESCRIPTION_EVENT );
    $header->{offset} = $offset;
    return $header;
}

# The verified event at $offset: its header, its `bytes` (only the first megabyte of a huge one) and, for a format
# description, its `format`. Returns undef if the file ends first.
sub event_at ( $self, $offset, $checksums ) {
    my $event = $self->header_at($offset) // return undef;
    return undef if $offset + $event->{length} > $self->{size};
    $event->{bytes} = $self->bytes( $offset, min( $event->{length}, LARGEST_READ ) );
    if ( $event->{type} == FORMAT_DESCRIPTION_EVENT ) {
        $event->{format} = MasterHA::Node::Log::Format->parse( $event->{bytes} )
            // $self->fault( $offset, 'corrupt format description' );
    }
    elsif ( $checksums && !$self->_has_valid_crc($event) ) {
        $self->fault( $offset, 'corrupt event: its checksum is wrong' );
    }
    $self->fault( $offset, 'corrupt GTID event' )
        if is_gtid_event( $event->{type} ) && !holds_its_gtid( $event->{bytes} );
    return $event;
}

sub _has_valid_crc ( $self, $event ) {
    return has_valid_crc( $event->{bytes} ) if $event->{length} <= LARGEST_READ;
    my $crc = 0;
    $self->each_chunk( @$event{qw(offset length)}, sub ($chunk) { $crc = Compress::Raw::Zlib::crc32( $chunk, $crc ) } );
    return $crc == CRC_RESIDUE;
}

sub _read_start ($self) {
    my $magic = $self->bytes( 0, FIRST_OFFSET );
    $self->_refuse_encrypted(0)                                                if $magic eq ENCRYPTED_MAGIC;
    $self->fault( 0, 'not a binlog or relay log: it does not start like one' ) if index( MAGIC, $magic ) != 0;

    my $header = $self->header_at(FIRST_OFFSET) // return;
    $self->fault( FIRST_OFFSET, 'corrupt format description' )
        if $header->{type} != FORMAT_DESCRIPTION_EVENT
        || $header->{end_log_pos} && $header->{end_log_pos} != FIRST_OFFSET + $header->{length};
    my $first = $self->event_at( FIRST_OFFSET, 0 ) // return;
    $self->{format} = $first->{format};

    my $next_offset = $self->{format}->end;
    my $next_start  = $self->bytes( $next_offset, HEADER_LENGTH );
    $self->_refuse_encrypted($next_offset)
        if length $next_start == HEADER_LENGTH && parse_header($next_start)->{type} == START_ENCRYPTION_EVENT;
    return;
}

sub _refuse_encrypted ( $self, $offset ) {
    $self->{is_encrypted} = 1;
    return $self->fault( $offset, 'the log is encrypted, so only its own server can read it' );
}

# Reads grow, so that a look at a header is cheap and a long walk is fast.
sub _fill ( $self, $offset, $length ) {
    $self->{on_read}->() if $self->{on_read};
    @$self{qw(buffer base read_size)} = ( q{}, $offset, min( 4 * $self->{read_size}, LARGEST_READ ) );
    sysseek $self->{handle}, $offset, 0 or $self->fault( $offset, "cannot seek: $!" );
    while ( ( my $have = length $self->{buffer} ) < $length ) {
        my $read = sysread $self->{handle}, $self->{buffer}, $length - $have, $have;
        next if $read || !defined $read && $!{EINTR};
        $self->fault( $offset + $have, defined $read ? 'the file shrank while it was being read' : "cannot read: $!" );
    }
    return;
}

1;
