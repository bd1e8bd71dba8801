package MasterHA::Host::Hop;
use MasterHA::Class;

use MasterHA::Error            qw(error_text);
use MasterHA::Host::SshOptions qw(login_options);

use constant SPARE_SECONDS => 5;

# A login from one host to another, with the options that the manager would use. It starts when it is made.
has [qw(from to)] => ( is => 'ro', isa => 'MasterHA::Host', required => 1 );

has _pending => ( is => 'rw' );

sub BUILD ( $self, $ ) {
    my $config    = $self->to->config;
    my @arguments = ( login_options($config), '--', $config->ssh_ip // $config->ssh_host, 'exit 0' );
    $self->_pending(
        $self->from->ask( try_ssh => { arguments => \@arguments, timeout => $config->ssh_connection_timeout } ) );
    return;
}

# Waits. Returns why the login failed, or undef if it worked.
sub problem ($self) {
    my $timeout = $self->to->config->ssh_connection_timeout + SPARE_SECONDS;
    my $login   = eval { $self->_pending->result( timeout => $timeout ) } // return error_text($@);
    return undef if $login->{ok};
    return ( grep { /\S/ } split /[\r\n]+/, $login->{output} )[-1] // 'ssh failed without a message';
}

1;
