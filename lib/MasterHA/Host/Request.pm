package MasterHA::Host::Request;
use MasterHA::Class;

use List::Util      qw(max);
use Types::Standard qw(CodeRef FileHandle Maybe Str);

use MasterHA::Error            qw(fail);
use MasterHA::Node::Clock      qw(now);
use MasterHA::Node::PrivateDir qw(write_all);
use MasterHA::Trips            qw(count_trips trips_so_far);

use constant DEFAULT_TIMEOUT => 30;

# A request that has been sent to a node. To abandon it, let it go out of scope.
has name        => ( is => 'ro', isa => Str, required => 1 );
has session     => ( is => 'ro', isa => 'MasterHA::Host::Session', required => 1 );
has into        => ( is => 'ro', isa => Maybe [FileHandle] );
has on_progress => ( is => 'ro', isa => Maybe [CodeRef] );

has [qw(_answer _error)] => ( is => 'rw' );
has _asked_at            => ( is => 'ro', default => sub { trips_so_far() } );

# Never blocks. True also once the request has failed.
sub is_ready ($self) {
    $self->session->exchange(0) if !$self->_is_settled;
    return $self->_is_settled;
}

# The time-out starts once the login is done, and starts again with each piece of data or progress.
sub result ( $self, %options ) {
    my $timeout = $options{timeout} // DEFAULT_TIMEOUT;
    my $session = $self->session;
    my $start   = now();
    until ( $self->_is_settled ) {
        my $left = sub { $session->is_logged_in ? max( $start, $session->last_progress ) + $timeout - now() : 1 };
        $session->exchange( max( 0, $left->() ) );
        next if $self->_is_settled || $left->() > 0;
        $session->close(
            timeout => sprintf '%s did not answer "%s" within %g s',
            $session->label, $self->name, $timeout
        );
    }
    count_trips( $self->_asked_at );
    return $self->_answer // fail( $self->_error->{message}, $self->_error->%{qw(kind code)} );
}

# The rest is for the session. Storing returns false, with $! set, when the data cannot be written.
sub store ( $self, $bytes ) {
    my $into = $self->into // return 1;
    local $SIG{XFSZ} = 'IGNORE';
    return write_all( $into, $bytes );
}

sub succeed ( $self, $answer ) {
    return $self->_answer($answer);
}

sub give_up ( $self, $kind, $message, $code = undef ) {
    return $self->_error( { kind => $kind, message => $message, code => $code } );
}

sub _is_settled ($self) {
    return $self->_answer || $self->_error ? 1 : 0;
}

1;
