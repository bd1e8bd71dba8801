package MasterHA::Server::Accounts;
use MasterHA::Class;

use List::Util                     qw(any none);
use MasterHA::Error                qw(error_kind);
use MasterHA::Server::PasswordHash qw(hash_matches);
use MasterHA::Server::Quote        qw(quote_text);
use Types::Standard                qw(Object);

# Who may do what on one server. Each answer is undef where our own account may not look.

has server => ( is => 'ro', isa => Object, required => 1 );

sub can_see_accounts ($self) {
    return !!$self->_rows_if_allowed('SELECT User FROM mysql.user LIMIT 1');
}

# Without the privilege a server shows no events, and no error.
sub can_see_events ($self) {
    return !$self->_lacking( ['EVENT'] );
}

sub can_replicate ( $self, $user ) {
    my $rows = $self->_rows_if_allowed(
        'SELECT Repl_slave_priv AS granted FROM mysql.user WHERE User = ' . quote_text($user) );
    return $rows && scalar grep { $_->{granted} eq 'Y' } @$rows;
}

# Whether one of the accounts of that name may have this password.
sub has_password ( $self, $user, $password ) {
    my $rows = $self->_rows_if_allowed(
        'SELECT HEX(authentication_string) AS hash FROM mysql.user WHERE User = ' . quote_text($user) );
    return $rows && any { hash_matches( pack( 'H*', $_->{hash} // q{} ), $password ) // 1 } @$rows;
}

# Accounts that read_only does not stop, on a server that has no super_read_only.
sub read_only_exempt ($self) {
    my $rows = $self->_rows_if_allowed( <<~'SQL' );
        SELECT DISTINCT grantee AS account FROM information_schema.user_privileges
        WHERE privilege_type = 'READ_ONLY ADMIN'
            OR privilege_type = 'SUPER' AND VERSION() RLIKE '^(5|10[.]([0-9]|10))[.]' ORDER BY 1
        SQL
    return $rows && [ map { $_->{account} } @$rows ];
}

# The privileges that a failover needs and our account lacks.
sub missing_privileges ($self) {
    my $settings = $self->server->dialect->select_channel_settings;
    return $self->_lacking( _needs( $self->server->dialect ) ),
        $settings && !$self->_rows_if_allowed($settings) ? 'SELECT ON performance_schema.*' : ();
}

# A replay through mysqlbinlog runs other people's statements under our account.
sub missing_for_replay ($self) {
    return $self->_lacking( ( map { [$_] } qw(INSERT UPDATE DELETE CREATE ALTER DROP) ),
        [ 'SUPER', 'BINLOG REPLAY', 'BINLOG_ADMIN' ] );
}

sub _lacking ( $self, @needs ) {
    my @grants = map { values %$_ } $self->server->rows('SHOW GRANTS');
    my %has    = map { $_ => 1 } map { /\AGRANT (.+?) ON [*][.][*] TO /s ? split( /,\s*/, $1 ) : () } @grants;
    return if $has{'ALL PRIVILEGES'};
    return map { $_->[0] } grep {
        none { $has{$_} }
            @$_
    } @needs;
}

# Each need is a privilege and those that can stand in for it. Any privilege on tables shows their engines.
sub _needs ($dialect) {
    my @common = ( ['PROCESS'], ['RELOAD'], [qw(REFERENCES SELECT INSERT UPDATE DELETE)] );
    if ( $dialect->is_mariadb && $dialect->series >= 10_005 ) {
        my $or_super = $dialect->series < 11_000 ? 'SUPER' : q{};
        return @common, [ 'READ_ONLY ADMIN', $dialect->series < 10_011 ? 'SUPER' : () ],
            map { [ $_, $or_super ] } 'REPLICATION SLAVE ADMIN', 'REPLICATION MASTER ADMIN', 'CONNECTION ADMIN';
    }
    return @common, ['SUPER'] if !$dialect->is_mysql_since( 8, 0 );
    return @common, $dialect->is_mysql_since( 8, 0, 16 ) ? ['SYSTEM_USER'] : (),
        map { [ $_, 'SUPER' ] } qw(REPLICATION_SLAVE_ADMIN SYSTEM_VARIABLES_ADMIN CONNECTION_ADMIN);
}

sub _rows_if_allowed ( $self, $sql ) {
    my $rows = eval { [ $self->server->rows($sql) ] };
    die $@ if !$rows && error_kind($@) ne 'sql';
    return $rows;
}

1;
