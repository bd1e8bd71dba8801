package MasterHA::Node::Gtid;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use MasterHA::Node::Gtid::MariaDB;
use MasterHA::Node::Gtid::MySQL;

our @EXPORT_OK = qw(gtid_set is_in_binlog_state);

# Both kinds of set answer text, is_empty, contains, reaches, union, followed_by and minus; has, add and append take
# one GTID's parts. Neither has a GTID of the other kind.
sub gtid_set ( $flavor, $text = q{} ) {
    my $class = $flavor eq 'mariadb' ? 'MasterHA::Node::Gtid::MariaDB' : 'MasterHA::Node::Gtid::MySQL';
    return $class->parse( $text // q{} );
}

# MariaDB's gtid_binlog_state names each server's newest in each domain. Both arguments are text.
sub is_in_binlog_state ( $state, $gtid ) {
    return !!grep { gtid_set( mariadb => $_ )->reaches( gtid_set( mariadb => $gtid ) ) } split /,/, $state // q{};
}

1;
