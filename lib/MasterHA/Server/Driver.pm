package MasterHA::Server::Driver;
use MasterHA::Class;

use DBI             ();
use MasterHA::Error qw(fail);
use POSIX           qw(ceil);
use Types::Standard qw(Enum Object);

# Which DBD reaches one configured server, and how it spells things.

has config => ( is => 'ro', isa => Object, required => 1 );
has name => ( is => 'lazy', isa => Enum [qw(mysql MariaDB)] );

sub wants_tls ($self) {
    return $self->config->ssl_mode ne 'disabled';
}

# Debian's DBD::mysql cannot enforce TLS, so DBD::MariaDB comes first where TLS is asked for.
sub _build_name ($self) {
    my @names = $self->wants_tls ? qw(MariaDB mysql) : qw(mysql MariaDB);
    for my $name (@names) {
        return $name if eval { DBI->install_driver($name) };
    }
    fail("no database driver can be loaded: install DBD::$names[0]");
}

sub spell ( $self, $word ) {
    return lc( $self->name ) . "_$word";
}

sub async_attribute ($self) {
    return $self->name eq 'mysql' ? 'async' : 'mariadb_async';
}

# We hold bytes; DBD::MariaDB takes and returns characters.
sub to_driver ( $self, $bytes ) {
    utf8::decode($bytes) if $self->name eq 'MariaDB';
    return $bytes;
}

sub from_driver ( $self, $value ) {
    utf8::encode($value) if defined $value && utf8::is_utf8($value);
    return $value;
}

# Returns the handle, or undef with the cause in $DBI::err and $DBI::errstr.
sub connect ( $self, $timeout ) {
    my $config  = $self->config;
    my $host    = $config->ssl_mode eq 'verify_identity' ? $config->hostname : $config->ip;
    my %options = (
        connect_timeout => ceil($timeout),    # the drivers take a fraction for "no time-out"
        $self->_tls_options,
    );
    return DBI->connect(
        sprintf( 'dbi:%s:host=%s;port=%d', $self->name, $host =~ /:/ ? "[$host]" : $host, $config->port ),
        $self->to_driver( $config->user ),
        $self->to_driver( $config->password ),
        {
            RaiseError          => 0,
            PrintError          => 0,
            AutoInactiveDestroy => 1,
            map { $self->spell($_) => $options{$_} } grep { $options{$_} } keys %options
        }
    );
}

sub _tls_options ($self) {
    return if !$self->wants_tls;
    my $config = $self->config;

    # MariaDB's client library insists on TLS only together with a host name check. In the two weaker
    # modes the connection itself refuses to go on without a cipher.
    my $checks_name = $config->ssl_mode eq 'verify_identity';
    return (
        ssl                    => 1,
        ssl_optional           => !$checks_name,
        ssl_verify_server_cert => $checks_name,
        ssl_ca_file            => $config->ssl_mode eq 'required' ? undef : $config->ssl_ca,
        ssl_client_cert        => $config->ssl_cert,
        ssl_client_key         => $config->ssl_key,
    );
}

1;
