package MasterHA::Node::Replay;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Fcntl                      qw(O_CREAT O_EXCL O_RDWR SEEK_CUR SEEK_SET);
use MasterHA::Node::Clock      qw(now);
use MasterHA::Node::PrivateDir qw(write_all);
use MasterHA::Node::Replay::Clients;
use MasterHA::Node::Replay::Program;
use MasterHA::Node::Tls qw(is_handshake_error look_for_tls);

use constant {
    LARGEST_PACKET   => 1 << 30,
    PROGRESS_SECONDS => 0.25,
    CONNECT_SECONDS  => 10,

    # mysqlbinlog turns all the row events of a statement into one base64 literal.
    TEXT_PER_BYTE => 1.4,
};

# What the server sets for its applications must not cut or refuse a replay. Each flavor skips the other's comment.
use constant NO_LIMITS =>
    'SET SESSION sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_safe_updates = 0'
    . ' /*!50708 , max_execution_time = 0 */ /*M!100101 , max_statement_time = 0 */';

# The pipeline `mysqlbinlog | mysql`. Takes { host, port, user, password } and, optionally, flavor, disable_log_bin,
# client_bindir, client_libdir, scratch_dir (a private directory with room for a copy of the log), ssl_mode, and
# may_begin_read_only (new sessions do).
# TLS is used where it is offered. With keeps_tls, a failed handshake is an error, and no reason to do without.
# Finds the clients and logs in, so what can be known to fail does so here, with nothing changed.
sub new ( $class, $settings ) {
    my $self = bless { %$settings, clients => MasterHA::Node::Replay::Clients->new($settings) }, $class;
    ( $self->{packet_limit} ) = $self->_first_query('SELECT @@GLOBAL.max_allowed_packet') =~ /(\d+)/
        or die "$self->{host}:$self->{port} did not tell its max_allowed_packet\n";
    return $self;
}

# Returns the rows as tab-separated lines.
sub query ( $self, $sql ) {
    my @arguments = ( $self->_login, '--skip-column-names', "--execute=$sql" );
    return $self->{clients}->output_of( mysql => \@arguments, password => $self->{password} );
}

