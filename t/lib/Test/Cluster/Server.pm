package Test::Cluster::Server;
use v5.26;
use Moo;
use experimental 'signatures';

# One mysqld: its files, its process, and a side door to it that no network fault closes.

use DBI;
use File::Path qw(make_path);
use Test::Cluster::Options;
use Test::Cluster::Process;
use Test::Cluster::ProcessTable qw(descendants);
use Test::Cluster::Util         qw(give_up slurp spew wait_for);

has [qw(name build gtid options passwords)] => ( is => 'ro', required => 1 );
has [qw(channel tls)]                       => ( is => 'ro' );
has usual_port                              => ( is => 'ro', default => 3306 );
has port                                    => ( is => 'lazy' );
has after_crash                             => ( is => 'ro', default => sub { {} } );
has mysqld_env                              => ( is => 'ro', default => sub { {} } );
has sql_seconds => ( is => 'rw', default => 60, trigger => sub ( $self, @ ) { delete $self->{dbh} } );
has host => (
    is       => 'ro',
    required => 1,
    handles  => [qw(ip hostname ssh_port path local_path run spawn kill_process start_sshd stop_sshd)]
);

with 'Test::Cluster::Replication';

sub _build_port ($self) { return $self->host->network->port( $self->ip, $self->usual_port ) }
sub _suffix     ($self) { return $self->name eq $self->host->name ? '' : '-' . $self->name }
sub _run_dir    ($self) { return $self->path( '/run/mysqld/' . $self->name ) }

