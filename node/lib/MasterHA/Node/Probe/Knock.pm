package MasterHA::Node::Probe::Knock;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Errno qw(ECONNREFUSED ECONNRESET EHOSTDOWN EHOSTUNREACH EINPROGRESS EPIPE ETIMEDOUT);
use Exporter 'import';
use Fcntl      qw(F_GETFL F_SETFL O_NONBLOCK);
use List::Util qw(any min);
use Socket     qw(MSG_NOSIGNAL SOCK_STREAM);

use MasterHA::Node::Clock            qw(now seconds_left);
use MasterHA::Node::Probe::Handshake qw(take_packet reply_to describe_greeting greeting_offers_tls);
use MasterHA::Node::Probe::Resolver  qw(resolve);

our @EXPORT_OK = qw(knock knock_all wait_for_knocks);

# These say something about the server's host. Any other error, such as having no route at all, is about ours.
my %MEANS_DEAD = map { $_ => 1 } ECONNREFUSED, ECONNRESET, EHOSTDOWN, EHOSTUNREACH, EPIPE, ETIMEDOUT;

# A frozen server will greet the connections in its queue when it thaws, and count each that has hung up. So those get
# the last login's packets in advance, and stay open until it has hung up.
use constant MAX_QUEUED => 256;
my ( %last_login, %queued );    # by address

# Asks whether a MySQL server answers at { host, port } within { timeout }.
# Returns { answer => 'alive' | 'dead' | 'unknown', detail } and the flags refused, connected and timed_out.
sub knock (%target) {
    return ( knock_all( \%target ) )[0];
}

# Knocks at all the targets at once, and returns their answers in the same order.
sub knock_all (@targets) {
    return map { $_->answer } wait_for_knocks( map { __PACKAGE__->start(%$_) } @targets );
}

sub wait_for_knocks (@knocks) {
    while ( my @waiting = grep { !$_->is_ready } @knocks ) {
        _wait_for(@waiting);
    }
    return @knocks;
}

