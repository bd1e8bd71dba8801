package MasterHA::Daemon::Preload;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use File::Path ();
use MasterHA::Daemon::Loop;
use MasterHA::Daemon::Requests;
use MasterHA::Error qw(attempt);
use MasterHA::Hook::Notify;
use MasterHA::Hook::Scripts;
use MasterHA::Hook::Trace;
use MasterHA::Host;
use MasterHA::Host::NodeCode qw(node_code);
use MasterHA::Operation::Failover;
use MasterHA::Report::Board;
use MasterHA::Server::Driver;

our @EXPORT_OK = qw(warm_up warm_hosts);

# Loads and compiles now what would otherwise wait for its first use. A failover then spends no time on it, and does not
# depend on files that an upgrade has replaced since; and the managers under one supervisor share one copy.
sub warm_up () {
    state $is_warm;
    return if $is_warm++;
    node_code();
    MasterHA::Server::Driver->preload;
    MasterHA::Class->compile_all;
    return;
}

# The first look at a mysqld takes its host a tenth of a second. A new master must not go unrecorded for that long.
sub warm_hosts ($cluster) {
    for my $config ( grep { !$_->no_master } $cluster->config->servers ) {
        attempt { $cluster->host($config)->ask( identify => { port => $config->port } ) };
    }
    return;
}

1;
