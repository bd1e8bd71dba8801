use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../t/lib";
use Test::Cluster qw(now);
use Test::More;
use Test::Switchover qw(is_under switches_to);

my @RING = qw(db2 db3 db1);

for my $combination (every_combination) {
    subtest "$combination->{name}: 20 switches round a ring" => sub {
        my $cluster = Test::Cluster->new( %$combination, options => { max_binlog_size => 65_536 } );
        $cluster->ledger->start( interval => 0.005 );
        my ( @blocked, @whole );
        for my $name ( ( (@RING) x 7 )[ 0 .. 19 ] ) {
            my $start = now();
            my $run   = switches_to( $cluster, $name );
            return if $run->exit;
            push @whole,   int 1000 * ( now() - $start );
            push @blocked, $run->stdout =~ /([\d.]+) ms/;
            $cluster->ledger->wait_for_writes( 3, on => $name );
        }
        note sprintf '%s (ms): median %g, longest %g', $_->[0], ( sort { $a <=> $b } @{ $_->[1] } )[ 10, -1 ]
            for [ blocked => \@blocked ], [ 'whole command' => \@whole ];
        is_under( $cluster, 'db3' );
    };
}

done_testing;
