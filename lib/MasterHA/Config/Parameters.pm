package MasterHA::Config::Parameters;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';

our @EXPORT_OK = qw(parameter parameters parameter_names);

# name, type (see Config::Value), scope, default, meaning. A default in parentheses only describes what happens.
# Scopes: own (counts only in a server's section), inherited, first (the first server's value is used),
# master (the current master's value is used), default (counts only in [server default]).
#<<<
my @TABLE = (
    'Servers' => [
        [ hostname => 'host', 'own', '(required)', 'Name of the server in logs, hooks and `CHANGE MASTER`' ],
        [ ip => 'host', 'own', '(address of `hostname`)', q{Address for the manager's SQL connections; may be IPv6} ],
        [ port => 'port', 'inherited', 3306, 'MySQL port' ],
        [ node_label => 'text', 'own', undef, 'Shown in topology drawings' ],
        [ user => 'text', 'inherited', 'root', 'Administrative MySQL account' ],
        [ password => 'secret', 'inherited', '', 'Its password' ],
        [ ssl_mode => 'choice', 'inherited', 'preferred', q{TLS for the manager's SQL connections},
            choices => [qw(disabled preferred required verify_ca verify_identity)], is_new => 1 ],
        [ ssl_ca => 'path', 'inherited', undef, q{CA file, on the manager's host}, is_new => 1 ],
        [ ssl_cert => 'path', 'inherited', undef, q{Client certificate, on the manager's host}, is_new => 1 ],
        [ ssl_key => 'path', 'inherited', undef, 'Its private key', is_new => 1 ],
    ],
    'Replication' => [
        [ repl_user => 'text', 'inherited', '(the stored one)',
            q{Account that replicas log in with; the new master's value is used} ],
        [ repl_password => 'secret', 'inherited', '(the stored one)', 'Its password' ],
        [ repl_host => 'host', 'own', '(name or address, as before)',
            'Address that replicas should use for this server once it is the master', is_new => 1 ],
        [ repl_channel => 'text', 'inherited', '(found by its source)',
            'The channel to manage, on a server that has several', is_new => 1 ],
        [ use_gtid_auto_pos => 'boolean', 'inherited', 1,
            'Fail over by GTID when the servers have GTIDs, even if no replica uses auto-positioning' ],
        [ multi_tier_slave => 'boolean', 'inherited', 0,
            'Tolerate this server as an indirect replica; it is then neither repointed nor promoted' ],
        [ check_repl_filter => 'boolean', 'first', 1, 'Require the same replication filters on all servers' ],
        [ skip_reset_slave => 'boolean', 'inherited', 0, q{Keep this server's replica settings when it is promoted} ],
    ],
    'Election' => [
        [ candidate_master => 'boolean', 'own', 0, 'Prefer this server as the new master' ],
        [ no_master => 'boolean', 'own', 0, 'Never promote this server; wins over `candidate_master`' ],
        [ ignore_fail => 'boolean', 'own', 0, 'Fail over even if this replica is down or broken' ],
        [ check_repl_delay => 'boolean', 'inherited', 1,
            'Do not promote a replica that has over 100 MB left to apply' ],
        [ latest_priority => 'boolean', 'inherited', 1, 'Prefer the replicas that have received the most' ],
        [ site => 'text', 'inherited', undef, q{Replicas in the old master's site are preferred}, is_new => 1 ],
        [ cross_site_failover => 'boolean', 'master', 1, '0 elects no other', is_new => 1 ],
    ],
    'Monitoring' => [
        [ ping_interval => 'seconds', 'master', 3, 'Time between pings, and the time limit of each' ],
        [ ping_type => 'choice', 'master', 'SELECT', 'What a ping does', choices => [qw(SELECT CONNECT INSERT)] ],
        [ auto_repair => 'boolean', 'inherited', 1, 'With `--keep_running`: [repair](daemon.md#repairs) this server',
            is_new => 1 ],
        [ auto_rejoin => 'boolean', 'inherited', 1, 'Those repairs include a rejoin, and a move up to the master',
            is_new => 1 ],
        [ manager_workdir => 'path', 'first', '/var/tmp', 'Directory for status, marker and journal files' ],
        [ mirror_state => 'boolean', 'default', 0,
            'Keep a copy of the journal and the markers under `remote_workdir`, for a [standby manager](pacemaker.md)',
            is_new => 1 ],
        [ manager_log => 'path', 'first', '(stderr)', 'Log file' ],
        [ log_level => 'choice', 'first', 'info', 'Least severe level that is logged',
            choices => [qw(debug info notice warning error)],
            aliases => { warn => 'warning', map { $_ => 'error' } qw(err crit critical alert emerg emergency) } ],
    ],
    'Recovery' => [
        [ fence => 'boolean', 'inherited', 1,
            'Keep a master that has been replaced from [taking writes](safety.md#the-fence)', is_new => 1 ],
        [ fence_option_file => 'absolute_path', 'inherited', undef,
            'Where the file of [the fence](safety.md#the-fence) goes, if not in the place that MasterHA finds', is_new => 1 ],
        [ master_binlog_dir => 'path_list', 'inherited', '/var/lib/mysql,/var/log/mysql',
            'Directories to search for binary logs' ],
        [ remote_workdir => 'path', 'inherited', '/var/tmp', q{Scratch directory on the server's host} ],
        [ apply_stall_timeout => 'seconds', 'inherited', 600,
            'How long an applier may make no progress before that server is given up', is_new => 1 ],
        [ max_failover_loss => 'seconds', 'master', 10,
            'Refuse a failover that would [lose commits](safety.md#known-loss) older than this', is_new => 1 ],
        [ disable_log_bin => 'boolean', 'inherited', 0, 'Keep recovered events out of the binary log' ],
        [ handle_raw_binlog => 'boolean', 'inherited', 1, 'Accepted for MHA, with no effect' ],
        [ mysqld_start_command => 'command', 'inherited', undef,
            q{Starts mysqld, on the server's host: for a rebuild, and for a master that was replaced},
            is_new => 1, is_whole => 1 ],
        [ mysqld_stop_command => 'command', 'inherited', undef, 'Stops it, for a rebuild',
            is_new => 1, is_whole => 1 ],
        [ client_bindir => 'path', 'inherited', undef, q{Directory of `mysql` and `mysqlbinlog` on the server's host} ],
        [ client_libdir => 'path', 'inherited', undef, 'Put in front of their `LD_LIBRARY_PATH`' ],
    ],
    'SSH' => [
        [ ssh_host => 'host', 'own', '(`hostname`)', 'Name to log in to' ],
        [ ssh_ip => 'host', 'own', '(address of `ssh_host`)', 'Address to log in to' ],
        [ ssh_port => 'port', 'inherited', 22, 'SSH port' ],
        [ ssh_user => 'login', 'inherited', '(the user who runs the command)', 'SSH login' ],
        [ ssh_options => 'options', 'inherited', undef, 'More arguments for `ssh`; all quotes are removed' ],
        [ ssh_connection_timeout => 'count', 'inherited', 5, 'Seconds allowed for an SSH login' ],
        [ skip_init_ssh_check => 'boolean', 'own', 0, 'Leave this server out of `masterha_check_ssh`' ],
        [ node_command => 'command', 'inherited', '(the manager sends its own copy)',
            'An installed `masterha_node` to run, for restricted logins', is_new => 1 ],
    ],
    'Traffic' => [
        [ master_vip => 'address_with_prefix', 'default', undef,
            'A [virtual IP](traffic.md) that moves with the master, such as `192.0.2.10/24`', is_new => 1 ],
        [ master_vip_interface => 'interface', 'inherited', '(the one whose subnet holds it)',
            q{The interface that gets it on the server's host}, is_new => 1 ],
        [ master_vip_sudo => 'boolean', 'inherited', 0, 'Move it through `sudo -n`', is_new => 1 ],
        [ http_listen => 'listen_address', 'default', undef,
            'Turns [HTTP](http.md) on: `PORT` for loopback, or `ADDRESS:PORT`', is_new => 1 ],
    ],
    'Hooks' => [
        [ master_ip_failover_script => 'command', 'inherited', undef, q{Moves the master's address in a failover} ],
        [ master_ip_online_change_script => 'command', 'inherited', undef, 'Moves it in a planned switch' ],
        [ shutdown_script => 'command', 'master', undef, 'Stops mysqld on the dead master, or powers its host off' ],
        [ master_pid_file => 'path', 'master', undef, 'Passed to `shutdown_script`' ],
        [ secondary_check_script => 'command', 'master', undef, 'Can veto the verdict that the master is dead' ],
        [ report_script => 'command', 'master', undef, 'Sends the failover report' ],
        [ event_script => 'command', 'default', undef, 'Hears of each [change of state](hooks.md#event_script)', is_new => 1 ],
        [ rebuild_script => 'command', 'inherited', undef, 'Makes the copy for a [rebuild](rejoin.md#rebuild)', is_new => 1 ],
        [ init_conf_load_script => 'command', 'default', undef,
            'Prints `name=value` lines that override `[server default]`' ],
        [ hook_password_flags => 'boolean', 'inherited', 1,
            'Give hooks the [password arguments](hooks.md#passwords-and-the-environment); 0 leaves only the environment',
            is_new => 1 ],
        [ hook_password_swap => 'boolean', 'inherited', 1,
            'Keep those arguments out of the process list; 0 starts each hook exactly as it is written', is_new => 1 ],
        [ hook_timeout => 'seconds', 'inherited', 300, 'Time limit of each hook call', is_new => 1 ],
    ],
);
#>>>

my ( @PARAMETERS, %BY_NAME );
while ( my ( $group, $rows ) = splice @TABLE, 0, 2 ) {
    for my $row (@$rows) {
        my ( $name, $type, $scope, $default, $meaning, %more ) = @$row;
        $more{ ( $default // '' ) =~ /\A\(/ ? 'default_text' : 'default' } = $default;
        push @PARAMETERS, $BY_NAME{$name} =
            { name => $name, type => $type, scope => $scope, meaning => $meaning, group => $group, %more };
    }
}

sub parameter ($name) {
    return $BY_NAME{$name};
}

sub parameters () {
    return @PARAMETERS;
}

sub parameter_names () {
    return map { $_->{name} } @PARAMETERS;
}

1;
