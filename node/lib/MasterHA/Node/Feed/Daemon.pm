package MasterHA::Node::Feed::Daemon;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use Fcntl qw(F_SETFL F_SETOWN O_ASYNC);
use IO::Handle;
use List::Util                   qw(shuffle);
use MasterHA::Node::Clock        qw(now wait_until);
use MasterHA::Node::Detach       qw(detach);
use MasterHA::Node::Feed::Owners qw(uid_of_peer);
use MasterHA::Node::Process      qw(is_running process_identity signal_process);
use MasterHA::Node::Spawn        qw(spawn);
use POSIX                        ();
use Socket
    qw(AF_INET INADDR_LOOPBACK IPPROTO_TCP SOCK_STREAM SOL_SOCKET SOMAXCONN SO_REUSEADDR SO_REUSEPORT TCP_NODELAY pack_sockaddr_in unpack_sockaddr_in);

our @EXPORT_OK = qw(start_feeder feeder_status stop_feeder);

use constant {
    IDLE_SECONDS => 24 * 60 * 60,
    LOOK_SECONDS => 60,
    STOP_SECONDS => 10,
    MAX_LOG_SIZE => 1 << 20,
};

# Should the feeder die, no other user can take over a port below 1024. None of these belongs to a common service.
my @PRIVILEGED_PORTS = ( 755 .. 846, 915 .. 952, 954 .. 988 );

# Starts the place's feeder, or replaces it, and returns its port. Each connection from $uid gets a process of its own,
# which runs $serve->( $socket, $note ); $note->( error => TEXT ) leaves a fact for feeder_status.
sub start_feeder ( $place, $uid, $serve ) {
    my $lock = $place->lock;
    detach(
        'masterha feeder for ' . $place->name,
        [$lock],
        sub ($ready) {
            my $listener = _take_over($place);
            my $note     = _start_log($place);
            close $lock or die "cannot unlock: $!\n";
            $ready->();
            _accept_until_idle( $listener, $uid, $serve, $note );
        }
    );
    return 0 + $place->read_record('feeder')->{port};
}

sub feeder_status ($place) {
    my $feeder = $place->exists && $place->read_record('feeder') or return { running => 0, connections => 0 };
    my %status = ( running => is_running($feeder), port => 0 + $feeder->{port}, connections => 0 );
    open my $log, '<', $place->path('feeder.log') or return \%status;
    local $/ = "\n";
    while ( my $line = <$log> ) {
        my ( $fact, $value ) = $line =~ /\A(\w+)=(.*)\n/ or next;
        if   ( $fact eq 'connection' ) { $status{connections}++ }
        else                           { $status{$fact} //= $value }
    }
    return \%status;
}

sub stop_feeder ($place) {
    return if !$place->exists;
    my $lock = $place->lock;
    _end( $place->read_record('feeder') // return );
    unlink map { $place->path($_) } qw(feeder feeder.log);
    return;
}

# The new feeder does this itself, so that a request killed half way leaves no feeder that is not on record.
sub _take_over ($place) {
    srand;
    my $old      = $place->read_record('feeder');
    my $listener = $old && is_running($old) ? _listen_beside( $old->{port} ) : _listen_anew( $old && $old->{port} );
    _end($old) if $old;
    unlink map { $place->path($_) } $place->names_like(qr/\Afeeder[.]more[.]/);
    $place->jot_record( feeder => { %{ process_identity($$) }, port => _port_of($listener) } );
    return $listener;
}

sub _end ($feeder) {
    signal_process( $feeder, 'KILL' );
    wait_until( STOP_SECONDS, sub { !is_running($feeder) } )
        or die "the feeder, process $feeder->{pid}, has not ended ${\STOP_SECONDS} s after it was killed\n";
    return;
}

sub _start_log ($place) {
    my $path = $place->path('feeder.log');
    unlink $path;
    open my $log, '>>', $path or die "cannot write $path: $!\n";
    return sub ( $fact, $value ) {
        syswrite $log, "$fact=" . substr( $value =~ s/\n\z//r =~ tr/\n/ /r, 0, 1000 ) . "\n"
            if -s $log < MAX_LOG_SIZE * ( $fact eq 'error' ? 2 : 1 );
    };
}

sub _accept_until_idle ( $listener, $uid, $serve, $note ) {
    my ( %lifelines, $has_refused );
    my $last_used = now();
    while ( now() - $last_used < IDLE_SECONDS ) {
        vec( my $readable = q{}, fileno $listener, 1 ) = 1;
        select $readable, undef, undef, LOOK_SECONDS;
        $last_used = now() if %lifelines;
        while ( ( my $pid = waitpid -1, POSIX::WNOHANG ) > 0 ) { delete $lifelines{$pid} }

        accept my $socket, $listener or next;
        my $peer = eval { uid_of_peer($socket) } // next;
        if ( $peer != $uid ) {
            $note->( refused => "a peer with uid $peer; mysqld has uid $uid" ) if !$has_refused++;
            next;
        }
        pipe my $tether, my $lifeline or next;
        my @not_ours = ( $listener, $lifeline, values %lifelines );
        my $pid      = spawn( sub () { _be_connection( $socket, $tether, \@not_ours, $serve, $note ) } ) // next;
        $lifelines{$pid} = $lifeline;
    }
    return;
}

# However the feeder ends, its end of the tether closes, and the kernel's SIGIO then ends this process too.
sub _be_connection ( $socket, $tether, $not_ours, $serve, $note ) {
    local $SIG{IO} = 'DEFAULT';
    eval {
        fcntl $tether, F_SETOWN, 0 + $$ and fcntl $tether, F_SETFL, O_ASYNC or die "cannot watch the feeder: $!\n";
        close $_ or die "cannot close a descriptor: $!\n" for @$not_ours;
        setsockopt $socket, IPPROTO_TCP, TCP_NODELAY, 1;
        $note->( connection => $$ );
        $serve->( $socket, $note );
        1;
    } or $note->( error => $@ );
    return 0;
}

# $preferred is the port of a feeder that has died: its replica is still knocking there.
sub _listen_anew ( $preferred = undef ) {
    for my $port ( $preferred || (), $> == 0 ? shuffle(@PRIVILEGED_PORTS) : (), 0 ) {
        my $listener = _listen( $port, SO_REUSEADDR ) // next;

        # Only now, or we might have joined the feeder of another replica.
        setsockopt $listener, SOL_SOCKET, SO_REUSEPORT, 1;
        return $listener;
    }
    die "cannot listen on 127.0.0.1: $!\n";
}

# Shares the port of a running feeder, which the kernel allows only to the same user.
sub _listen_beside ($port) {
    return _listen( $port, SO_REUSEADDR, SO_REUSEPORT ) // die "cannot take over port $port from the last feeder: $!\n";
}

sub _port_of ($listener) {
    return ( unpack_sockaddr_in( getsockname $listener ) )[0];
}

sub _listen ( $port, @options ) {
    socket my $listener, AF_INET, SOCK_STREAM, 0 or die "cannot make a socket: $!\n";
    setsockopt $listener, SOL_SOCKET, $_, 1 for @options;
    bind $listener, pack_sockaddr_in( $port, INADDR_LOOPBACK ) and listen $listener, SOMAXCONN or return undef;
    $listener->blocking(0);
    return $listener;
}

1;
