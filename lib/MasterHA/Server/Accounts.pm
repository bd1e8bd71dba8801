package MasterHA::Server::Accounts;
use MasterHA::Class;

use MasterHA::Error         qw(error_kind);
use MasterHA::Server::Quote qw(quote_text);
use Types::Standard         qw(Object);

# Who may do what on one server. Each answer is undef where our own account may not look.

has server => ( is => 'ro', isa => Object, required => 1 );

sub can_replicate ( $self, $user ) {
    my $rows = $self->_rows_if_allowed(
        'SELECT Repl_slave_priv AS granted FROM mysql.user WHERE User = ' . quote_text($user) );
    return $rows && scalar grep { $_->{granted} eq 'Y' } @$rows;
}

# Accounts that read_only does not stop, on a server that has no super_read_only.
sub read_only_exempt ($self) {
    my $rows = $self->_rows_if_allowed( <<~'SQL' );
        SELECT DISTINCT grantee AS account FROM information_schema.user_privileges
        WHERE privilege_type = IF(VERSION() RLIKE '^(5|10[.][0-4])[.]', 'SUPER', 'READ_ONLY ADMIN') ORDER BY 1
        SQL
    return $rows && [ map { $_->{account} } @$rows ];
}

# The global privileges that a failover needs and our account lacks.
sub missing_privileges ($self) {
    my @grants = map { values %$_ } $self->server->rows('SHOW GRANTS');
    my %has    = map { $_ => 1 } map { /\AGRANT (.+?) ON [*][.][*] TO /s ? split( /,\s*/, $1 ) : () } @grants;
    return if $has{'ALL PRIVILEGES'};
    my $dialect = $self->server->dialect;
    my @needs   = ( ['PROCESS'], ['RELOAD'] );
    if ( $dialect->is_mariadb && $dialect->series >= 10_005 ) {
        push @needs, ['READ_ONLY ADMIN'], map { [ $_, 'SUPER' ] } 'REPLICATION SLAVE ADMIN', 'CONNECTION ADMIN';
        push @needs, ['SUPER'] if $dialect->series < 11_000;    # relay_log_purge and the semi-sync settings
    }
    elsif ( $dialect->is_mysql_since( 8, 0 ) ) {
        push @needs, map { [ $_, 'SUPER' ] } qw(REPLICATION_SLAVE_ADMIN SYSTEM_VARIABLES_ADMIN CONNECTION_ADMIN);
    }
    else { push @needs, ['SUPER'] }
    return map { $_->[0] } grep {
        !grep { $has{$_} }
            @$_
    } @needs;
}

sub _rows_if_allowed ( $self, $sql ) {
    my $rows = eval { [ $self->server->rows($sql) ] };
    die $@ if !$rows && error_kind($@) ne 'sql';
    return $rows;
}

1;
