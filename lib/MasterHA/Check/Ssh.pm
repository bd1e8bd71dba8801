package MasterHA::Check::Ssh;
use MasterHA::Class;

use MasterHA::Host::SshOptions qw(login_options);
use Types::Standard            qw(ArrayRef HasMethods InstanceOf);

use MasterHA::Error qw(error_text);

# Logs in to each host, and from there to every other. A failover needs only the first; users' hooks may need the rest.
use constant SPARE_SECONDS => 5;

has hosts => ( is => 'ro', isa => ArrayRef [ InstanceOf ['MasterHA::Host'] ], required => 1 );
has log => ( is => 'ro', isa => HasMethods [qw(debug info)], required => 1 );

# Returns the failures, each as { from => HOST (undef for the manager), to => HOST, message }.
sub run ($self) {
    $self->log->info('Starting SSH connection tests..');
    my @hosts  = grep { !$_->config->skip_init_ssh_check } $self->hosts->@*;
    my @logins = map {
        +{ to => $_, pending => scalar eval { $_->ask('hello') }, error => $@ }
    } @hosts;

    my ( @reached, @failures );
    for my $login (@logins) {
        if ( $login->{pending} && eval { $login->{pending}->result } ) {
            push @reached, $login->{to};
        }
        else { push @failures, { from => undef, to => $login->{to}, message => error_text( $login->{error} || $@ ) } }
    }
    return @failures, map { $self->_finish($_) } _start_hops(@reached);
}

# Each host tries the others one by one, beginning with its neighbour, so that no sshd meets all of them at once.
sub _start_hops (@hosts) {
    my @hops;
    for my $index ( keys @hosts ) {
        my $from   = $hosts[$index];
        my @others = grep { _login($_) ne _login($from) } @hosts[ $index + 1 .. $#hosts, 0 .. $index - 1 ];
        push @hops, map { +{ from => $from, to => $_, request => _ask_to_log_in( $from, $_->config ) } } @others;
    }
    return @hops;
}

# With the options that the manager would use.
sub _ask_to_log_in ( $host, $to ) {
    my @arguments = ( login_options($to), '--', $to->ssh_ip // $to->ssh_host, 'exit 0' );
    return $host->ask( try_ssh => { arguments => \@arguments, timeout => $to->ssh_connection_timeout } );
}

sub _problem_of ($hop) {
    my $timeout = $hop->{to}->config->ssh_connection_timeout + SPARE_SECONDS;
    my $login   = eval { $hop->{request}->result( timeout => $timeout ) } // return error_text($@);
    return undef if $login->{ok};
    return ( grep { /\S/ } split /[\r\n]+/, $login->{output} )[-1] // 'ssh failed without a message';
}

sub _finish ( $self, $hop ) {
    my $route   = sprintf 'from %s to %s', map { _login($_) } @$hop{qw(from to)};
    my $problem = _problem_of($hop);
    $self->log->debug("Connecting via SSH $route..");
    return { %$hop{qw(from to)}, message => "SSH connection $route failed! $problem" } if defined $problem;
    $self->log->debug(' ok.');
    return;
}

sub _login ($host) {
    my $config = $host->config;
    return sprintf '%s@%s(%s:%d)', $config->ssh_user, $config->ssh_host, $config->ssh_ip // $config->ssh_host,
        $config->ssh_port;
}

1;
