package MasterHA::Fence::Stopped;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Error qw(attempt or_undef);

our @EXPORT_OK = qw(end_if_stopped end_old_lease);

use constant ANSWER_SECONDS => 5;

# For a master that has been replaced: ends its mysqld if its lease has stopped that, so that it can start read-only.
# True if so; undef if its host did not answer.
sub end_if_stopped ( $cluster, $config ) {
    my $answer;
    attempt {
        $answer =
            $cluster->host($config)->call( lease => { name => $config->id, do => 'end' }, timeout => ANSWER_SECONDS );
    };
    return $answer && $answer->{state} eq 'ended';
}

# For a master that a switchover made read-only $age seconds ago, but whose lease it could not end then. True if that had
# stopped it. One whose lease was renewed later has been the master again, and may be writable.
sub end_old_lease ( $cluster, $config, $age ) {
    my $tell = sub (%message) {
        $cluster->host($config)->call( lease => { %message, name => $config->id }, timeout => ANSWER_SECONDS );
    };
    my $found = or_undef { $tell->( do => 'report' ) };
    return !!0 if !$found || $found->{state} !~ /\A(?:held|stopped)\z/;
    return !!0 if $found->{clock} - $found->{renewed_at} < $age;
    return !!0 if $found->{state} eq 'held' && $tell->( do => 'dismiss' )->{state} ne 'stopped';
    $tell->(
        do      => 'thaw',
        boot_id => $found->{boot_id},
        seconds => ANSWER_SECONDS,
        until   => $found->{clock} + ANSWER_SECONDS
    );
    $tell->( do => 'dismiss' );
    return !!1;
}

1;
