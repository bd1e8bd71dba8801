package MasterHA::Http::Process;
use MasterHA::Class;

use File::Spec            ();
use MasterHA::Error       qw(attempt error_text fail);
use MasterHA::Node::Clock qw(now wait_until);
use MasterHA::Node::Spawn qw(spawn_program);
use POSIX                 qw(WNOHANG);
use Socket                qw(AF_INET AF_INET6 AF_UNIX MSG_DONTWAIT MSG_NOSIGNAL SOCK_STREAM SOL_SOCKET SOMAXCONN
    SO_REUSEADDR inet_pton pack_sockaddr_in pack_sockaddr_in6);
use Types::Standard qw(ArrayRef HashRef Str);

# The HTTP server, as its parent sees it. The child is a fresh perl that shares nothing with us but files and one
# socket, on which we never wait. So no client can delay a failover, and Mojolicious costs the manager no memory.

# A killed manager's child takes a moment to let go of the port.
use constant { PORT_SECONDS => 1, RESTART_SECONDS => 2 };

my @LIBRARIES = map { File::Spec->rel2abs($_) } grep { !ref } @INC;

has listen => ( is => 'ro', isa => Str, required => 1 );
has log => ( is => 'ro', isa => 'MasterHA::Report::Log', required => 1 );

# [ { app, workdir } ]
has clusters => ( is => 'rwp', isa => ArrayRef [HashRef], required => 1 );

has pid                                         => ( is => 'rwp' );
has [qw(_parent _channel _started_at _problem)] => ( is => 'rw' );

sub start ($self) {
    fail(
        'http_listen is set, but Mojolicious is not installed. '
            . 'Install libmojolicious-perl (on RHEL, perl-Mojolicious), or unset http_listen',
        kind => 'http'
    ) if !grep { -f "$_/Mojolicious.pm" } @LIBRARIES;
    $self->_spawn( $self->_bind(PORT_SECONDS) );
    $self->_parent($$);
    $self->log->info( 'Serving HTTP on http://' . $self->listen . '/' );
    return $self;
}

# Never waits and never dies: monitoring matters more than this.
sub keep_alive ($self) {
    return if !$self->_is_ours;
    $self->_log_complaints;
    return if $self->_is_running || now() - $self->_started_at < RESTART_SECONDS;

    $self->_started_at( now() );
    my $error   = attempt { $self->_spawn( $self->_bind(0) ) };
    my $problem = $error ? error_text($error) : undef;
    $self->log->warning('The HTTP server had ended, and has been started again.') if !$error;
    $self->log->warning("The HTTP server has ended. $problem.") if $error && $problem ne ( $self->_problem // q{} );
    $self->_problem($problem);
    return;
}

sub serve ( $self, $clusters ) {
    $self->_set_clusters($clusters);
    $self->_send_clusters if $self->_is_ours && $self->_is_running;
    return;
}

sub stop ($self) {
    return if !$self->_is_ours;
    $self->_kill;
    $self->_parent(undef);
    return;
}

sub DEMOLISH ( $self, $ ) {
    return $self->stop;
}

sub _is_ours ($self) {
    return ( $self->_parent // 0 ) == $$;
}

sub _is_running ($self) {
    local ( $?, $! ) = ( 0, 0 );
    $self->_set_pid(undef) if $self->pid && waitpid $self->pid, WNOHANG;
    return defined $self->pid;
}

# It has nothing to save.
sub _kill ($self) {
    return if !$self->_is_running;
    kill KILL => $self->pid;
    return wait_until( 1, sub () { !$self->_is_running } );
}

sub _bind ( $self, $patience ) {
    my ( $host, $port ) = $self->listen =~ /\A\[?(.*?)\]?:(\d+)\z/a;
    my $family = ( $host // q{} ) =~ /:/ ? AF_INET6 : AF_INET;
    my $packed = inet_pton( $family, $host // q{} )
        // $self->_cannot_listen( 'it is no address', 'Write ADDRESS:PORT' );
    my $place = $family == AF_INET6 ? pack_sockaddr_in6( $port, $packed ) : pack_sockaddr_in( $port, $packed );

    socket my $socket, $family, SOCK_STREAM, 0 or $self->_cannot_listen( "$!", 'Correct http_listen' );
    setsockopt $socket, SOL_SOCKET, SO_REUSEADDR, 1;
    my ( $why, $is_taken );
    my $is_settled = sub () {
        $why      = bind( $socket, $place ) ? undef : "$!";
        $is_taken = defined $why && $!{EADDRINUSE};
        return !$is_taken;
    };
    wait_until( $patience, $is_settled );
    $why = "$!" if !defined $why && !listen $socket, SOMAXCONN;
    return $socket if !defined $why;
    return $self->_cannot_listen( $why,
        $is_taken
        ? 'Stop what has that port, or give http_listen another'
        : 'Give http_listen an address of this host, and a port that this user may open' );
}

sub _cannot_listen ( $self, $why, $remedy ) {
    fail( 'Cannot serve HTTP on ' . $self->listen . ": $why. $remedy", kind => 'http' );
}

sub _spawn ( $self, $listener ) {
    socketpair my $ours, my $theirs, AF_UNIX, SOCK_STREAM, 0 or fail( "Cannot serve HTTP: $!", kind => 'http' );
    local $ENV{PERL5LIB} = join ':', @LIBRARIES;
    my $pid = spawn_program(
        [ $^X, '-MMasterHA::Http::Server', '-e', 'MasterHA::Http::Server::run(@ARGV)', "$$", $self->listen ],
        streams => [ $listener, $theirs, $theirs ],
        signals => { map { $_ => 'IGNORE' } qw(HUP INT USR1 USR2 PIPE) },    # the group's are meant for the parent
    ) // fail( "Cannot start the HTTP server: $!", kind => 'http' );
    $self->_set_pid($pid);
    $self->_channel($ours);
    $self->_started_at( now() );
    return $self->_send_clusters;
}

# One line of names and directories, in hex since both are any bytes. A child that does not read is replaced.
sub _send_clusters ($self) {
    my $line = join( q{ }, map { unpack 'H*', $_ } map { @$_{qw(app workdir)} } @{ $self->clusters } ) . "\n";
    $self->_kill if ( send( $self->_channel, $line, MSG_DONTWAIT | MSG_NOSIGNAL ) // 0 ) != length $line;
    return;
}

sub _log_complaints ($self) {
    recv $self->_channel, my $text, 4096, MSG_DONTWAIT;
    $self->log->warning("HTTP server: $text") if length $text;
    return;
}

1;
