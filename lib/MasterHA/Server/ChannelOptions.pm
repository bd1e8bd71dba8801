package MasterHA::Server::ChannelOptions;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util              qw(first);
use MasterHA::Server::Quote qw(quote_text);

our @EXPORT_OK = qw(all_options option_clauses options_of options_for_sibling options_against_feeder gtid_options);

# Every option of CHANGE MASTER. t/cluster/channel_options.t holds this table against each server's own lists.
#
# A row has our key, the clause, its type, and the column that shows it: of the status, or in capitals of
# performance_schema. Then:
#   mysql, mariadb  the first version that has it, or 0 for none
#   is_own          it belongs to one server or one source, so no sibling gets it
#   is_filter       it drops events
#   needs_gtid      a channel that goes by position cannot have it
#   feeder          the value that a feeder needs
#<<<
my @OPTIONS = map { _row(@$_) } (
    [ host              => 'MASTER_HOST',                     'text',     'Master_Host',                     is_own => 1 ],
    [ port              => 'MASTER_PORT',                     'number',   'Master_Port',                     is_own => 1 ],
    [ user              => 'MASTER_USER',                     'text',     undef ],
    [ password          => 'MASTER_PASSWORD',                 'text',     undef ],
    [ position          => 'MASTER_LOG',                      'position', undef ],
    [ relay_position    => 'RELAY_LOG',                       'position', undef ],
    [ tls               => 'MASTER_SSL',                      'switch',   'Master_SSL_Allowed',              feeder => 0 ],
    [ tls_verify        => 'MASTER_SSL_VERIFY_SERVER_CERT',   'switch',   'Master_SSL_Verify_Server_Cert',   feeder => 0 ],
    [ tls_ca            => 'MASTER_SSL_CA',                   'text',     'Master_SSL_CA_File' ],
    [ tls_capath        => 'MASTER_SSL_CAPATH',               'text',     'Master_SSL_CA_Path' ],
    [ tls_cert          => 'MASTER_SSL_CERT',                 'text',     'Master_SSL_Cert' ],
    [ tls_key           => 'MASTER_SSL_KEY',                  'text',     'Master_SSL_Key' ],
    [ tls_cipher        => 'MASTER_SSL_CIPHER',               'text',     'Master_SSL_Cipher' ],
    [ tls_crl           => 'MASTER_SSL_CRL',                  'text',     'Master_SSL_Crl' ],
    [ tls_crlpath       => 'MASTER_SSL_CRLPATH',              'text',     'Master_SSL_Crlpath' ],
    [ tls_version       => 'MASTER_TLS_VERSION',              'text',     'Master_TLS_Version',              mysql => '5.7.10', mariadb => 0 ],
    [ tls_ciphersuites  => 'MASTER_TLS_CIPHERSUITES',         'nullable', 'TLS_CIPHERSUITES',                mysql => '8.0.19', mariadb => 0 ],
    [ get_public_key    => 'GET_MASTER_PUBLIC_KEY',           'switch',   'Get_Master_public_key Get_master_public_key', mysql => '8.0.4',  mariadb => 0 ],
    [ public_key_path   => 'MASTER_PUBLIC_KEY_PATH',          'text',     'Master_public_key_path',          mysql => '8.0.4',  mariadb => 0 ],
    [ connect_retry     => 'MASTER_CONNECT_RETRY',            'number',   'Connect_Retry' ],
    [ retry_count       => 'MASTER_RETRY_COUNT',              'number',   'Master_Retry_Count',              mariadb => '12.0.1' ],
    [ heartbeat         => 'MASTER_HEARTBEAT_PERIOD',         'number',   'HEARTBEAT_INTERVAL Slave_heartbeat_period' ],
    [ bind              => 'MASTER_BIND',                     'text',     'Master_Bind',                     mariadb => 0, feeder => q{}, is_own => 1 ],
    [ network_namespace => 'NETWORK_NAMESPACE',               'text',     'Network_Namespace',               mysql => '8.0.22', mariadb => 0, feeder => q{} ],
    [ compression       => 'MASTER_COMPRESSION_ALGORITHMS',   'text',     'COMPRESSION_ALGORITHM',           mysql => '8.0.18', mariadb => 0, feeder => 'uncompressed' ],
    [ zstd_level        => 'MASTER_ZSTD_COMPRESSION_LEVEL',   'number',   'ZSTD_COMPRESSION_LEVEL',          mysql => '8.0.18', mariadb => 0 ],
    [ delay             => 'MASTER_DELAY',                    'number',   'SQL_Delay',                       is_own => 1 ],
    [ applier_account   => 'PRIVILEGE_CHECKS_USER',           'account',  'PRIVILEGE_CHECKS_USER',           mysql => '8.0.18', mariadb => 0 ],
    [ row_format_only   => 'REQUIRE_ROW_FORMAT',              'switch',   'REQUIRE_ROW_FORMAT',              mysql => '8.0.19', mariadb => 0 ],
    [ primary_key_check => 'REQUIRE_TABLE_PRIMARY_KEY_CHECK', 'word',     'REQUIRE_TABLE_PRIMARY_KEY_CHECK', mysql => '8.0.20', mariadb => 0 ],
    [ gtid_only         => 'GTID_ONLY',                       'switch',   'GTID_ONLY',                       mysql => '8.0.27', mariadb => 0, needs_gtid => 1 ],
    [ auto_failover     => 'SOURCE_CONNECTION_AUTO_FAILOVER', 'switch',   'SOURCE_CONNECTION_AUTO_FAILOVER', mysql => '8.0.22', mariadb => 0, needs_gtid => 1, feeder => 0 ],
    [ ignore_server_ids => 'IGNORE_SERVER_IDS',               'list',     'Replicate_Ignore_Server_Ids',     is_filter => 1 ],
    [ do_domain_ids     => 'DO_DOMAIN_IDS',                   'list',     'Replicate_Do_Domain_Ids',         mysql => 0, is_filter => 1, needs_gtid => 1 ],
    [ ignore_domain_ids => 'IGNORE_DOMAIN_IDS',               'list',     'Replicate_Ignore_Domain_Ids',     mysql => 0, is_filter => 1, needs_gtid => 1 ],
    [ assign_gtids      => 'ASSIGN_GTIDS_TO_ANONYMOUS_TRANSACTIONS', 'word', 'ASSIGN_GTIDS_TO_ANONYMOUS_TRANSACTIONS_TYPE', mysql => '8.0.23', mariadb => 0, is_own => 1 ],
);
#>>>

