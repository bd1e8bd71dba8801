package Test::Faults::Plan;
use v5.26;
use Moo;
use experimental 'signatures';

# What one round does to the cluster, drawn from the seed and the round's number alone, and what may come of it.

use List::Util qw(any shuffle);

my @ON_MASTER = qw(crash crash restart host_loss freeze isolation one_way_isolation switchover switchover);
my @BESIDE    = qw(lag lag stopped_applier frozen_replica cut_replica blind_manager one_way_blind_manager packet_loss
    ssh_loss manager_kill manager_kill manager_kill);

has [qw(seed number)] => ( is => 'ro', required => 1 );

# Which replica suffers, the seconds between the faults, the share of lost packets, and after which of its statements
# a command is killed (0: after kill_delay seconds instead).
has [qw(faults replica pause percent statement kill_delay)] => ( is => 'rwp', init_arg => undef );

sub BUILD ( $self, $ ) {
    srand( $self->seed * 10_007 + $self->number );
    do { $self->_set_faults( [ _any_of(@BESIDE), _any_of( rand() < 0.8 ? @ON_MASTER : @BESIDE ) ] ) }
        until $self->_is_sensible;
    $self->_set_replica( int rand 2 );
    $self->_set_pause( rand 0.4 );
    $self->_set_percent( 2 + int rand 9 );
    $self->_set_statement( rand() < 0.3 ? 0 : 1 + int rand 14 );
    $self->_set_kill_delay( rand 0.3 );
    return;
}

sub _any_of (@choices) { return ( shuffle @choices )[0] }

# Nothing can fence a master that restarts out of the manager's reach, and a frozen server takes no statement.
sub _is_sensible ($self) {
    return 0 if $self->includes('restart') && $self->_blinds_manager;
    return $self->faults->[0] ne $self->faults->[1] && $self->text !~ /\Afrozen_replica [+] (?:stopped_applier|lag)/;
}

sub _blinds_manager ($self) { return $self->includes(qw(blind_manager one_way_blind_manager)) }

sub text ($self) { return join ' + ', $self->faults->@* }

sub includes ( $self, @names ) {
    my %is_drawn = map { $_ => 1 } $self->faults->@*;
    return any { $is_drawn{$_} } @names;
}

sub must_fail_over ($self) { return $self->includes(qw(crash host_loss freeze isolation one_way_isolation)) }
sub may_fail_over  ($self) { return $self->must_fail_over || $self->includes('restart') }

sub hides_binlog ($self) {
    return $self->includes(qw(host_loss isolation one_way_isolation))
        || $self->must_fail_over && $self->_blinds_manager;
}

1;
