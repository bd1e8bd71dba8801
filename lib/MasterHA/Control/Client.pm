package MasterHA::Control::Client;
use MasterHA::Class;

use MasterHA::Control::Socket qw(connect_in receive send_message take_message);
use MasterHA::Error           qw(attempt fail);
use MasterHA::Node::Clock     qw(now seconds_left);
use MasterHA::Report::View;
use Types::Standard qw(Num);

# Asks the running manager for something. It drops a request whose sender has gone, so giving up is safe.

has state => ( is => 'ro', isa => 'MasterHA::State', required => 1 );

# Longer than a health check that waits for a silent host.
has timeout => ( is => 'ro', isa => Num, default => 30 );
has _held   => ( is => 'rw' );

sub is_listening ($self) {
    return !!connect_in( $self->state );
}

# Returns once the manager has released its monitor lock. It stands aside until release, or until we are gone.
sub hold ( $self, $reason ) {
    my $socket = $self->_connect;
    $self->_ask( $socket, command => 'hold', reason => $reason );
    $self->_held($socket);
    return $self;
}

sub release ($self) {
    shutdown $self->_held, 2 if $self->_held;    # also for the copies in forked children
    $self->_held(undef);
    return;
}

# Each returns the pause that has begun or ended; resume gives undef if there was none.
sub pause ( $self, %details ) {
    return $self->_ask( $self->_connect, command => 'pause', %details{qw(reason seconds)} )->{pause};
}

sub resume ($self) {
    return $self->_ask( $self->_connect, command => 'resume' )->{pause};
}

# Makes a manager, if there is one, read its config and check the cluster now. Does not wait.
sub refresh ($self) {
    attempt { send_message( $self->_connect, { command => 'refresh' } ) };
    return;
}

# Makes it check the cluster now, with the config that it has. Does not wait. False if there is no manager.
sub ask_for_check ($self) {
    return !attempt { send_message( $self->_connect, { command => 'check' } ) };
}

# Returns { changed, need_restart, is_supervised }; the first two list keys.
sub reload ($self) {
    return $self->_ask( $self->_connect, command => 'reload' );
}

# Makes its supervisor list the directory again.
sub rescan ($self) {
    return $self->_ask( $self->_connect, command => 'rescan' );
}

sub _connect ($self) {
    return connect_in( $self->state ) // fail( 'No manager is running on ' . $self->state->app, kind => 'unreachable' );
}

sub _ask ( $self, $socket, %request ) {
    my ( $app, $deadline, $buffer ) = ( $self->state->app, now() + $self->timeout, q{} );
    my $is_open = send_message( $socket, \%request );
    while ($is_open) {
        vec( my $watched = q{}, fileno $socket, 1 ) = 1;
        select $watched, undef, undef, 0.1;
        $is_open = receive( $socket, \$buffer );
        if ( my $answer = take_message( \$buffer ) ) {
            return defined $answer->{error} ? fail( $answer->{error} ) : $answer;
        }
        my $view = MasterHA::Report::View->new( state => $self->state )->read;
        fail( "The manager of $app is running a failover. Wait for its end", kind => 'busy' )
            if $view && $view->{status} eq 'FAILOVER_RUNNING';
        fail( sprintf( 'The manager of %s did not answer within %g s. See its log', $app, $self->timeout ),
            kind => 'timeout' )
            if !seconds_left($deadline);
    }
    fail( "The manager of $app ended before it answered", kind => 'unreachable' );
}

1;