# Does not block, except to look up a name: give it an address. Then poll is_ready.
# A name with several addresses is tried at each. With keep_open, the connection lasts as long as this object.
# after_greeting limits the wait for the rest of the handshake.
sub start ( $class, %target ) {
    my ( $host, $port, $timeout ) = map { $_ // '' } @target{qw(host port timeout)};
    die "a knock needs a host, a port and a time-out, not '$host', '$port' and '$timeout'\n"
        if $host eq ''
        || $port !~ /\A[1-9][0-9]*\z/
        || $port > 65_535
        || $timeout !~ /\A[0-9.][0-9.e-]*\z/
        || $timeout <= 0;

    my $self      = bless { timeout => $timeout, attempts => [], after_greeting => $target{after_greeting} }, $class;
    my @addresses = eval { resolve( $host, $port, $timeout ) };
    push $self->{attempts}->@*, _finished( {}, unknown => $@ =~ s/\n\z//r ) if !@addresses;
    push $self->{attempts}->@*, map { _connect($_) } @addresses;
    $self->{kept}     = [ map { $_->{socket} // () } $self->{attempts}->@* ] if $target{keep_open};
    $self->{deadline} = now() + $timeout;
    return $self;
}

# Packed; only with keep_open.
sub local_address ($self) {
    return getsockname $self->{kept}[0];
}

# The same: has the server hung up?
sub was_closed ($self) {
    return !grep { !_has_hung_up($_) } $self->{kept}->@*;
}

sub deadline ($self) {
    return $self->{deadline};
}

# As of the last is_ready.
sub is_connected ($self) {
    return any { $_->{connected} } $self->{attempts}->@*;
}

# Undef without a greeting.
sub offers_tls ($self) {
    return min map { $_->{offers_tls} // () } $self->{attempts}->@*;
}

# Never blocks. The clock is read first, so an answer that came while we were held up still counts.
sub is_ready ($self) {
    my $is_late = !seconds_left( $self->{deadline} );
    _advance($_) for $self->_open_attempts;

    $self->{deadline} = min( $self->{deadline}, now() + $self->{after_greeting} )
        if $self->{after_greeting} && defined $self->offers_tls;

    my $is_settled = grep { $_->{greeted} && !$_->{socket} } $self->{attempts}->@*;
    return $self->_open_attempts ? 0 : 1 if !$is_late && !$is_settled;
    for my $attempt ( $self->_open_attempts ) {
        $attempt->{timed_out} = 1;
        _leave_in_queue($attempt) if $attempt->{connected};
        my $silence = $attempt->{connected} ? 'connected, but no greeting' : 'no connection';
        _finished( $attempt, dead => sprintf '%s within %g s', $silence, $self->{timeout} );
    }
    return 1;
}

# Waits if need be. One address that is alive is enough; dead needs every address that we could try.
sub answer ($self) {
    _wait_for($self) until $self->is_ready;
    my %by_answer;
    push $by_answer{ $_->{answer} }->@*, $_ for $self->{attempts}->@*;
    my ($answer) = grep { $by_answer{$_} } qw(alive unknown dead);
    my @attempts = $by_answer{$answer}->@*;
    return {
        answer    => $answer,
        refused   => $answer eq 'dead' && !grep( { !$_->{refused} } @attempts ) ? 1 : 0,
        detail    => $attempts[0]{detail},
        connected => ( any { $_->{connected} } $self->{attempts}->@* )          ? 1 : 0,
        timed_out => $answer eq 'dead' && ( any { $_->{timed_out} } @attempts ) ? 1 : 0,
    };
}

sub close_queued () {
    return %queued = ();
}

sub _open_attempts ($self) {
    return grep { $_->{socket} } $self->{attempts}->@*;
}

sub _wait_for (@knocks) {
    my ( $readable, $writable ) = ( '', '' );
    for my $attempt ( map { $_->_open_attempts } @knocks ) {
        vec( $attempt->{connected} ? $readable : $writable, fileno $attempt->{socket}, 1 ) = 1;
    }
    return select $readable, $writable, undef, seconds_left( min map { $_->deadline } @knocks );
}

sub _connect ($address) {
    my $attempt = { buffer => '', sent => '', address => $address->{addr} };
    socket $attempt->{socket}, $address->{family}, SOCK_STREAM, 0 or return _failed( $attempt, $! );
    binmode $attempt->{socket};
    fcntl $attempt->{socket}, F_SETFL, fcntl( $attempt->{socket}, F_GETFL, 0 ) | O_NONBLOCK;
    return $attempt if connect( $attempt->{socket}, $address->{addr} ) || $! == EINPROGRESS;
    return _failed( $attempt, $! );
}

sub _advance ($attempt) {
    my $socket = $attempt->{socket};
    $attempt->{connected} ||= getpeername($socket) ? 1 : 0;
    my $read = sysread $socket, $attempt->{buffer}, 4096, length $attempt->{buffer};
    $attempt->{connected} = 1 if defined $read || $!{ECONNRESET};
    return $!{EAGAIN} || $!{EINTR} || $!{ENOTCONN} ? undef : _failed( $attempt, $! ) if !defined $read;
    return _finished( $attempt, dead => 'the connection closed without a greeting' ) if !$read;

    my $packet = eval { take_packet( \$attempt->{buffer} ) };
    return _finished( $attempt, unknown => 'something answers there, but not as MySQL does' ) if $@;
    return                                                                                    if !$packet;

    $attempt->{offers_tls} //= greeting_offers_tls($packet);
    $attempt->{greeted}    //= describe_greeting($packet);
    my $reply = reply_to($packet) // return _logged_in($attempt);
    $attempt->{sent} .= $reply;
    return send $socket, $reply, MSG_NOSIGNAL;
}

sub _logged_in ($attempt) {
    my $address = $attempt->{address};
    $last_login{$address} = $attempt->{sent} if length $attempt->{sent};
    _close_answered($address);
    return _finished( $attempt, alive => $attempt->{greeted} );
}

sub _leave_in_queue ($attempt) {
    my ( $address, $socket, $sent ) = $attempt->@{qw(address socket sent)};
    my $login = $last_login{$address} // return;
    return if index( $login, $sent ) != 0;
    _close_answered($address);
    send $socket, substr( $login, length $sent ), MSG_NOSIGNAL;
    push $queued{$address}->@*, $socket if MAX_QUEUED > map { @$_ } values %queued;
    return;
}

sub _close_answered ($address) {
    my $sockets = $queued{$address} or return;
    @$sockets = grep { !_has_hung_up($_) } @$sockets;
    return;
}

sub _has_hung_up ($socket) {
    my $read = sysread $socket, my ($ignored), 4096;
    $read = sysread $socket, $ignored, 4096 if $read;
    return defined $read ? !$read : !$!{EAGAIN};
}

sub _failed ( $attempt, $error ) {
    $attempt->{refused} = $error == ECONNREFUSED;
    return _finished( $attempt, $MEANS_DEAD{ 0 + $error } ? 'dead' : 'unknown', "$error" );
}

# After a greeting the server is alive, however the rest of the handshake goes.
sub _finished ( $attempt, $answer, $detail ) {
    delete $attempt->{socket};
    $attempt->@{qw(answer detail)} = $attempt->{greeted} ? ( alive => $attempt->{greeted} ) : ( $answer, $detail );
    return $attempt;
}

1;
