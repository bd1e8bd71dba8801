use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib);
use MasterHA::Decision::ScheduledEvents;
use Test::More;

my %ON  = ( is_enabled => 1, altered_at => 100 );
my %OFF = ( is_enabled => 0, altered_at => 100 );

# What the old master had, how the new master's copy differs from a replicated one, and what becomes of it.
for (
    [ 'it ran',                   \%ON,  {},                                       'to_enable needs_scheduler' ],
    [ 'it was disabled',          \%OFF, {},                                       q{} ],
    [ 'it was altered since',     \%ON,  { altered_at => 101 },                    'in_doubt' ],
    [ 'it may be enabled since',  \%OFF, { altered_at => 101 },                    'in_doubt' ],
    [ 'it was created since',     undef, {},                                       'in_doubt' ],
    [ 'a switchover enabled it',  \%ON,  { altered_at => 50 },                     'to_enable needs_scheduler' ],
    [ 'it may have run once',     \%ON,  { is_overdue => 1 },                      'in_doubt' ],
    [ 'a rerun finds it enabled', \%ON,  { is_enabled => 1, is_standing_by => 0 }, 'needs_scheduler' ],
    [ 'it is enabled here alone', \%OFF, { is_enabled => 1, is_standing_by => 0 }, 'strays' ],
    )
{
    my ( $name, $recorded, $here, $expected ) = @$_;
    my $plan = MasterHA::Decision::ScheduledEvents->new(
        events   => [ { name => 'e', is_standing_by => 1, altered_at => 100, %$here } ],
        schedule => { scheduler_runs => 1, events => { e => $recorded } },
    );
    is join( ' ', grep { scalar $plan->$_ } qw(to_enable in_doubt strays needs_scheduler) ), $expected, $name;
}

my @events = ( events => [ { name => 'e', is_standing_by => 1, altered_at => 100 } ] );
is scalar MasterHA::Decision::ScheduledEvents->new(@events)->in_doubt, 1, 'without a record it is only named';
ok !MasterHA::Decision::ScheduledEvents->new( @events, schedule => { scheduler_runs => 0, events => { e => \%ON } } )
    ->needs_scheduler, 'a scheduler that was off stays off';

done_testing;
