package MasterHA::Check::Ssh;
use MasterHA::Class;

use Types::Standard qw(ArrayRef HasMethods InstanceOf);

use MasterHA::Error qw(error_text);
use MasterHA::Host::Hop;

# Logs in to each host, and from there to every other. A failover needs only the first; users' hooks may need the rest.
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
        push @hops, map { MasterHA::Host::Hop->new( from => $from, to => $_ ) } @others;
    }
    return @hops;
}

sub _finish ( $self, $hop ) {
    my $route   = sprintf 'from %s to %s', map { _login($_) } $hop->from, $hop->to;
    my $problem = $hop->problem;
    $self->log->debug("Connecting via SSH $route..");
    return { from => $hop->from, to => $hop->to, message => "SSH connection $route failed! $problem" }
        if defined $problem;
    $self->log->debug(' ok.');
    return;
}

sub _login ($host) {
    my $config = $host->config;
    return sprintf '%s@%s(%s:%d)', $config->ssh_user, $config->ssh_host, $config->ssh_ip // $config->ssh_host,
        $config->ssh_port;
}

1;
