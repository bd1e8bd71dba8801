package MasterHA::Node::Log::Piece;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# Writes a piece: whole transactions in relay-log form. Wherever they do not lie side by side in the master's file,
# and at both ends, an artificial Rotate names the position and says whether transactions may have been left out.

use Digest::MD5;
use MasterHA::Node::Gtid       qw(gtid_set);
use MasterHA::Node::Log::Event qw(MAGIC rotate_event);
use MasterHA::Node::Position   qw(compare_positions);

use constant CHUNK => 1 << 16;

# Copies a whole walk, or the stretches of it that are wanted. Returns transactions, bytes, md5, gtids, flavor, last_commit
# and written: for each of the master's files, when it was begun.
sub copy ( $class, $walker, $sink, $is_wanted = undef ) {
    my $self = bless { walker => $walker, sink => $sink, pending => MAGIC, md5 => Digest::MD5->new }, $class;
    my ( $transactions, $last_commit, $after_gap, %written ) = (0);
    my %gtids = map { $_ => gtid_set($_) } qw(mysql mariadb);    # a server's older binlogs may be of the other flavor
    while ( my $stretch = $walker->next_stretch ) {
        if ( $is_wanted && !$is_wanted->($stretch) ) {
            $after_gap = 1;
            next;
        }
        $self->_move( { file => $stretch->{file}, pos => $stretch->{start} },
            $stretch->{format}, $after_gap || $stretch->{after_gap} );
        $self->_describe( $stretch->{format} );
        $self->_write_ranges( $stretch->{ranges} );
        $self->{position} = $last_commit = { file => $stretch->{file}, pos => $stretch->{end} };
        $gtids{ @$_ == 3 ? 'mariadb' : 'mysql' }->append(@$_) for @{ $stretch->{gtids} };
        $written{ $stretch->{file} } = $stretch->{format}->written;
        ( $transactions, $after_gap ) = ( $transactions + $stretch->{count}, 0 );
    }
    my $format = $walker->format;
    $self->_move( $walker->end, $format, $after_gap || $walker->ends_in_gap ) if $walker->end && $format;
    $self->_flush;
    return {
        transactions => $transactions,
        last_commit  => $last_commit,
        gtids        => $format ? $gtids{ $format->flavor }->text : q{},
        flavor       => $format && $format->flavor,
        written      => \%written,
        bytes        => $self->{bytes},
        md5          => $self->{md5}->hexdigest,
    };
}

sub _move ( $self, $position, $format, $is_gap ) {
    if ( !$self->{format} ) {
        $self->{format} = $format;
        $self->_write( $format->patched( $format->end ) );
        $self->_rotate( $self->{walker}->from, undef );
    }
    $self->_rotate( $position, $is_gap ? 'gap' : 'nothing' ) if compare_positions( $position, $self->{position} );
    return;
}

sub _rotate ( $self, $position, $skipped ) {
    $self->_write( rotate_event( $position, $self->{format}->server_id, $self->{format}->checksums, $skipped ) );
    $self->{position} = $position;
    return;
}

# With GTIDs on, MySQL refuses to replay two descriptions in a row, or a later one whose end_log_pos is 0.
sub _describe ( $self, $format ) {
    $self->_write( $format->patched( $format->end ) ) if !$format->is_like( $self->{format} );
    $self->{format} = $format;
    return;
}

sub _write_ranges ( $self, $ranges ) {
    for my $range (@$ranges) {
        my ( $file, $offset, $length ) = @$range;
        $file->each_chunk( $offset, $length, sub ($chunk) { $self->_write($chunk) } );
        $file->release if $file != $ranges->[-1][0];
    }
    return;
}

sub _write ( $self, $bytes ) {
    $self->{pending} .= $bytes;
    $self->_flush if length $self->{pending} >= CHUNK;
    return;
}

sub _flush ($self) {
    return if !length $self->{pending};
    $self->{md5}->add( $self->{pending} );
    $self->{bytes} += length $self->{pending};
    $self->{sink}->( $self->{pending} );
    $self->{pending} = q{};
    return;
}

1;
