#!/usr/bin/env perl
use v5.26;
use warnings;

# The fault run's rebuild_script, for MySQL 5.7, which has no clone plugin. It copies the master's files under a read lock,
# again and again until none has changed meanwhile.

use DBI;

my %flag  = map { /\A--(\w+)=(.*)/s } @ARGV;
my $hosts = "$ENV{TEST_CLUSTER_DIR}/hosts";
my ( $from, $to ) = ( "$hosts/$flag{donor_host}/var/lib/mysql", "$hosts/$flag{host}$flag{target_dir}" );
my $dbh = DBI->connect(
    "dbi:mysql:host=$flag{donor_ip};port=$flag{donor_port};mysql_connect_timeout=5;mysql_read_timeout=10",
    @ENV{qw(MASTERHA_DONOR_USER MASTERHA_DONOR_PASSWORD)},
    { PrintError => 0, HandleError => sub { die "$DBI::errstr\n" } }
);
$dbh->do($_) for 'SET lock_wait_timeout = 5', 'FLUSH TABLES WITH READ LOCK', 'FLUSH LOCAL ENGINE LOGS';
my $status = $dbh->selectrow_hashref('SHOW MASTER STATUS') or die "The donor has no binlog\n";

system( 'sh', '-ec', <<'END', 'sh', $from, $to ) == 0 or die "The donor's files could not be copied\n";
cd "$1"
to=$2
set -- ibdata* ib_logfile* */
for try in $(seq 20); do
    cp -a "$@" "$to"
    same=1
    for name; do diff -rq "$name" "$to/$name" >/dev/null || same=; done
    [ -z "$same" ] || exit 0
done
exit 1
END
$dbh->do('UNLOCK TABLES');

open my $file, '>', "$to/masterha_position" or die "Cannot write in $to: $!\n";
say {$file} join ' ', $status->@{qw(File Position)}, $status->{Executed_Gtid_Set} =~ s/\s//gr;
close $file or die "Cannot write in $to: $!\n";
