package MasterHA::Server::SessionSettings;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';

our @EXPORT_OK = qw(session_settings);

# A new session takes its variables from the server's. These are the ones that would cut, refuse or reword our answers.
my @EVERYWHERE = (
    q{sql_mode = ''},
    'autocommit = 1',
    q{completion_type = 'NO_CHAIN'},
    'sql_select_limit = 18446744073709551615',
    'max_join_size = 18446744073709551615',
    'sql_big_selects = 1',
    'sql_safe_updates = 0',
    'sql_auto_is_null = 0',
    'sql_quote_show_create = 1',
    'group_concat_max_len = 1048576',
    q{lc_messages = 'en_US'},    # we cut the statement, and so any password, out of an error by its English words
    'wait_timeout = 28800',      # or the sessions that hold our locks would end while we work on another server
);

sub session_settings ($dialect) {
    my $has_new_name = $dialect->is_mariadb ? $dialect->series >= 11_001 : $dialect->is_mysql_since( 5, 7, 20 );
    return 'SET NAMES utf8mb4, SESSION ' . join ', ', @EVERYWHERE,
        $has_new_name        ? 'transaction_read_only = 0' : 'tx_read_only = 0',
        $dialect->is_mariadb ? 'max_statement_time = 0'    : 'max_execution_time = 0';
}

1;
