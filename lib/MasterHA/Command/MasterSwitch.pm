package MasterHA::Command::MasterSwitch;
use v5.26;
use warnings;
use experimental 'signatures';

use Getopt::Long ();

# masterha_master_switch is two commands with different flags; --master_state says which.

sub main ( $class, @arguments ) {
    my ( $state, @rest ) = ( q{}, @arguments );
    Getopt::Long::Parser->new( config => ['pass_through'] )->getoptionsfromarray( \@rest, 'master_state:s' => \$state );
    if ( $state eq 'alive' ) {
        require MasterHA::Command::Switchover;
        return MasterHA::Command::Switchover->main(@arguments);
    }
    require MasterHA::Command::Failover;
    return MasterHA::Command::Failover->main(@arguments);
}

1;
