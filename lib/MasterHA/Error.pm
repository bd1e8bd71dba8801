package MasterHA::Error;
use MasterHA::Class;

use Exporter 'import';
use Scalar::Util    qw(blessed);
use Types::Standard qw(Int Maybe Str);
use overload '""' => sub ( $self, @ ) { $self->message }, bool => sub { 1 }, fallback => 1;

our @EXPORT_OK = qw(fail error_text error_kind);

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

# One line of text for anything found in $@.
sub error_text ($error) {
    return "$error" =~ s/\s+\z//r;
}

sub error_kind ($error) {
    return blessed $error && $error->isa(__PACKAGE__) ? $error->kind : 'bug';
}

1;
