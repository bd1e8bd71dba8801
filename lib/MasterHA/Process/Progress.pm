package MasterHA::Process::Progress;
use MasterHA::Class;

use MasterHA::Error       qw(fail);
use MasterHA::Node::Clock qw(now wait_until);
use MasterHA::Trips       qw(from_trip trips_so_far);
use Types::Standard       qw(CodeRef HasMethods Maybe Num Str);

# A wait that may go on for as long as it makes progress, and that shows its progress.

use constant { REPORT_SECONDS => 2, ASK_SECONDS => 0.25 };

has log => ( is => 'ro', isa => 'MasterHA::Report::Log', required => 1 );
has guard => ( is => 'ro', isa => HasMethods ['check'], required => 1 );

# Such as "db2(10.0.0.2:3306): applying its relay log".
has what          => ( is => 'ro', isa => Str, required => 1 );
has stall_seconds => ( is => 'ro', isa => Num, required => 1 );

# Asked while the mark stands still, with the seconds for which it has. Returns undef, or { kind, text } as
# Server::Blockers does. The kind 'working' counts as progress.
has why_still => ( is => 'ro', isa => Maybe [CodeRef] );

# Dies with the kind 'blocked' if the cause of a stall is known, else with 'stall'.
# $look returns { done => 1 }, or { mark, left }: text that changes with progress, and the bytes to go if known.
sub wait ( $self, $look ) {
    my ( $moved_at, $worked_at, $asked_at, $reported_at ) = ( now() ) x 4;
    my ( $mark, $first, $cause ) = (q{});
    my $finished = sub () {
        $self->guard->check;
        my $seen = $look->();
        return 1 if $seen->{done};
        ( $mark, $cause, $moved_at, $worked_at, $asked_at ) = ( $seen->{mark}, undef, ( now() ) x 3 )
            if $seen->{mark} ne $mark;
        my $is_overdue = now() - $worked_at > $self->stall_seconds;
        if ( $self->why_still && ( $is_overdue || now() - $asked_at >= ASK_SECONDS ) ) {
            $cause    = $self->why_still->( now() - $moved_at );
            $asked_at = now();
            ( $worked_at, $is_overdue ) = ( now(), 0 ) if $cause && $cause->{kind} eq 'working';
        }
        my $where = $mark . ( $cause ? ", waiting for $cause->{text}" : q{} );
        fail(
            sprintf(
                '%s has made no progress for %g s (apply_stall_timeout); it is at %s',
                $self->what, $self->stall_seconds, $where
            ),
            kind => $cause ? 'blocked' : 'stall'
        ) if $is_overdue;

        $first = { at => now(), left => $seen->{left} }
            if defined $seen->{left} && ( !$first || $seen->{left} > $first->{left} );
        return 0 if now() - $reported_at < REPORT_SECONDS;
        $reported_at = now();
        $self->log->info( $self->what . ": at $where" . ( $cause ? q{} : _estimate( $first, $seen->{left} ) ) );
        return 0;
    };

    # It ends by stalling. How often we look depends on the server's speed, so the looks count as one.
    my $trips = trips_so_far();
    wait_until( 9**9**9, sub () { from_trip( $trips, $finished ) } );
    return;
}

sub _estimate ( $first, $bytes_left ) {
    return q{} if !defined $bytes_left;
    my $rate = ( $first->{left} - $bytes_left ) / ( now() - $first->{at} + 1e-6 );
    return sprintf ', %.1f MB to go', $bytes_left / 1e6 if $rate <= 0;
    return sprintf ', %.1f MB to go at %.1f MB/s, about %.0f s', $bytes_left / 1e6, $rate / 1e6, $bytes_left / $rate;
}

1;
