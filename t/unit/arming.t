use v5.26;
use warnings;
use experimental 'signatures';

# A holder that lets go disarms the master, so what a check saw under an earlier holder proves nothing.

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);
use MasterHA::Fence::Arming;
use Test::More;
use Test::Snapshots qw(master replica topology);

package SawItArmed {
    use parent -norequire, 'MasterHA::Check';
    sub has_live_master ($) { return 1 }
    sub topology ($self) { return $self->{topology} }
    sub hosts    ($self) { return $self }
    sub answer (@) { return { holds => 1, problems => [], role => 'armed' } }
}

sub check () {
    return bless { topology => topology( master( 1, variables => { read_only => 'ON' } ), replica(2) ) }, 'SawItArmed';
}

for my $case ( [ 'after a time without one', undef, 'b' ], [ 'at once', 'b' ] ) {
    my ( $when, @holders ) = @$case;
    my $arming = MasterHA::Fence::Arming->new( cluster => bless {}, 'MasterHA::Cluster' );
    $arming->tend( check(), 'a' );
    $arming->_note_armed;
    ok !$arming->tend( check(), 'a' ) && $arming->is_armed, 'it stays armed under the same holder';
    is_deeply [ map { 0 + $arming->is_armed_under($_) } 'a', 'b', undef ], [ 1, 0, 0 ],
        'and only under that one, also before it is tended again';

    my $stale = check();
    my @due   = map { $arming->tend( $stale, $_ ) } @holders, 'b';
    ok $due[-2] && !$arming->is_armed, "another holder $when: it is not counted as armed, and a check is due";
    $arming->tend( check(), 'b' );
    ok $arming->is_armed, 'which shows it';
}

my $first = MasterHA::Fence::Arming->new( cluster => bless {}, 'MasterHA::Cluster' );
$first->tend( check(), 'a' );
ok !$first->is_armed, "nor does a manager's first check, which may have seen the file of the manager before it";

done_testing;
