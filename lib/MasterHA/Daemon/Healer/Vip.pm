package MasterHA::Daemon::Healer::Vip;
use MasterHA::Class;

use MasterHA::Error       qw(attempt error_text);
use MasterHA::Node::Clock qw(now seconds_left wait_until);
use MasterHA::Routing::Vip;
use Types::Standard qw(Bool Num);

# Takes the virtual IP from an old master's host as soon as that can be reached, even if its mysqld stays down.

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster',        required => 1 );
has config  => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1 );

has is_settled               => ( is => 'rwp', isa => Bool, default => 1 );
has _next_try                => ( is => 'rw',  isa => Num,  default => 0 );
has [qw(_login _login_ends)] => ( is => 'rw' );

# The host may have the address. A login from before its return would only wait for TCP's next retry.
sub suspect ($self) {
    return if !defined $self->config->master_vip;
    $self->_set_is_settled(0);
    $self->_next_try(0);
    $self->_login(undef);
    return $self->cluster->host( $self->config )->close;
}

# Waits up to $patience seconds for the login. $find_master gives the rightful master. Returns bad news, or undef.
sub take_back ( $self, $patience, $find_master ) {
    return undef if $self->is_settled || seconds_left( $self->_next_try );
    my $is_logged_in = $self->_log_in($patience) // return undef;
    $self->_next_try( now() + $self->config->ping_interval );
    my $master = $is_logged_in && !$self->cluster->is_busy_with( $self->config->id ) && $find_master->()
        or return undef;

    my $vip   = MasterHA::Routing::Vip->new( cluster => $self->cluster );
    my $error = attempt {
        return if $self->_shares_host_with( $master->config );
        $vip->remove_from( $self->config );
        $vip->add_to( $master->config );    # announces it again: the neighbours may have heard from the old host
    };
    $self->_set_is_settled( !$error );
    return $error && error_text($error);
}

# Undef while it is under way.
sub _log_in ( $self, $patience ) {
    my $host = $self->cluster->host( $self->config );
    if ( !$self->_login ) {
        return !!0 if attempt { $self->_login( $host->ask('hello') ) };
        $self->_login_ends( now() + $self->config->ssh_connection_timeout );
    }
    my $login = $self->_login;
    return undef if !wait_until( $patience, sub () { $login->is_ready } ) && seconds_left( $self->_login_ends );
    $self->_login(undef);
    return !attempt { $login->result( timeout => 0.001 ) };
}

# Two instances on one host, or an address that has moved with the master.
sub _shares_host_with ( $self, $master ) {
    my ( $own, $other ) =
        map { $self->cluster->host($_)->call( 'hello', {}, timeout => $_->ssh_connection_timeout )->{machine} }
        $self->config, $master;
    return $own eq $other;
}

1;
