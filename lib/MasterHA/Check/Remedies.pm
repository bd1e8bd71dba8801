package MasterHA::Check::Remedies;
use MasterHA::Class;

use File::Spec;
use List::Util                 qw(first max pairmap);
use MasterHA::Host::SshOptions qw(option_words);
use MasterHA::Node::Shell      qw(shell_line);
use MasterHA::Report::Paste    qw(program);
use MasterHA::Server::Quote    qw(quote_text);

# What to paste for a finding, as steps for Report::Paste. Of several ways out, only the usual one is given, since all
# that is shown gets pasted. Where it takes judgement, the step shows what to look at. No step may open a second writer.

has config   => ( is => 'ro', isa => 'MasterHA::Config',             required => 1 );
has topology => ( is => 'ro', isa => 'MasterHA::Decision::Topology', required => 1 );

# By code: a method and its arguments. The method also gets the finding, and the config of its server.
my %REMEDY = (
    ( map { $_ => [ \&_on_master ] } qw(missing_privileges accounts_hidden) ),
    ( map { $_ => [ \&_on_host ] } qw(vip_missing vip_misplaced) ),
    ( map { $_ => [ \&_rejoin ] } qw(not_a_replica left_outside) ),
    ( map { $_ => [ \&_show_channels ] } qw(lag filters_differ applier_error auto_failover looks_promoted) ),
    ( map { $_ => [ \&_as_root ] } qw(binlog_unreadable relay_log_unreadable fence_ineffective) ),
    ( map { $_ => [ \&_show_disks ] } qw(replica_disk_full low_disk remote_workdir commits_stuck) ),
    ( map { $_ => [ \&_sql, 'SHOW PROCESSLIST;' ] } qw(master_locked replica_locked no_connections_left) ),
    ( map { $_ => [ \&_here ] } qw(hook_missing side_hook_missing) ),
    ( map { $_ => [ \&_ours, qw(masterha_ctl ack) ] } qw(recent_failover error_marker) ),
    (
        map { $_ => [ \&_ours, qw(masterha_manager --keep_running) ] }
            qw(master_behind_fence lease_unattended armed_unattended)
    ),
    ( map { $_ => [ \&_ours, qw(masterha_ctl status) ] } qw(two_masters no_master master_read_only open_journal) ),
    xa_forgotten           => [ \&_rejoin, qw(--rebuild --dry_run) ],
    errant_transactions    => [ \&_rejoin, qw(--rebuild --dry_run) ],
    fence_file_present     => [ \&_rejoin_replica ],
    wrong_repl_password    => [ \&_setting, 'repl_password=<its password>' ],
    no_clients             => [ \&_on_host, 'command -v mysql mysqlbinlog mariadb mariadb-binlog' ],
    no_ssh                 => [ \&_ssh ],
    server_down            => [ \&_on_host, 'sudo systemctl start mysql || sudo systemctl start mysqld' ],
    server_refuses         => [ \&_try_login ],
    master_down            => [ \&_plan_failover ],
    applier_stopped        => [ \&_start,  'SQL_THREAD' ],
    receiver_stopped       => [ \&_start,  'IO_THREAD' ],
    replica_writable       => [ \&_global, 'read_only=1' ],
    relay_log_purge        => [ \&_global, 'relay_log_purge=0' ],
    offline_mode           => [ \&_sql,    'SET GLOBAL offline_mode=OFF;' ],
    read_only_transactions => [ \&_allow_writing_transactions ],
    no_binlog              => [ \&_options, qw(log_bin log_slave_updates=1 sync_binlog=1) ],
    xa_unlogged            => [ \&_options, 'log_slave_updates=1' ],
    vip_not_served         => [ \&_options, 'bind_address=*' ],
    same_server_id         => [ \&_new_server_id ],
    no_semi_sync_plugin    => [ \&_install_semi_sync ],
    no_replication_account => [ \&_sql ],
    unlisted_replica       => [ \&_show_replicas ],
    indirect_replica       => [ \&_setting, 'multi_tier_slave=1' ],
    ignores_candidate      => [ \&_show_channels ],
    tls_unused             => [ \&_setting, 'ssl_mode=verify_ca' ],
    hook_password_visible  => [ \&_setting, 'hook_password_flags=0' ],
    config_readable        => [ \&_here ],
    manager_workdir        => [ \&_make_workdir ],
);

