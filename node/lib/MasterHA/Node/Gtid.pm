package MasterHA::Node::Gtid;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use MasterHA::Node::Gtid::MariaDB;
use MasterHA::Node::Gtid::MySQL;

our @EXPORT_OK = qw(gtid_set);

# Both kinds of set answer text, is_empty, contains, union and minus; has and add take one GTID's parts.
sub gtid_set ( $flavor, $text = q{} ) {
    my $class = $flavor eq 'mariadb' ? 'MasterHA::Node::Gtid::MariaDB' : 'MasterHA::Node::Gtid::MySQL';
    return $class->parse( $text // q{} );
}

1;
