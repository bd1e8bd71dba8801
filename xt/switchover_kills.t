use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../t/lib";
use Test::Cluster;
use Test::Interrupt;
use Test::More;
use Test::Switchover qw(is_under switch_to writable);

my @RING = qw(db2 db3 db1);

for my $combination ( usually(qw(mariadb:gtid mysql-8.4:position)) ) {
    subtest "$combination->{name}: killed after each statement in turn, with semi-sync and an event" => sub {
        my $cluster = Test::Cluster->new( %$combination, semi_sync => 1 );
        $cluster->server('db1')->sql('CREATE EVENT app.daily ON SCHEDULE EVERY 1 DAY DO DO 1');
        $cluster->catch_up->ledger->start;
        for my $number ( 1 .. 60 ) {
            my $name = $RING[ ( $number - 1 ) % 3 ];
            $cluster->ledger->new_round;
            my $run = switch_to( $cluster, $name, { env => Test::Interrupt::env( statement => $number ) } );
            unlike writable($cluster), qr/ /, "no second writer after statement $number";
            my $rerun = switch_to( $cluster, $name );
            is $rerun->exit, 0, 'the same command finishes it' or return diag $run->log, $rerun->log;
            $cluster->ledger->wait_for_writes( 1, on => $name );
            my @enabled =
                grep { $_->value('SELECT status FROM information_schema.events') eq 'ENABLED' } $cluster->servers;
            is join( q{ }, map { $_->name } @enabled ), $name, 'the event has moved';
            return is_under( $cluster, $name ) if $run->exit == 0;
        }
        fail 'a run outlives its statements';
    };
}

done_testing;
