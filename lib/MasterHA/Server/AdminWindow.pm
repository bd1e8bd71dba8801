package MasterHA::Server::AdminWindow;
use MasterHA::Class;

use List::Util qw(any max);
use MasterHA::Server::Accounts;
use MasterHA::Server::AdminLock qw(admin_lock_in lifted);
use Types::Standard             qw(Bool HashRef Int);

# Lets our own sessions write on a server whose read-only setting stops them too. Other privileged accounts then have only
# sessions that began read-only.

has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );

# As they were before: that setting, as Server::AdminLock gives it; whether sessions began read-only; and the newest of them.
has lock           => ( is => 'ro', isa => HashRef, required => 1 );
has was_read_only  => ( is => 'ro', isa => Bool,    default  => 0 );
has newest_session => ( is => 'ro', isa => Int,     default  => 0 );

sub on ( $class, $server, $snapshot = $server->snapshot ) {
    my %lock = admin_lock_in( $snapshot->variables );
    return $class->new(
        server         => $server,
        lock           => \%lock,
        was_read_only  => _begins_read_only($snapshot),
        newest_session => %lock ? max( map { $_->{Id} } $server->sessions->all ) : 0,
    );
}

sub is_needed ($self) {
    return !!%{ $self->lock };
}

# For `new`, in a run that must close what a killed one has opened.
sub facts ($self) {
    return { map { $_ => $self->$_ } qw(lock was_read_only newest_session) };
}

sub open ($self) {
    return if !$self->is_needed;
    my $server = $self->server;
    $server->rows('SET GLOBAL TRANSACTION READ ONLY');
    my $privileged = MasterHA::Server::Accounts->new( server => $server )->privileged_users;
    $self->_end_clients( sub ($session) { !$privileged || $privileged->{ $session->{User} } } );
    return $server->set_globals( lifted( %{ $self->lock } ) );
}

# A server that has been promoted meanwhile stays writable. A session that began read-only would stay so after a promotion.
sub close ($self) {
    return if !$self->is_needed;
    my $server = $self->server->connect;
    $self->lock->{super_read_only}
        ? $server->rows('SET GLOBAL super_read_only = @@GLOBAL.read_only')
        : $server->set_globals( %{ $self->lock } );
    return if $self->was_read_only || !_begins_read_only( $server->snapshot );
    $server->rows('SET GLOBAL TRANSACTION READ WRITE');
    return $self->_end_clients( sub ($session) { $session->{Id} > $self->newest_session } );
}

sub _begins_read_only ($snapshot) {
    return ( any { $snapshot->is_on($_) } qw(transaction_read_only tx_read_only) ) ? 1 : 0;
}

sub _end_clients ( $self, $is_meant ) {
    my ( $sessions, $own ) = ( $self->server->sessions, $self->server->config->user );
    return $sessions->end( map { $_->{Id} } grep { $_->{User} ne $own && $is_meant->($_) } $sessions->clients );
}

1;
