package MasterHA::Daemon::RetiredList;
use MasterHA::Class;

use MasterHA::Error               qw(attempt error_text);
use MasterHA::State::MasterRecord ();
use Types::Standard               qw(Bool InstanceOf Str);

# Keeps the cluster's list of old masters that have not rejoined, so that their absence blocks no failover.
# Moves come from the history, whoever made them; a survey takes a server off the list.

use constant FILE => 'retired.json';

has cluster => ( is => 'ro', isa => InstanceOf ['MasterHA::Cluster'], required => 1, handles => ['state'] );

# Without it, only moves that end while this process runs count, and nothing is saved.
has is_lasting => ( is => 'ro', isa => Bool, default => 0 );

# The id of the server that the last move promoted.
has promoted => ( is => 'rwp' );

has _seen  => ( is => 'rw', isa => Str, default => q{} );    # the newest entry of the history that has been read
has _saved => ( is => 'rw', isa => Str, default => q{} );

sub BUILD ( $self, $ ) {
    return $self->_seen( ( $self->_entries )[-1] // q{} ) if !$self->is_lasting;
    return $self->_best_effort( sub () { $self->_load } );
}

sub refresh ($self) {
    for my $name ( grep { $_ gt $self->_seen } $self->_entries ) {
        $self->_best_effort( sub () { $self->_follow( $self->state->load( 'history', $name ) // {} ) } );
        $self->_seen($name);
    }
    return if !$self->is_lasting || $self->_summary eq $self->_saved;
    $self->_saved( $self->_summary );
    my %data = ( seen => $self->_seen, promoted => $self->promoted, servers => $self->cluster->retired );
    return $self->_best_effort( sub () { $self->state->save( \%data, FILE ) } );
}

# Those that were replaced because they were dead. A switchover leaves its old master to the operator.
sub fallen ($self) {
    my $retired = $self->cluster->retired;
    my @ids     = sort grep { $retired->{$_}{operation} eq 'failover' } keys %$retired;
    return @ids;
}

sub _load ($self) {
    my $data = $self->state->load(FILE) or return;
    %{ $self->cluster->retired } = %{ $data->{servers} };
    $self->_seen( $data->{seen} );
    $self->_set_promoted( $data->{promoted} );
    return $self->_saved( $self->_summary );
}

sub _follow ( $self, $entry ) {
    my $retired = $self->cluster->retired;
    return if !$entry->{commit} || $entry->{is_undone} || $entry->{operation} eq 'rejoin';
    my ( $old, $new ) = map { $_->{id} } $entry->{old_master}, $entry->{commit}{new_master};
    $self->_set_promoted($new);
    delete @$retired{ $new, keys %{ $entry->{replicas} // {} } };

    # Some monitor has seen it replicate since, so it may hold commits that nobody else has.
    my $record = $self->state->load( MasterHA::State::MasterRecord->FILE ) // {};
    return if $record->{sources} && $record->{sources}{$old} && $record->{seen_at} > $entry->{ended_at};
    my @repointed = grep { !defined $_->{error} && ( $_->{is_repointed} // 1 ) } @{ $entry->{outcome}{replicas} // [] };
    $retired->{$old} = {
        moved     => { map { $_ => 1 } $new, map { $_->{id} } @repointed },
        operation => $entry->{operation},
        since     => $entry->{ended_at},
        keeps_vip => defined( ( $entry->{commit}{fence} // {} )->{keeps_vip} ) ? 1 : 0
    };
    return;
}

sub _entries ($self) {
    return grep { /[.]json\z/ } $self->state->list('history');
}

sub _summary ($self) {
    return join ' ', $self->_seen, sort keys %{ $self->cluster->retired };
}

sub _best_effort ( $self, $step ) {
    my $error = attempt { $step->() };
    return $error && $self->cluster->log->warning( error_text($error) );
}

1;
