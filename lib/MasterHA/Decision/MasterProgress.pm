package MasterHA::Decision::MasterProgress;
use MasterHA::Class;

use List::Util               qw(any first);
use MasterHA::Node::Gtid     qw(gtid_set);
use MasterHA::Node::Position qw(compare_positions log_stem position_text);
use Types::Standard          qw(ArrayRef Dict Enum HashRef Maybe Num Str);

# How far the master has got, and when, from one look after each ping. A look is { at, position, gtids, has_gtids }.

use constant {
    HEADER_BYTES => 300,    # of a binlog, without the GTIDs that it lists
    KEPT_LOOKS   => 50,
};

has flavor => ( is => 'ro', isa => Enum [qw(mysql mariadb)], required => 1 );
has max_seconds => ( is => 'ro', isa => Num, required => 1 );

# Why its binlog no longer leads from what the replicas have to what it has.
has break => ( is => 'rw', isa => Maybe [ Dict [ kind => Enum [qw(off reset)], text => Str ] ] );

# A look of an earlier manager's that showed commits: a restart of the manager makes them no younger.
has inherited => ( is => 'rw', isa => Maybe [HashRef] );

has latest => ( is => 'rwp', isa => Maybe [HashRef] );

# For how long a commit had been waiting for semi-sync when we last asked; undef if we have not seen that wait begin.
has waited => ( is => 'rwp', isa => Maybe [Num] );

# Where the binlog ended when semi-sync was first seen on, after its last pause. It vouches for nothing before that.
has _on_since => ( is => 'rw', isa => Maybe [HashRef] );

# The looks that showed new, acknowledged commits, oldest first; and the last of those.
has _trail                           => ( is => 'rw', isa => ArrayRef, default => sub { [] } );
has [qw(_counted _semi_sync _moved)] => ( is => 'rw' );

# $status is { is_active, waiting, acknowledged, times_off }. It belongs before the look of the same moment.
sub note_semi_sync ( $self, $at, $status ) {
    my $before = $self->_semi_sync;
    $self->_semi_sync( { %$status, at => $at } );
    $self->_on_since(undef)
        if !$status->{is_active} || $before && ( $status->{times_off} // 0 ) != ( $before->{times_off} // 0 );
    if    ( !$status->{waiting} )                                                    { $self->_moved($at) }
    elsif ( $before && $status->{acknowledged} != ( $before->{acknowledged} // 0 ) ) { $self->_moved( $before->{at} ) }
    $self->_set_waited( defined $self->_moved ? $at - $self->_moved : undef );

    # Semi-sync logs a commit before anyone is told of it, so a look counts only once nothing waits.
    $self->_count( $self->latest ) if $self->latest && !$status->{waiting};
    return;
}

sub note_look ( $self, $look ) {
    return $self->note_break( off => 'it has stopped writing its binlog' ) if !$look->{position};
    $self->_take_inherited($look);
    my $way_back = $self->latest && $self->_way_back( $self->latest, $look );
    $self->note_break( reset => $way_back ) if $way_back;
    $self->_set_latest($look);
    return $self->_count($look) if !( $self->_semi_sync && $self->_semi_sync->{is_active} );
    return $self->_on_since( $self->_on_since // $look->{position} );
}

# While nobody looked, it may have restarted and run without semi-sync, which its counters would not show.
sub note_gap ($self) {
    return $self->_on_since(undef);
}

# For the record's semi_sync, as Decision::Loss takes it.
sub semi_sync_facts ($self) {
    return is_active => $self->_on_since ? 1 : 0, on_since => $self->_on_since, waited => $self->waited;
}

sub note_break ( $self, $kind, $text ) {
    $self->break( { kind => $kind, text => $text } ) if !$self->break || $kind eq 'reset';
    return                                           if $kind ne 'reset';
    $self->_trail( [] );
    $self->_counted(undef);
    $self->_on_since(undef);
    return $self->_set_latest(undef);
}

# For the record, as Decision::KnownLoss takes it. $alive_at is the master's last sign of life.
sub facts ( $self, $alive_at ) {
    my @trail = reverse @{ $self->_trail };
    my $aged  = first { $alive_at - $_->{at} > $self->max_seconds } @trail;
    return {
        break => $self->break,
        seen  => @trail ? { %{ $trail[0] }{qw(position gtids)} } : undef,
        aged  => $aged && { %$aged{qw(position gtids)}, seconds => $alive_at - $aged->{at} },
    };
}

# Not if it is of another binlog history.
sub _take_inherited ( $self, $look ) {
    my $earlier = $self->inherited or return;
    $self->inherited(undef);
    return if $self->_way_back( { %$earlier, gtids => $earlier->{gtids} // $look->{gtids} }, $look );
    return $self->_trail( [$earlier] );
}

sub _count ( $self, $look ) {
    my ( $trail, $before ) = ( $self->_trail, $self->_counted );
    $self->_counted($look);
    return      if !$self->_shows_commits( $before, $look );
    pop @$trail if @$trail > 1 && $look->{at} - $trail->[-2]{at} < $self->max_seconds / KEPT_LOOKS;
    push @$trail, { %$look{qw(at position)}, gtids => $look->{has_gtids} ? $look->{gtids} : undef };
    shift @$trail while @$trail > 1 && $look->{at} - $trail->[1]{at} > $self->max_seconds;
    return;
}

# A new file begins with events that are no commit.
sub _shows_commits ( $self, $before, $look ) {
    return $look->{gtids} ne ( $before ? $before->{gtids} : q{} ) if $look->{has_gtids};
    my $position = $look->{position};
    return $position->{pos} > $before->{position}{pos} if $before && $before->{position}{file} eq $position->{file};
    return $position->{pos} > HEADER_BYTES + 4 * length $look->{gtids};
}

sub _way_back ( $self, $before, $look ) {
    my ( $from, $to ) = map { $_->{position} } $before, $look;
    return sprintf 'its binlog has gone back from %s to %s', map { position_text($_) } $from, $to
        if log_stem( $from->{file} ) eq log_stem( $to->{file} ) && compare_positions( $to, $from ) < 0;
    return undef if $before->{gtids} eq $look->{gtids} || !$self->_has_lost_gtids( $before->{gtids}, $look->{gtids} );
    return "its GTIDs have gone back from $before->{gtids} to " . ( length $look->{gtids} ? $look->{gtids} : 'none' );
}

# On MariaDB another server's lower number may rightly follow, and an old domain may be deleted.
sub _has_lost_gtids ( $self, $before, $now ) {
    return !gtid_set( mysql => $now )->contains( gtid_set( mysql => $before ) ) if $self->flavor eq 'mysql';
    my %number = $now    =~ /(\d+-\d+)-(\d+)/ag;
    my %had    = $before =~ /(\d+-\d+)-(\d+)/ag;
    return !%number || any { ( $number{$_} // $had{$_} ) < $had{$_} } keys %had;
}

1;
