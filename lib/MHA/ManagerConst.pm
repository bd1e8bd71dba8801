package MHA::ManagerConst;
use v5.26;
use warnings;

use MasterHA::Hook::Call qw(LONG_SSH_OPTIONS PROBE_SSH_OPTIONS);

# For hooks written for MHA. The version is that of the interface, which is what they test.
our $VERSION       = '0.58';
our $SSH_OPT_ALIVE = LONG_SSH_OPTIONS;
our $SSH_OPT_CHECK = PROBE_SSH_OPTIONS . 5;

1;
