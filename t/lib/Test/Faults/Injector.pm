package Test::Faults::Injector;
use v5.26;
use Moo;
use experimental 'signatures';

# Strikes with the steps of a plan, and heals them. A fault is a method that takes the step and its target's machine. It
# returns the subs that end it, or nothing if it could not strike, as when its server is down.

use Test::Cluster::Util qw(now);
use Test::Faults::Plan;

has [qw(stage diary operator)] => ( is => 'ro', required => 1, weak_ref => 1 );

# As the steps number them.
has machines => ( is => 'ro', required => 1 );

has is_taken_over => ( is => 'rwp', default => 0 );

# { step, until, endings }
has _active => ( is => 'rw', default => sub { [] } );

# Subs that are called with the time, until they return true.
has _watchers => ( is => 'rw', default => sub { [] } );

with map { "Test::Faults::Injector::$_" } qw(Servers Network Product);

sub cluster   ($self) { return $self->stage->cluster }
sub is_active ($self) { return scalar $self->_active->@* }

sub strike ( $self, $step ) {
    my ( $diary, $fault, $phase ) = ( $self->diary, $step->@{qw(fault phase)} );
    $diary->note( 'STRIKE ' . Test::Faults::Plan::text_of($step) );
    my $is_inside = $diary->is_running($phase);
    my @endings   = $self->$fault( $step, $self->machines->[ $step->{target} ] ) or return $diary->note('MISSED');
    $diary->count("fault: $fault");
    $diary->count("faults inside a $phase") if $is_inside;
    return push $self->_active->@*,
        { step => $step, until => now() + ( $step->{lasts} // 9**9**9 ), endings => \@endings };
}

sub tend ($self) {
    $self->_watchers( [ grep { !$_->( now() ) } $self->_watchers->@* ] );
    return $self->_heal( now() );
}

sub heal_all ($self) { return $self->_heal( 9**9**9 ) }

sub _heal ( $self, $time ) {
    my @due = grep { $_->{until} <= $time } $self->_active->@*;
    $self->_active( [ grep { $_->{until} > $time } $self->_active->@* ] );
    for my $fault ( reverse @due ) {
        $self->diary->note("HEAL $fault->{step}{fault}");
        $_->() for $fault->{endings}->@*;
    }
    return;
}

1;
