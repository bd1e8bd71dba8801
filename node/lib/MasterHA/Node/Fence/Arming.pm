package MasterHA::Node::Fence::Arming;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use List::Util qw(any);

use MasterHA::Node::Fence::Identity qw(is_listening);
use MasterHA::Node::Fence::Place    qw(files_in_place);
use MasterHA::Node::Fence::Servers  qw(other_servers);
use MasterHA::Node::Process         qw(is_running);
use MasterHA::Node::Spawn           qw(run_program);

our @EXPORT_OK = qw(disarm is_armed_for is_going_down process_of);

# A master that a manager watches has a fence file in the role "armed". Its facts name the process that was open.

use constant ANSWER_SECONDS => 1;

sub process_of ($identity) {
    return { $identity->%{qw(boot_id pid start_time)} };
}

sub is_armed_for ( $file, $identity ) {
    my $process = ( $file->facts // {} )->{process} // return 0;
    return ( any { $process->{$_} ne $identity->{$_} } keys %$process ) ? 0 : 1;
}

# For a manager that lets go. A server that has restarted behind the file keeps it: that is the next manager's proof
# of why it is read-only. Returns the paths that stay.
sub disarm ( $identity, $override = undef ) {
    return map { _disarm( $identity, $_ ) } files_in_place( $identity, $override );
}

# A host that shuts down ends the manager's session too, and its master is about to be replaced.
sub is_going_down ( $process, $port ) {
    return 1 if !is_running($process) || !is_listening( $process->{pid}, $port );
    return 0 if !-d '/run/systemd/system';
    my $state = eval { run_program( ANSWER_SECONDS, [qw(systemctl is-system-running)] )->{output} };
    return ( $state // '' ) =~ /^stopping/m ? 1 : 0;
}

sub _disarm ( $identity, $file ) {
    my $lock = $file->hold;
    return if ( $file->role // '' ) ne 'armed';
    my $facts = $file->facts // {};
    my $armed = { %$identity, ( $facts->{process} // {} )->%* };
    return $file->path if _has_restarted($armed);
    $file->remove;
    return if !_has_restarted($armed);
    $file->put_in_place( armed => $facts );    # a start in between may have read it
    return $file->path;
}

sub _has_restarted ($armed) {
    return !is_running($armed) && any { $_->{instance} eq 'same' } other_servers($armed);
}

1;
