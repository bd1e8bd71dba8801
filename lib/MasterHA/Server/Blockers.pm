package MasterHA::Server::Blockers;
use MasterHA::Class;

use List::Util      qw(any first uniq);
use MasterHA::Error qw(attempt error_kind);
use MasterHA::Server::Sessions;

# What keeps one server from applying or from taking writes, and whose it is. Each answer is { kind, text }:
#   global   no write or commit gets through        table  a lock on a table
#   backup   no DDL, and no STOP of the SQL thread   row    a row lock
#   disk     the server says that it has no room     commit an applier is inside a commit, which should be brief

use constant { ANSWER_SECONDS => 3, MOST_NAMED => 5, NO_SUCH_TABLE => 1146 };
use constant DDL_PROBE => 'SET STATEMENT lock_wait_timeout = 0 FOR ALTER TABLE mysql.masterha_no_such_table';

# A lock wait that has timed out, by lock_wait_timeout or MAX_EXECUTION_TIME.
my %HAS_WAITED = map { $_ => 1 } 1205, 3024;

has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );

sub locks ($self) {
    my $listed = $self->_listed_locks;
    return $self->_instance_locks_in($listed), $self->table_locks($listed);
}

# Kinds global and backup. Where MariaDB lists no locks, only DDL notices a BACKUP STAGE: may_try_ddl sends one that
# names no existing table. A routine check leaves that out, as it would litter audit logs.
sub instance_locks ( $self, %how ) {
    return if $how{may_try_ddl} && $self->_is_mariadb && $self->_takes_writes_and_ddl;
    return $self->_instance_locks_in( scalar $self->_listed_locks, %how );
}

sub _instance_locks_in ( $self, $listed, %how ) {
    if ( !$listed ) {
        my $is_locked = $self->_would_wait('mysql.func') || $how{may_try_ddl} && $self->_ddl_would_wait;
        return $is_locked ? $self->_instance_lock('global') : ();
    }
    my %holders;
    push @{ $holders{ $_->{kind} } }, $_->{id} for grep { $_->{kind} ne 'table' } @$listed;
    return map { $self->_instance_lock( $_, @{ $holders{$_} } ) } reverse sort keys %holders;
}

# For a caller whom the server has told that there is one.
sub backup_lock ($self) {
    return $self->_waited_instance_lock('backup');
}

