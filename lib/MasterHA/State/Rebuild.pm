package MasterHA::State::Rebuild;
use MasterHA::Class;

use Fcntl           qw(:flock O_CREAT O_NOFOLLOW O_WRONLY);
use MasterHA::Error qw(fail);
use MasterHA::State::Journal;
use Types::Standard qw(HashRef Str);

# The record of one server's rebuild, from its first change until its end. A rebuild takes hours, so it has a file and a
# lock of its own. It never holds a password.
#
# Its stages: leaving (it stops replicating), copying, swapping (from the stop of mysqld until it has a channel again),
# attaching, and finishing (the old data is removed).

has state => ( is => 'ro',   isa => 'MasterHA::State', required => 1 );
has id    => ( is => 'ro',   isa => Str,     required => 1 );
has data  => ( is => 'lazy', isa => HashRef, clearer  => 1 );
has _lock => ( is => 'rw' );

# Running, or interrupted.
sub is_open ( $class, $state, $id ) {
    return !!-e $state->path( _name($id) . '.json' );
}

sub stage ($self)         { return $self->get('stage') // q{} }
sub get   ( $self, $key ) { return $self->data->{$key} }

# A file of this rebuild in the work dir.
sub path ( $self, $suffix = 'json' ) {
    return $self->state->path( _name( $self->id ) . ".$suffix" );
}

# Until this object goes.
sub lock ($self) {
    $self->state->directory;
    my $path = $self->path('lock');
    sysopen my $file, $path, O_WRONLY | O_CREAT | O_NOFOLLOW, oct 600 or fail( "Cannot open $path: $!", kind => 'io' );
    flock $file, LOCK_EX | LOCK_NB
        or fail( "A rebuild of that server is running (it has locked $path)", kind => 'busy' );
    $self->_lock($file);
    $self->clear_data;
    return $self;
}

sub note ( $self, %facts ) {
    @{ $self->data }{ keys %facts } = values %facts;
    return $self->state->save( $self->data, $self->_file );
}

# Moves it to the history. Ids give the order of events there, so the caller holds the work dir's lock.
sub close ( $self, %outcome ) {
    my $entry = MasterHA::State::Journal->draft( $self->state, 'rebuild',
        map { $_ => $self->get($_) } qw(server master donor method bytes saved old_data) );
    $entry->file( $self->_file );
    $entry->close( started_at => $self->get('started_at'), outcome => \%outcome );
    return $self->clear_data;
}

sub _file       ($self) { return _name( $self->id ) . '.json' }
sub _build_data ($self) { return $self->state->load( $self->_file ) // {} }
sub _name       ($id)   { return 'rebuild-' . $id =~ s/[^\w.]/_/gar }

1;