sub id         ($self) { return 0 + $self->name =~ s/\D//gr }
sub is_mariadb ($self) { return $self->build->is_mariadb }
sub datadir    ($self) { return $self->path( '/var/lib/mysql' . $self->_suffix ) }
sub conf_dir   ($self) { return $self->path( '/etc/mysql' . $self->_suffix =~ tr{-}{/}r ) }
sub fence_file ($self) { return $self->conf_dir . '/conf.d/zz-masterha.cnf' }
sub pid_file   ($self) { return $self->_run_dir . '/mysqld.pid' }
sub socket     ($self) { return $self->_run_dir . '/sock' }
sub error_log  ($self) { return slurp( $self->local_path( $self->_run_dir . '/error.log' ) ) }

# Returns the process that is copying the data directory.
sub install ($self) {
    my ( $dir, $run_dir ) = ( $self->host->dir, $self->local_path( $self->_run_dir ) );
    make_path( $run_dir, $self->local_path( $self->conf_dir . '/conf.d' ) );
    chmod oct 700, $run_dir;
    spew( $self->local_path( $self->conf_dir . '/my.cnf' ), Test::Cluster::Options::option_file($self) );
    my $script = 'cp -r "$1" "$2" && chmod 700 "$2"' . ( $> == 0 ? ' && chown -R nobody: "$2" "$3"' : '' );
    my @paths  = ( $self->build->template($dir), $self->local_path( $self->datadir ), $run_dir );
    return Test::Cluster::Process->new( dir => $dir, command => [ 'sh', '-c', $script, 'copy', @paths ] );
}

sub start ( $self, %how ) {
    give_up( $self->name . ' is already running' ) if $self->is_running;
    unlink $self->local_path( $self->socket . '.lock' );
    my @mysqld = ( $self->build->program('mysqld'), '--defaults-file=' . $self->conf_dir . '/my.cnf' );

    # The shell reaps mysqld at once, whoever kills it, as an init system would.
    $self->{process} = $self->spawn(
        'sh', '-c', '"$@"; exit', 'supervisor', @mysqld,
        ( $how{arguments} // [] )->@*,
        { env => $self->mysqld_env }
    );
    return $how{wait} // 1 ? $self->wait_until_up : $self;
}

sub wait_until_up ($self) {
    wait_for $self->name . ' to start', sub {
        give_up( $self->name . " did not start:\n" . $self->{process}->log . $self->error_log ) if !$self->is_running;
        return -S $self->local_path( $self->socket ) && eval { $self->_connect('root') };
    }, 90;
    return $self;
}

sub is_running ($self) { return $self->{process} && $self->{process}->is_running ? 1 : 0 }

sub pid ($self) {
    return undef if !$self->is_running;
    return ( descendants( $self->{process}->pid ) )[ $self->host->is_isolated ? 1 : 0 ];
}

sub signal ( $self, $signal ) {
    kill $signal, wait_for 'the process of ' . $self->name,
        sub { $self->pid // ( $self->is_running ? undef : give_up( $self->name . ' is not running' ) ) };
    return $self;
}

sub crash ($self) {
    $self->signal('KILL')->{process}->finish;
    $_->() for values $self->after_crash->%*;
    return $self;
}

sub shutdown ( $self, %how ) {
    $self->_drop_replicas if $how{drop_replicas} && !$self->is_mariadb;
    delete $self->{dbh};
    $self->signal('TERM');
    $self->{process}->finish if $how{wait} // 1;
    return $self;
}

sub _drop_replicas ($self) {
    $self->sql('SET GLOBAL offline_mode = ON');
    return wait_for 'the replicas to be dropped', sub {
        !grep { $_->{User} eq 'repl' } $self->rows('SHOW PROCESSLIST');
    };
}

# By a test, or by its lease.
sub is_frozen ($self) {
    my $pid = $self->is_running && ( $self->{process}{mysqld} //= $self->pid );    # finding it reads all of /proc
    return $pid && slurp("/proc/$pid/stat") =~ /.*\) [Tt] /s ? 1 : 0;
}

sub freeze ($self) {
    my $pid = $self->signal('STOP')->pid;
    wait_for $self->name . ' to freeze', sub {
        !grep { slurp($_) =~ /.*\) [^T] /s } glob "/proc/$pid/task/*/stat";
    };
    return $self;
}

# Something may have killed it meanwhile.
sub thaw ($self) {
    kill 'CONT', $self->pid // ();
    return $self;
}

sub power_off ($self) {
    delete $self->{dbh};
    $self->{process}->kill if $self->{process};
    return;
}

sub connect ( $self, $user = 'root' ) {
    give_up( $self->name . ' is frozen' ) if $self->is_frozen;
    my $name = $self->name;
    my $dbh;
    for ( 1 .. 5 ) {    # a demotion also ends sessions that are just logging in
        last if $dbh = eval { $self->_connect($user) } or $@ !~ /Lost connection|gone away|killed|interrupted/;
    }
    give_up("Cannot log in to $name: $@") if !$dbh;
    $dbh->{HandleError} = sub ( $error, @ ) { give_up("$name: $error") };
    return $dbh;
}

sub _connect ( $self, $user ) {
    my $dsn = sprintf 'dbi:mysql:mysql_socket=%s;mysql_connect_timeout=10;mysql_read_timeout=%d',
        $self->local_path( $self->socket ), $self->sql_seconds;
    my %attributes = ( RaiseError => 1, PrintError => 0, AutoInactiveDestroy => 1, mysql_auto_reconnect => 0 );
    my $dbh        = DBI->connect( $dsn, $user, $self->passwords->{$user} // '', \%attributes );
    $dbh->do( 'SET default_master_connection = ?', undef, $self->channel )
        if $self->is_mariadb && $self->channel && $user eq 'root';
    return $dbh;
}

# The product may have ended the session, or the server may have restarted.
sub dbh ($self) {
    return $self->{dbh} if $self->{dbh} && !$self->is_frozen && $self->{dbh}->ping;
    return $self->{dbh} = $self->connect;
}

sub sql  ( $self, $sql, @values ) { return $self->dbh->do( $sql, undef, @values ) }
sub rows ( $self, $sql, @values ) { return $self->_read( selectall_arrayref => $sql, { Slice => {} }, @values ) }
sub row  ( $self, $sql, @values ) { return ( $self->rows( $sql, @values ) )[0] // undef }

sub value  ( $self, $sql, @values ) { return ( $self->column( $sql, @values ) )[0] // undef }
sub column ( $self, $sql, @values ) { return $self->_read( selectcol_arrayref => $sql, undef, @values ) }

# A demotion ends every session, perhaps in the middle of a question, and sweeps several times.
sub _read ( $self, $method, @arguments ) {
    my $error;
    for ( 1 .. 5 ) {
        my $dbh = $self->dbh;
        local $dbh->{HandleError} = undef;
        my $rows = eval { $dbh->$method(@arguments) };
        return @$rows if $rows;
        $error = $@;
        last if $dbh->ping;
    }
    return give_up( $self->name . ": $error" );
}

# One may end by itself between the look and the KILL.
sub end_sessions ( $self, $condition ) {
    my @ids = $self->column("SELECT id FROM information_schema.processlist WHERE $condition");
    my $dbh = $self->dbh;
    local $dbh->@{qw(HandleError RaiseError)} = ();
    for my $id (@ids) {
        $dbh->do("KILL $id") or $dbh->errstr =~ /Unknown thread id/ or give_up( $self->name . ': ' . $dbh->errstr );
    }
    return $self;
}

sub reset_binlog ($self) {
    return $self->sql( $self->build->name =~ /8[.]4|9[.]/ ? 'RESET BINARY LOGS AND GTIDS' : 'RESET MASTER' );
}

sub is_writable ($self) { return $self->value('SELECT @@read_only') =~ /\A(?:0|OFF)\z/ ? 1 : 0 }

# Changes this server alone: no binlog, and super_read_only does not get in the way.
sub sql_unlogged ( $self, @statements ) {
    my $dbh    = $self->connect;
    my $locked = !$self->is_mariadb && $dbh->selectrow_array('SELECT @@super_read_only');
    @statements = ( 'SET GLOBAL super_read_only = 0', @statements, 'SET GLOBAL super_read_only = 1' ) if $locked;
    $dbh->do($_) for 'SET sql_log_bin = 0', @statements;
    return $self;
}

sub create_accounts ($self) {
    my %grants = (
        mha  => 'ALL ON *.*',
        repl => 'REPLICATION SLAVE ON *.*',
        app  => 'SELECT, INSERT, UPDATE, DELETE ON app.*',
    );
    my @statements;
    for my $user ( sort keys %grants ) {
        my $tls = $user eq 'repl' && $self->tls ? ' REQUIRE SSL' : '';
        push @statements, "CREATE USER $user IDENTIFIED BY '" . $self->passwords->{$user} . "'$tls",
            "GRANT $grants{$user} TO $user";
    }
    return $self->sql_unlogged(@statements);
}

1;
