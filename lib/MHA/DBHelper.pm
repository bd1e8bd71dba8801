package MHA::DBHelper;
use v5.26;
use warnings;
use experimental 'signatures';

# For hooks written for MHA: its methods, on every server's spelling. Statement methods return 0 on success, else the
# error text, and die if connect() was told to raise errors. Extra arguments are ignored, as callers expect.

use Carp qw(croak);
use DBI;
use MasterHA::Hook::Call qw(escape_like_mha);

# In a checkout, a hook is told of this directory alone.
use lib grep { -d } __FILE__ =~ s{MHA/DBHelper[.]pm\z}{../node/lib}r;
use MasterHA::Node::Tls qw(is_handshake_error look_for_tls without_authorities);
use MHA::ManagerConst;
use MHA::NodeUtil;

use constant { CONNECT_SECONDS => 4, NO_SUCH_THREAD => 1094, NEEDS_SECURE_LOGIN => 2061 };

sub new ( $class, @fields ) {
    return bless { dbh => undef, connection_id => undef, @fields }, $class;
}

sub connect ( $self, $host, $port = undef, $user = undef, $password = undef, $raise_error = 0, $tries = 2, @ ) {
    my $driver = eval { require DBD::mysql; 1 } ? 'mysql' : 'MariaDB';
    my $source = sprintf 'DBI:%s:host=%s;port=%d;%s_connect_timeout=%d', $driver,
        ( $host =~ /\A[^\[].*:|\A:/ ? "[$host]" : $host ), $port || 3306, lc $driver, CONNECT_SECONDS;
    my @login = ( _plain( USER => $user ), _plain( PASSWORD => $password ) );
    if ( $driver eq 'MariaDB' ) { utf8::decode($_) for @login }

    # Without TLS, MySQL's library needs the first for caching_sha2_password, and Connector/C 3.4 the second.
    $source .= ';mysql_get_server_pubkey=1' if $driver eq 'mysql';
    local $ENV{MARIADB_TLS_DISABLE_PEER_VERIFICATION} = 1;
    my $knock = _look( $host, $port || 3306 );
    $tries ||= 2;
    $tries-- if $knock->{timed_out} && $tries > 1;    # it has waited as long as a try
    my $dbh;
    $dbh ||= _log_in( $source, $driver, $knock->{offers_tls}, @login ) for 1 .. $tries;
    croak "Cannot connect to $host:" . ( $port || 3306 ) . ': ' . DBI->errstr if !$dbh && $raise_error;
    return undef                                                              if !$dbh;

    # A new session would silently lack this one's sql_log_bin=0 and its locks.
    $dbh->{ lc($driver) . '_auto_reconnect' } = 0;
    $dbh->{RaiseError}                        = $raise_error ? 1 : 0;
    $self->{dbh}                              = $dbh;
    $dbh->do('SET SESSION sql_select_limit = 18446744073709551615, sql_big_selects = 1');
    @$self{qw(connection_id _version)} = $dbh->selectrow_array('SELECT CONNECTION_ID(), VERSION()');
    return $dbh;
}

# To the drivers, localhost is a socket file.
sub _look ( $host, $port ) {
    return {} if ( $ENV{MASTERHA_SSL_MODE} // q{} ) eq 'disabled' || !$host || $host eq 'localhost';
    return eval { look_for_tls( $host =~ tr/[]//dr, $port, CONNECT_SECONDS ) } // {};
}

# DBD::mysql 4.050 to 4.055 ignore get_server_pubkey, and then only TLS will do.
sub _log_in ( $source, $driver, $is_tls_offered, @login ) {
    my $quietly = { PrintError => 0, RaiseError => 0 };
    my $tls     = $is_tls_offered ? lc ";${driver}_ssl=1;${driver}_ssl_optional=1" : q{};
    my $dbh     = without_authorities( sub () { DBI->connect( "$source$tls", @login, $quietly ) } );
    if ( !$dbh && $tls && is_handshake_error( DBI->err, DBI->errstr ) ) {
        my $failure = DBI->errstr;
        $dbh = DBI->connect( $source, @login, $quietly );
        warn "MHA::DBHelper: going on in plain text, as the TLS handshake fails: $failure\n" if $dbh;
    }
    return $dbh if $dbh || ( DBI->err // 0 ) != NEEDS_SECURE_LOGIN;
    return DBI->connect( "$source;\L$driver\E_ssl=1", @login, $quietly );
}

sub disconnect ( $self, @ ) {
    my $dbh = delete $self->{dbh};
    return $dbh ? $dbh->disconnect : 1;
}

sub get_variable ( $self, $sql, @ ) {
    return ( $self->{dbh}->selectrow_hashref($sql) // {} )->{Value};
}

sub show_variable ( $self, $name, @ ) {
    return $self->get_variable( 'SHOW GLOBAL VARIABLES LIKE ' . $self->{dbh}->quote($name) );
}

sub get_version       ( $self, @ ) { return $self->get_variable('SELECT VERSION() AS Value') }
sub get_server_id     ( $self, @ ) { return $self->get_variable('SELECT @@global.server_id AS Value') }
sub is_binlog_enabled ( $self, @ ) { return $self->get_variable('SELECT @@global.log_bin AS Value') }

sub is_read_only ( $self, @ ) {
    my $value = $self->get_variable('SELECT @@global.read_only AS Value') // return undef;
    return $value =~ /\A(?:0|OFF)\z/ ? 0 : 1;
}

sub enable_read_only  ( $self, @ ) { return $self->is_read_only      ? 0 : $self->_run('SET GLOBAL read_only = 1') }
sub disable_read_only ( $self, @ ) { return $self->is_read_only // 1 ? $self->_run('SET GLOBAL read_only = 0') : 0 }

sub disable_log_bin_local       ( $self, @ ) { return $self->_run('SET sql_log_bin = 0') }
sub enable_log_bin_local        ( $self, @ ) { return $self->_run('SET sql_log_bin = 1') }
sub flush_tables_nolog          ( $self, @ ) { return $self->_run('FLUSH NO_WRITE_TO_BINLOG TABLES') }
sub flush_tables_with_read_lock ( $self, @ ) { return $self->_run('FLUSH TABLES WITH READ LOCK') }
sub unlock_tables               ( $self, @ ) { return $self->_run('UNLOCK TABLES') }

sub start_slave      ( $self, @ ) { return $self->_run( $self->_spell('START SLAVE') ) }
sub stop_slave       ( $self, @ ) { return $self->_run( $self->_spell('STOP SLAVE') ) }
sub reset_slave      ( $self, @ ) { return $self->_run( $self->_spell('RESET SLAVE') ) }
sub start_io_thread  ( $self, @ ) { return $self->_run( $self->_spell('START SLAVE IO_THREAD') ) }
sub stop_io_thread   ( $self, @ ) { return $self->_run( $self->_spell('STOP SLAVE IO_THREAD') ) }
sub start_sql_thread ( $self, @ ) { return $self->_run( $self->_spell('START SLAVE SQL_THREAD') ) }
sub stop_sql_thread  ( $self, @ ) { return $self->_run( $self->_spell('STOP SLAVE SQL_THREAD') ) }

sub rename_user ( $self, $from, $to, @ ) {
    return $self->_run( sprintf 'RENAME USER %s TO %s', map { $self->_account( $_, '%' ) } $from, $to );
}

# These two return the number of accounts that could not be changed.
sub block_user_regexp   ( $self, $user, $host, @ ) { return $self->_alter_accounts( 'LOCK',   $user, $host ) }
sub release_user_regexp ( $self, $user, $host, @ ) { return $self->_alter_accounts( 'UNLOCK', $user, $host ) }

sub execute ( $self, $sql, @binds ) {
    return ( $self->_affected( $sql, @binds ) // 0 ) > 0 ? 1 : 0;
}

sub execute_ddl ( $self, $sql, @ ) {
    return $self->execute($sql);
}

sub execute_update ( $self, $sql, $expected, @binds ) {
    my $rows = $self->_affected( $sql, @binds );
    return _hash( Status => 0 + $rows ) if defined $rows && $rows == $expected;
    return _hash(
        Status => -1,
        Errstr => $self->{dbh}->errstr // 'Expected ' . $expected . ' rows, not ' . ( 0 + $rows )
    );
}

sub show_master_status ( $self, @ ) {
    my $row = $self->{dbh}->selectrow_hashref( $self->_spell('SHOW MASTER STATUS') ) or return;
    return @$row{qw(File Position Binlog_Do_DB Binlog_Ignore_DB Executed_Gtid_Set)};
}

# The columns have their old names on every server.
sub check_slave_status ( $self, @ ) {
    my $dbh = $self->{dbh};
    my $row = $dbh->selectrow_hashref( $self->_spell('SHOW SLAVE STATUS') );
    return _hash( Status => 2, Errstr => $dbh->errstr )                   if $dbh->err;
    return _hash( Status => 1, Errstr => 'This server is not a replica' ) if !$row;
    return _hash( Status => 0, map { s/Source/Master/r =~ s/\AReplica_/Slave_/r => $row->{$_} } keys %$row );
}

sub get_threads ( $self, $seconds = 0, $type = 0, @ ) {
    return get_threads_util( @$self{qw(dbh connection_id)}, $seconds, $type );
}

sub get_running_threads        ( $self, $seconds = 0, @ ) { return $self->get_threads( $seconds, 1 ) }
sub get_running_update_threads ( $self, $seconds = 0, @ ) { return $self->get_threads( $seconds, 2 ) }

# Type 0 is every client, 1 those that run a statement, 2 those that run anything but SELECT or SHOW.
sub get_threads_util ( $dbh, $own_id, $seconds = 0, $type = 0, @ ) {
    my @threads;
    for my $row ( ( $dbh->selectall_arrayref( 'SHOW PROCESSLIST', { Slice => {} } ) // [] )->@* ) {
        my ( $user, $command, $statement ) = map { $_ // '' } @$row{qw(User Command Info)};
        next if $row->{Id} == $own_id  || ( $row->{Time} // 0 ) < ( $seconds // 0 );
        next if $user eq 'system user' || $user eq 'event_scheduler' || $command =~ /\ABinlog Dump/;
        next if ( $type // 0 ) >= 1 && $command   =~ /\A(?:Sleep|Connect)\z/;
        next if ( $type // 0 ) >= 2 && $statement =~ /\A\s*(?:select|show)\b/i;
        push @threads, $row;
    }
    return @threads;
}

sub kill_threads ( $self, @threads ) {
    my $first_error = 0;
    for my $thread (@threads) {
        my $error = do {
            local $self->{dbh}{RaiseError} = 0;
            $self->_run( sprintf( 'KILL %d', $thread->{Id} ), NO_SUCH_THREAD );
        };
        $first_error ||= $error;
    }
    croak $first_error if $first_error && $self->{dbh}{RaiseError};
    return $first_error;
}

# Hooks get the login with MHA's backslashes in it, and pass that on. The environment says what it stands for.
sub _plain ( $what, $given ) {
    return '' if !defined $given;
    my @plain = grep { defined } map { $ENV{"MASTERHA_${_}_MASTER_$what"} } qw(NEW ORIG);
    for my $plain (@plain) {
        my $escaped = escape_like_mha($plain);
        return $plain if $given eq $escaped || $given eq MHA::NodeUtil::unescape_for_shell($escaped);
    }
    return $given;
}

# MySQL 8.2 was the first to know all the new words; 8.4 knows no others.
sub _spell ( $self, $sql ) {
    my $version = $self->{_version} //= $self->get_version;
    my ( $major, $minor ) = $version =~ /\A(\d+)\.(\d+)/;
    return $sql if $version =~ /MariaDB/i || $major * 100 + $minor < 802;
    return $sql =~ s/SLAVE/REPLICA/r =~ s/MASTER STATUS/BINARY LOG STATUS/r;
}

sub _run ( $self, $sql, $harmless_error = 0 ) {
    my $dbh = $self->{dbh};
    return 0 if defined $dbh->do($sql) || $dbh->err == $harmless_error;
    return $dbh->errstr                || 1;
}

sub _affected ( $self, $sql, @binds ) {
    return $self->{dbh}->do( $sql, undef, map { ref eq 'ARRAY' ? @$_ : $_ } @binds );
}

# Never our own account, the server's, or one without a password: a MySQL role is such an account, and must stay locked.
sub _alter_accounts ( $self, $verb, $user, $host ) {
    my $accounts = $self->{dbh}->selectall_arrayref( <<~'SQL', undef, $user, $host ) or return 1;
        SELECT User, Host FROM mysql.user
        WHERE User REGEXP ? AND Host REGEXP ? AND authentication_string <> ''
          AND User NOT IN ('mysql.sys', 'mysql.session', 'mysql.infoschema', 'mariadb.sys')
          AND CAST(CONCAT(User, '@', Host) AS BINARY) <> CAST(CURRENT_USER() AS BINARY)
        SQL
    return scalar grep { $self->_run( 'ALTER USER ' . $self->_account(@$_) . " ACCOUNT $verb" ) } @$accounts;
}

sub _account ( $self, $user, $host ) {
    return join '@', map { $self->{dbh}->quote($_) } $user, $host;
}

# Callers write both "my %status = ..." and "my $status = ...".
sub _hash (%fields) {
    return wantarray ? %fields : \%fields;
}

1;

__END__

=head1 NAME

MHA::DBHelper - MHA's database helper, for hooks that were written for it

=head1 DESCRIPTION

It has MHA's methods, and works on every supported server.

=over 4

=item connect

Recognises the escaped user and password that a hook is given, and logs in with the plain ones. It takes TLS where the
server offers it, unless C<ssl_mode=disabled>.

=item check_slave_status

Gives the old column names (C<Master_Host>, C<Slave_IO_Running>) on every server.

=item block_user_regexp, release_user_regexp

Use C<ACCOUNT LOCK> and C<UNLOCK> (MariaDB 10.4 or later), so the second also unlocks a matching account that was locked
before. Both skip the hook's own account, the server's, and any without a password.

=back

=cut
