package MasterHA::Daemon::Supervisor::Socket;
use MasterHA::Class;

use MasterHA::Control::Socket qw(send_message take_message unblock);
use MasterHA::Error           qw(fail);
use Socket                    qw(AF_UNIX SOCK_SEQPACKET);

# How managers tell their supervisor where they keep their state, and that they have started or are stopping.
# One socket pair serves them all, and neither side ever blocks on it.

has supervisor        => ( is => 'ro', default => sub { $$ } );
has [qw(_ear _mouth)] => ( is => 'rw' );

sub BUILD ( $self, $ ) {
    socketpair my $ear, my $mouth, AF_UNIX, SOCK_SEQPACKET, 0 or fail( "Cannot make a socket pair: $!", kind => 'io' );
    $self->_ear( unblock($ear) );
    return $self->_mouth( unblock($mouth) );
}

sub for_child ($self) {
    $self->_ear(undef);
    return $self;
}

sub tell ( $self, %message ) {
    return send_message( $self->_mouth, { %message, pid => $$ } );
}

sub receive ($self) {
    my @messages;
    while ( sysread $self->_ear, my $packet, 65_536 ) {
        push @messages, take_message( \$packet );
    }
    return @messages;
}

sub wait ( $self, $seconds ) {
    vec( my $watched = q{}, fileno $self->_ear, 1 ) = 1;
    return select $watched, undef, undef, $seconds;
}

1;