# LOCK TABLES.
sub table_locks ( $self, $listed = scalar $self->_listed_locks ) {
    my @locks = grep { $_->{kind} eq 'table' && $_->{mode} =~ /READ_ONLY|NO_READ_WRITE/ && $_->{is_granted} }
        @{ $listed // [] };
    my @tables = $listed ? uniq map { $_->{name} } @locks : $self->_locked_tables or return;
    return $self->_lock( table => 'a lock on ' . _some(@tables) . ' (LOCK TABLES)', map { $_->{id} } @locks );
}

# What its appliers wait for; kind 'working' if one is executing something; undef if they are idle.
sub of_applier ($self) {
    return $self->_of_threads( $self->server->sessions->replication_threads );
}

# The same for a replay through mysqlbinlog, which logs in with our account.
sub of_replay ($self) {
    my $user = $self->server->config->user;
    return $self->_of_threads( grep { $_->{User} eq $user && $_->{Command} eq 'Query' }
            $self->server->sessions->clients );
}

sub _of_threads ( $self, @threads ) {
    my $in = sub ($pattern) {
        return grep { ( $_->{State} // q{} ) =~ $pattern } @threads;
    };
    return { kind => 'disk', text => 'free disk space' } if $in->(qr/disk space|free space/i);
    return $self->_waited_instance_lock('global')        if $in->(qr/Waiting for (?:global read|commit) lock/);
    return $self->_waited_instance_lock( $self->_is_mariadb ? 'global' : 'backup' )
        if $in->(qr/Waiting for (?:table )?backup lock|global read lock|worker threads to pause/);
    my @waiting = $in->(qr/\AWaiting for .*(?:metadata lock|level lock|table flush)/);
    return $self->_waited_table_lock(@waiting) if @waiting;

    my @busy = $self->server->sessions->busy_among(@threads) or return undef;
    my %ours = map  { $_->{Id} => 1 } @threads;
    my @rows = grep { $ours{ $_->{waiter} } } $self->_row_lock_waits;
    my @held = grep { !$ours{$_} } map { $_->{holder} } @rows;
    return $self->_lock( row => 'a row lock', @held ) if @held;

    my %is_queued = map  { $_->{waiter} => 1 } @rows;
    my @active    = grep { !$is_queued{ $_->{Id} } && !_waits_for_sibling($_) } @busy;
    return { kind => 'working', text => 'a statement that is still running' }
        if ( any { !_is_committing($_) } @active ) && !$self->_hides_stuck_commit;
    return @active ? { kind => 'commit', text => 'a commit to finish (is the disk of its binlog full?)' } : undef;
}

# MySQL 5.7 shows no state of its own for an applier's commit.
sub _hides_stuck_commit ($self) {
    my $server = $self->server;
    return !!0 if $self->_is_mariadb || $server->dialect->is_mysql_since( 8, 0 );
    my $hangs;
    attempt { $hangs = !$server->binlog_status_aside };
    return $hangs;
}

sub _is_committing ($thread) {
    return $thread->{State} =~ /\Acommit|handler commit|query end|semi-sync|to binlog/i;
}

sub _waits_for_sibling ($thread) {
    return $thread->{State} =~ /\AWaiting (?:for|until|due)/i && !_is_committing($thread);
}

sub _waited_instance_lock ( $self, $kind ) {
    return ( first { $_->{kind} eq $kind } $self->instance_locks ) // $self->_instance_lock($kind);
}

sub _instance_lock ( $self, $kind, @holders ) {
    return $self->_lock( backup => 'a backup lock (LOCK INSTANCE FOR BACKUP)', @holders ) if $kind eq 'backup';
    my $statements = 'FLUSH TABLES WITH READ LOCK' . ( $self->_is_mariadb ? ' or BACKUP STAGE' : q{} );
    return $self->_lock( global => "a global lock ($statements)", @holders );
}

sub _waited_table_lock ( $self, @threads ) {
    my %is_waiter = map  { $_->{Id} => 1 } @threads;
    my @listed    = grep { $_->{kind} eq 'table' && length $_->{name} } @{ $self->_listed_locks // [] };
    my %is_wanted = map  { $_->{name} => 1 } grep { $is_waiter{ $_->{id} }  && !$_->{is_granted} } @listed;
    my @holders   = map  { $_->{id} } grep        { !$is_waiter{ $_->{id} } && $is_wanted{ $_->{name} } } @listed;
    return $self->_lock( table => 'a metadata lock on ' . _some( sort keys %is_wanted ), @holders ) if @holders;
    return ( $self->table_locks )[0] // $self->_lock( table => 'a metadata lock' );
}

sub _lock ( $self, $kind, $what, @holders ) {
    my @clients = $self->server->sessions->clients;
    my %client = map { $_->{Id} => $_ } @clients;
    my @named  = map { $client{$_} ? _session_text( $client{$_} ) : $_ ? "connection $_" : 'a prepared XA transaction' }
        uniq @holders;
    return { kind => $kind, text => "$what, held by " . _some(@named) } if @named;

    my @suspects = map { _session_text($_) } $self->_suspects( $kind, @clients );
    my $whose    = !@suspects ? q{} : ', probably held by ' . ( @suspects > 1 ? 'one of ' : q{} ) . _some(@suspects);
    return { kind => $kind, text => "$what$whose" };
}

# MariaDB and MySQL 5.7 list no metadata locks unless they were set up to. A global lock takes a privilege.
sub _suspects ( $self, $kind, @clients ) {
    my @others = grep { $_->{User} ne $self->server->config->user } @clients;
    @clients = sort { ( $b->{Time} // 0 ) <=> ( $a->{Time} // 0 ) } @others ? @others : @clients;
    return @clients if $kind eq 'table';
    my $grants = $self->_try(
        q{SELECT grantee AS grantee FROM information_schema.user_privileges WHERE privilege_type IN ('RELOAD', 'BACKUP_ADMIN')}
    );
    my %may_lock   = map  { $_->{grantee} =~ /\A'(.*)'@/s ? ( $1 => 1 ) : () } @{ $grants // [] };
    my @privileged = grep { $may_lock{ $_->{User} } } @clients;
    return @privileged ? @privileged : @clients;
}

sub _session_text ($session) {
    my $doing = defined $session->{Info} ? MasterHA::Server::Sessions->verb_of( $session->{Info} ) : 'idle';
    return "connection $session->{Id} (user $session->{User}, $doing)";
}

sub _some (@names) {
    return join ', ', @names if @names <= MOST_NAMED;
    return join( ', ', @names[ 0 .. MOST_NAMED - 1 ] ) . sprintf ' and %d more', @names - MOST_NAMED;
}

# As { id, kind, name, mode, is_granted }; undef if the server does not list them. A list that is on shows our own lock.
sub _listed_locks ($self) {
    my $rows = $self->_try( <<~'SQL' );
        SELECT processlist_id AS id, object_type AS scope, CONCAT(object_schema, '.', object_name) AS name,
            lock_type AS mode, lock_status = 'GRANTED' AS is_granted
        FROM performance_schema.metadata_locks JOIN performance_schema.threads ON thread_id = owner_thread_id
        WHERE processlist_id IS NOT NULL
        SQL
    $rows = undef                     if $rows && !@$rows;
    $rows //= $self->_try( <<~'SQL' ) if $self->_is_mariadb;
        SELECT thread_id AS id, lock_type AS scope, CONCAT(table_schema, '.', table_name) AS name,
            lock_mode AS mode, 1 AS is_granted
        FROM information_schema.metadata_lock_info
        SQL
    return $rows && [ grep { defined( $_->{kind} = _kind_of( "$_->{scope}", $_->{mode} // q{} ) ) } @$rows ];
}

sub _kind_of ( $scope, $mode ) {
    return 'global'
        if $mode =~ /BACKUP_(?:FTWRL|WAIT_COMMIT)/ || $scope =~ /\A(?:GLOBAL|COMMIT)\z/ && $mode eq 'SHARED';
    return 'backup' if $scope eq 'BACKUP LOCK' && $mode eq 'SHARED';
    return $scope =~ /\A(?:TABLE|Table metadata lock)\z/ ? 'table' : undef;
}

# Under a global lock every table would make us wait.
sub _locked_tables ($self) {
    my @in_use = @{ $self->_try('SHOW OPEN TABLES WHERE In_use > 0') // [] } or return;
    return if $self->_would_wait('mysql.func');
    splice @in_use, 4 * MOST_NAMED if @in_use > 4 * MOST_NAMED;
    return map { "$_->{Database}.$_->{Table}" } grep {
        $self->_would_wait( join '.', map { '`' . s/`/``/gr . '`' } @$_{qw(Database Table)} )
    } @in_use;
}

# Asks for the locks that a write takes, and for no row.
sub _would_wait ( $self, $table ) {
    return $self->_times_out( $self->_write_probe($table) );
}

sub _write_probe ( $self, $table ) {
    return $self->_is_mariadb
        ? "SET STATEMENT lock_wait_timeout = 0 FOR SELECT 1 FROM $table WHERE 0 FOR UPDATE"
        : "SELECT /*+ MAX_EXECUTION_TIME(50) */ 1 FROM $table WHERE 0 FOR UPDATE";
}

sub _ddl_would_wait ($self) {
    return $self->_is_mariadb && $self->_times_out(DDL_PROBE);
}

# On MariaDB: both probes in one round trip. The second has got its locks if it then misses its table.
sub _takes_writes_and_ddl ($self) {
    my ( $probes, @results ) = ( [ $self->_write_probe('mysql.func'), DDL_PROBE ] );
    my $error = $self->_refusal( sub () { $self->server->batch_into( \@results, $probes, ANSWER_SECONDS ) } );
    return @results && $error && ( $error->number // 0 ) == NO_SUCH_TABLE;
}

sub _times_out ( $self, $sql ) {
    my $error = $self->_refusal( sub () { $self->server->rows( $sql, ANSWER_SECONDS ) } );
    return $error && $HAS_WAITED{ $error->number // 0 };
}

# As { waiter, holder }.
sub _row_lock_waits ($self) {
    my ( $waits, $trx_id ) =
        $self->server->dialect->is_mysql_since( 8, 0 )
        ? qw(performance_schema.data_lock_waits engine_transaction_id)
        : qw(information_schema.innodb_lock_waits trx_id);
    my $rows = $self->_try( <<~"SQL" );
        SELECT waiter.trx_mysql_thread_id AS waiter, holder.trx_mysql_thread_id AS holder FROM $waits
        JOIN information_schema.innodb_trx AS waiter ON waiter.trx_id = requesting_$trx_id
        JOIN information_schema.innodb_trx AS holder ON holder.trx_id = blocking_$trx_id
        SQL
    return @$rows if $rows && @$rows;

    # Without performance_schema: any other transaction that holds row locks may be the one.
    return @{ $self->_try( <<~'SQL' ) // [] };
        SELECT waiter.trx_mysql_thread_id AS waiter, holder.trx_mysql_thread_id AS holder
        FROM information_schema.innodb_trx AS waiter, information_schema.innodb_trx AS holder
        WHERE waiter.trx_state = 'LOCK WAIT' AND holder.trx_state <> 'LOCK WAIT' AND holder.trx_rows_locked > 0
        SQL
}

# The rows, or undef where the table is missing or our account may not read it.
sub _try ( $self, $sql ) {
    my $rows;
    $self->_refusal( sub () { $rows = [ $self->server->rows( $sql, ANSWER_SECONDS ) ] } );
    return $rows;
}

sub _refusal ( $self, $statement ) {
    my $error = attempt { $statement->() };
    die $error if $error && error_kind($error) ne 'sql';
    return $error;
}

sub _is_mariadb ($self) {
    return $self->server->dialect->is_mariadb;
}

1;
