package MasterHA::Server::Wait;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util            qw(min);
use MasterHA::Node::Clock qw(seconds_left);

our @EXPORT_OK = qw(do_job has_job together wait_for_answer while_waiting);

use constant SLICE_SECONDS => 0.1;

my %meanwhile;

# True if one of the descriptors became readable before the deadline.
sub wait_for_answer ( $deadline, @descriptors ) {
    my $wanted = q{};
    vec( $wanted, $_, 1 ) = 1 for @descriptors;
    my ( $job, $found ) = ( $meanwhile{job} );
    local $meanwhile{job} = undef;
    do {
        $found = select my $ready = $wanted, undef, undef, min( seconds_left($deadline), $job ? SLICE_SECONDS : () );
    } while $found < 0 ? $!{EINTR} : !$found && seconds_left($deadline) && !( $job && $job->() );
    return $found != 0;
}

# Runs $work. Whenever a server keeps it waiting, $job is called; if that returns true, the wait times out at once.
sub while_waiting ( $job, $work ) {
    local $meanwhile{job} = $job;
    return $work->();
}

sub has_job () {
    return !!$meanwhile{job};
}

# For a wait that is not on a descriptor. True if it should time out at once.
sub do_job () {
    my $job = $meanwhile{job} or return !!0;
    local $meanwhile{job} = undef;
    return $job->();
}

# For run_on_all: these statements as one batch, unless there is such a job, which a batch that hangs would keep waiting.
sub together (@statements) {
    return $meanwhile{job} ? @statements : \@statements;
}

1;
