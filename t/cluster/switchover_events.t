use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Cluster::Util qw(eventually);
use Test::More;
use Test::Switchover qw(switches_to);

# Events that were made in a session with another character set write the same after a switch, with either driver.

# The bytes of the name and of the text, and that text in UTF-8.
my %EVENTS = (
    latin1 => [ "caf\xe9",          "cr\xe8me",         "cr\xc3\xa8me" ],
    gbk    => [ "\xca\xc2\xbc\xfe", "\xd6\xd0\xce\xc4", "\xe4\xb8\xad\xe6\x96\x87" ],
);

sub create_events ($server) {
    my $session = $server->connect;
    $session->do($_)
        for 'SET NAMES utf8mb4', 'CREATE TABLE app.notes (server INT, note VARCHAR(20) CHARACTER SET utf8mb4)',
        "CREATE DATABASE `\xe5\xba\x93`", 'SET GLOBAL event_scheduler = ON';
    for my $charset ( sort keys %EVENTS ) {
        my ( $name, $text ) = @{ $EVENTS{$charset} };

        # latin1 cannot spell this database.
        $session->do($_)
            for 'SET NAMES utf8mb4', "USE `\xe5\xba\x93`", "SET NAMES $charset",
            "CREATE EVENT `$name` ON SCHEDULE EVERY 1 SECOND DO INSERT INTO app.notes VALUES (\@\@server_id, '$text')";
    }
    return;
}

sub written_by ($server) {
    my ( $sql, @notes ) = 'SELECT DISTINCT HEX(note) FROM app.notes WHERE server = ? ORDER BY 1';
    eventually( sub { ( @notes = $server->column( $sql, $server->id ) ) >= keys %EVENTS }, 5 );
    return \@notes;
}

sub enabled_on ($server) {
    return $server->value(q{SELECT COUNT(*) FROM information_schema.events WHERE status = 'ENABLED'});
}

for my $combination ( usually(qw(mariadb:position mysql-8.4:gtid)) ) {
    subtest $combination->{name} => sub {
        my $cluster = Test::Cluster->new( %$combination, tls => $combination->{build} ne 'mysql-5.7' );
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        my @expected = sort map { uc unpack 'H*', $_->[2] } values %EVENTS;
        create_events($db1);
        is_deeply written_by($db1), \@expected, 'before any switch';
        $cluster->catch_up;
        for ( [ $db1, $db2, 'disabled' ], [ $db2, $db3, $db1->tls ? 'required' : 'disabled' ] ) {
            my ( $old, $new, $ssl_mode ) = @$_;
            $cluster->write_config( default => { ssl_mode => $ssl_mode } );
            switches_to( $cluster, $new->name );
            is_deeply written_by($new), \@expected, "ssl_mode=$ssl_mode";
            is enabled_on($old), 0, 'and none is left on the old master';
        }
    };
}

done_testing;