my %WRITE = (
    text     => \&quote_text,
    nullable => \&quote_text,
    switch   => sub ($value) { $value ? 1 : 0 },
    number   => sub ($value) { 0 + $value },
    word     => sub ($value) { $value =~ tr/A-Z_//cdr },
    list     => sub ($value) { '(' . join( ',', $value =~ /\d+/ag ) . ')' },
    account  => sub ($value) {
        join '@', map { quote_text(s/\\(.)/$1/gsr) } $value =~ /\A'(.*)'\@'(.*)'\z/s;
    },
);

sub all_options () {
    return @OPTIONS;
}

# Clause, SQL, clause, SQL... for those of our keys that are given.
sub option_clauses (%values) {
    return map { _clauses( $_, $values{ $_->{key} } ) } grep { defined $values{ $_->{key} } } @OPTIONS;
}

# By our keys, what these columns show.
sub options_of ( $flavor, %columns ) {
    my %values;
    for my $option (@OPTIONS) {
        my $shown = ( first { defined } @columns{ @{ $option->{columns} } } ) // next;
        $values{ $option->{key} } = $option->{type} eq 'switch' ? $shown =~ /\A(?:no|0)\z/i ? 0 : 1 : $shown;
    }

    # Older MariaDB shows the CA's paths in the CRL's columns.
    if ( $flavor eq 'mariadb' ) {
        delete $values{"tls_crl$_"}
            for grep { ( $values{"tls_crl$_"} // q{} ) eq ( $values{"tls_ca$_"} // q{} ) } q{}, 'path';
    }
    return %values;
}

# What a new channel on a server of that dialect takes over from a sibling's settings. It goes by_gtid or by position,
# and gets the filters too if all servers are to have the same.
sub options_for_sibling ( $settings, $dialect, %how ) {
    my %values  = ( %{ $settings->{connection} // {} }, %$settings );    # journals of 1.0 have some under that key
    my @options = grep {
               _is_set( $_, $values{ $_->{key} } )
            && !$_->{is_own}
            && $dialect->is_since( $_->{ $dialect->flavor } )
            && ( $how{by_gtid}      || !$_->{needs_gtid} )
            && ( $how{with_filters} || !$_->{is_filter} )
    } @OPTIONS;
    return %values{ map { $_->{key} } @options };
}

# Those of a channel's settings that a feeder cannot serve, each with the value that it needs.
sub options_against_feeder ($settings) {
    return map { @$_{qw(key feeder)} }
        grep { defined $_->{feeder} && ( $settings->{ $_->{key} } // $_->{feeder} ) ne $_->{feeder} } @OPTIONS;
}

# Those of these settings that are on and that only a channel with GTIDs can have.
sub gtid_options ($settings) {
    my @options = grep { $_->{needs_gtid} && length $settings->{ $_->{key} } } @OPTIONS;
    return %$settings{ map { $_->{key} } grep { $_->{type} eq 'list' || $settings->{ $_->{key} } } @options };
}

# An empty list of cipher suites allows none, and is not the default.
sub _is_set ( $option, $value ) {
    return $option->{type} eq 'nullable' ? defined $value : length $value;
}

sub _clauses ( $option, $value ) {
    my ( $clause, $type ) = @$option{qw(clause type)};
    return $clause => $WRITE{$type}->($value) if $type ne 'position';
    return "${clause}_FILE" => quote_text( $value->{file} ), "${clause}_POS" => int $value->{pos};
}

sub _row ( $key, $clause, $type, $columns, %traits ) {
    return {
        key     => $key,
        clause  => $clause,
        type    => $type,
        columns => [ split q{ }, $columns // q{} ],
        mysql   => '5.7.0',
        mariadb => '10.2.0',
        %traits
    };
}

1;
