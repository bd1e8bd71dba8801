package MasterHA::Node::Tls;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';

our @EXPORT_OK = qw(is_handshake_error without_authorities);

# What every login needs that takes TLS where it is offered. No client library falls back by itself from a failed handshake.

use constant TLS_ERROR => 2026;

# MariaDB's library reports some under the number of a lost connection.
sub is_handshake_error ( $number, $text ) {
    $number ||= 0;
    return $number == TLS_ERROR || $number >= 2000 && $number < 3000 && ( $text // q{} ) =~ /\b(?:SSL|TLS)\b/;
}

# For a login that verifies nothing. The library would load the system's authorities, which takes 40 ms each time.
sub without_authorities ($log_in) {
    local @ENV{qw(SSL_CERT_FILE SSL_CERT_DIR MARIADB_TLS_DISABLE_PEER_VERIFICATION)} = qw(/dev/null /dev/null/none 1);
    return $log_in->();
}

1;
