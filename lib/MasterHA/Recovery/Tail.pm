package MasterHA::Recovery::Tail;
use MasterHA::Class;

use MasterHA::Decision::Coverage qw(bytes_for earliest furthest is_before route);
use MasterHA::Error              qw(attempt error_kind error_text fail is_own_fault);
use MasterHA::Node::Position     qw(position_text);
use MasterHA::Recovery::History;
use Types::Standard qw(ArrayRef Bool HasMethods HashRef Maybe);

# The dead master's event stream, up to the last whole transaction that anyone holds. Stretches are cut into
# the spool as replicas turn out to need them, from whichever source has them.

use constant SMALL_BYTES => 4 << 20;

has spool => ( is => 'ro', isa => 'MasterHA::Recovery::Spool', required => 1 );
has log   => ( is => 'ro', isa => 'MasterHA::Report::Log',     required => 1 );

# In order of preference: the replicas' relay logs, the latest first, then the binlogs.
has sources => ( is => 'rw', isa => ArrayRef [ HasMethods [qw(ask call label logs)] ], default => sub { [] } );

# The furthest that any replica has received, and the furthest that anyone holds.
has [qw(top end)] => ( is => 'rw', isa => Maybe [HashRef] );

# A relay log leaves out what its replica already had. Only MySQL's GTID sets can prove that harmless.
has allows_gaps => ( is => 'ro', isa => Bool, default => 0 );

has history => (
    is      => 'rw',
    isa     => 'MasterHA::Recovery::History',
    default => sub { MasterHA::Recovery::History->new }
);

# The master's own binlog has been read to its end.
has is_whole => ( is => 'rwp', isa => Bool, default => 0 );

# The master's files in which replicas stand. A cut ends where one begins, so that those replicas share the rest.
has shared_files => ( is => 'ro', isa => ArrayRef, default => sub { [] } );

# Takes note of a position up to which a replica holds everything.
sub raise_to ( $self, $position ) {
    $self->top( furthest( $self->top, $position ) );
    $self->end( furthest( $self->end, $position ) );
    $self->_follow_pieces;
    return;
}

# Reads a source to its end. Returns why that was not possible, or does not prove that nothing is missing; or undef.
sub extend_from ( $self, $source, %range ) {
    my $from = $self->end // return 'no replica knows its position in that binlog';
    my $piece;
    my $error = attempt {
        $piece = $self->_cut(
            $source,
            { %range, from => $from },
            sub ($piece) { $self->allows_gaps || !@{ $piece->{gaps} } }
        )
    };
    die $error if is_own_fault($error);
    $self->_follow_pieces;
    $self->log->info( ucfirst $source->label . ' end inside a transaction, which was never committed and is dropped.' )
        if $piece && $piece->{torn};
    return error_text($error) if $error;
    my $problem = $piece->{problem} // $self->history->doubt_of($source);
    $self->_set_is_whole(1) if !defined $problem && _is_binlog($source) && !$source->is_copy;
    return $problem;
}

# For a replica that knows its GTIDs but no position: one before which it lacks nothing. Undef if no binlog says.
sub start_for ( $self, $gtids ) {
    for my $source ( grep { _is_binlog($_) && !defined $_->why_unreachable } @{ $self->sources } ) {
        my ( $logs, $answer ) = ( $source->logs );
        $logs->{stem} //= $self->history->stem;
        my $error = attempt { $answer = $source->call( locate => { logs => $logs, gtids => $gtids->text } ) };
        return $answer->{position} if !$error;
        $self->log->warning(
            'Cannot find a position for ' . $gtids->text . ' in ' . $source->label . ': ' . error_text($error) );
    }
    return $self->allows_gaps ? earliest( map { $_->{from} } @{ $self->spool->pieces } ) : undef;
}

# The pieces that take a replica from $position to the end, as Decision::Coverage::route gives them. With $enough,
# no more is cut once they have that many bytes.
sub route_from ( $self, $position, $enough = undef ) {
    my $route;
    while ( my $hole = ( $route = $self->known_route($position) )->{hole} ) {
        last if $enough && bytes_for( $position, @{ $route->{pieces} } ) >= $enough;
        my $fill_if_still_there = sub () {
            my $left = $self->known_route($position)->{hole} // return;
            return if grep { position_text( $left->{$_} ) ne position_text( $hole->{$_} ) } qw(from to);
            return $self->_fill( { %{ $self->_first_stretch($hole) }, most_bytes => $enough } );
        };
        $self->spool->in_turn( $hole->{from}{file}, $fill_if_still_there );
    }
    return $route;
}

# From there, the rest is cut at once. A longer way goes in parts.
sub is_near_end ( $self, $position ) {
    my $end = $self->end;
    return $position->{file} eq $end->{file} && $end->{pos} - $position->{pos} < SMALL_BYTES;
}

