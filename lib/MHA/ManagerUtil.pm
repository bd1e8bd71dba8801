package MHA::ManagerUtil;
use v5.26;
use warnings;
use experimental 'signatures';

# For hooks written for MHA. Both functions return (exit code, low byte of the wait status).

use MHA::ManagerConst;
use MHA::NodeUtil;

sub exec_system ( $command, $log_file = undef, @ ) {
    return MHA::NodeUtil::system_rc( system '/bin/sh', '-c', $command ) if !$log_file;
    return MHA::NodeUtil::system_rc( system '/bin/sh', '-c', qq{exec >>"\$1" 2>&1; shift\n$command}, 'sh', $log_file );
}

# The command passes through the local shell, in double quotes.
sub exec_ssh_cmd ( $login, $port, $command, $log_file = undef, @ ) {
    my ( $quoted_login, $quoted_port ) = map { q{'} . s/'/'\\''/gr . q{'} } $login, $port || 22;
    return exec_system( qq{ssh $MHA::ManagerConst::SSH_OPT_ALIVE -p $quoted_port $quoted_login "$command"}, $log_file );
}

1;
