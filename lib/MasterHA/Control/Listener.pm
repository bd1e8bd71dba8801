package MasterHA::Control::Listener;
use MasterHA::Class;

use MasterHA::Control::Socket qw(SOCKET_FILE listen_in receive send_message take_message unblock);
use Types::Standard           qw(ArrayRef);

# The manager's end of the control socket. It never blocks.

use constant MOST_CALLERS => 32;

has state => ( is => 'ro', isa => 'MasterHA::State', required => 1 );

# Each is { socket, buffer, request, is_gone }.
has _callers                    => ( is => 'rw', isa => ArrayRef, default => sub { [] } );
has [qw(_socket _inode _owner)] => ( is => 'rw' );

# Only the manager that has claimed the status file may call this. Call it again: a cleaner may have removed the file.
sub open ($self) {
    return if $self->_is_in_place;
    $self->_socket( listen_in( $self->state ) );
    $self->_inode( ( lstat $self->state->path(SOCKET_FILE) )[1] );
    return $self->_owner($$);
}

sub close ($self) {
    unlink $self->state->path(SOCKET_FILE) if $self->_is_in_place && $self->_owner == $$;
    $self->_socket(undef);
    return $self->_callers( [] );
}

# For select.
sub descriptors ($self) {
    return map { fileno $_ } $self->_socket // (), map { $_->{socket} } @{ $self->_callers };
}

# Returns the callers whose request has just come in, also those that have hung up since.
sub poll ($self) {
    my ( $callers, @new ) = ( $self->_callers );
    while ( $self->_socket && accept my $socket, $self->_socket ) {
        push @$callers, { socket => unblock($socket), buffer => q{} } if @$callers < MOST_CALLERS;
    }
    for my $caller (@$callers) {
        $caller->{is_gone} = !receive( $caller->{socket}, \$caller->{buffer} );
        push @new, $caller if !$caller->{request} && ( $caller->{request} = take_message( \$caller->{buffer} ) );
    }
    $self->_callers( [ grep { !$_->{is_gone} } @$callers ] );
    return @new;
}

sub answer ( $self, $caller, %answer ) {
    return send_message( $caller->{socket}, \%answer );
}

sub _is_in_place ($self) {
    return $self->_socket && ( ( lstat $self->state->path(SOCKET_FILE) )[1] // -1 ) == $self->_inode;
}

1;
