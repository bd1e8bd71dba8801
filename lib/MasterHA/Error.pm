package MasterHA::Error;
use MasterHA::Class;

use Exporter 'import';
use Scalar::Util    qw(blessed);
use Types::Standard qw(Int Maybe Str);
use overload '""' => sub ( $self, @ ) { $self->message }, bool => sub { 1 }, fallback => 1;

our @EXPORT_OK = qw(fail attempt error_text error_kind is_own_fault);

# The message says what failed, where and why, and what to do next.
has message   => ( is => 'ro', isa => Str, required => 1 );
has exit_code => ( is => 'ro', isa => Int, default  => 1 );

# For callers that handle one sort of failure: 'timeout', 'unreachable', 'sql'.
has kind => ( is => 'ro', isa => Str, default => 'error' );

# The server's error number, when kind is 'sql'.
has number => ( is => 'ro', isa => Maybe [Int] );

sub fail ( $message, %details ) {
    die __PACKAGE__->new( message => $message, %details );
}

# Runs the block and returns its error, or undef. A stop signal or a lost lock ends the whole operation, so it passes.
sub attempt : prototype(&) {    # with a signature too, Perl 5.26 and 5.28 want the two in opposite orders
    my ($block) = @_;
    return undef if eval { $block->(); 1 };
    my $error = $@;
    die $error if error_kind($error) =~ /\A(?:signal|lock)\z/;
    return $error;
}

# One line of text for anything found in $@.
sub error_text ($error) {
    return "$error" =~ s/\s+\z//r;
}

sub error_kind ($error) {
    return blessed $error && $error->isa(__PACKAGE__) ? $error->kind : 'bug';
}

# Our own disk or code has failed, so trying another server or source would only hide it.
sub is_own_fault ($error) {
    return !!( $error && error_kind($error) =~ /\A(?:disk|io|bug)\z/ );
}

1;
