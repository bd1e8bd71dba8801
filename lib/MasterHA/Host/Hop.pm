package MasterHA::Host::Hop;
use MasterHA::Class;

use Types::Standard qw(InstanceOf);

use MasterHA::Error            qw(error_text);
use MasterHA::Host::SshOptions qw(login_options option_words sets_option);

use constant SPARE_SECONDS => 5;

# A login from one host to another, with the options that the manager would use. It starts when it is made.
has [qw(from to)] => ( is => 'ro', isa => InstanceOf ['MasterHA::Host'], required => 1 );

has _pending => ( is => 'rw' );

sub BUILD ( $self, $ ) {
    $self->_pending( $self->_ask('accept-new') );
    return;
}

# Waits. Returns why the login failed, or undef if it worked.
sub problem ($self) {
    my $login = eval { $self->_result( $self->_pending ) } // return error_text($@);

    # Before 7.6, ssh can learn new host keys only by also accepting changed ones, with a warning.
    if ( $login->{output} =~ /unsupported option "accept-new"/ ) {
        $login = eval { $self->_result( $self->_ask('no') ) } // return error_text($@);
        return 'its host key has changed'
            if $login->{output} =~ /IDENTIFICATION HAS CHANGED/
            && !sets_option( 'StrictHostKeyChecking', option_words( $self->to->config->ssh_options ) );
    }
    return undef if $login->{ok};
    return ( grep { /\S/ } split /[\r\n]+/, $login->{output} )[-1] // 'ssh failed without a message';
}

sub _ask ( $self, $host_key_policy ) {
    my $config = $self->to->config;
    my @arguments =
        ( login_options( $config, $host_key_policy ), '--', $config->ssh_ip // $config->ssh_host, 'exit 0' );
    return $self->from->ask( try_ssh => { arguments => \@arguments, timeout => $config->ssh_connection_timeout } );
}

sub _result ( $self, $pending ) {
    return $pending->result( timeout => $self->to->config->ssh_connection_timeout + SPARE_SECONDS );
}

1;
