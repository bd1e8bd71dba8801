package MasterHA::Server::Connection;
use MasterHA::Class;

use Fcntl                        qw(F_SETFD FD_CLOEXEC);
use MasterHA::Error              qw(attempt error_cause error_kind fail fail_on);
use MasterHA::Node::Clock        qw(now);
use MasterHA::Node::Probe::Knock qw(knock);
use MasterHA::Server::Cutoff     qw(cut_off_at);
use MasterHA::Server::Dialect;
use MasterHA::Server::Driver;
use MasterHA::Server::Wait qw(wait_for_answer);
use MasterHA::Trips        qw(count_trips trips_so_far);
use Scalar::Util           qw(refaddr weaken);
use Types::Standard        qw(Bool Int);

# One SQL session. Statements are asynchronous, because the drivers' own time-outs count whole seconds of
# silence. It never reconnects: a new session would not hold this one's locks.

use constant { STATEMENT_SECONDS => 15, ACCESS_DENIED => 1045 };

# At the least: to connect, to be greeted and to be let in.
use constant LOGIN_TRIPS => 3;

# The channel could not be opened, as MariaDB and MySQL say it.
my %IS_UNOPENED = map { $_ => 1 } 1201, 1872;

# No connection, connection lost, server shutting down, session killed, idle too long, TLS broken off.
# On an open session, any other error is an answer.
my %IS_LOST = map { $_ => 1 } 2002, 2003, 2005, 2006, 2013, 2026, 2055, 1053, 1927, 4031;

# The open sessions, by server id. While one lasts, its server has not been restarted with other TLS settings.
my %OPEN;

has config       => ( is => 'ro',   isa => 'MasterHA::Config::Server', required => 1 );
has driver       => ( is => 'lazy', isa => 'MasterHA::Server::Driver', from     => [qw(config)] );
has [qw(id fd)]  => ( is => 'rwp',  isa => Int );
has is_encrypted => ( is => 'rwp',  isa => Bool );
has [qw(version _dbh _socket _statement _verbs _asked_at)] => ( is => 'rw' );
has _routines                                              => ( is => 'ro', default => sub { {} } );
has _owner                                                 => ( is => 'ro', default => sub { $$ } );

