package MasterHA::Daemon::Preload;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use File::Path ();
use MasterHA::Daemon::Loop;
use MasterHA::Daemon::OldMasters;
use MasterHA::Daemon::Requests;
use MasterHA::Hook::Scripts;
use MasterHA::Hook::Trace;
use MasterHA::Host;
use MasterHA::Host::NodeCode qw(node_code);
use MasterHA::Operation::Failover;
use MasterHA::Report::Board;
use MasterHA::Server::Driver;
use Sub::Defer ();

our @EXPORT_OK = qw(warm_up);

# Loads and compiles now what would otherwise wait for its first use. A failover then spends no time on it, and does not
# depend on files that an upgrade has replaced since; and the managers under one supervisor share one copy.
sub warm_up () {
    state $is_warm;
    return if $is_warm++;
    node_code();
    MasterHA::Server::Driver->preload;
    Sub::Defer::undefer_all();
    return;
}

1;