# Has the latest replica's host begin the first cut that route_from will want, if that is a small one.
sub ask_for_route ( $self, $position ) {
    my ($source) = @{ $self->sources };
    my $hole = $self->end && $self->known_route($position)->{hole} or return;
    return if _is_binlog($source) || !$source->is_at_hand || !$self->is_near_end($position);
    attempt { $self->spool->ask_ahead( $source, $self->_first_stretch($hole) ) };
    return;
}

sub _first_stretch ( $self, $hole ) {
    my @starts = grep { is_before( $hole->{from}, $_ ) } map { +{ file => $_, pos => 4 } } @{ $self->shared_files };
    return { from => $hole->{from}, to => earliest( $hole->{to}, @starts ) };
}

sub known_route ( $self, $position ) {
    return route( $self->spool->pieces, $position, $self->end );
}

# The part that no replica had.
sub rescued_pieces ($self) {
    return $self->top ? @{ $self->known_route( $self->top )->{pieces} } : ();
}

sub _follow_pieces ($self) {
    my $furthest = $self->end && furthest( map { $_->{end} } @{ $self->spool->pieces } ) or return;
    my ($last_piece) = reverse @{ route( $self->spool->pieces, $self->end, $furthest )->{pieces} };
    $self->end( $last_piece->{end} ) if $last_piece;
    return;
}

sub _is_binlog ($source) {
    return $source->isa('MasterHA::Recovery::Binlogs');
}

sub _cut ( $self, $source, $range, $accept ) {
    my $history      = $self->history;
    my $require_same = _is_binlog($source) && $history->ask_if_same($source);
    return $self->spool->cut(
        $source, $range,
        sub ($piece) { $history->require_same_piece($piece); $accept->($piece) },
        $require_same || ()
    );
}

sub _fill ( $self, $hole ) {
    my ( @problems, @with_gaps );
    for my $source ( @{ $self->sources } ) {
        my $problem = $self->_try( $source, $hole, sub ($piece) { !@{ $piece->{gaps} } || !push @with_gaps, $source } )
            // return;
        push @problems, $source->label . ": $problem";
    }
    for my $source ( $self->allows_gaps ? @with_gaps : () ) {
        $self->_try( $source, $hole, sub ($) { 1 } ) // return;
    }
    fail(
        sprintf(
            'no source has the events from %s to %s (%s)',
            map( { position_text($_) } @$hole{qw(from to)} ),
            join '; ', @problems
        ),
        kind => 'hole'
    );
}

# Returns undef if the hole has become smaller, else why not.
sub _try ( $self, $source, $hole, $accept ) {
    my $piece;
    my $error = attempt { $piece = $self->_cut( $source, $hole, $accept ) };
    $error = attempt { $piece = $self->_cut( $source, $hole, $accept ) }
    if $error && error_kind($error) eq 'unreachable' && !defined $source->why_unreachable;
    die $error                                     if is_own_fault($error);
    $source->why_unreachable( error_text($error) ) if $error && error_kind($error) ne 'node';
    return error_text($error)                      if $error;

    $self->log->warning( ucfirst $source->label . ": $piece->{problem}" ) if $piece->{problem};
    return undef if grep { $_ == $piece } @{ $self->spool->pieces };
    my ($gap) = @{ $piece->{gaps} };
    return sprintf 'they leave out %s to %s', map { position_text($_) } @$gap{qw(from to)} if $gap;
    return $piece->{problem} // 'they end before that';
}

# A replica that has restarted may have set aside relay logs that hold the only copy. They extend the tail.
sub read_earlier_relay_logs ( $self, @replicas ) {
    $_->relay_logs->ask_for_ends for $self->is_whole ? () : @replicas;
    $self->_read_earlier($_) for @replicas;
    return;
}

sub _read_earlier ( $self, $replica ) {
    my ( $relay_logs, @ends ) = ( $replica->relay_logs );
    return if defined $relay_logs->why_unreachable;

    # One that has connected again does not show its restart, so where the binlog has failed us, all at hand are asked.
    return if !$replica->has_restarted && ( $self->is_whole || !$relay_logs->is_at_hand );
    my $error = attempt {
        @ends = grep { $_->{position} } $relay_logs->ends( $relay_logs->logs );
        $self->raise_to( $relay_logs->start ) if @ends && !$self->end && $self->allows_gaps;
    };
    $self->log->warning( 'Cannot read ' . $relay_logs->label . ': ' . error_text($error) )
        if $error && $replica->has_restarted;
    $self->_extend_by_life( $replica, $_ ) for $self->end ? reverse @ends : ();
    return;
}

sub _extend_by_life ( $self, $replica, $end ) {
    return if !is_before( $self->end, $end->{position} );
    my $relay_logs = $replica->relay_logs;
    my $problem = $self->extend_from( $relay_logs, logs => { %{ $relay_logs->logs }, last_file => $end->{last_file} } );
    return if !is_before( $self->end, $end->{position} );
    return $self->log->warning(
        sprintf '%s had received up to %s before it restarted, but not all of that can be read: %s',
        $replica->label,
        position_text( $end->{position} ),
        $problem // 'its relay logs leave something out'
    );
}

1;
