package MasterHA::Host;
use MasterHA::Class;

use Types::Standard qw(Bool HasMethods);

use MasterHA::Error          qw(attempt error_code error_text fail);
use MasterHA::Host::NodeCode qw(node_code loader_command);
use MasterHA::Host::Penalty;
use MasterHA::Host::Session;
use MasterHA::Host::Ssh;

# A machine that runs the node's requests for us, over one SSH session that is opened on demand and then kept.
# Failures have a kind: 'unreachable', 'timeout' and 'disk' (ours, on a stream) may close the session; 'node' does not.
has config => (
    is  => 'ro',
    isa => HasMethods [qw(label ssh_ip ssh_host ssh_port ssh_user ssh_options ssh_connection_timeout node_command)],
    required => 1,
    handles  => ['label'],
);

# The node runs on the manager's own machine instead, with no SSH.
has is_local => ( is => 'ro', isa => Bool, default => 0 );

has _session => ( is => 'rw', clearer => 1 );

# Returns at once, so that many logins overlap.
sub open ($self) {
    return $self if $self->is_open;
    my $config  = $self->config;
    my $login   = sprintf '%s@%s port %d', $config->ssh_user, $config->ssh_ip // $config->ssh_host, $config->ssh_port;
    my $penalty = MasterHA::Host::Penalty->of( $login, $config->ssh_options, $self->is_local );
    my %session = (
        label         => $self->label,
        login         => $login,
        login_timeout => $config->ssh_connection_timeout,
        penalty       => $penalty
    );
    if ( defined( my $reason = $penalty->why_wait ) ) {
        $self->_session( MasterHA::Host::Session->new(%session)->refuse($reason) );
        return $self;
    }

    my $installed = $self->is_local   ? undef      : $config->node_command;
    my $command   = length $installed ? $installed : loader_command();
    my $ssh       = eval { MasterHA::Host::Ssh->start( $config, $command, $self->is_local ) } // fail(
        'Cannot log in over SSH to ' . $self->label . ': ' . error_text($@),
        kind => 'unreachable',
        code => 'no_login'
    );
    $self->_session(
        MasterHA::Host::Session->new( %session, ssh => $ssh )->start( length $installed ? '' : node_code() ) );
    return $self;
}

# True from the start of the login. Also reads what has arrived.
sub is_open ($self) {
    return $self->_session && $self->_session->is_open ? 1 : 0;
}

sub close ($self) {
    my $session = $self->_session // return;
    $self->_clear_session;
    return $session->close;
}

# Options: timeout, and those of ask.
sub call ( $self, $name, $arguments = {}, %options ) {
    my $timeout = delete $options{timeout};
    return $self->ask( $name, $arguments, %options )->result( timeout => $timeout );
}

# For a request that is safe to repeat: a session that has died gets a second one.
sub call_repeatable ( $self, @call ) {
    my $answer;
    my $error = attempt { $answer = $self->call(@call) } or return $answer;
    return error_code($error) eq 'lost_session' ? $self->call(@call) : die $error;
}

# Options: into and from (file handles), on_progress. Streams move only during is_ready, result and is_open.
sub ask ( $self, $name, $arguments = {}, %options ) {

    # Logins that were started together wait together: a silent host does not get a second wait.
    $self->open if !( $self->_session && $self->_session->has_unreported_timeout );
    return $self->_session->ask( $name, $arguments, %options );
}

# For the parent, once a forked child has finished with the session. Closes it if the child left it in mid-request.
sub resync ($self) {
    return $self->is_open;
}

sub fresh ($self) {
    return ref($self)->new( config => $self->config, is_local => $self->is_local );
}

1;
