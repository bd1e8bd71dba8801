package MasterHA::Routing::Hook;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Error qw(fail);

our @EXPORT_OK = qw(accept_ip_hook);

# The exit codes of master_ip_failover_script: 0 is success, 10 a failure that we pass over, and any other aborts.
# Returns whether it succeeded.
sub accept_ip_hook ( $log, $command, $result ) {
    return 1 if $result->is_ok;
    my $text = "master_ip_failover_script ($command) " . $result->text;
    fail( $text, kind => 'hook' ) if !$result->is_ok(10);
    $log->error("$text. Going on.");
    return 0;
}

1;
