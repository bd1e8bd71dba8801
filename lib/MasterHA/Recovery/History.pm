package MasterHA::Recovery::History;
use MasterHA::Class;

use List::Util               qw(first);
use MasterHA::Error          qw(fail);
use MasterHA::Node::Position qw(log_stem);
use Types::Standard          qw(HashRef Maybe Str);

# Keeps the tail within one history of the master's binlog: the one that the latest replica was sent. After RESET MASTER
# or a rebuild, the same names and positions stand for other events.

use constant { CAUSE => 'the binlog has been reset or replaced', MARKS_SECONDS => 1 };

# By id: what each replica's relay logs say, as Node::Log::History has it; and whose word counts.
has marks => ( is => 'ro', isa => HashRef, default => sub { {} } );
has holder => ( is => 'ro', isa => Maybe [Str] );

# By the label of a binlog source, then by id: { current, earlier }, the contradictions.
has _answers => ( is => 'ro', isa => HashRef, default => sub { {} } );

# Takes the survivors, the latest first. Only that one is waited for, and not for long.
sub of ( $class, @replicas ) {
    my ( $seconds, $holder, %marks ) = (MARKS_SECONDS);
    for my $replica (@replicas) {
        my $marks = $replica->relay_logs->marks_within($seconds);
        $seconds = 0;
        next if !$marks || !@{ $marks->{current} } || !$replica->relay_logs->is_pinned && !$replica->is_at_home;
        $marks{ $replica->id } = $marks;
        $holder //= $replica->id;
    }
    return $class->new( marks => \%marks, holder => $holder );
}

sub tells_of_reset ( $class, $problem ) {
    return index( $problem // q{}, CAUSE . ':' ) >= 0;
}

sub stem ($self) {
    my ($mark) = $self->own_marks;
    return $mark && log_stem( $mark->{file} );
}

# Asks at once. Returns a function that waits for the answer, and dies unless the binlogs have the same history; or
# undef where no replica can tell.
sub ask_if_same ( $self, $binlogs ) {
    my ( $holder, $answers, $label ) = ( $self->holder, $self->_answers, $binlogs->label );
    return undef if !defined $holder;
    my $answer =
        !$answers->{$label} && $binlogs->ask( compare_history => { logs => $binlogs->logs, marks => $self->marks } );
    return sub () {
        my $why = ( $answers->{$label} //= $answer->() )->{$holder}{current} // return;
        fail( CAUSE . ": $why", kind => 'node' );
    };
}

sub require_same_piece ( $self, $piece ) {
    my $why = _difference( [ $self->own_marks ], $piece ) // return;
    fail( CAUSE . ": $why", kind => 'node' );
}

# The latest replica follows these binlogs, but it or another was once sent something else.
sub doubt_of ( $self, $source ) {
    my $answer = $self->_answers->{ $source->label } // return undef;
    my $why    = first { defined } map { @{ $answer->{$_} }{qw(current earlier)} } sort keys %$answer;
    return defined $why ? CAUSE . ", and replicas may have skipped part of it: $why" : undef;
}

# Why a replica with these marks cannot go on with these pieces, or undef.
sub why_foreign ( $self, $id, $marks, @pieces ) {
    my @agreeing = grep { !defined $_->{ $self->holder }{current} } values %{ $self->_answers };
    my $why      = first { defined } ( map { $_->{$id} && $_->{$id}{current} } @agreeing ),
        map { _difference( $marks ? $marks->{current} : [], $_ ) } @pieces;
    return defined $why ? CAUSE . ": $why" : undef;
}

sub own_marks ($self) {
    return defined $self->holder ? @{ $self->marks->{ $self->holder }{current} } : ();
}

sub _difference ( $marks, $piece ) {
    my $written = $piece->{written} // {};
    my $other   = first { ( $written->{ $_->{file} } // $_->{written} ) != $_->{written} } @$marks;
    return $other ? "$piece->{source} hold another $other->{file} than the one that a replica was sent" : undef;
}

1;
