package MasterHA::Server::Driver;
use MasterHA::Class;

use DBI                             ();
use MasterHA::Error                 qw(fail_on);
use MasterHA::Node::Clock           qw(now seconds_left);
use MasterHA::Node::Probe::Resolver qw(addresses_of);
use MasterHA::Node::Tls             qw(is_handshake_error look_for_tls look_for_tls_at without_authorities);
use POSIX                           qw(ceil);
use Time::HiRes                     ();
use Types::Standard                 qw(Bool Enum HasMethods Maybe Str);

# Which DBD reaches one configured server, and how it spells things.

use constant { RESOLVE_SECONDS => 1, SILENCE_SECONDS => 15, NEEDS_SECURE_LOGIN => 2061, TOO_MANY_CONNECTIONS => 1040 };
use constant KNOCK_LEAVES_SECONDS => 0.02;

# A server logs each handshake that fails, so one that cannot do TLS with us is not asked at every login.
use constant HANDSHAKE_AGAIN_SECONDS => 300;
my %FAILED_HANDSHAKE;

# By id: a knock that the next login may use in place of its own, until the server could have restarted.
use constant KNOCK_LASTS_SECONDS => 1;
my %KNOCKED;

has config => ( is => 'ro', isa => HasMethods [qw(ip port user password ssl_mode)], required => 1 );
has name => ( is => 'lazy', isa => Enum [qw(mysql MariaDB)] );

# With ssl_mode=preferred. Unless it is given, the login begins with a knock to find out.
has is_tls_offered => ( is => 'rw', isa => Maybe [Bool] );

# Why ssl_mode=preferred has passed over an offer of TLS.
has handshake_failure => ( is => 'rwp', isa => Maybe [Str] );

# Debian's DBD::mysql cannot enforce TLS, so DBD::MariaDB comes first where TLS is required.
sub _build_name ($self) {
    my @names = $self->config->requires_tls ? qw(MariaDB mysql) : qw(mysql MariaDB);
    for my $name (@names) {
        return $name if eval { DBI->install_driver($name) };
    }
    return $self->_refuse("no database driver can be loaded: install DBD::$names[0]");
}

# The one that a server without TLS gets. A missing driver is reported when it is needed.
sub preload ($class) {
    return eval { DBI->install_driver('mysql') } // eval { DBI->install_driver('MariaDB') };
}

# The drivers log in one at a time, but the knocks before that can overlap.
sub knock_ahead ( $class, $timeout, @configs ) {
    @configs = grep { $_->ssl_mode eq 'preferred' && length $_->ip } @configs;
    return if @configs < 2;
    my $began  = now();
    my @knocks = look_for_tls_at( ceil($timeout), map { +{ host => $_->ip, port => $_->port } } @configs );
    for my $config (@configs) {
        my $knock = shift @knocks;
        $KNOCKED{ $config->id } = { %$knock, until => KNOCK_LASTS_SECONDS + ( $knock->{timed_out} ? now() : $began ) };
    }
    return;
}

sub spell ( $self, $word ) {
    return lc( $self->name ) . "_$word";
}

sub async_attribute ($self) {
    return $self->name eq 'mysql' ? 'async' : 'mariadb_async';
}

# DBD::MariaDB loses every other answer to an asynchronous batch.
sub sends_batches ($self) {
    return $self->name eq 'mysql';
}

sub tells_cipher ($self) {
    return $self->name eq 'MariaDB' && DBD::MariaDB->VERSION >= 1.22;
}

# We hold bytes; DBD::MariaDB takes and returns characters.
sub gives_characters ($self) {
    return $self->name eq 'MariaDB';
}

sub to_driver ( $self, $bytes ) {
    return $bytes if $self->name ne 'MariaDB' || utf8::decode($bytes);

    # Text in another character set must reach the server as it is, and the driver sends what is marked as UTF-8.
    require Encode;
    Encode::_utf8_on($bytes);    ## no critic (ProtectPrivateSubs)
    return $bytes;
}

sub from_driver ( $self, $value ) {
    utf8::encode($value) if defined $value && utf8::is_utf8($value);
    return $value;
}

