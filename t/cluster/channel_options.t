use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/$_" } qw(../lib ../../lib ../../node/lib);
use MasterHA::Config::Server;
use MasterHA::Server;
use MasterHA::Server::ChannelOptions qw(all_options options_for_sibling);
use MasterHA::Server::Filters        qw(filter_columns filter_variables);
use Test::Cluster;
use Test::More;

# Our tables of channel options and filters, against each server's own lists. When a new server fails this, add what it
# has to the table, or to one of the lists here if it is neither an option nor a filter.

# Replication's gtid key stands for these.
my @GTID_CLAUSES = qw(MASTER_AUTO_POSITION MASTER_USE_GTID MASTER_DEMOTE_TO_SLAVE);

my $IS_STATE = qr/\A(?:
    Last_\w+ | Until_\w+ | (?:Relay_|Exec_|Read_)?(?:Master_)?Log_(?:File|Name|Pos|Space) | (?:Channel|Connection)_name
    | Slave_(?:IO|SQL)_\w+ | Slave_\w+_Groups | Slave_received_heartbeats | Seconds_Behind_Master | SQL_Remaining_Delay
    | (?:Retrieved|Executed)_Gtid_Set | Gtid_(?:IO|Slave)_Pos | Executed_log_entries | Retried_transactions
    | Master_(?:Server_Id|UUID|Info_File) | Uuid | Id | Number_of_(?:lines|workers) )\z/xi;

# These are variables of the server, which no CHANGE touches.
my @VARIABLE_COLUMNS = qw(Max_relay_log_size Parallel_Mode);

# The other names under which a server shows an option.
my %SHOWS = (
    gtid              => 'Auto_Position Using_Gtid Enabled_auto_position',
    host              => 'Host',
    port              => 'Port',
    user              => 'Master_User User User_name',
    password          => 'User_password',
    bind              => 'Network_interface Bind',
    tls               => 'Ssl_allowed Enabled_ssl',
    tls_verify        => 'Ssl_verify_server_certificate Ssl_verify_server_cert',
    tls_ca            => 'Ssl_ca_file Ssl_ca',
    tls_capath        => 'Ssl_ca_path Ssl_capath',
    tls_cert          => 'Ssl_certificate Ssl_cert',
    tls_key           => 'Ssl_key',
    tls_cipher        => 'Ssl_cipher',
    tls_crl           => 'Ssl_crl_file Ssl_crl',
    tls_crlpath       => 'Ssl_crl_path Ssl_crlpath',
    tls_version       => 'Tls_version',
    get_public_key    => 'Get_public_key',
    public_key_path   => 'Public_key_path',
    connect_retry     => 'Connection_retry_interval',
    retry_count       => 'Connection_retry_count Retry_count',
    heartbeat         => 'Heartbeat',
    compression       => 'Master_compression_algorithm',
    zstd_level        => 'Master_zstd_compression_level',
    delay             => 'Desired_delay',
    applier_account   => 'Privilege_checks_username Privilege_checks_hostname',
    auto_failover     => 'Master_connection_auto_failover',
    ignore_server_ids => 'Ignored_server_ids Ignore_server_ids',
    do_domain_ids     => 'Repl_do_domain_ids',
    ignore_domain_ids => 'Repl_ignore_domain_ids',
    assign_gtids      => 'Assign_gtids_to_anonymous_transactions_value',
);

# They decide how fast or how strictly events are applied, and skip none.
my @NO_FILTERS = (
    'replicate_annotate_row_events',
    map { "slave_$_" }
        qw(allow_batching checkpoint_group checkpoint_period compressed_protocol ddl_exec_mode
        domain_parallel_threads load_tmpdir max_allowed_packet max_statement_time net_timeout parallel_max_queued
        parallel_mode parallel_threads parallel_type parallel_workers pending_jobs_size_max preserve_commit_order
        rows_search_algorithms run_triggers_for_rbr sql_verify_checksum transaction_retries transaction_retry_errors
        transaction_retry_interval type_conversions)
);

# For each option that a sibling takes over, a value that is not the default.
my %UNUSUAL = (
    ( map { $_ => 1 } qw(tls tls_verify get_public_key row_format_only gtid_only auto_failover) ),
    ( map { $_ => "/it's/$_" } qw(tls_ca tls_capath tls_cert tls_key tls_crl tls_crlpath public_key_path) ),
    tls_cipher        => 'AES128-SHA',
    tls_version       => 'TLSv1.2',
    tls_ciphersuites  => q{},
    connect_retry     => 7,
    retry_count       => 0,
    heartbeat         => 0.25,
    network_namespace => 'red',
    compression       => 'zstd',
    zstd_level        => 9,
    applier_account   => q{'app'@'%'},
    primary_key_check => 'ON',
    ignore_server_ids => '8, 9',
    ignore_domain_ids => '3, 7',
);

