package MasterHA::Report::Log;
use MasterHA::Class;
use re '/a';

use Fcntl                      qw(O_APPEND O_CREAT O_NONBLOCK O_WRONLY F_SETFL);
use MasterHA::Node::PrivateDir qw(write_all);
use Scalar::Util               qw(weaken);
use Types::Standard            qw(ArrayRef Bool Enum Maybe Str);

has file => ( is => 'ro', isa => Maybe [Str] );
has level => ( is => 'ro', isa => Enum [qw(debug info notice warning error)], default => 'info' );

# Starts each message, where several clusters share one log.
has prefix => ( is => 'rw', isa => Str, default => '' );

# Scripts expect MHA's place in the source in each error, which tells a person nothing. A file always has it.
has is_like_mha => ( is => 'ro', isa => Bool, default => 1 );

has _dispatcher               => ( is => 'lazy', isa => 'Log::Dispatch' );
has _secrets                  => ( is => 'rw',   isa => ArrayRef [Str], default => sub { [] } );
has [qw(_handle _is_failing)] => ( is => 'rw' );

sub debug   ( $self, $text ) { return $self->_log( debug   => '[debug]',   $text ) }
sub info    ( $self, $text ) { return $self->_log( info    => '[info]',    $text ) }
sub notice  ( $self, $text ) { return $self->_log( notice  => '[notice]',  $text ) }
sub warning ( $self, $text ) { return $self->_log( warning => '[warning]', $text ) }

sub error ( $self, $text ) {
    my ( undef, $source, $line ) = caller;
    return $self->_log( error => '[error]', $text )
        if !defined $self->file && ( !$self->is_like_mha || -t STDERR );    ## no critic (ProhibitInteractiveTest)
    return $self->_log( error => '[error][' . $source =~ s{.*/(?=MasterHA/)}{}sr . ", ln$line]", $text );
}

# Without a prefix, and at any level: for reports and drawings.
sub raw ( $self, $text ) {
    $text = $self->_printable($text) =~ s/^(?=\w{3} \w{3} [ \d]\d [\d:]{8} \d+ - \[)/    /mgr;
    return $self->_write( $text =~ /\n\z/ ? $text : "$text\n" );
}

# A last guard. A password that is a plain word or number is left alone: to blank "repl" out of every "replica" would
# break people's greps, and give the password away.
sub hide ( $self, @secrets ) {
    my @distinctive = grep { defined && length >= 6 && !/\A(?:[A-Za-z_]+|[\d.]+)\z/ } @secrets;
    $self->_secrets( [ sort { length $b <=> length $a } $self->_secrets->@*, @distinctive ] );
    return;
}

sub masked ( $self, $text ) {
    for my $secret ( $self->_secrets->@* ) {
        $text =~ s/\Q$secret\E/xxx/g if index( $text, $secret ) >= 0;
    }
    return $text;
}

# The same log, for a child that writes to $file or to stderr.
sub copy_for ( $self, $file ) {
    return ref($self)->new( file => $file, map { $_ => $self->$_ } qw(level prefix is_like_mha _secrets) );
}

sub reopen ($self) {
    $self->_handle(undef);
    return;
}

# The open log file, for a hook's output. Undef when lines go to stderr.
sub handle ($self) {
    return defined $self->file && !$self->_is_failing ? $self->_current_handle : undef;
}

sub is_on_stderr ($self) {
    return !defined $self->file || $self->_is_failing || _identity( $self->file ) eq _identity( \*STDERR );
}

# Log::Dispatch takes longer to load than most commands take to run, so it waits for the first line.
sub _build__dispatcher ($self) {
    require Log::Dispatch;
    require Log::Dispatch::Code;
    weaken $self;
    my $dispatcher = Log::Dispatch->new;
    $dispatcher->add(
        Log::Dispatch::Code->new( min_level => $self->level, code => sub (%line) { $self->_write( $line{message} ) } )
    );
    return $dispatcher;
}

# Further lines are indented, so that no text from a server or a user can pass for a log line.
sub _log ( $self, $level, $tag, $text ) {
    return if $level eq 'debug' && $self->level ne 'debug';    # not worth the masking
    $text = $self->_printable( $self->prefix . ( $text // '' ) ) =~ s/\n+\z//r =~ s/\n/\n    /gr;
    local $@ = '';                                             # callers log an error, then look at it again
    $self->_dispatcher->$level( localtime() . " - $tag $text\n" );
    return;
}

sub _printable ( $self, $text ) {
    $text = "" . ( $text // '' );
    utf8::downgrade( $text, 1 ) or utf8::encode($text);
    return $self->masked($text) =~ s/\r\n/\n/gr =~ s/([\0-\x08\x0b-\x1f\x7f])/sprintf '\x%02X', ord $1/ger;
}

# One unbuffered append, so that lines of forked children neither mix nor appear twice. Never dies.
# Log::Dispatch::File would block on a FIFO that nobody reads, overlook a short write, and lend hooks no handle.
sub _write ( $self, $text ) {
    local $! = 0;
    local @SIG{qw(PIPE XFSZ)} = ('IGNORE') x 2;
    if ( defined( my $file = $self->file ) ) {
        my $handle = $self->_current_handle;
        if ( $handle && write_all( $handle, $text ) ) {
            $self->_is_failing(0);
            return;
        }
        $text = localtime() . " - [warning] Cannot write to the log $file: $!. Logging to stderr until it works.\n$text"
            if !$self->_is_failing;
        $self->_is_failing(1);
    }
    print {*STDERR} $text;
    return;
}

# Follows the name, so log rotation needs no signal.
sub _current_handle ($self) {
    my ( $file, $handle ) = ( $self->file, $self->_handle );
    return $handle if $handle && _identity($handle) eq _identity($file);
    return $self->_handle( _open($file) );
}

sub _open ($file) {
    my ($directory) = $file =~ m{\A(.+)/}s;
    if ( defined $directory && !-e $directory ) {
        require File::Path;
        File::Path::make_path( $directory, { error => \my $reported_by_open } );
    }

    # Without O_NONBLOCK, a FIFO that nobody reads would block the open for ever.
    sysopen my $handle, $file, O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK or return undef;
    fcntl $handle, F_SETFL, O_APPEND;
    return $handle;
}

sub _identity ($file) {
    return join ':', ( stat $file )[ 0, 1 ];
}

1;
