package MasterHA::Node::Log::Walker;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# Walks a source from one master position to another and hands out its transactions, each only once it is known to be
# whole, intact and next in line. Subclasses know where to start, what lies between transactions, and how files end.

use MasterHA::Node::Log::Coverage;
use MasterHA::Node::Log::Event qw(:all);
use MasterHA::Node::Log::File;
use MasterHA::Node::Log::GtidEvent qw(gtid_of);
use MasterHA::Node::Log::Run       qw(scan_run);
use MasterHA::Node::Log::Transaction;
use MasterHA::Node::Position qw(compare_positions position_text);

my %STANDS_ALONE = map { $_ => 1 } STOP_EVENT, ROTATE_EVENT, FORMAT_DESCRIPTION_EVENT, PREVIOUS_GTIDS_EVENT,
    BINLOG_CHECKPOINT_EVENT, GTID_LIST_EVENT;

# Takes logs and, all optional: from, to, inside (which of those may lie in a transaction), in_runs (a stretch may hold many
# transactions), on_read (called before each read from the disk), most_bytes (the walk pauses once it has given that many).
sub new ( $class, %options ) {
    my $self = bless { %options, given => 0 }, $class;
    for my $bound ( grep { $self->{$_} } qw(from to) ) {
        my ( $file, $pos ) = map { $_ // q{} } @{ $self->{$bound} }{qw(file pos)};
        die "'$file:$pos' is not a binlog position\n" if $file !~ m{\A[^/\0]+[.]\d+\z}a || $pos !~ /\A\d+\z/a;
        $self->{$bound} = { file => $file, pos => $pos < FIRST_OFFSET ? FIRST_OFFSET : 0 + $pos };
    }
    my ( $from, $to ) = @$self{qw(from to)};
    die 'cannot read backwards, from ' . position_text($from) . ' to ' . position_text($to) . "\n"
        if $from && $to && compare_positions( $from, $to ) > 0;
    $self->{coverage} = MasterHA::Node::Log::Coverage->new( %$self{qw(from to inside)}, source => $self->source );
    return $self;
}

# The master's format description that is in force.
sub format ($self) { return $self->{format} }
sub from   ($self) { return $self->{coverage}->from }

# These answer once the walk is over. `end` is undef if the walk never reached `from`.
sub end         ($self) { return $self->{end} }
sub ends_in_gap ($self) { return $self->{ends_in_gap} }
sub gaps        ($self) { return $self->{coverage}->gaps }
sub problem     ($self) { return $self->{problem} }
sub torn        ($self) { return $self->{torn} ? 1 : 0 }
sub unfinished  ($self) { return $self->{open} }
sub is_paused   ($self) { return $self->{is_paused} }

# The next stretch (see Transaction), with `after_gap` set if a gap precedes it; undef when the walk is over.
sub next_stretch ($self) {
    return undef if $self->{is_over};
    $self->{is_paused} =
        $self->{most_bytes} && $self->{given} >= $self->{most_bytes} && !$self->{coverage}->is_complete;
    if ( my $stretch = eval { !$self->{is_paused} && $self->_walk } ) {
        $self->{given} += $stretch->{end} - $stretch->{start};
        return $stretch;
    }
    $self->{problem}     = $@ =~ s/\n\z//r if $@;
    $self->{end}         = $self->{coverage}->proved_end( $self->{format} );
    $self->{ends_in_gap} = $self->{coverage}->take_gap;
    $self->{is_over}     = 1;
    return undef;
}

# After a pause: a new walk from there, which need not find its place in the file again.
sub go_on ( $self, $most_bytes ) {
    $self->{coverage}->begin_anew;
    delete @$self{qw(is_over is_paused end torn)};
    @$self{qw(most_bytes given)} = ( $most_bytes, 0 );
    return $self;
}

sub _walk ($self) {
    my $coverage = $self->{coverage};
    $self->start if !$self->{has_started}++;
    while ( $self->{file} && !( $self->{format} && $coverage->is_complete ) ) {
        my $stretch = $self->_run // $self->_step // next;
        $self->{last_gtid} = $stretch->{gtids}[-1];
        return $stretch if $coverage->take($stretch);
    }
    $coverage->require_range( $self->{format} );
    return undef;
}

sub _run ($self) {
    return undef if $self->{open} || !$self->is_in_step;
    my ( $coverage, $offset, $start ) = @$self{qw(coverage offset cursor)};
    my $openers = $self->run_to( $coverage->next_bound, $self->{in_runs} || $coverage->is_seeking ? 0 : 1 );
    return undef if !@$openers;
    return {
        file   => $start->{file},
        start  => $start->{pos},
        end    => $self->{cursor}{pos},
        count  => scalar @$openers,
        gtids  => [ map { gtid_of($_) // () } @$openers ],
        format => $self->{format},
        ranges => [ [ $self->{file}, $offset, $self->{offset} - $offset ] ],
    };
}

sub _step ($self) {
    my $event = $self->{file}->event_at( $self->{offset}, $self->{checksums} );
    if ( !$event ) {
        $self->leave_file;
        return undef;
    }
    $self->{offset} += $event->{length};
    return $self->on_event($event);
}

# The rest is for subclasses. `cursor` is the master position of the next event in the file.

sub open_file ( $self, $path ) {
    return MasterHA::Node::Log::File->new( $path, $self->{on_read} );
}

sub enter_file ( $self, $file ) {
    $self->{file}->release if $self->{file};
    my $format = $file->format;
    @$self{qw(file offset checksums)} = ( $file, $format ? ( $format->end, $format->checksums ) : ( $file->size, 0 ) );
    return;
}

# Moves over a run of transactions (see Run) and returns their GTID events.
sub run_to ( $self, $limit, $most ) {
    my ( $length, $end, $openers ) = scan_run(
        @$self{qw(file offset)},
        pos       => $self->{cursor}{pos},
        limit     => $limit,
        most      => $most,
        checksums => $self->{checksums},
        inexact   => $self->has_inexact_lengths,
    );
    $self->{offset} += $length;
    $self->{cursor} = { file => $self->{cursor}{file}, pos => $end };
    return $openers;
}

sub stands_alone ( $self, $event ) {
    return $STANDS_ALONE{ $event->{type} };
}

# Whether the file ends inside an event. Dies if that is only because the event's length is damaged.
sub ends_inside_event ( $self, @possible_starts ) {
    my ( $file, $offset ) = @$self{qw(file offset)};
    return !$file->format if $offset == $file->size;
    my $header = $file->header_at($offset);
    return !!1 if !$header || !$header->{end_log_pos} || !@possible_starts;
    return !!1 if grep { $header->{end_log_pos} == ( ( $_ + $header->{length} ) & POSITION_MASK ) } @possible_starts;
    return $file->fault( $offset, 'corrupt event: its length disagrees with its end_log_pos' );
}

# Takes the master's next event, which lies between these master positions. Returns the transaction that it completes.
sub accept_event ( $self, $event, $start, $end ) {
    my ( $file, $open, $type ) = ( @$self{qw(file open)}, $event->{type} );
    $file->fault( $event->{offset}, 'Incident event: the master says that changes are missing from its binlog' )
        if $type == INCIDENT_EVENT && !$self->{lenient};

    my $stands_alone = $STANDS_ALONE{$type} || $type == INCIDENT_EVENT;
    if ( $open && ( $stands_alone || is_gtid_event($type) ) ) {
        $file->fault( $event->{offset}, 'the transaction at ' . position_text( $open->start ) . ' has no end' )
            if !$self->{lenient} && !$self->{coverage}->is_unwanted($start);
        $self->{coverage}->pass($start);
        delete $self->{open};
    }
    if ($stands_alone) {
        my $move = !$self->{format} || $start->{pos} > $self->{format}->header_limit ? 'pass_event' : 'pass';
        $self->{coverage}->$move($end);
        return undef;
    }
    $self->{open} //= MasterHA::Node::Log::Transaction->new( $event, $start, $self->{format} );
    return $self->{open}->add( $file, $event, $end->{pos} ) ? delete $self->{open} : undef;
}

1;
