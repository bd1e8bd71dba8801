package MasterHA::Error;
use MasterHA::Class;

use Exporter 'import';
use Scalar::Util    qw(blessed);
use Types::Standard qw(Int Maybe Str);
use overload '""' => sub ( $self, @ ) { $self->message }, bool => sub { 1 }, fallback => 1;

our @EXPORT_OK =
    qw(attempt best_effort ensure error_cause error_code error_exit_code error_kind error_text fail fail_on is_own_fault or_undef report_bug);

# The message says what failed, where and why, and what to do next.
has message   => ( is => 'ro', isa => Str, required => 1 );
has exit_code => ( is => 'ro', isa => Int, default  => 1 );

# For callers that handle one sort of failure: 'timeout', 'unreachable', 'sql'.
has kind => ( is => 'ro', isa => Str, default => 'error' );

# Tells apart failures of one kind: 'no_login', 'lost_session'.
has code => ( is => 'ro', isa => Maybe [Str] );

# The label of the server that failed, and the message without it.
has [qw(server cause)] => ( is => 'ro', isa => Str );

# The server's error number, when kind is 'sql'.
has number => ( is => 'ro', isa => Maybe [Int] );

sub fail ( $message, %details ) {
    die __PACKAGE__->new( message => $message, %details );
}

sub fail_on ( $server, $cause, %details ) {
    fail( "$server: $cause", server => $server, cause => $cause, %details );
}

# Runs the block and returns its error, or undef. A stop signal or a lost lock ends the whole operation, so it passes.
sub attempt : prototype(&) {    # with a signature too, Perl 5.26 and 5.28 want the two in opposite orders
    my ($block) = @_;
    return undef if eval { $block->(); 1 };
    my $error = $@;
    die $error         if error_kind($error)    =~ /\A(?:signal|lock)\z/;
    report_bug($error) if !ref $error && $error =~ / at \S.* line \d+.*[.]$/m;    # only Perl and Carp add the place
    return $error;
}

# The block's one value, for a caller that does without it if the block fails.
sub or_undef : prototype(&) {
    my ( $block, $value ) = @_;
    attempt { $value = $block->() };
    return $value;
}

# For what must not stop the steps after it. Takes the block, a log, and a level other than 'error'.
sub best_effort : prototype(&$;$) {
    my ( $block, $log, $level ) = @_;
    my $error = attempt { $block->() } or return;
    $level //= 'error';
    return $log->$level( error_text($error) );
}

# Runs the block and then, whatever has happened, the clean-up. Returns the block's one value, or dies with its error.
sub ensure : prototype(&$) {
    my ( $block, $clean_up, $value ) = @_;
    my $is_done = eval { $value = $block->(); 1 };
    my $error   = $@;
    $clean_up->();
    return $is_done ? $value : die $error;
}

my ( $bug_log, %is_reported );

sub log_bugs_to ( $class, $log ) {
    $bug_log = $log;
    return;
}

# A failover goes on if it can, but a test must not pass. Once each, since the caller may be a waiting loop.
sub report_bug ($text) {
    die $text if $ENV{MASTERHA_FATAL_BUGS};
    return    if $is_reported{ $text =~ s/0x[0-9a-f]+//gr }++;
    my $line = 'This is a bug in MasterHA, so please report it: ' . error_text($text);
    return $bug_log ? $bug_log->error($line) : warn "$line\n";
}

# One line of text for anything found in $@.
sub error_text ($error) {
    return _stop_in($error) // "$error" =~ s/\s+\z//r;
}

# The same, for a caller that names the server itself.
sub error_cause ($error) {
    return error_text( _is_ours($error) && $error->cause || $error );
}

sub error_kind ($error) {
    return _is_ours($error) ? $error->kind : _stop_in($error) ? 'signal' : 'bug';
}

# A signal that comes while Perl loads a module, or Moo compiles a method, reaches us within their text.
sub _stop_in ($error) {
    return !ref $error
        && ( $error // q{} ) =~ /^(Got signal .*?)\s*(?:(?:BEGIN|Compilation) failed| at \S+ line \d)/ms ? $1 : undef;
}

sub error_code ($error) {
    return _is_ours($error) && $error->code || q{};
}

sub error_exit_code ($error) {
    return _is_ours($error) ? $error->exit_code : 1;
}

sub _is_ours ($error) {
    return blessed $error && $error->isa(__PACKAGE__);
}

# Our own disk or code has failed, so trying another server or source would only hide it.
sub is_own_fault ($error) {
    return !!( $error && error_kind($error) =~ /\A(?:disk|io|bug)\z/ );
}

1;
