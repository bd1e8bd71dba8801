package Test::Faults::Injector;
use v5.26;
use Moo;
use experimental 'signatures';

# The faults of a round that strike servers or the network, one method each.

has [qw(cluster plan master replicas is_semi_sync)] => ( is => 'ro', required => 1 );

sub _replica ($self) { return $self->replicas->[ $self->plan->replica ] }

sub crash     ($self) { return $self->master->crash }
sub restart   ($self) { return $self->master->crash->start( wait => 0 ) }
sub freeze    ($self) { return $self->master->freeze }
sub host_loss ($self) { return $self->cluster->silence( $self->master->name ) && $self->master->crash }

# Only semi-sync can keep a cut-off master from acknowledging, so only then does it keep its clients.
sub isolation ( $self, %how ) {
    my @others = ( 'manager', ( map { $_->name } $self->replicas->@* ), $self->is_semi_sync ? () : 'clients' );
    return $self->cluster->partition( $self->master->name, \@others, %how );
}

sub one_way_isolation ($self) { return $self->isolation( one_way => 1 ) }

sub lag             ($self) { return $self->cluster->hold( $self->_replica->name ) }
sub stopped_applier ($self) { return $self->_replica->stop_sql_thread }
sub frozen_replica  ($self) { return $self->_replica->freeze }
sub cut_replica     ($self) { return $self->cluster->partition( $self->_replica->name, $self->master->name ) }
sub blind_manager   ($self) { return $self->cluster->partition( 'manager',             $self->master->name ) }

sub one_way_blind_manager ($self) { return $self->cluster->partition( $self->master->name, 'manager', one_way => 1 ) }

sub packet_loss ($self) {
    return $self->cluster->lose_packets( 'manager', [ map { $_->name } $self->cluster->servers ],
        $self->plan->percent );
}

sub ssh_loss ($self) {
    $_->stop_sshd  for $self->cluster->servers;
    $_->start_sshd for $self->cluster->servers;
    return;
}

# No failover may go on without this replica, so it must not stay frozen.
sub thaw_replica ($self) { return $self->_replica->is_frozen && $self->_replica->thaw }

sub heal ($self) {
    $_->thaw for grep { $_->is_frozen } $self->cluster->servers;
    return $self->cluster->heal;
}

1;
