package MasterHA::Node::Log::History;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# After RESET MASTER or a rebuild, a master uses the same file names and positions for other events. A replica's relay
# logs remember which events it was sent. A mark is { file, written, events => [ { end, start of its bytes in hex } ] }.

use Exporter 'import';
use List::Util                     qw(first);
use MasterHA::Node::Log::Directory qw(binlog_files);
use MasterHA::Node::Log::Event     qw(:all);
use MasterHA::Node::Log::File;
use MasterHA::Node::Log::Landmark qw(last_landmark);
use MasterHA::Node::Log::RelayFiles;
use MasterHA::Node::Position qw(log_number log_stem);

our @EXPORT_OK = qw(marks_of contradiction);

use constant { MOST_FILES => 8, MOST_EARLIER => 2, SAMPLE_LENGTH => HEADER_LENGTH + 8 };

# Returns { current, earlier }, each newest first. The current ones reach back to the last transaction received.
sub marks_of ($logs) {
    my $files = MasterHA::Node::Log::RelayFiles->new($logs);
    my ( $master_id, $has_turned, @current, @earlier ) = ( $logs->{master_server_id} );
    for my $index ( grep { defined } ( reverse $files->indexes )[ 0 .. MOST_FILES - 1 ] ) {
        my $head = $files->head($index);
        $has_turned ||= $head->{rotate} if !$head->{anchor};
        next                            if !$head->{format} || !$head->{anchor} && !$head->{is_described};
        last                            if $head->{master_id} != ( $master_id //= $head->{master_id} );

        # The history can change only where the master has sent a Rotate.
        my $is_earlier = @current && @{ $current[-1]{events} };
        my $mark       = !$is_earlier || $has_turned && $head->{anchor} ? _mark( $files, $index ) : undef;
        $has_turned = $head->{rotate} || $has_turned && !$mark;
        push @{ $is_earlier ? \@earlier : \@current }, $mark // next;
        last if @earlier == MOST_EARLIER;
    }
    return { current => \@current, earlier => \@earlier };
}

# How the binlogs differ from what a replica was sent, or undef. A file that is gone or cut short proves nothing.
sub contradiction ( $logs, @marks ) {
    for my $index ( keys @marks ) {
        my ( $mark, $name ) = ( $marks[$index], $marks[$index]{file} );
        my $next = $index ? $marks[ $index - 1 ]{file} : $name;
        return "a replica was sent $next after $name"
            if log_stem($next) ne log_stem($name) || log_number($next) < log_number($name);

        my @entries = eval { binlog_files( $logs, $name ) } or next;
        return "$entries[-1]{path} is the newest, but was begun after the $name that a replica was sent"
            if $entries[-1]{number} < log_number($name) && _written( $entries[-1] ) > $mark->{written};
        my $entry = first { $_->{name} eq $name } @entries or next;
        my $file  = eval { MasterHA::Node::Log::File->new( $entry->{path} ) };    # whoever reads it reports a fault
        next if !$file || !$file->format;
        return "$entry->{path} was begun at another time than the $name that a replica was sent"
            if $file->format->written != $mark->{written};
        my $other = first { _differs( $file, $_ ) } @{ $mark->{events} } or next;
        return "the event that ends at $other->{end} in $entry->{path} is not the one that a replica was sent";
    }
    return undef;
}

sub _written ($entry) {
    my $format = eval { MasterHA::Node::Log::File->new( $entry->{path} )->format };
    return $format ? $format->written : 0;
}

sub _mark ( $files, $index ) {
    my ( $head, $name ) = ( $files->head($index), $files->name_in($index) // return undef );
    my @samples;
    if ( $head->{anchor} ) {
        my $file = MasterHA::Node::Log::File->new( $files->entry($index)->{path} );
        @samples = map { $file->bytes( $_, SAMPLE_LENGTH ) } $head->{anchor}{offset}, last_landmark($file) // ();
    }
    return {
        file    => $name,
        written => $head->{format}->written,
        events  => [ map { +{ end => parse_header($_)->{end_log_pos}, hex => unpack 'H*', $_ } } @samples ],
    };
}

# A position has only 32 bits, so in a huge file there are several places to look.
sub _differs ( $file, $event ) {
    my $sample = pack 'H*', $event->{hex};
    my $offset = ( $event->{end} - parse_header($sample)->{length} ) % ( POSITION_MASK + 1 );
    return !!0 if $offset + length $sample > $file->size;
    for ( ; $offset < $file->size ; $offset += POSITION_MASK + 1 ) {
        return !!0 if $file->bytes( $offset, length $sample ) eq $sample;
    }
    return !!1;
}

1;
