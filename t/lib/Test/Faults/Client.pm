package Test::Faults::Client;
use v5.26;
use warnings;
use experimental 'signatures';

# Keeps to one server and one route, tries to write there all the time, and records what is acknowledged.

use DBI;
use Test::Cluster::Util qw(now random_hex);
use Test::Faults::Judge;
use Time::HiRes qw(sleep);

use constant { IDS => 1_000_000, READ_ONLY_ERRORS => qr/\A(?:1290|1792|1836)\z/ };

my %COMMIT = ( small => \&_small, large => \&_large, ddl => \&_ddl, xa => \&_xa );

# Each route is NAME=DSN, and gets a process.
sub main ( $record, $first_id, $flavor, $has_xa, @routes ) {
    local $SIG{PIPE} = 'IGNORE';
    my $parent = $$;
    for my $index ( keys @routes ) {
        next if fork // die "Cannot fork: $!\n";
        my ( $server, $dsn ) = split /=/, $routes[$index], 2;
        my %client = ( record => $record, flavor => $flavor, has_xa => $has_xa, server => $server, dsn => $dsn );
        $client{id} = $first_id + $index * IDS;
        srand $client{id};
        sleep _try( \%client ) ? rand 0.05 : rand 0.15 while getppid == $parent;
        exit;
    }
    1 while wait > 0;
    return;
}

sub _try ($client) {
    my $user = rand() < 0.5 ? 'app' : 'admin';
    my $dbh  = $client->{$user} //= _log_in( $client, $user ) or return 0;
    my ( $id, $kind ) = ( ++$client->{id}, $client->{is_writing} ? _any_kind($client) : 'small' );
    my $sent = eval { $COMMIT{$kind}->( $dbh, $id ) };
    if ( !( $client->{is_writing} = $sent ) ) {
        delete $client->{$user} if ( $dbh->err // 0 ) !~ READ_ONLY_ERRORS || !eval { $dbh->do('ROLLBACK') };
        return 0;
    }
    my $line = join ' ', $id, $client->{server}, $sent, now(), $kind, $user,
        $client->{dsn} =~ /socket/ ? 'socket' : 'tcp';
    open my $record, '>>', $client->{record} or die "Cannot write $client->{record}: $!\n";
    syswrite $record, "$line\n";
    return close $record;
}

sub _log_in ( $client, $user ) {
    my $dsn = "dbi:mysql:$client->{dsn};mysql_connect_timeout=1;mysql_read_timeout=30";
    my $dbh = DBI->connect( $dsn, $user, $ENV{LEDGER_PASSWORD}, { PrintError => 0, mysql_auto_reconnect => 0 } )
        or return undef;
    return undef
        if Test::Faults::Judge::must_ask_at_login( $client->{flavor}, $user eq 'admin' )
        && ( $dbh->selectrow_array('SELECT @@read_only') // 1 ) !~ /\A(?:0|OFF)\z/;
    $dbh->{RaiseError} = 1;
    return $dbh;
}

sub _any_kind ($client) {
    my $throw = rand 100;
    return $throw < 1 ? 'large' : $throw < 2.5 ? 'ddl' : $throw < 10 && $client->{has_xa} ? 'xa' : 'small';
}

# Each returns when it asked for the commit.

sub _small ( $dbh, $id ) { return _transaction( $dbh, $id, 3,  16 ) }
sub _large ( $dbh, $id ) { return _transaction( $dbh, $id, 30, 10_000 ) }
sub _ddl   ( $dbh, $id ) { return _ask( $dbh, "CREATE TABLE IF NOT EXISTS app.ddl_$id (id INT) ENGINE=InnoDB" ) }

sub _xa ( $dbh, $id ) {
    $dbh->do("XA START '$id'");
    _insert( $dbh, $id, 3, 16 );
    $dbh->do("XA $_ '$id'") for qw(END PREPARE);
    sleep rand 0.2;
    return _ask( $dbh, "XA COMMIT '$id'" );
}

sub _transaction ( $dbh, $id, $rows, $bytes ) {
    $dbh->do('START TRANSACTION');
    _insert( $dbh, $id, $rows, $bytes );
    return _ask( $dbh, 'COMMIT' );
}

# Test::Faults::Logs looks for the id in the payload.
sub _insert ( $dbh, $id, $rows, $bytes ) {
    $dbh->do( "INSERT INTO app.ledger VALUES ($id, $_, $rows, 'id:$id:" . random_hex($bytes) . "')" ) for 1 .. $rows;
    return;
}

sub _ask ( $dbh, $statement ) {
    my $sent = now();
    $dbh->do($statement);
    return $sent;
}

1;
