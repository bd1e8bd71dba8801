package MasterHA::Cluster::Encryption;
use MasterHA::Class;

use MasterHA::Decision::Finding qw(finding);
use MasterHA::Error             qw(attempt);
use Types::Standard             qw(HashRef);

# With ssl_mode=preferred, whoever can hide a server's offer of TLS gets plain text. So we remember who has offered it,
# from run to run, and no such session is opened in silence.

use constant FILE => 'tls.json';

has state => ( is => 'ro', isa => 'MasterHA::State',       required => 1 );
has log   => ( is => 'ro', isa => 'MasterHA::Report::Log', required => 1 );

# By server id. The findings are about the last login to each.
has _has_offered            => ( is => 'lazy', isa => HashRef, builder => sub ($self) { $self->_stored } );
has [qw(_unsaved _finding)] => ( is => 'ro',   isa => HashRef, default => sub { {} } );

# Called with each new Server::Connection, before anything secret is sent.
sub observe ( $self, $connection ) {
    my $id = $connection->config->id;
    $self->_unsaved->{$id} = $self->_has_offered->{$id} = 1 if $connection->is_encrypted && !$self->_has_offered->{$id};
    $self->_save;

    my $finding = $self->_judge($connection);
    $self->log->warning( $finding->text ) if $finding && !$self->_finding->{$id};
    $self->_finding->{$id} = $finding;
    return;
}

sub findings ( $self, @configs ) {
    $self->_save;
    return map { $self->_finding->{ $_->id } // () } grep { $_->ssl_mode eq 'preferred' } @configs;
}

sub _judge ( $self, $connection ) {
    my ( $config, $failure ) = ( $connection->config, $connection->driver->handshake_failure );
    return undef if $connection->is_encrypted || $config->ssl_mode ne 'preferred';
    return finding(
        warning => 'tls_failed',
        $config, "it offers TLS, but the handshake fails ($failure), so the manager connects in plain text",
        'Give it TLS 1.2 or later, or set ssl_mode=disabled in its section'
    ) if defined $failure;
    return undef if !$self->_has_offered->{ $config->id };
    return finding(
        warning => 'tls_lost',
        $config, 'it has offered TLS before and does not now, so the manager connects in plain text',
        'Check its certificate and the way there. If that is meant, set ssl_mode=disabled in its section'
    );
}

# The state may be another user's.
sub _stored ($self) {
    my $servers = {};
    attempt { $servers = { %{ ( $self->state->load(FILE) // {} )->{servers} // {} } } };
    return $servers;
}

# A check must not make the state directory: it might then belong to the wrong user.
sub _save ($self) {
    my $unsaved = $self->_unsaved;
    return if !%$unsaved || !-d $self->state->path;
    attempt { $self->state->save( { servers => { %{ $self->_stored }, %$unsaved } }, FILE ); %$unsaved = () };
    return;
}

1;