sub old_name ($name) { return MasterHA::Server::Dialect->old_name( lc $name ) }

sub unknown ( $names, @known ) {
    my %is_known = map { old_name($_) => 1 } @known;
    return join q{ }, sort grep { !$is_known{ old_name($_) } } @$names;
}

sub clauses_of ($db) {
    my @topics = $db->column(
        q{SELECT description FROM mysql.help_topic WHERE name IN ('CHANGE MASTER TO', 'CHANGE REPLICATION SOURCE TO')});
    return map { /^ +[| ] ([A-Z_]+) = /mg } @topics;
}

sub columns_of ($db) {
    return keys %{ $db->replica_status }, $db->column(<<~'SQL');
        SELECT column_name FROM information_schema.columns WHERE table_name IN ('slave_master_info',
            'slave_relay_log_info', 'replication_connection_configuration', 'replication_applier_configuration')
        SQL
}

sub our_session ( $cluster, $db ) {
    my %own    = ( hostname => $db->hostname, port => $db->port, user => 'mha', password => $cluster->password('mha') );
    my $config = MasterHA::Config::Server->new( section => 'server1', own => \%own );
    return MasterHA::Server->new( config => $config->set_addresses( $db->ip, $db->ip ) );
}

# Some options can be set only with GTIDs.
for my $combination ( usually( 'gtid', { at_most => ['gtid'] } ) ) {
    subtest $combination->{name} => sub {
        my $repositories = { map { ( "${_}_info_repository" => 'TABLE' ) } qw(master relay_log) };
        my $cluster      = Test::Cluster->new(
            %$combination,
            servers => 1,
            $combination->{build} eq 'mysql-5.7' ? ( options => $repositories ) : ()
        );
        my ($db)    = $cluster->servers;
        my $server  = our_session( $cluster, $db );
        my $dialect = $server->snapshot->dialect;
        my @options = all_options();
        my @shared =
            grep { @{ $_->{columns} } && !$_->{is_own} && $dialect->is_since( $_->{ $dialect->flavor } ) } @options;

        # MariaDB takes only one of the two lists of domains, and MySQL no longer takes server ids with GTIDs.
        my %wanted = %UNUSUAL{ grep { $_ ne 'do_domain_ids' } map { $_->{key} } @shared };
        delete $wanted{ignore_server_ids} if $dialect->is_mysql_since( 8, 3 );
        my %source = ( host => '127.0.0.1', port => 1, gtid => 1 );
        my $first  = $server->replication(q{});
        $first->change( %source, %wanted );

        my @clauses = clauses_of($db);
        cmp_ok scalar @clauses, '>', 20, 'its manual lists the options';
        is unknown( \@clauses, @GTID_CLAUSES,
            map { $_->{type} eq 'position' ? ( "$_->{clause}_FILE", "$_->{clause}_POS" ) : $_->{clause} } @options ),
            q{},
            'we know each';
        my @columns = ( ( map { @{ $_->{columns} } } @options ), map { split q{ } } values %SHOWS );
        is unknown( [ grep { old_name($_) !~ $IS_STATE } columns_of($db) ],
            @columns, @VARIABLE_COLUMNS, filter_columns() ),
            q{},
            'and each column that shows a setting';
        my @variables = grep { /\A(?:sql_)?(?:slave|replica|replicate)_/ }
            map { $_->{Variable_name} } $db->rows('SHOW GLOBAL VARIABLES');
        is unknown( \@variables, filter_variables(), filter_columns(), @NO_FILTERS ), q{},
            'and each variable of the applier';

        my $settings = sub ($name) { $server->snapshot->channel_named($name)->settings };
        my $shown    = sub ($name) { +{ %{ $settings->($name) }{ keys %wanted } } };
        is_deeply $shown->(q{}), \%wanted, 'each option is read as it was written';
        $first->change( %source, port => 2 );
        $first->change( delay         => 5 );
        is_deeply $shown->(q{}), \%wanted, 'survives a change';
        $server->replication('second')
            ->change( %source, options_for_sibling( $settings->(q{}), $dialect, by_gtid => 1, with_filters => 1 ) );
        is_deeply $shown->('second'), \%wanted, 'and is copied';
        is $settings->('second')->{delay}, 0, 'but for what is its own';
    };
}

done_testing;
