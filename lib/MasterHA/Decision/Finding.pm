package MasterHA::Decision::Finding;
use MasterHA::Class;

use Exporter 'import';
use Types::Standard qw(ArrayRef Bool Enum Maybe Str);

our @EXPORT_OK = qw(finding findings_that_apply);

# error: a failover would be refused or would fail. warning: it would work, with a risk. note: good to know.
has severity => ( is => 'ro', isa => Enum [qw(error warning note)], required => 1 );

# A stable name for programs; the texts may be reworded.
has [qw(code cause remedy)] => ( is => 'ro', isa => Str, required => 1 );
has host => ( is => 'ro', isa => Maybe [Str] );

# What it would do to a failover now: make it fail, leave it late or incomplete, or nothing.
has effect => (
    is      => 'lazy',
    isa     => Enum [qw(fails degrades none)],
    builder => sub ($self) { $self->is_error ? 'fails' : 'none' }
);

# Writes or commits are at risk already, failover or not.
has is_alarm => ( is => 'ro', isa => Bool, default => 0 );

# Those lines of its remedy that only its finder can write. Check::Remedies has the others, and says where each is run.
has commands => ( is => 'lazy', isa => ArrayRef [Str], builder => sub ($) { [] } );

# $subject is anything with a label, or undef for the whole cluster. %more may give effect, is_alarm and commands.
sub finding ( $severity, $code, $subject, $cause, $remedy, %more ) {
    return __PACKAGE__->new(
        %more,
        severity => $severity,
        code     => $code,
        host     => $subject && $subject->label,
        cause    => $cause =~ s/[.\s]+\z//r,
        remedy   => $remedy
    );
}

# Each row is [ whether it applies, severity, code, cause, remedy, more ].
sub findings_that_apply ( $subject, @rows ) {
    return map { finding( @$_[ 1, 2 ], $subject, @$_[ 3 .. $#$_ ] ) } grep { $_->[0] } @rows;
}

sub is_error ($self) {
    return $self->severity eq 'error';
}

# The same for one trouble from check to check, whatever its text says.
sub key ($self) {
    return join ' ', $self->code, $self->host // ();
}

sub with_effect ( $self, $effect ) {
    return ref($self)->new( %{ $self->as_hash }, ( map { $_ => $self->$_ } qw(is_alarm commands) ), effect => $effect );
}

sub text ($self) {
    return join( ': ', $self->host // (), $self->cause ) . '. ' . $self->remedy . '.';
}

sub as_hash ($self) {
    return { map { $_ => $self->$_ } qw(severity code host cause remedy) };
}

1;
