package MasterHA::Cluster::Mirror::Contents;
use MasterHA::Class;

use MasterHA::Error            qw(error_text fail);
use MasterHA::Node::PrivateDir qw(read_file write_atomically);
use MasterHA::State::Downtime  ();
use MasterHA::State::Journal;
use MasterHA::State::Markers;
use MasterHA::State::MasterRecord qw(forget_record);
use MasterHA::State::Pause        ();

# The part of the work dir that a standby needs, as one string: the journal, a pause, downtimes, the latest history,
# and the markers' times.

use constant {
    JOURNAL => MasterHA::State::Journal->FILE,
    RECORD  => MasterHA::State::MasterRecord->FILE,
    ENTRIES => 10,
};
use constant FILES   => ( JOURNAL, MasterHA::State::Pause->FILE, MasterHA::State::Downtime->FILE );
use constant MARKERS => qw(complete error);

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1, weak_ref => 1, handles => ['state'] );

sub body ($self) {
    my $times = $self->marker_times;
    my %parts = (
        ( map { $_ => $self->_text($_) } FILES, map { "history/$_" } $self->_entries ),
        ( map { ( "marker/$_" => $times->{$_} ) } MARKERS ),
    );
    return pack '(N/a*)*', map { $_ => $parts{$_} } grep { defined $parts{$_} } sort keys %parts;
}

# Safe to repeat. The history only grows, and a journal that has been overtaken is kept for whoever wants to look.
sub replace ( $self, $body ) {
    my ( $state, $era, %parts ) = ( $self->state, $self->era, unpack '(N/a*)*', $body );
    $state->directory('history');
    $self->_write( $_, $parts{$_} ) for grep { m{\Ahistory/\w+[.]json\z}a } keys %parts;
    rename $state->path(JOURNAL), $state->path( JOURNAL . '.overtaken' ) if $state->has_open_journal;
    defined $parts{$_} ? $self->_write( $_, $parts{$_} ) : $state->remove($_) for FILES;
    $self->_set_marker( $_, $parts{"marker/$_"} ) for MARKERS;
    forget_record($state) if $self->era ne $era;
    return;
}

# By kind, of those that exist.
sub marker_times ($self) {
    my $markers = $self->_markers;
    return { map { lstat $markers->path($_) ? ( $_ => ( lstat _ )[9] ) : () } MARKERS };
}

# Those that are still the same as in $times.
sub remove_markers ( $self, $times ) {
    my $now = $self->marker_times;
    return $self->_markers->clear( grep { ( $now->{$_} // -1 ) == $times->{$_} } keys %$times );
}

# The spool that is still of use: the open journal's, or the one that an aborted or partial failover left.
sub spool ($self) {
    return $self->state->load(JOURNAL)->{spool} if $self->state->has_open_journal;
    my $move = MasterHA::State::Journal->last_move( $self->state );
    return $move && $move->{outcome} && $move->{outcome}{exit_code} ? $move->{spool} : undef;
}

# A record describes the cluster only until the next operation ends.
sub era ($self) {
    return ( $self->_entries )[-1] // 'first';
}

sub record ($self) {
    my $record = $self->state->load(RECORD) or return undef;
    return { era => $self->era, seen_at => $record->{seen_at}, body => $self->_text(RECORD) };
}

sub take_newest_record ( $self, @records ) {
    my ( $era, $own ) = ( $self->era, $self->record );
    my ($newest) = sort { $b->{seen_at} <=> $a->{seen_at} } grep { ( $_->{era} // q{} ) eq $era } @records;
    return if !$newest || $own && $own->{seen_at} >= $newest->{seen_at};
    return $self->_write( RECORD, $newest->{body} );
}

sub _entries ($self) {
    return MasterHA::State::Journal->latest_files( $self->state, ENTRIES );
}

sub _markers ($self) {
    return MasterHA::State::Markers->new( config => $self->cluster->config );
}

sub _set_marker ( $self, $kind, $time ) {
    my $markers = $self->_markers;
    return $markers->clear($kind) if !defined $time;
    _keep(
        sub () { $markers->set($kind); utime $time, $time, $markers->path($kind) or die "cannot date the marker: $!\n" }
    );
    return;
}

sub _text ( $self, $name ) {
    my $path = $self->state->directory . "/$name";
    return read_file($path) // ( $!{ENOENT} ? undef : fail( "Cannot read $path: $!", kind => 'io' ) );
}

sub _write ( $self, $name, $text ) {
    my $path = $self->state->directory . "/$name";
    return _keep( sub () { write_atomically( $path, $text ) } );
}

sub _keep ($write) {
    return if eval { $write->(); 1 };
    die $@ if ref $@;
    fail( 'Cannot keep state: ' . error_text($@) . '. Check manager_workdir and its disk', kind => 'io' );
}

1;
