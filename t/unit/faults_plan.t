use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use List::Util qw(uniq);
use Test::Faults::Injector;
use Test::Faults::Plan;
use Test::Faults::Setup;
use Test::More;

# What the fault run draws.

sub plan_of ( $seed, $round ) {
    my %which = ( seed => $seed, round => $round );
    return Test::Faults::Plan->new( %which, setup => Test::Faults::Setup->new(%which) );
}

my @plans = map { plan_of( 1, $_ ) } 1 .. 1000;
my @steps = map { $_->steps->@* } @plans;

is_deeply plan_of( 1, 7 )->steps, $plans[6]->steps, 'a round can be drawn again, alone';
isnt plan_of( 2, 7 )->text, $plans[6]->text, 'and differs by seed';

my @faults = uniq map { $_->{fault} } @steps;
is_deeply [ grep { !Test::Faults::Injector->can($_) } @faults ], [], 'every fault can strike';
is scalar @faults, 41, 'and 1,000 rounds have them all';
is_deeply [ sort { $a cmp $b } uniq map { $_->{phase} } @steps ], [qw(before failover main rebuild rejoin switchover)],
    'in every phase';

my @beyond = grep {
    my $count = $_->setup->choice('servers');
    grep { /\d/ && $_ >= $count } map {
        ( $_->{target}, map { @$_ } ( $_->{sides} // [] )->@* )
    } $_->steps->@*;
} @plans;
is scalar @beyond,                                                   0, 'on servers that exist';
is scalar( grep { !@$_ } map { ( $_->{sides} // [] )->@* } @steps ), 0, 'a cut has someone on each side';

my @certain = grep { $_->must_fail_over } @plans;
cmp_ok scalar @certain, '>', 50, 'many rounds must fail over';
is_deeply [ grep { /switchover|workdir|failing_hook/ } map { $_->text =~ s/, [^,]* in a re\w+//gr } @certain ], [],
    'but none with a reason not to';

done_testing;
