use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use MasterHA::Decision::VipHealth qw(vip_findings);
use Test::More;
use Test::Snapshots qw(master replica topology);

# db1 is the master and has the address, db2 could get it. Each case changes what they answer, or how db2 is set up.
sub findings (%case) {
    my $vip      = $case{vip} // '10.0.0.100/24';
    my $topology = topology(
        master( 1, config => { master_vip => $vip } ),
        replica( 2, config => { master_vip => $vip, %{ $case{config} // {} } }, %{ $case{replica} // {} } ),
    );
    my %answers;
    for my $snapshot ( @{ $topology->snapshots } ) {
        my $name = $snapshot->config->hostname;
        next if exists $case{$name} && !$case{$name};
        $answers{ $snapshot->id } =
            { is_here => $name eq 'db1', machine => $name, interface => 'eth0', %{ $case{$name} // {} } };
    }
    return join ', ',
        map { join q{ }, $_->severity, $_->code, $_->host =~ s/[(].*//r } vip_findings( $topology, \%answers );
}

for my $case (
    [q{}],
    [ 'error vip_is_own_address db2', vip     => '10.0.0.2/24' ],
    [ 'warning vip_missing db1',      db1     => { is_here     => 0 } ],
    [ 'warning vip_unreached db1',    db1     => { unreached   => 'no route' } ],
    [ 'warning vip_misplaced db2',    db2     => { is_here     => 1 } ],
    [ q{},                            db2     => { is_here     => 1, machine => 'db1' } ],
    [ 'error vip_immovable db2',      db2     => { immovable   => 'no rights' } ],
    [ 'error vip_immovable db1',      db1     => { immovable   => 'no rights' } ],
    [ q{},                            db2     => { immovable   => 'no rights' }, config => { no_master => 1 } ],
    [ 'warning vip_unannounced db2',  db2     => { unannounced => 'no arping' } ],
    [ 'warning vip_not_served db2',   db2     => { bound_to    => ['10.0.0.2'] } ],
    [ 'warning vip_unchecked db2',    db2     => undef ],
    [ 'warning vip_other_port db2',   config  => { port   => 3307 } ],
    [ 'warning vip_as_source db2',    replica => { status => { Master_Host => '10.0.0.100' } } ],
    )
{
    my ( $expected, %case ) = @$case;
    is findings(%case), $expected, $expected || 'nothing, with ' . ( join( ' and ', sort keys %case ) || 'all well' );
}

done_testing;
