package MasterHA::Node::Purge::Replica;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use MasterHA::Node::Tls qw(is_handshake_error look_for_tls);

use constant {
    FAILOVER_LOCK      => 'MHA_Master_High_Availability_Failover',
    CONNECT_SECONDS    => 10,
    ANSWER_SECONDS     => 300,
    ER_PARSE_ERROR     => 1064,
    NEEDS_SECURE_LOGIN => 2061,
};

# The SQL that purge_relay_logs needs, in every server's spelling.
# $login is { host, port, socket, user, password, defaults_file }; what is undefined is left to the defaults file.
sub connect ( $class, $login ) {
    require DBI;
    my ($driver) = grep {
        eval { DBI->install_driver($_) }
    } qw(mysql MariaDB);
    die "neither DBD::mysql nor DBD::MariaDB is installed\n" if !$driver;

    my $prefix   = lc $driver;
    my %settings = (
        $login->{socket} ? ( host => 'localhost' ) : $login->%{qw(host port)},
        "${prefix}_socket"            => $login->{socket},
        "${prefix}_read_default_file" => $login->{defaults_file},
        "${prefix}_connect_timeout"   => CONNECT_SECONDS,
        "${prefix}_read_timeout"      => ANSWER_SECONDS,
        mysql_get_server_pubkey       => $driver eq 'mysql' ? 1 : undef,    # for caching_sha2_password without TLS
    );
    delete @settings{ grep { !defined $settings{$_} } keys %settings };
    $settings{host} = "[$settings{host}]" if $settings{host} =~ /:/;
    die "'$_' cannot be given to the driver, as it has a semicolon\n" for grep { /;/ } values %settings;

    local $ENV{MARIADB_TLS_DISABLE_PEER_VERIFICATION} = 1;    # or Connector/C 3.4 refuses a server that has no TLS
    my $where  = $login->{socket} // join ':', grep { defined } @$login{qw(host port)};
    my $source = "DBI:$driver:" . join ';', map { "$_=$settings{$_}" } sort keys %settings;
    my @login  = ( ( map { $_ // q{} } @$login{qw(user password)} ), { PrintError => 0, AutoInactiveDestroy => 1 } );
    my $tls    = _is_tls_offered($login) ? ";${prefix}_ssl=1;${prefix}_ssl_optional=1" : q{};
    my $dbh    = DBI->connect( "$source$tls", @login );
    if ( !$dbh && $tls && is_handshake_error( DBI->err, DBI->errstr ) ) {
        my $failure = DBI->errstr;
        $dbh = DBI->connect( $source, @login );
        warn "$where: going on in plain text, as the TLS handshake fails: $failure\n" if $dbh;
    }

    # DBD::mysql 4.050 to 4.055 ignore get_server_pubkey, and then only TLS will do.
    $dbh = DBI->connect( "$source;${prefix}_ssl=1", @login ) if !$dbh && ( DBI->err // 0 ) == NEEDS_SECURE_LOGIN;
    die "cannot log in to $where: " . DBI->errstr . "\n"     if !$dbh;
    $dbh->{"${prefix}_auto_reconnect"} = 0;    # a new connection would not hold the lock

    $dbh->do('SET SESSION sql_select_limit = 18446744073709551615, sql_big_selects = 1');
    my $self = bless { dbh => $dbh, where => $where }, $class;
    $self->{is_mariadb} = $self->_value('SELECT VERSION()') =~ /MariaDB/;
    return $self;
}

# Where the defaults file has the port, it has the TLS settings too.
sub _is_tls_offered ($login) {
    my $port = $login->{port} // ( $login->{defaults_file} ? undef : 3306 );
    return !!0 if $login->{socket} || $login->{host} eq 'localhost' || !$port;
    return look_for_tls( $login->{host}, $port, CONNECT_SECONDS )->{offers_tls};
}

sub where ($self) {
    return $self->{where};
}

sub try_lock ( $self, $seconds ) {
    return $self->_value( 'SELECT GET_LOCK(?, ' . int($seconds) . ')', FAILOVER_LOCK );
}

sub unlock ($self) {
    return $self->_value( 'SELECT RELEASE_LOCK(?)', FAILOVER_LOCK );
}

sub is_lock_wanted ($self) {
    return $self->_value(
        q{SELECT COUNT(*) FROM information_schema.processlist WHERE state = 'User lock'
        AND info LIKE '%} . FAILOVER_LOCK . q{%'}
    );
}

# Each as { name, relay_file (where the applier is), is_applying }.
sub channels ($self) {
    my $rows =
          $self->{is_mariadb} ? $self->_rows('SHOW ALL SLAVES STATUS')
        : $self->{is_old}     ? $self->_rows('SHOW SLAVE STATUS')
        :                       eval { $self->_rows('SHOW REPLICA STATUS') };
    if ( !$rows ) {
        die $@ if $self->{dbh}->err != ER_PARSE_ERROR;
        $self->{is_old} = 1;
        return $self->channels;
    }
    return map {
        +{
            name        => $_->{Connection_name} // $_->{Channel_Name} // q{},
            relay_file  => $_->{Relay_Log_File},
            is_applying => ( $_->{Replica_SQL_Running} // $_->{Slave_SQL_Running} ) eq 'Yes',
        }
    } @$rows;
}

sub relay_log_dir ($self) {
    my $stem = $self->_value('SELECT @@GLOBAL.relay_log_basename') // q{};
    return $stem =~ m{\A(/.*)/} ? $1 : $self->_value('SELECT @@GLOBAL.datadir');
}

sub purges ($self) {
    return $self->_value('SELECT @@GLOBAL.relay_log_purge');
}

sub set_purging ( $self, $is_on ) {
    return $self->_do( 'SET GLOBAL relay_log_purge = ' . ( $is_on ? 1 : 0 ) );
}

# Without LOCAL, MySQL logs the statement under a GTID that no other server has.
sub rotate ( $self, $channel ) {
    my $name = $self->{dbh}->quote( $channel->{name} );
    return $self->_do( 'FLUSH LOCAL RELAY LOGS ' . ( $self->{is_mariadb} ? $name : "FOR CHANNEL $name" ) );
}

sub _do ( $self, $sql ) {
    return $self->{dbh}->do($sql) // $self->_fail($sql);
}

sub _value ( $self, $sql, @values ) {
    return ( $self->{dbh}->selectrow_arrayref( $sql, undef, @values ) // $self->_fail($sql) )->[0];
}

sub _rows ( $self, $sql ) {
    return $self->{dbh}->selectall_arrayref( $sql, { Slice => {} } ) // $self->_fail($sql);
}

sub _fail ( $self, $sql ) {
    die "$sql failed on $self->{where}: " . $self->{dbh}->errstr . "\n";
}

1;
