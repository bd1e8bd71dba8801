package MasterHA::Hook::Notify;
use MasterHA::Class;

# Hands events to a process of their own, which calls event_script. That outlives us, and is never waited for.

use Cpanel::JSON::XS ();
use List::Util       qw(min);
use MasterHA::Error  qw(attempt error_text fail);
use MasterHA::Hook::Notify::Sender;
use MasterHA::Node::Detach qw(detach);
use Socket                 qw(AF_UNIX MSG_DONTWAIT MSG_NOSIGNAL SHUT_WR SOCK_SEQPACKET);
use Time::HiRes            ();
use Types::Standard        qw(Str);

# A script that hangs holds up the events behind it, so it gets less time than other hooks.
use constant { LONGEST_CALL_SECONDS => 60, MAX_TEXT_BYTES => 16_000 };

my $JSON = Cpanel::JSON::XS->new->latin1->canonical;

has log => ( is => 'ro', isa => 'MasterHA::Report::Log', required => 1 );

# Where events wait for their turn, whichever process they are from.
has directory => ( is => 'ro', isa => Str, required => 1 );

has [qw(_socket _owner)] => ( is => 'rw' );

# For a manager: no event then costs a fork, and what an earlier manager has left is sent.
sub start ( $self, $config ) {
    return $self->_hand_over( $config, _message($config), is_lasting => 1 );
}

# %details are for the script.
sub announce ( $self, $config, $name, %details ) {
    return $self->_hand_over( $config, $self->draft( $config, $name, %details ) );
}

# The two halves of that, for an event that a failover follows: the second is one system call. Its reason ends the
# text. The script is called at the next event, or after a second.
sub draft ( $self, $config, $name, %details ) {
    return _message( $config,
        event => $self->_fit( { server => undef, %details, event => $name, app => $config->app } ) );
}

sub release ( $self, $config, $draft, $reason ) {
    return $self->_hand_over( $config, $draft, reason => $reason );
}

# A service manager kills what we leave behind, so the last events get a moment.
sub finish ( $self, $seconds ) {
    return if !$self->_is_connected;
    shutdown $self->_socket, SHUT_WR;
    vec( my $ended = q{}, fileno $self->_socket, 1 ) = 1;
    select $ended, undef, undef, $seconds;
    return $self->_socket(undef);
}

sub _message ( $config, %more ) {
    my $first = $config->first;
    return $JSON->encode(
        {
            %more,
            command => $first->event_script,
            timeout => min( $first->hook_timeout, LONGEST_CALL_SECONDS ),
            facts   => { app => $config->app, conf => $config->path, ssl_mode => $first->ssl_mode },
        }
    );
}

sub _hand_over ( $self, $config, $message, %how ) {
    my $bytes = join "\n", $message, Time::HiRes::time(), $how{reason} // ();
    return if $self->_is_connected && $self->_send($bytes);
    my $error = attempt {
        $self->_start_sender( $config, $how{is_lasting} );
        $self->_send($bytes) or fail("Cannot reach the process that calls it: $!");
    };
    return $error && $self->log->error( 'event_script misses an event. ' . error_text($error) );
}

sub _is_connected ($self) {
    return $self->_socket && $self->_owner == $$;
}

sub _send ( $self, $bytes ) {
    return send $self->_socket, $bytes, MSG_DONTWAIT | MSG_NOSIGNAL;
}

# Whoever reads a command's output through a pipe would wait for the script too.
sub _start_sender ( $self, $config, $is_lasting ) {
    socketpair my $ours, my $theirs, AF_UNIX, SOCK_SEQPACKET, 0 or fail("Cannot make a socket: $!");
    my ( $file, $umask ) = ( $self->log->file // $config->first->manager_log, umask );
    my @kept = ( $theirs, !defined $file && ( $is_lasting || !-p STDERR ) ? \*STDERR : () );
    my $work = sub ($started) {
        $started->();
        umask $umask;
        MasterHA::Hook::Notify::Sender->new(
            socket    => $theirs,
            directory => $self->directory,
            log       => $self->log->copy_for($file)
        )->run;
    };
    detach( 'masterha events ' . $config->app, \@kept, $work );
    $self->_owner($$);
    return $self->_socket($ours);
}

# No password, and no text of any length.
sub _fit ( $self, $value ) {
    return { map { $_ => $self->_fit( $value->{$_} ) } keys %$value } if ref $value eq 'HASH';
    return [ map { $self->_fit($_) } @$value ]                        if ref $value eq 'ARRAY';
    return $value                                                     if ref $value || !defined $value;
    my $text = substr $self->log->masked( my $copy = $value ), 0, MAX_TEXT_BYTES;
    return $text eq $copy ? $value : $text;    # a number stays one
}

1;