# Returns the handle, or undef with the cause in $DBI::err and $DBI::errstr.
sub connect ( $self, $timeout ) {
    my $mode = $self->config->ssl_mode;
    return $self->_log_in_plainly($timeout)    if $mode eq 'disabled';
    return $self->_log_in_as_offered($timeout) if $mode eq 'preferred';
    my %tls  = ( ssl => 1, $self->_tls_files, ssl_verify_server_cert => $mode eq 'verify_identity' );
    my $host = $mode eq 'required' ? $self->config->ip : $self->_name_to_verify;
    my $dbh  = $self->_log_in( $host, $timeout, %tls );
    return $dbh if $dbh;

    my $why = DBI->errstr // q{};
    $self->_refuse('this DBD::mysql cannot enforce TLS: install DBD::MariaDB') if $why =~ /Enforcing SSL/;
    return undef if $why !~ /SSL|TLS/ || $why !~ /certificate/i;

    # MariaDB's client library insists on TLS only together with a check of both authority and name. A certificate that
    # it rejects shows that the server offers TLS, before any login is sent; Connection makes sure of the cipher.
    return $self->_log_in( $host, $timeout, %tls, ssl_optional => 1 ) if $mode eq 'required';
    return $self->_refuse( "cannot connect: $why; its certificate must come from ssl_ca and name $host"
            . ( $mode eq 'verify_ca' ? q{ (with MariaDB's client library, verify_ca checks the name too)} : q{} ) );
}

sub _log_in_as_offered ( $self, $timeout ) {
    my $log_in =
        sub () { $self->is_tls_offered ? $self->_log_in_with_tls($timeout) : $self->_log_in_plainly($timeout) };
    return $log_in->() if defined $self->is_tls_offered;

    my $config = $self->config;
    my $knock  = delete $KNOCKED{ $config->id };
    $knock = look_for_tls( $config->ip, $config->port, ceil($timeout) ) if !$knock || now() > $knock->{until};
    return fail_on( $config->label, "cannot connect: $knock->{detail}", kind => 'unreachable' )
        if $knock->{answer} eq 'dead';
    $self->is_tls_offered( $knock->{offers_tls} );
    my $dbh = $log_in->();
    return $dbh if $dbh || !defined $self->is_tls_offered || ( DBI->err // 0 ) != TOO_MANY_CONNECTIONS;

    # The knock may still have had the one connection that is kept for administrators.
    Time::HiRes::sleep(KNOCK_LEAVES_SECONDS);
    return $log_in->();
}

# A handshake is tried twice, so that one broken connection does not cost a session its encryption.
sub _log_in_with_tls ( $self, $timeout ) {
    my ( $config, $deadline ) = ( $self->config, now() + $timeout );
    my $failed = $FAILED_HANDSHAKE{ $config->id };
    if ( !$failed || now() > $failed->{until} ) {
        my %tls = ( ssl => 1, ssl_optional => 1, $self->_tls_files, get_server_pubkey => $self->name eq 'mysql' );
        for ( 1, 2 ) {
            my $dbh = without_authorities( sub () { $self->_log_in( $config->ip, $timeout, %tls ) } );
            return $dbh                             if $dbh;
            return $self->_log_in_plainly($timeout) if ( DBI->err // 0 ) == NEEDS_SECURE_LOGIN;
            return undef if !is_handshake_error( DBI->err, DBI->errstr ) || !( $timeout = seconds_left($deadline) );
        }
        $failed = { why => $self->from_driver( DBI->errstr ), until => now() + HANDSHAKE_AGAIN_SECONDS };
    }
    $self->_set_handshake_failure( $failed->{why} );
    delete $FAILED_HANDSHAKE{ $config->id };
    my $dbh = $self->_log_in_plainly($timeout) or return undef;
    $FAILED_HANDSHAKE{ $config->id } = $failed;
    return $dbh;
}

# As MariaDB builds it, Connector/C 3.4 refuses a server that has no TLS. MySQL's own library asks for the key that
# caching_sha2_password needs after each restart of the server only if it is told to, and DBD::mysql 4.050 to 4.055
# cannot tell it. There that login goes over TLS, which also fills the server's cache.
sub _log_in_plainly ( $self, $timeout ) {
    local $ENV{MARIADB_TLS_DISABLE_PEER_VERIFICATION} = 1;
    my $ip  = $self->config->ip;
    my $dbh = $self->_log_in( $ip, $timeout, get_server_pubkey => $self->name eq 'mysql' );
    return $dbh if $dbh || ( DBI->err // 0 ) != NEEDS_SECURE_LOGIN;

    $dbh = $self->_log_in( $ip, $timeout, ssl => 1 );
    return $dbh if $dbh || DBI->errstr !~ /SSL|TLS/;
    return $self->_refuse( 'cannot connect: caching_sha2_password needs TLS with this driver, and that fails: '
            . DBI->errstr
            . '. Give the server a certificate, or install DBD::mysql 5' );
}

sub _log_in ( $self, $host, $timeout, %options ) {
    my $config = $self->config;
    $options{multi_statements} = $self->sends_batches;
    $options{connect_timeout}  = ceil($timeout);         # the drivers take a fraction for "no time-out"

    # These count only once we read or write: for a peer that goes silent in the middle of an answer.
    $options{$_} = SILENCE_SECONDS for qw(read_timeout write_timeout);
    return DBI->connect(
        sprintf( 'dbi:%s:host=%s;port=%d', $self->name, $host =~ /:/ ? "[$host]" : $host, $config->port ),
        $self->to_driver( $config->user ),
        $self->to_driver( $config->password ),
        {
            RaiseError          => 0,
            PrintError          => 0,
            AutoInactiveDestroy => 1,
            map { $self->spell($_) => $self->to_driver( $options{$_} ) } grep { $options{$_} } keys %options
        }
    );
}

sub _tls_files ($self) {
    my $config = $self->config;
    my %option = ( ssl_cert => 'ssl_client_cert', ssl_key => 'ssl_client_key' );
    if ( $config->ssl_mode =~ /\Averify/ ) {
        $self->_refuse( 'ssl_mode=' . $config->ssl_mode . ' needs ssl_ca' ) if !defined $config->ssl_ca;
        $option{ssl_ca} = 'ssl_ca_file';
    }
    my @given = grep { defined $config->$_ } sort keys %option;
    -r $config->$_ or $self->_refuse( "cannot read $_=" . $config->$_ ) for @given;
    return map { $option{$_} => $config->$_ } @given;
}

# The drivers verify the name that they connect to. They would wait for DNS without limit, ignore ip=, and take
# localhost for a socket file.
sub _name_to_verify ($self) {
    my ( $name, $ip ) = map { $self->config->$_ } qw(hostname ip);
    my @addresses = addresses_of( $name, RESOLVE_SECONDS );
    return $name ne 'localhost' && grep( { $_ eq $ip } @addresses ) ? $name : $ip;
}

# Says nothing of whether the server is alive: Connection finds that out.
sub _refuse ( $self, $why ) {
    return fail_on( $self->config->label, $why, kind => 'sql', number => 0 );
}

1;