# Replays one log, and dies at the first error. %job:
#   write        called with a function, to which it gives the log's bytes, magic number first
#   is_sql       the bytes are mysqlbinlog's output already
#   largest      called after write, for the size of the largest transaction; optional
#   on_progress  called now and then with the number of bytes written so far, and later with those that the clients took
sub run ( $self, %job ) {
    my $on_progress = $job{on_progress} // sub ($) { };
    my $log         = $self->_spool( $job{write}, $on_progress );
    my $largest     = $job{largest} ? $job{largest}->() : ( stat $log )[7];

    # A session keeps the limit that it began with, so the server has the larger one only until mysql has logged in.
    my $is_tight = $largest * TEXT_PER_BYTE + 1024 > $self->{packet_limit};
    my $restore  = "SET GLOBAL max_allowed_packet = $self->{packet_limit}";
    $self->query( 'SET GLOBAL max_allowed_packet = ' . LARGEST_PACKET ) if $is_tight;

    my @preamble = (
        $is_tight                    ? $restore                             : (),
        $self->{disable_log_bin}     ? 'SET sql_log_bin = 0'                : (),
        $self->{may_begin_read_only} ? 'SET SESSION TRANSACTION READ WRITE' : ()
    );
    my $tell = sub () { $on_progress->( 0 + sysseek $log, 0, SEEK_CUR ) };
    return if eval { $self->_pipe( $log, \@preamble, $job{is_sql}, $tell ); 1 };

    my $error = $@;
    $_->stop for @{ $self->{programs} // [] };
    delete @$self{qw(programs sql)};
    if ( $is_tight && !eval { $self->query($restore); 1 } ) {
        $error .= "max_allowed_packet may still be 1 GB: $@";
    }
    die $error;
}

sub _first_query ( $self, $sql ) {
    my $answer = eval { $self->query($sql) };
    return $answer if defined $answer;
    my $error = $@;
    die $error if $self->{keeps_tls} || !is_handshake_error( $error =~ /ERROR (\d+)/ ? $1 : 0, $error );
    $self->{has_failed_handshake} = 1;
    warn "$self->{host}:$self->{port}: going on in plain text, as the TLS handshake fails: $error";
    return $self->query($sql);
}

# MySQL's client does the right thing by itself.
sub _tls_options ($self) {
    my $is_mariadb = $self->{clients}->flavor('mysql') eq 'mariadb';
    return $is_mariadb        ? '--skip-ssl'          : '--ssl-mode=DISABLED' if $self->{has_failed_handshake};
    return $self->{keeps_tls} ? '--ssl-mode=REQUIRED' : ()                    if !$is_mariadb;
    $self->{is_tls_offered} //= look_for_tls( @$self{qw(host port)}, CONNECT_SECONDS )->{offers_tls};
    die "$self->{host}:$self->{port} does not offer TLS here, as it does to the manager\n"
        if $self->{keeps_tls} && !( $self->{is_tls_offered} // 1 );
    return '--skip-ssl' if !$self->{is_tls_offered} && !$self->{keeps_tls};
    return ( $self->{ssl_mode} // q{} ) eq 'disabled' ? () : '--ssl';
}

# From 11.4, MariaDB's client otherwise refuses a server that has no TLS.
sub _login ($self) {
    my $clients = $self->{clients};
    my @lenient = $clients->flavor('mysql') eq 'mariadb' ? '--skip-ssl-verify-server-cert' : ();
    return ( map { "--$_=$self->{$_}" } qw(host port user) ), qw(--protocol=tcp --batch),
        '--connect-timeout=' . CONNECT_SECONDS,
        '--init-command=' . NO_LIMITS,
        $clients->supported( mysql => '--get-server-public-key', $self->_tls_options, @lenient );
}

# A file with no name: MySQL 5.7's mysqlbinlog takes a short read from a pipe for a damaged log.
sub _spool ( $self, $write, $on_progress ) {
    my $path = ( $self->{scratch_dir} // $ENV{TMPDIR} // '/var/tmp' ) . "/apply.$$." . int rand 1e9;
    sysopen my $log, $path, O_RDWR | O_CREAT | O_EXCL, oct 600 or die "cannot write $path: $!\n";
    unlink $path;
    my $told_at = now();
    $write->(
        sub ($bytes) {
            write_all( $log, $bytes ) or die "cannot write $path: $!\n";
            return if now() - $told_at < PROGRESS_SECONDS;
            $told_at = now();
            $on_progress->( -s $log );
        }
    );
    sysseek $log, 0, SEEK_SET or die "cannot write $path: $!\n";
    return $log;
}

# At the end of its input mysql runs whatever it has, even half a statement. So we keep a writing end of the pipe
# until mysqlbinlog has succeeded, and on a failure mysql is the first to be killed.
sub _pipe ( $self, $log, $preamble, $is_sql, $tell ) {
    my $clients = $self->{clients};
    pipe my $sql, $self->{sql} or die "cannot make a pipe: $!\n";
    syswrite $self->{sql}, "$_;\n" for @$preamble;
    open my $null, '>', '/dev/null' or die "cannot open /dev/null: $!\n";

    my @mysql = (
        $self->_login,
        qw(--binary-mode --skip-reconnect --skip-comments --local-infile=1),
        '--max-allowed-packet=' . LARGEST_PACKET,
        $clients->supported( mysql => '--skip-print-query-on-error' )
    );
    my $mysql = $clients->start( mysql => \@mysql, stdin => $sql, stdout => $null, password => $self->{password} );
    $self->{programs} = [$mysql];
    close $sql or die "cannot close a pipe: $!\n";

    my @mysqlbinlog = (
        $clients->supported( mysqlbinlog => qw(--verify-binlog-checksum --skip-gtid-strict-mode) ),
        $self->{scratch_dir} ? "--local-load=$self->{scratch_dir}" : (), q{-}
    );
    my %ends = ( stdin => $log, stdout => $self->{sql} );
    my $source =
        $is_sql
        ? MasterHA::Node::Replay::Program->start( ['cat'], %ends )
        : $clients->start( mysqlbinlog => \@mysqlbinlog, %ends );
    push @{ $self->{programs} }, $source;

    $self->_watch($tell) until $source->has_ended;
    close delete $self->{sql} or die "cannot close a pipe: $!\n";
    $self->_watch($tell) until $mysql->has_ended;
    return;
}

# Dies if a program has failed. A statement may run for hours: the deadline is with whoever watches our progress.
sub _watch ( $self, $tell ) {
    my ($mysql)  = @{ $self->{programs} };
    my @running  = grep { !$_->has_ended } @{ $self->{programs} };
    my $readable = q{};
    vec( $readable, fileno $_->errors, 1 ) = 1 for @running;
    my $ready = select $readable, undef, undef, PROGRESS_SECONDS;
    $tell->();
    return if $ready <= 0;

    for my $program ( grep { vec $readable, fileno $_->errors, 1 } @running ) {
        $program->listen;
        next if !$program->failed;

        # When mysql fails, mysqlbinlog dies of the broken pipe; it is mysql's words that count.
        if ( $program->lost_its_reader ) { $mysql->listen until $mysql->has_ended }
        die( ( $mysql->failed ? $mysql : $program )->complaint . "\n" );
    }
    return;
}

1;