sub open ( $self, $timeout ) {
    local $SIG{PIPE} = 'IGNORE';
    my $driver = $self->driver;
    my ($sibling) = grep { $_ && !$_->is_readable } values %{ $OPEN{ $self->config->id } // {} };
    $driver->is_tls_offered( $sibling->driver->is_tls_offered ) if $sibling;
    my $dbh = $self->_log_in($timeout);
    count_trips( trips_so_far(), LOGIN_TRIPS );
    $dbh->{ $driver->spell('auto_reconnect') } = 0;
    $self->_dbh($dbh);
    $self->_set_fd( $dbh->{ $driver->spell('sockfd') } );
    $self->_keep_from_children;
    weaken( $OPEN{ $self->config->id }{ refaddr $self } = $self );

    # With a LIMIT of its own, because sql_select_limit is still the server's.
    my ($session) = $self->rows( 'SELECT CONNECTION_ID() AS id, VERSION() AS version LIMIT 1', $timeout );
    my $dialect = MasterHA::Server::Dialect->new( version => $session->{version} );
    $self->_refuse_old( $dialect->version ) if !$dialect->is_supported;
    $self->run( \my @answers, $timeout, $dialect->session_settings, $self->_cipher_question );
    $self->_set_id( $session->{id} );
    $self->version( $session->{version} );
    $self->_set_is_encrypted( $self->_has_cipher( $answers[1][0] ) );
    $self->_refuse_plain_text if $self->config->requires_tls && !$self->is_encrypted;
    return $self;
}

# The client library can fail by itself, above all over TLS. That is neither an answer nor silence, so we knock.
sub _log_in ( $self, $timeout ) {
    my $dbh;
    my $error = attempt {
        $dbh = $self->driver->connect($timeout) or $self->_fail( 'cannot connect', DBI->err, DBI->errstr );
    };
    return $dbh if $dbh;
    my $is_clients_own = error_kind($error) eq 'sql' && $error->number =~ /\A(?:0|2[0-9]{3})\z/;
    die $error if !$is_clients_own;

    my $knock = knock( host => $self->config->ip, port => $self->config->port, timeout => $timeout );
    die $error if $knock->{answer} ne 'dead';
    return fail_on(
        $self->config->label,
        error_cause($error) . "; nor does its port answer: $knock->{detail}",
        kind => 'unreachable'
    );
}

sub is_open ($self) {
    return !!$self->_dbh;
}

sub is_busy ($self) {
    return !!$self->_statement;
}

sub rows ( $self, $sql, $timeout = STATEMENT_SECONDS ) {
    $self->start($sql);
    return $self->finish($timeout);
}

# Adds the rows of each statement to @$results, and dies at the one that fails.
sub run ( $self, $results, $timeout, @statements ) {
    for my $packet ( $self->packets(@statements) ) {
        $self->start(@$packet);
        $self->collect( $results, $timeout );
    }
    return;
}

# Takes one statement, or one of the `packets`. The server runs none after one that has failed.
sub start ( $self, @statements ) {
    attempt { $self->finish } if $self->is_busy;    # a stop signal has cut the wait for it short
    return $self->_execute( $self->_prepare(@statements) );
}

# A batch, as lists of the statements that can travel together: each alone, unless the driver can do better.
# The server hides a password only once it has come to that statement, so such a one is never behind another.
sub packets ( $self, @statements ) {
    my ( $may_join, @packets ) = ( !!$self->driver->sends_batches );
    for my $sql (@statements) {
        push @packets,          [] if !@packets || !$may_join || $sql =~ /PASSWORD|IDENTIFIED/i;
        push @{ $packets[-1] }, $sql;
    }
    return @packets;
}

# For what is asked at every ping: the driver's handle for it is kept, because making one costs more than the rest.
sub start_routine ( $self, $sql ) {
    attempt { $self->finish } if $self->is_busy;
    return $self->_execute( $self->_routines->{$sql} //= $self->_prepare($sql) );
}

sub _prepare ( $self, @statements ) {
    my $dbh = $self->_dbh or fail_on( $self->config->label, 'the SQL connection is closed', kind => 'unreachable' );

    # Errors name a statement by its first words alone: the rest may hold a password.
    my $verbs     = $self->_verbs( [ map { /\A([A-Z_ ]*[A-Z])/ ? $1 : 'a statement' } @statements ] );
    my $sql       = join ";\n", @statements;
    my $statement = $dbh->prepare( $self->driver->to_driver($sql), { $self->driver->async_attribute => 1 } )
        or $self->_fail_statement($dbh);
    return { statement => $statement, verbs => $verbs };
}

sub _execute ( $self, $prepared ) {
    local $SIG{PIPE} = 'IGNORE';
    $self->_verbs( $prepared->{verbs} );
    $self->_asked_at( trips_so_far() );
    $prepared->{statement}->execute or $self->_fail_statement( $self->_dbh );
    $self->_statement( $prepared->{statement} );
    return;
}

# True once the first answer is in. On an idle session it means that the server has hung up.
sub is_readable ( $self, $timeout = 0 ) {
    return wait_for_answer( now() + $timeout, $self->fd );
}

# The rows of the last statement.
sub finish ( $self, $timeout = STATEMENT_SECONDS ) {
    $self->collect( \my @results, $timeout );
    return @{ $results[-1] };
}

# Adds the rows of each statement to @$results, and dies at the one that has failed. Nothing else is done in this
# process while a statement other than the first keeps it waiting, so one that may wait for long belongs at the front.
sub collect ( $self, $results, $timeout = STATEMENT_SECONDS ) {
    my $deadline = now() + $timeout;
    $self->_time_out if !wait_for_answer( $deadline, $self->fd );
    my ( $statement, $verbs ) = ( $self->_statement, $self->_verbs );
    $self->_statement(undef);
    count_trips( $self->_asked_at );
    my $result = $self->driver->spell('async_result');
    defined $statement->$result or $self->_fail_statement($statement);
    push @$results, $self->_rows_of($statement);
    return if @$verbs == 1;

    my $has_failed;
    my $read_rest = sub () {
        while ( @$verbs > 1 ) {
            shift @$verbs;
            return $has_failed = 1 if !$statement->more_results || $statement->err;
            push @$results, $self->_rows_of($statement);
        }
    };
    local $SIG{PIPE} = 'IGNORE';
    $self->_time_out if cut_off_at( $deadline, $self->_socket, $read_rest );
    return $has_failed ? $self->_fail_statement($statement) : ();
}

sub _time_out ($self) {
    $self->close;
    return fail_on( $self->config->label, 'no answer to ' . $self->_verbs->[0] . ' in time', kind => 'timeout' );
}

sub _fail_statement ( $self, $handle ) {
    return $self->_fail( $self->_verbs->[0] . ' failed', $handle->err, $handle->errstr );
}

sub _rows_of ( $self, $statement ) {
    return [] if !$statement->{NUM_OF_FIELDS};

    # DBI's own hashes cost a method call for each column.
    my ( $driver, $names, $rows ) = ( $self->driver, $statement->{NAME}, $statement->fetchall_arrayref );
    for my $row ( $driver->gives_characters ? @$rows : () ) {
        $_ = $driver->from_driver($_) for grep { utf8::is_utf8($_) } @$row;
    }
    return [ map { _by_name( $names, $_ ) } @$rows ];
}

sub _by_name ( $names, $values ) {
    my %row;
    @row{@$names} = @$values;
    return \%row;
}

sub close ($self) {
    my $dbh = $self->_dbh or return;
    delete $OPEN{ $self->config->id }{ refaddr $self };
    local $SIG{PIPE} = 'IGNORE';
    if ( $self->_owner == $$ ) {    # a forked child leaves its parent's session alone
        shutdown $self->_socket, 2 if $self->is_busy;    # or the driver waits for the statement, however long
        $self->_statement(undef);
        local $SIG{__WARN__} = sub { };                  # about the statement that we abandon
        $dbh->disconnect;
    }
    %{ $self->_routines } = ();
    $self->$_(undef) for qw(_statement _dbh _socket);
    return;
}

sub DEMOLISH ( $self, $in_global_destruction ) {
    $self->close if !$in_global_destruction;
    return;
}

# A hook that inherited the socket would keep our locks alive after our death.
sub _keep_from_children ($self) {
    CORE::open( my $socket, '+<&=', $self->fd ) or fail("cannot reach the SQL socket: $!");
    fcntl $socket, F_SETFD, FD_CLOEXEC or fail("cannot mark the SQL socket close-on-exec: $!");
    $self->_socket($socket);
    return;
}

# The server is asked only if the driver cannot tell.
sub _cipher_question ($self) {
    return if $self->config->ssl_mode eq 'disabled' || $self->driver->tells_cipher;
    return q{SHOW SESSION STATUS LIKE 'Ssl_cipher'};
}

sub _has_cipher ( $self, $cipher ) {
    my $driver = $self->driver;
    return !!0                                                    if $self->config->ssl_mode eq 'disabled';
    return !!length $self->_dbh->{ $driver->spell('ssl_cipher') } if $driver->tells_cipher;
    return !!( $cipher && length $cipher->{Value} );
}

sub _refuse_old ( $self, $version ) {
    $self->close;
    return fail_on(
        $self->config->label, "it runs $version, and MasterHA needs MySQL 5.7.8 or MariaDB 10.2, or later",
        kind   => 'sql',
        number => MasterHA::Server::Dialect::NOT_SUPPORTED
    );
}

sub _refuse_plain_text ($self) {
    $self->close;
    return fail_on(
        $self->config->label,
        'ssl_mode asks for TLS, but the server does not offer it. Give it a certificate',
        kind => 'sql'
    );
}

sub _fail ( $self, $what, $number, $text ) {
    $number ||= 0;

    # MariaDB's client reports a failed TLS handshake under the number of a lost connection.
    my $is_lost = $IS_LOST{$number} && ( $self->is_open || $number != 2026 && $text !~ /SSL|TLS/ );
    $self->close if $is_lost;
    $text = $self->driver->from_driver( $text // 'no reason given' );
    $text =~ s/ near '.*//s;    # a syntax error quotes the statement
    my $hint = $number == ACCESS_DENIED && !$self->is_open ? $self->config->login_hint(qw(user password)) : '';
    $hint = '. A crash may have damaged its relay log. If so, use masterha_rejoin --rebuild'
        if $IS_UNOPENED{$number};
    my $failure = $self->is_open || $is_lost ? undef : $self->driver->handshake_failure;
    $hint .= ". That was in plain text, after the TLS handshake had failed: $failure" if defined $failure;
    return fail_on(
        $self->config->label, "$what: $text (error $number)$hint",
        kind   => $is_lost ? 'unreachable' : 'sql',
        number => $number
    );
}

1;
