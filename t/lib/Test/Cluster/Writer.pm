package Test::Cluster::Writer;
use v5.26;
use warnings;
use experimental 'signatures';

# Commits the ledger's transactions, and records those that the server acknowledged.

use DBI;
use Test::Cluster::Util qw(now random_hex);
use Time::HiRes         ();

sub commit ( $dbh, $id, $job ) {
    $dbh->do('START TRANSACTION');
    $dbh->do( "INSERT INTO app.ledger VALUES ($id, $_, $job->{rows}, '" . random_hex( $job->{bytes} ) . "')" )
        for 1 .. $job->{rows};
    my $sent = now();
    $dbh->do('COMMIT');
    my $line = join( ' ', $id, $job->{server}, $sent, now() ) . "\n";

    open my $record, '>>', $job->{record} or die "Cannot write $job->{record}: $!\n";
    syswrite $record, $line;
    close $record or die "Cannot write $job->{record}: $!\n";
    return;
}

# A writer keeps to one server and writes whenever that server lets it. So a dead server delays no other's first
# write, and a second writable server never goes unnoticed.
sub main (%job) {
    my ( $id, $parent, $deadline ) = ( $job{first_id}, getppid, now() + $job{seconds} );
    my $dsn = "dbi:mysql:host=$job{ip};port=$job{port};mysql_connect_timeout=1;mysql_read_timeout=30";
    my ( $dbh, $writing );
    local $SIG{PIPE} = 'IGNORE';
    syswrite STDOUT, "ready\n";
    while ( now() < $deadline && getppid == $parent ) {
        eval {
            $dbh //= DBI->connect( $dsn, 'app', $ENV{LEDGER_PASSWORD}, { RaiseError => 1, PrintError => 0 } );
            $writing ||= $dbh->selectrow_array('SELECT @@read_only') =~ /\A(?:0|OFF)\z/;
            commit( $dbh, $id++, \%job ) if $writing;
            1;
        } or ( $dbh, $writing ) = ();
        Time::HiRes::sleep( $writing ? $job{interval} : $job{poll} );
    }
    return;
}

1;
