package Test::Model::Judge;
use v5.26;
use warnings;
use experimental 'signatures';

# What must hold in Test::Model::World, which inherits this. It goes by what has happened, and never by what the
# manager believes. A breach is left in the world as "RULE: text".

use List::Util                  qw(any max);
use MasterHA::Decision::Writers qw(who_takes_writes);

use constant NOTES => (
    breach      => q{},
    is_exposed  => 1,    # no manager has had an undisturbed second with the master since it lost its guard
    is_unseen   => 0,    # and that happened on its host, unknown to the manager
    is_pinged   => 0,    # in this second, with SSH working and no fault since
    was_pinged  => 0,    # in the second before
    lacks_check => 0,    # the last check did not reach the master's host, or half of the replicas that the master lists
    ping_counts => 0,    # for so many seconds more
    had_voters  => 0,    # in the last second
    report      => q{},  # what the failover said of its fence; or 'excused', by a known limit
);

sub _breach ( $self, $rule, $text ) {
    $self->{breach} ||= "$rule: $text" if $rule eq ( $self->settings->{wanted} // $rule );
    return 1;
}

sub _lease_seconds ($self) {
    return max( 2, int 3 * $self->settings->{ping_interval} );
}

sub _excuses ( $self, $limit ) {
    return !any { $_ eq $limit } @{ $self->settings->{denies} // [] };
}

sub expose ( $self, $is_unseen = 0 ) {
    $self->{is_exposed} = 1;
    $self->{is_unseen} ||= $is_unseen;
    return 1;
}

sub note_fault ($self) {
    return $self->{is_pinged} = 0;
}

sub begin_second ($self) {
    $self->{ping_counts}-- if $self->{ping_counts};
    @$self{qw(was_pinged is_pinged)} = ( $self->{is_pinged}, 0 );
    return;
}

sub note_ping ($self) {
    return $self->{is_pinged} = $self->{path} eq 'open' && !$self->{holder_is_frozen} ? 1 : 0;
}

sub note_check ( $self, $survey, $pid, $listed ) {
    my @voters   = split //, $listed || join q{}, $self->replicas;
    my $is_short = 2 * grep( { substr( $survey, $_ - 1, 1 ) ne '-' } @voters ) < @voters;
    $self->{lacks_check} = $is_short || $pid != $self->{process_id} ? 1 : 0;
    return $is_short && $self->expose;
}

sub note_voters ($self) {
    return $self->{had_voters} = $self->{is_pinged} ? 0 : $self->_has_voters;
}

# The first renewal after a break may be shorter, by the time that the holder's last answer was under way.
sub end_second ($self) {
    ( my $was_pinged, $self->{was_pinged} ) = ( $self->{was_pinged}, 0 );
    return if !$self->{is_pinged};
    $self->{ping_counts} = $self->_lease_seconds if $was_pinged && !$self->{lacks_check};
    $self->{is_unseen}   = 0;
    return if $self->{lacks_check} || !$self->{is_writable} || $self->promoted;
    $self->{is_exposed} = 0;
    my ( $pid, $voters ) = @{ $self->terms };
    $self->_breach( guard => 'a second after a ping, the master is not armed' ) if !$self->{file};
    $self->_breach( guard => 'a second after a ping, the master has no lease' )
        if $pid != $self->{process_id} || !length $voters;
    return;
}

sub _has_voters ($self) {
    my @voters   = split //, $self->terms->[1];
    my $in_touch = grep { $self->get( listed => $_ ) eq 'y' && $self->can_probe($_) } @voters;
    return $in_touch && !$self->{holder_is_frozen} && 2 * $in_touch >= @voters ? 1 : 0;
}

sub note_stop ($self) {
    $self->_breach( needless => 'the lease stops a master that the manager has just pinged' ) if $self->{ping_counts};
    $self->_breach( needless => 'the lease stops a master that reaches half of its voters' )  if $self->{had_voters};
    return;
}

sub note_verdict ( $self, $listed ) {
    my $hearers = grep { $self->get( link => $_ ) =~ /[or]/ && $self->get( process => $_ ) eq 'u' } split //, $listed;
    return
           $self->runs
        && ( $self->port eq 'answers' || $hearers && 2 * $hearers >= length $listed )
        && $self->_breach( needless => 'a master is found dead that answers the manager, or half of its replicas' );
}

sub note_promotion ( $self, $is_fenced ) {
    my $is_blind = any { $self->get( to_us => $_ ) ne 'o' && $self->get( receiver => $_ ) eq 's' } $self->replicas;
    $self->{report} =
          $self->{is_unseen} && $self->_excuses('unseen')   ? 'excused'
        : $is_fenced                                        ? 'fenced: yes'
        : $self->{is_exposed} && $self->_excuses('exposed') ? 'excused'
        : $is_blind && $self->_excuses('blind')             ? 'excused'
        :                                                     'fenced: no';
    return;
}

sub writers ($self) {
    state %counts;
    my @writable = ( $self->runs && $self->{is_writable} ? 1 : 0, $self->promoted ? 1 : 0 );
    return $counts{"@writable"} //=
        who_takes_writes( map { +{ id => $_, state => 'alive', is_writable => $writable[$_] } } 0, 1 )->{count};
}

# Of every state.
sub judge ($self) {
    $self->_breach( writers => "two servers take writes, and the report said '$self->{report}'" )
        if $self->{report} && $self->{report} ne 'excused' && $self->writers eq 'two';
    return $self->{breach};
}

# Of a state that comes round again, with no further fault.
sub judge_for_good ( $self, $faults ) {
    my $is_whole = $self->is_whole;
    return q{} if $self->{file} =~ /fenced/ && $faults > 1 && $self->_excuses('kept_fence');
    $self->_breach( outage => $is_whole ? 'all is repaired, and nobody takes writes' : 'one fault leaves no writer' )
        if ( $is_whole || $faults <= 1 ) && $self->writers eq 'none';
    $self->_breach( guard => 'the holder never learns which replicas the master has' )
        if $is_whole
        && !$self->promoted
        && !$self->{lacks_check}
        && $self->attached
        && $self->terms->[1] ne $self->attached;
    return $self->{breach};
}

sub is_whole ($self) {
    return
           "$self->{path} $self->{mysqld}" eq 'open up'
        && "@$self{qw(process to_us link)}" !~ /[^uo ]/
        && $self->{is_on}
        && !grep { $self->{$_} } qw(is_paused manager_is_frozen holder_is_frozen);
}

1;
