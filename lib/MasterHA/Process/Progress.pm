package MasterHA::Process::Progress;
use MasterHA::Class;

use MasterHA::Error       qw(fail);
use MasterHA::Node::Clock qw(now wait_until);
use Types::Standard       qw(Num Object Str);

# A wait that may go on for as long as it makes progress, and that shows its progress.

use constant REPORT_SECONDS => 2;

has [qw(log guard)] => ( is => 'ro', isa => Object, required => 1 );

# Such as "db2(10.0.0.2:3306): applying its relay log".
has what          => ( is => 'ro', isa => Str, required => 1 );
has stall_seconds => ( is => 'ro', isa => Num, required => 1 );

# $look returns { done => 1 }, or { mark, left }: text that changes with progress, and the bytes to go if known.
sub wait ( $self, $look ) {
    my ( $moved_at, $reported_at ) = ( now() ) x 2;
    my ( $mark,     $first )       = (q{});
    my $finished = sub () {
        $self->guard->check;
        my $seen = $look->();
        return 1 if $seen->{done};
        ( $mark, $moved_at ) = ( $seen->{mark}, now() ) if $seen->{mark} ne $mark;
        fail(
            sprintf(
                '%s has made no progress for %g s (apply_stall_timeout); it is at %s',
                $self->what, $self->stall_seconds, $mark
            ),
            kind => 'stall'
        ) if now() - $moved_at > $self->stall_seconds;

        $first = { at => now(), left => $seen->{left} }
            if defined $seen->{left} && ( !$first || $seen->{left} > $first->{left} );
        return 0 if now() - $reported_at < REPORT_SECONDS;
        $reported_at = now();
        $self->log->info( $self->what . ": at $mark" . _estimate( $first, $seen->{left} ) );
        return 0;
    };
    wait_until( 9**9**9, $finished );    # it ends by stalling
    return;
}

sub _estimate ( $first, $bytes_left ) {
    return q{} if !defined $bytes_left;
    my $rate = ( $first->{left} - $bytes_left ) / ( now() - $first->{at} + 1e-6 );
    return sprintf ', %.1f MB to go', $bytes_left / 1e6 if $rate <= 0;
    return sprintf ', %.1f MB to go at %.1f MB/s, about %.0f s', $bytes_left / 1e6, $rate / 1e6, $bytes_left / $rate;
}

1;
