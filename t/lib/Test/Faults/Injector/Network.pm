package Test::Faults::Injector::Network;
use v5.26;
use Moo::Role;
use experimental 'signatures';

# The faults that strike the network. The plan has given each its shape.

has _cuts => ( is => 'rw', default => sub { [] } );

sub isolation    ( $self, $step, $ ) { return $self->_cut($step) }
sub split        ( $self, $step, $ ) { return $self->_cut($step) }
sub one_way_cut  ( $self, $step, $ ) { return $self->_cut($step) }
sub creeping_cut ( $self, $step, $ ) { return $self->_cut($step) }
sub cut_link     ( $self, $step, $ ) { return $self->_cut($step) }
sub cut_port     ( $self, $step, $ ) { return $self->_cut($step) }
sub packet_loss  ( $self, $step, $ ) { return $self->_cut($step) }

sub _cut ( $self, $step ) {
    my @sides = map {
        [ map { /\d/ ? $self->machines->[$_]->name : $_ } @$_ ]
    } $step->{sides}->@*;
    my @endings = ( $self->_troubles_of(@sides), $self->_troubles_of( reverse @sides ) );
    my $cut     = [ @sides, $step->%{qw(one_way port percent)} ];
    push $self->_cuts->@*, $cut;
    $self->cluster->partition(@$cut);
    return sub () { $self->_mend($cut) }, @endings;
}

sub _troubles_of ( $self, $here, $there ) {
    my @servers = grep { /\Adb/ } @$here;
    return map { $self->diary->trouble( $_ eq 'manager' ? 'unseen' : 'apart', @servers ) }
        grep { $_ ne 'clients' } @$there;
}

sub _mend ( $self, $cut ) {
    $self->_cuts( [ grep { $_ != $cut } $self->_cuts->@* ] );
    $self->cluster->network->heal;
    $self->cluster->partition(@$_) for $self->_cuts->@*;
    return;
}

1;
