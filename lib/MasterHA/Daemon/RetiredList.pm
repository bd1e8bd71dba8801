package MasterHA::Daemon::RetiredList;
use MasterHA::Class;

use MasterHA::Decision::Retired   qw(is_wanted_back retired_by);
use MasterHA::Error               qw(best_effort);
use MasterHA::State::MasterRecord ();
use Types::Standard               qw(Bool Str);

# Keeps the cluster's list of old masters, and of replicas that were left behind, until they have rejoined.
# Moves come from the history, whoever made them; a survey takes a server off the list.

use constant FILE => 'retired.json';

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1, handles => [qw(log state)] );

# Without it, only moves that end while this process runs count, and nothing is saved.
has is_lasting => ( is => 'ro', isa => Bool, default => 0 );

# The id of the server that the last move promoted.
has promoted => ( is => 'rwp' );

has _seen  => ( is => 'rw', isa => Str, default => q{} );    # the newest entry of the history that has been read
has _saved => ( is => 'rw', isa => Str, default => q{} );

sub BUILD ( $self, $ ) {
    return $self->_seen( ( $self->_entries )[-1] // q{} ) if !$self->is_lasting;
    return best_effort { $self->_load } $self->log, 'warning';
}

sub refresh ($self) {
    for my $name ( grep { $_ gt $self->_seen } $self->_entries ) {
        best_effort { $self->_follow( $self->state->load( 'history', $name ) // {} ) } $self->log, 'warning';
        $self->_seen($name);
    }
    return if !$self->is_lasting || $self->_summary eq $self->_saved;
    $self->_saved( $self->_summary );
    my %data = ( seen => $self->_seen, promoted => $self->promoted, servers => $self->cluster->retired );
    return best_effort { $self->state->save( \%data, FILE ) } $self->log, 'warning';
}

# Those to watch.
sub fallen ($self) {
    my $retired = $self->cluster->retired;
    my @ids =
        sort
        grep { is_wanted_back( $retired->{$_} ) && !( $retired->{$_}{was_replica} && $retired->{$_}{is_temporary} ) }
        keys %$retired;
    return @ids;
}

sub _load ($self) {
    my $data    = $self->state->load(FILE) or return;
    my $servers = $data->{servers};
    %{ $self->cluster->retired } = %$servers{ grep { !$servers->{$_}{is_temporary} } keys %$servers };
    $self->_seen( $data->{seen} );
    $self->_set_promoted( $data->{promoted} );
    return $self->_saved( $self->_summary );
}

sub _follow ( $self, $entry ) {
    my $retired = $self->cluster->retired;
    return if !$entry->{commit} || $entry->{is_undone} || $entry->{operation} eq 'rejoin';
    my ( $old, $new ) = map { $_->{id} } $entry->{old_master}, $entry->{commit}{new_master};
    $self->_set_promoted($new);
    delete @$retired{ $old, $new, keys %{ $entry->{replicas} // {} } };

    # Each move ends by forgetting the record. So a monitor has seen these replicate since, and they may hold commits that
    # nobody else has.
    my $record  = $self->state->load( MasterHA::State::MasterRecord->FILE );
    my $members = $record && $record->{id} ne $old && $record->{sources} || {};
    my $outside = retired_by($entry);
    $retired->{$_} //= $outside->{$_}
        for grep { !$members->{$_} && ( $_ eq $old || $self->is_lasting ) } keys %$outside;
    return;
}

sub _entries ($self) {
    return grep { /[.]json\z/ } $self->state->list('history');
}

sub _summary ($self) {
    return join ' ', $self->_seen, sort keys %{ $self->cluster->retired };
}

1;
