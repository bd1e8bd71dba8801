package MasterHA::Fence::Stopped;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Error qw(attempt);

our @EXPORT_OK = qw(end_if_stopped);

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

1;
