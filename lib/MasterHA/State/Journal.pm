package MasterHA::State::Journal;
use MasterHA::Class;

use POSIX           qw(strftime);
use Time::HiRes     ();
use Types::Standard qw(Bool HashRef InstanceOf Str);

# The record of the one operation that is under way, written ahead of what it describes, so that a rerun can
# finish the job. A closed journal moves to the history. It never holds a password.

use constant { FILE => 'journal.json', KEPT_ENTRIES => 200, KEPT_SPOOLS => 5 };

has state      => ( is => 'ro', isa => InstanceOf ['MasterHA::State'], required => 1 );
has data       => ( is => 'ro', isa => HashRef, required => 1 );
has is_resumed => ( is => 'ro', isa => Bool,    default  => 0 );

# A rejoin has one of its own, so that it never stands in the way of a failover.
has file => ( is => 'rw', isa => Str, default => FILE );

sub find ( $class, $state, $file = FILE ) {
    my $data = $state->load($file) or return undef;
    return $class->new( state => $state, file => $file, data => $data, is_resumed => 1 );
}

# In memory only, until the first note.
sub draft ( $class, $state, $operation, %data ) {
    my ( $seconds, $microseconds ) = Time::HiRes::gettimeofday();
    my $id = strftime( '%Y%m%d%H%M%S', gmtime $seconds ) . sprintf '%06d', $microseconds;
    return $class->new(
        state => $state,
        data  => { %data, operation => $operation, id => $id, started_at => $seconds }
    );
}

# Closed journals, newest first.
sub history ( $class, $state, $limit = KEPT_ENTRIES ) {
    my @names = reverse grep { /[.]json\z/ } $state->list('history');
    splice @names, $limit if @names > $limit;
    return map { $state->load( 'history', $_ ) // () } @names;
}

# The newest closed failover or switchover.
sub last_move ( $class, $state ) {
    for my $name ( reverse grep { /[.]json\z/ } $state->list('history') ) {
        my $entry = $state->load( 'history', $name );
        return $entry if $entry && $entry->{operation} ne 'rejoin';
    }
    return undef;
}

sub id        ($self) { return $self->data->{id} }
sub operation ($self) { return $self->data->{operation} }
sub path      ($self) { return $self->state->path( $self->file ) }

sub get ( $self, $key ) {
    return $self->data->{$key};
}

sub note ( $self, %facts ) {
    @{ $self->data }{ keys %facts } = values %facts;
    $self->state->save( $self->data, $self->file );
    $self->state->mirror->write_ahead if $self->state->mirror;
    return;
}

sub close ( $self, %facts ) {
    my $state = $self->state;
    $state->save( { %{ $self->data }, %facts, ended_at => time }, 'history', $self->id . '.json' );
    $state->remove( $self->file );
    $state->mirror->write_behind if $state->mirror;
    $self->_prune( history => KEPT_ENTRIES );
    $self->_prune( spool   => KEPT_SPOOLS );
    return;
}

sub _prune ( $self, $directory, $kept ) {
    my @names = reverse $self->state->list($directory);
    $self->state->remove( $directory, $_ ) for @names[ $kept .. $#names ];
    return;
}

1;
