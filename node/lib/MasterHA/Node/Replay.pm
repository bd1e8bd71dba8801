package MasterHA::Node::Replay;
use v5.26;
use warnings;
use experimental 'signatures';

use IO::Handle;
use MasterHA::Node::Replay::Clients;

use constant {
    LARGEST_PACKET => 1 << 30,

    # mysqlbinlog turns all the row events of a statement into one base64 literal.
    TEXT_PER_BYTE => 1.4,
};

# The pipeline `mysqlbinlog | mysql`. Takes { host, port, user, password } and, optionally, flavor, disable_log_bin,
# client_bindir, client_libdir, and scratch_dir (a private directory for the files of LOAD DATA).
# Finds the clients and logs in, so what can be known to fail does so here, with nothing changed.
sub new ( $class, $settings ) {
    my $self = bless { %$settings, clients => MasterHA::Node::Replay::Clients->new($settings) }, $class;
    ( $self->{packet_limit} ) = $self->query('SELECT @@GLOBAL.max_allowed_packet') =~ /(\d+)/
        or die "$self->{host}:$self->{port} did not tell its max_allowed_packet\n";
    return $self;
}

# Returns the rows as tab-separated lines.
sub query ( $self, $sql ) {
    my @arguments = ( $self->_login, '--skip-column-names', "--execute=$sql" );
    return $self->{clients}->output_of( mysql => \@arguments, password => $self->{password} );
}

# Replays one log, and dies at the first error. %job:
#   write    called with a function, to which it gives the log's bytes, magic number first
#   largest  the size of the largest transaction, or any bound on it
#   is_sql   the bytes are mysqlbinlog's output already
sub run ( $self, %job ) {
    local $SIG{PIPE} = 'IGNORE';

    # A session keeps the limit that it began with, so the server has the larger one only until mysql has logged in.
    my $is_tight = ( $job{largest} // 0 ) * TEXT_PER_BYTE + 1024 > $self->{packet_limit};
    my $restore  = "SET GLOBAL max_allowed_packet = $self->{packet_limit}";
    $self->query( 'SET GLOBAL max_allowed_packet = ' . LARGEST_PACKET ) if $is_tight;

    my $done = eval {
        my @preamble = ( $is_tight ? $restore : (), $self->{disable_log_bin} ? 'SET sql_log_bin = 0' : () );
        $self->_start( join( q{}, map { "$_;\n" } @preamble ), $job{is_sql} );
        $job{write}->( sub ($bytes) { $self->_write($bytes) } );
        $self->_finish;
        1;
    };
    return if $done;

    my $error = $@;
    $_->stop for reverse @{ $self->{programs} // [] };
    delete @$self{qw(programs input sql)};
    if ( $is_tight && !eval { $self->query($restore); 1 } ) {
        $error .= "max_allowed_packet may still be 1 GB: $@";
    }
    die $error;
}

sub _login ($self) {
    return ( map { "--$_=$self->{$_}" } qw(host port user) ), qw(--protocol=tcp --batch --connect-timeout=10),
        $self->{clients}->supported( mysql => '--get-server-public-key' );
}

# We keep a writing end of mysql's input. At the end of its input mysql runs whatever it has, even half a statement,
# so it may see that end only once mysqlbinlog has succeeded.
sub _start ( $self, $preamble, $is_sql ) {
    my $clients = $self->{clients};
    pipe my $sql, $self->{sql} or die "cannot make a pipe: $!\n";
    syswrite $self->{sql}, $preamble;
    open my $null, '>', '/dev/null' or die "cannot open /dev/null: $!\n";

    my @mysql = (
        $self->_login,
        qw(--binary-mode --skip-reconnect --skip-comments --local-infile=1),
        '--max-allowed-packet=' . LARGEST_PACKET,
        $clients->supported( mysql => '--skip-print-query-on-error' )
    );
    $self->{programs} =
        [ $clients->start( mysql => \@mysql, stdin => $sql, stdout => $null, password => $self->{password} ) ];

    if ($is_sql) { $self->{input} = delete $self->{sql} }
    else {
        pipe my $log, $self->{input} or die "cannot make a pipe: $!\n";
        my @mysqlbinlog = (
            $clients->supported( mysqlbinlog => qw(--verify-binlog-checksum --skip-gtid-strict-mode) ),
            $self->{scratch_dir} ? "--local-load=$self->{scratch_dir}" : (), q{-}
        );
        unshift @{ $self->{programs} },
            $clients->start( mysqlbinlog => \@mysqlbinlog, stdin => $log, stdout => $self->{sql} );
    }
    $self->{input}->blocking(0);
    return;
}

sub _write ( $self, $bytes ) {
    while ( length $bytes ) {
        my $written = syswrite $self->{input}, $bytes;
        if    ( defined $written )        { substr $bytes, 0, $written, q{} }
        elsif ( $!{EAGAIN} || $!{EINTR} ) { $self->_watch( $self->{input} ) }
        else {
            $self->_watch until $self->{programs}[0]->has_ended;
            die "the client stopped reading before the end of the log\n";
        }
    }
    return;
}

sub _finish ($self) {
    my ( $first, $mysql ) = @{ $self->{programs} }[ 0, -1 ];
    delete $self->{input};
    $self->_watch until $first->has_ended;
    delete $self->{sql};
    $self->_watch until $mysql->has_ended;
    return;
}

# Waits until $writable has room or a program stirs, and dies if one has failed. A statement may run for hours:
# the deadline is with whoever watches our progress.
sub _watch ( $self, $writable = undef ) {
    my @running = grep { !$_->has_ended } @{ $self->{programs} };
    my ( $reads, $writes ) = ( q{}, q{} );
    vec( $reads, fileno $_->errors, 1 ) = 1 for @running;
    vec( $writes, fileno $writable, 1 ) = 1 if $writable;
    return if select( $reads, $writes, undef, undef ) <= 0;

    # When mysql fails, mysqlbinlog dies of the broken pipe, so mysql's words come first.
    for my $program ( grep { vec $reads, fileno $_->errors, 1 } reverse @running ) {
        $program->listen;
        next if !$program->failed;
        my $mysql = $self->{programs}[-1];
        if ( $program->lost_its_reader ) { $mysql->listen until $mysql->has_ended }
        die( ( $mysql->failed ? $mysql : $program )->complaint . "\n" );
    }
    return;
}

1;