sub steps ( $self, $finding ) {
    my ( $method, @arguments ) = @{ $REMEDY{ $finding->code } // return };
    return $self->$method( $finding, $self->config_of($finding), @arguments );
}

sub config_of ( $self, $finding ) {
    return first { $_->label eq ( $finding->host // q{} ) } $self->config->servers, $self->config->binlog_servers;
}

# With the port only where a host has several servers.
sub name_of ( $self, $config ) {
    my $is_shared = 1 < grep { $_->hostname eq $config->hostname } $self->config->servers;
    return $config->hostname . ( $is_shared ? ':' . $config->port : q{} );
}

# One of our commands, for this cluster.
sub command ( $self, $name, @arguments ) {
    my $config = $self->config;
    my @files  = ( conf => $config->path, defined $config->global_conf ? ( global_conf => $config->global_conf ) : () );
    return shell_line( program($name), @arguments, pairmap { "--$a=" . File::Spec->rel2abs($b) } @files );
}

sub _step ( $self, $into, $config, @lines ) {
    return @lines ? { into => $into, on => $config && $self->name_of($config), lines => \@lines } : ();
}

sub _snapshot ( $self, $config ) {
    return $self->topology->snapshot( $config->id );
}

sub _sql ( $self, $finding, $config, @lines ) {
    return $self->_step( sql => $config, @lines, @{ $finding->commands } );
}

sub _on_host ( $self, $finding, $config, @lines ) {
    return $self->_step( shell => $config, @lines, @{ $finding->commands } );
}

sub _here ( $self, $finding, $, @lines ) {
    return $self->_step( here => undef, @lines, @{ $finding->commands } );
}

sub _on_master ( $self, $finding, $ ) {
    my $master = $self->topology->master;
    return $master
        ? $self->_sql( $finding, $master->config )
        : { into => 'sql', on => 'the master', lines => $finding->commands };
}

sub _options ( $self, $, $config, @lines ) {
    return $self->_step( option_file => $config, @lines );
}

sub _global ( $self, $finding, $config, $setting ) {
    return $self->_sql( $finding, $config, "SET GLOBAL $setting;" ), $self->_options( $finding, $config, $setting );
}

sub _setting ( $self, $, $config, $line ) {
    return { into => 'config', on => '[' . ( $config ? $config->section : 'server default' ) . ']', lines => [$line] };
}

# Only a refused key has a remedy that is always right. The rest needs ssh's own account of it.
sub _ssh ( $self, $finding, $config ) {
    my @options = ( option_words( $config->ssh_options ), $config->ssh_port == 22 ? () : ( '-p', $config->ssh_port ) );
    my $login   = $config->ssh_user . '@' . ( $config->ssh_ip // $config->ssh_host );
    return $self->_here( $finding, undef, shell_line( qw(ssh -v), @options, $login, 'true' ) )
        if $finding->cause !~ /Permission denied \(/;

    my $has_own_key = grep { /\A-[iF]|IdentityFile/i } @options;
    return map { $self->_here( $finding, undef, $_ ) }
        $has_own_key ? () : q{ls ~/.ssh/id_*.pub || ssh-keygen -t ed25519 -N '' -f ~/.ssh/id_ed25519},
        shell_line( 'ssh-copy-id', _known_to_copy_id(@options), $login );
}

sub _known_to_copy_id (@words) {
    my @known;
    while ( defined( my $word = shift @words ) ) {
        my ( $flag, $value ) = $word =~ /\A(-[iopFJ])(.*)/s or next;
        $value = shift(@words) // last if !length $value;
        push @known, $flag eq '-J' ? ( '-o', "ProxyJump=$value" ) : ( $flag, $value );
    }
    return @known;
}

sub _as_root ( $self, $finding, $config ) {
    return if $config->ssh_user eq 'root' || defined $config->node_command;
    return $self->_setting( $finding, $config, 'ssh_user=root' );
}

sub _try_login ( $self, $finding, $config ) {
    return if $self->_snapshot($config)->is_too_old;
    my @login = ( '-h', $config->ip, '-P', $config->port, '-u', $config->user, '-p' );
    return $self->_here( $finding, undef, shell_line( 'mysql', @login, '-e', 'SHOW GRANTS' ) );
}

sub _ours ( $self, $finding, $, @command ) {
    return $self->_here( $finding, undef, $self->command(@command) );
}

sub _rejoin_replica ( $self, $finding, $config ) {
    return $config->id eq $self->topology->master->id ? () : $self->_rejoin( $finding, $config );
}

sub _rejoin ( $self, $finding, $config, @flags ) {
    my @server = ( '--host=' . $config->hostname, '--port=' . $config->port );
    return $self->_ours( $finding, undef, masterha_rejoin => @server, @flags );
}

sub _plan_failover ( $self, $finding, $config ) {
    my @dead = ( '--dead_master_host=' . $config->hostname, '--dead_master_port=' . $config->port );
    return $self->_here( $finding, undef,
        $self->command( masterha_master_switch => '--master_state=dead', @dead, '--dry_run' ) );
}

sub _show_channels ( $self, $finding, $config ) {
    return $self->_sql( $finding, $config, $self->_snapshot($config)->dialect->show_channels . '\G' );
}

sub _show_replicas ( $self, $finding, $config ) {
    return $self->_sql( $finding, $config, $self->_snapshot($config)->dialect->show_replicas . ';' );
}

sub _show_disks ( $self, $finding, $config ) {
    return $self->_on_host( $finding, $config, 'df -h', shell_line( qw(ls -ld), $config->remote_workdir ) );
}

# A start may delete relay logs, which only a live master can send again.
sub _start ( $self, $finding, $config, $thread ) {
    return if !$self->topology->master->is_alive;
    my $snapshot = $self->_snapshot($config);
    my $name     = $self->topology->channel_within($snapshot)->name;
    return $self->_sql( $finding, $config,
        $snapshot->dialect->replica_statement( START => $thread, length $name ? quote_text($name) : undef ) . ';' );
}

sub _allow_writing_transactions ( $self, $finding, $config ) {
    my $name = first { $self->_snapshot($config)->is_on($_) } qw(transaction_read_only tx_read_only);
    return $self->_sql( $finding, $config, "SET GLOBAL $name=OFF;" );
}

sub _new_server_id ( $self, $finding, $config ) {
    my @alive = $self->topology->alive;
    my $place = first { $alive[$_]->id eq $config->id } keys @alive;
    return $self->_options( $finding, $config, 'server_id=' . ( $place + max map { $_->server_id } @alive ) );
}

sub _install_semi_sync ( $self, $finding, $config ) {
    my $side = $self->_snapshot($config)->dialect->says_replica ? 'source' : 'master';
    return $self->_options( $finding, $config, "plugin_load_add=semisync_$side.so" );
}

sub _make_workdir ( $self, $finding, $ ) {
    my $dir   = $self->config->first->manager_workdir;
    my @words = -e $dir ? qw(df -h) : ( qw(sudo install -d -o), scalar( getpwuid $> ) // $> );
    return $self->_here( $finding, undef, shell_line( @words, $dir ), -e $dir ? shell_line( qw(ls -ld), $dir ) : () );
}

1;
