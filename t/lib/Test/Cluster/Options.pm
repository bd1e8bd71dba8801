package Test::Cluster::Options;
use v5.26;
use warnings;
use experimental 'signatures';

# Writes a server's option file, translating the harness's neutral settings into the build's own.

use constant NEUTRAL => qw(checksums compression parallel_workers semi_sync semi_sync_timeout);

sub option_file ($server) {
    my %given   = map { tr/-/_/r => $server->options->{$_} } keys $server->options->%*;
    my %neutral = map { $_       => delete $given{$_} } NEUTRAL;
    my %options = (
        _identity($server),    _small( $server->build ),
        _replication($server), _translate( $server->build, %neutral ), %given
    );
    my @lines = map { _lines( $_, $options{$_} ) } sort keys %options;
    return join "\n", '[mysqld]', @lines, '', '!includedir ' . $server->conf_dir . '/conf.d', '';
}

sub _lines ( $name, $value ) {
    return map { $_ eq '' ? $name : "$name = $_" } ref $value ? @$value : $value // ();
}

sub _identity ($server) {
    my $run = $server->host->path( '/run/mysqld/' . $server->name );
    return (
        $server->build->runtime_options( $server->host->dir ),
        $> == 0 ? ( user => 'nobody' ) : (),
        server_id         => $server->id,
        bind_address      => $server->host->is_isolated ? '0.0.0.0' : $server->ip,
        port              => $server->port,
        datadir           => $server->datadir,
        tmpdir            => $run,
        socket            => "$run/sock",
        pid_file          => $server->pid_file,
        log_error         => "$run/error.log",
        skip_name_resolve => '',
        $server->tls ? ( map { ( "ssl_$_" => $server->tls->{$_} ) } qw(ca cert key) ) : (),
        !$server->tls && $server->build->name eq 'mysql-5.7' ? ( skip_ssl => '' ) : (),    # too old for current clients
    );
}

sub _small ($build) {
    return (
        $build->storage_options,
        innodb_buffer_pool_load_at_startup  => 0,
        innodb_buffer_pool_dump_at_shutdown => 0,
        innodb_log_buffer_size              => '4M',
        innodb_read_io_threads              => 2,
        innodb_write_io_threads             => 2,
        innodb_purge_threads                => 1,
        key_buffer_size                     => '1M',
        max_allowed_packet                  => '64M',
        $build->is_modern  ? ( mysqlx                     => 'OFF', innodb_log_writer_threads => 'OFF' ) : (),
        $build->is_mariadb ? ( aria_pagecache_buffer_size => '1M' ) : _small_performance_schema($build),
    );
}

sub _small_performance_schema ($build) {
    my @sizes = (
        ( map { "events_${_}_history_long_size" } qw(statements stages transactions waits) ),
        'digests_size', $build->is_modern ? 'error_size' : ()
    );
    return map { ( "performance_schema_$_" => 0 ) } @sizes;
}

# What a test never misses, and each start pays for.
sub frugal ($build) {
    my @unused = (
        qw(accounts_size hosts_size users_size max_program_instances max_prepared_statements_instances),
        qw(max_file_instances max_index_stat max_table_lock_stat max_mutex_instances max_rwlock_instances max_cond_instances)
    );
    return $build->is_mariadb ? () : map { ( "performance_schema_$_" => 0 ) } @unused;
}

sub _replication ($server) {
    my $gtid = $server->gtid ? 'ON' : 'OFF';
    return (
        log_bin           => $server->name . '-bin',
        relay_log         => $server->name . '-relay',
        binlog_format     => 'ROW',
        sync_binlog       => 1,
        log_slave_updates => 1,
        relay_log_purge   => 0,
        report_host       => $server->hostname,
        $server->channel && $server->build->name eq 'mysql-5.7'
        ? ( map { ( "${_}_info_repository" => 'TABLE' ) } qw(master relay_log) )
        : (),
        $server->id == 1           ? () : ( read_only => 1 ),
        $server->build->is_mariadb ? () : ( gtid_mode => $gtid, enforce_gtid_consistency => $gtid ),
    );
}

sub _translate ( $build, %wanted ) {
    my %options;
    $options{binlog_checksum} = $wanted{checksums} ? 'CRC32' : 'NONE' if defined $wanted{checksums};
    return (
        %options,
        defined $wanted{parallel_workers} ? _parallel( $build, $wanted{parallel_workers} )                : (),
        $wanted{compression}              ? _compression($build)                                          : (),
        $wanted{semi_sync}                ? _semi_sync( $build, $wanted{semi_sync_timeout} // 3_600_000 ) : (),
    );
}

sub _parallel ( $build, $workers ) {
    return ( slave_parallel_threads   => $workers )      if $build->is_mariadb;
    return ( replica_parallel_workers => $workers || 1 ) if $build->name eq 'mysql-9.6';
    return ( replica_parallel_workers => $workers )      if $build->is_modern;
    return ( slave_parallel_workers   => $workers, slave_parallel_type => 'LOGICAL_CLOCK' );
}

# MySQL 5.7 has none.
sub _compression ($build) {
    return ( log_bin_compress => 1, log_bin_compress_min_len => 10 ) if $build->is_mariadb;
    return $build->is_modern ? ( binlog_transaction_compression => 1 ) : ();
}

sub _semi_sync ( $build, $timeout ) {
    my ( $source, $replica ) = $build->is_modern ? qw(source replica) : qw(master slave);
    return (
        $build->is_mariadb ? () : ( plugin_load_add => [ "semisync_$source.so", "semisync_$replica.so" ] ),
        "rpl_semi_sync_${replica}_enabled"   => 1,
        "rpl_semi_sync_${source}_timeout"    => $timeout,
        "rpl_semi_sync_${source}_wait_point" => 'AFTER_SYNC',
    );
}

1;
