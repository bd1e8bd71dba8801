package MasterHA::Server::Cutoff;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util            qw(max min);
use MasterHA::Node::Clock qw(now seconds_left);
use POSIX                 ();
use Time::HiRes           qw(setitimer ITIMER_REAL);

our @EXPORT_OK = qw(cut_off_at);

# The drivers read all but the first answer of a batch in a call that blocks, and that no signal ends. Only the end of
# the connection does. Perl would defer a handler in %SIG until that call returns, hence sigaction.

use constant { GRACE_SECONDS => 0.25, SOONEST_SECONDS => 0.001 };

# Runs $read, and shuts the socket if that is still waiting at the deadline, or when the caller's own alarm is due.
# Returns true if it did.
sub cut_off_at ( $deadline, $socket, $read ) {
    my ($alarm) = setitimer( ITIMER_REAL, 0 );
    my $alarm_at = $alarm ? now() + $alarm : undef;
    my ( $is_cut, $is_done, $error );
    {
        local $SIG{ALRM} = 'IGNORE';
        my $cut = sub (@) { $is_cut ||= !_has_data($socket) && shutdown $socket, 2 };
        POSIX::sigaction( POSIX::SIGALRM(), POSIX::SigAction->new($cut) );
        $is_done = eval {
            setitimer( ITIMER_REAL, max( GRACE_SECONDS, seconds_left( min $deadline, $alarm_at // () ) ),
                GRACE_SECONDS );
            $read->();
            1;
        };
        $error = $@;
        setitimer( ITIMER_REAL, 0 );
    }
    setitimer( ITIMER_REAL, max( SOONEST_SECONDS, seconds_left($alarm_at) ) ) if $alarm;
    die $error                                                                if !$is_done && !$is_cut;
    return !!$is_cut;
}

# Then it is we who were held up.
sub _has_data ($socket) {
    vec( my $wanted = q{}, fileno $socket, 1 ) = 1;
    return select( $wanted, undef, undef, 0 ) > 0;
}

1;
