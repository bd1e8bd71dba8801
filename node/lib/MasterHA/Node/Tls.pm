package MasterHA::Node::Tls;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use MasterHA::Node::Probe::Knock qw(wait_for_knocks);

our @EXPORT_OK = qw(is_handshake_error look_for_tls look_for_tls_at without_authorities);

# What every login needs that takes TLS where it is offered. No client library falls back by itself from a failed handshake.

use constant { TLS_ERROR => 2026, REFUSAL_SECONDS => 0.25 };

# A knock's answer, with offers_tls. Ask for TLS only where that is true: if it is asked for and not offered, MariaDB's
# library still takes the connection for secure, and sends a caching_sha2_password account's password as it is.
sub look_for_tls ( $host, $port, $timeout ) {
    return ( look_for_tls_at( $timeout, { host => $host, port => $port } ) )[0];
}

# The same for each { host, port }, all at once.
sub look_for_tls_at ( $timeout, @targets ) {
    my @knocks =
        map { MasterHA::Node::Probe::Knock->start( %$_, timeout => $timeout, after_greeting => REFUSAL_SECONDS ) }
        @targets;
    return map { +{ %{ $_->answer }, offers_tls => $_->offers_tls } } wait_for_knocks(@knocks);
}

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
