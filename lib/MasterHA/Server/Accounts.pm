package MasterHA::Server::Accounts;
use MasterHA::Class;

use List::Util                     qw(any none uniq);
use MasterHA::Error                qw(error_kind);
use MasterHA::Server::PasswordHash qw(hash_matches);
use MasterHA::Server::FencedStart;
use MasterHA::Server::Quote  qw(quote_text);
use MasterHA::Server::Survey qw(run_on_all);

# Who may do what on one server. Each answer is undef where our own account may not look.

use constant ANSWER_SECONDS => 5;

has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );

# By id: our account's grants on each of those servers that answers, as one text. All are asked at once.
sub grants_on ( $class, @servers ) {
    my $answers = run_on_all( ANSWER_SECONDS, map { [ $_, 'SHOW GRANTS' ] } @servers );
    return {
        map {
            $_ => join "\n",
                map { values %$_ }
                @{ $answers->{$_}{results}[0] }
        } grep { !$answers->{$_}{error} } keys %$answers
    };
}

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

# The accounts of that name which may replicate, as GRANT takes them.
sub replicating_names ( $self, $user ) {
    my $rows = $self->_rows_if_allowed(
        q{SELECT Host AS host FROM mysql.user WHERE Repl_slave_priv = 'Y' AND User = } . quote_text($user) );
    return map { quote_text($user) . '@' . quote_text( $_->{host} ) } @{ $rows // [] };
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

# The user names that only super_read_only stops, also through roles. Only MySQL 8.0 and later tell.
sub privileged_users ($self) {
    my $rows = $self->_rows_if_allowed( <<~'SQL' );
        WITH RECURSIVE holders AS (
            SELECT user AS name FROM mysql.user WHERE super_priv = 'Y'
            UNION SELECT user FROM mysql.global_grants WHERE priv = 'CONNECTION_ADMIN'
            UNION SELECT to_user FROM mysql.role_edges JOIN holders ON from_user = name
        ) SELECT name FROM holders
        SQL
    return $rows && { map { $_->{name} => 1 } @$rows };
}

# The privileges without which a failover fails, and that our account lacks. What it takes to ask a server anything
# differs too much by version to be judged from grants, so that is left out for one that has answered.
sub missing_essentials ( $self, %facts ) {
    my $dialect = $self->server->dialect;
    return $self->_lacking( $facts{has_answered} ? () : _needs_to_ask($dialect),
        _needs( $dialect, $facts{uses_semi_sync} ) );
}

# All that it lacks, each as PRIVILEGES ON WHAT. Takes the facts of missing_essentials.
sub missing_grants ( $self, %facts ) {
    my $global = join ', ', uniq $self->missing_essentials(%facts), $self->missing_extras;
    return $global ? "$global ON *.*" : (), $self->can_see_channel_settings ? () : 'SELECT ON performance_schema.*';
}

# For an account that does not exist yet.
sub usual_grants ( $class, $dialect ) {
    my @global = map { $_->[0] } _needs_to_ask($dialect), _needs( $dialect, 1 ), _wants($dialect), ['EVENT'];
    return join( ', ', uniq @global ) . ' ON *.*',
        map { "SELECT ON $_.*" } $dialect->is_mariadb ? () : 'performance_schema', 'mysql';
}

sub grant_statements ( $self, @grants ) {
    my $account = $self->own_name;
    return map { "GRANT $_ TO $account;" } @grants;
}

sub can_stop_replication ($self) {
    return none { /\A(?:SUPER|REPLICATION.SLAVE.ADMIN)\z/ } $self->missing_essentials( has_answered => 1 );
}

# Those without which it is slower or sees less.
sub missing_extras ($self) {
    my $server = $self->server;

    # There only SUPER can end the fence's read-only transactions.
    my $needs_super =
           _has_split_super( $server->dialect )
        && $server->config->fence
        && MasterHA::Server::FencedStart->new( server => $server )->has_own_init_slave;
    return $self->_lacking( _wants( $server->dialect ), $needs_super ? ['SUPER'] : () );
}

sub can_see_channel_settings ($self) {
    my $sql = $self->server->dialect->select_channel_settings // return !!1;
    return !!$self->_rows_if_allowed($sql);
}

# Our account as GRANT takes it.
sub own_name ($self) {
    return join '@', map { quote_text($_) } $self->server->value('CURRENT_USER()') =~ /\A(.*)\@(.*)\z/s;
}

# A role counts only if our sessions start with it.
sub has_idle_role ($self) {
    return !!0 if none { /\AGRANT [`']/ && !/ ON \S+[.]/ } $self->_grants;
    return ( $self->server->value('CURRENT_ROLE()') // 'NONE' ) eq 'NONE';
}

# { has_user, has_password } of a MySQL channel whose settings are in a table. The password itself is not read.
sub stored_login ( $self, $channel ) {
    my $rows = $self->_rows_if_allowed(
              q{SELECT user_name <> '' AS has_user, user_password <> '' AS has_password FROM mysql.slave_master_info}
            . ' WHERE channel_name = '
            . quote_text($channel) );
    return $rows && $rows->[0];
}

# A replay through mysqlbinlog runs other people's statements under our account.
sub missing_for_replay ($self) {
    return $self->_lacking( ( map { [$_] } qw(INSERT UPDATE DELETE CREATE ALTER DROP) ),
        [ 'SUPER', 'BINLOG REPLAY', 'BINLOG_ADMIN' ] );
}

# These include what the session's roles give.
sub _grants ($self) {
    return map { values %$_ } $self->server->rows('SHOW GRANTS');
}

sub _lacking ( $self, @needs ) {
    my @grants = $self->_grants;
    my %has    = map { $_ => 1 } map { /\AGRANT (.+?) ON [*][.][*] TO /s ? split( /,\s*/, $1 ) : () } @grants;
    return if $has{'ALL PRIVILEGES'};
    return map { $_->[0] } grep {
        none { $has{$_} }
            @$_
    } @needs;
}

# Each need is a privilege and those that can stand in for it.
sub _needs_to_ask ($dialect) {
    return [ 'REPLICATION CLIENT', 'SUPER' ] if !_has_split_super($dialect);
    return ['BINLOG MONITOR'], $dialect->is_since('10.5.9') ? [ 'SLAVE MONITOR', 'REPLICA MONITOR' ] : ();
}

sub _needs ( $dialect, $uses_semi_sync ) {
    my @common = ( ['PROCESS'], ['RELOAD'] );
    return @common, [ 'READ_ONLY ADMIN', $dialect->series < 10_011 ? 'SUPER' : () ],
        _or_super( $dialect, 'REPLICATION SLAVE ADMIN', $uses_semi_sync ? 'REPLICATION MASTER ADMIN' : () )
        if _has_split_super($dialect);
    return @common, ['SUPER'] if !$dialect->is_mysql_since( 8, 0 );
    return @common, _or_super( $dialect, qw(REPLICATION_SLAVE_ADMIN SYSTEM_VARIABLES_ADMIN) );
}

# Any privilege on tables shows their engines.
sub _wants ($dialect) {
    my $engines = [qw(REFERENCES SELECT INSERT UPDATE DELETE)];
    return $engines, _or_super( $dialect, 'REPLICATION MASTER ADMIN', 'CONNECTION ADMIN' )
        if _has_split_super($dialect);
    return $engines, ['REPLICATION SLAVE'],
        $dialect->is_mysql_since( 8, 0 ) ? _or_super( $dialect, 'CONNECTION_ADMIN' ) : (),
        $dialect->is_mysql_since( 8, 0, 16 ) ? ['SYSTEM_USER'] : ();
}

sub _has_split_super ($dialect) {
    return $dialect->is_mariadb && $dialect->is_since('10.5.2');
}

sub _or_super ( $dialect, @privileges ) {
    return map { [ $_, $dialect->is_mariadb && $dialect->series >= 11_000 ? () : 'SUPER' ] } @privileges;
}

sub _rows_if_allowed ( $self, $sql ) {
    my $rows = eval { [ $self->server->rows($sql) ] };
    die $@ if !$rows && error_kind($@) ne 'sql';
    return $rows;
}

1;
