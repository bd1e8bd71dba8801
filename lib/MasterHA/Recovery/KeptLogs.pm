package MasterHA::Recovery::KeptLogs;
use MasterHA::Class;

use MasterHA::Error qw(fail);
use Types::Standard qw(Bool HashRef InstanceOf Maybe Str);

# Logs on some host as a source of events, long after the failover that knew them.

use constant SILENCE_SECONDS => 10;

has host  => ( is => 'ro', isa => 'MasterHA::Host', required => 1 );
has label => ( is => 'ro', isa => Str,     required => 1 );
has logs  => ( is => 'ro', isa => HashRef, required => 1 );
has guard => ( is => 'ro', isa => Maybe [ InstanceOf ['MasterHA::Cluster::Locks'] ] );

# A binlog may have been reset since, and have other events under the same names. One that does not lead from
# boundary to boundary is not trusted for a part either.
has must_be_whole => ( is => 'ro', isa => Bool, default => 0 );

has why_unreachable => ( is => 'rw', isa => Maybe [Str] );

sub call ( $self, @request ) {
    return $self->ask(@request)->();
}

# Returns a function that waits for the answer.
sub ask ( $self, $name, $arguments, %options ) {
    fail( $self->why_unreachable, kind => 'unreachable' ) if defined $self->why_unreachable;
    my ( $guard, $report ) = ( $self->guard, $options{on_progress} );
    $options{on_progress} = sub (@progress) { $guard->check; $report->(@progress) }
        if $guard && $report;
    my $timeout = delete $options{timeout} // SILENCE_SECONDS;
    my $request = $self->host->ask( $name, $arguments, %options );
    return sub () {
        my $answer = $request->result( timeout => $timeout );
        fail( $answer->{problem}, kind => 'node' ) if $self->must_be_whole && $answer->{problem};
        return $answer;
    };
}

1;
