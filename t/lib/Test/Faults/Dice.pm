package Test::Faults::Dice;
use v5.26;
use Moo;
use experimental 'signatures';

# Random choices that depend on the seed alone, on any Perl and whoever else calls rand.

use Digest::MD5 qw(md5);
use List::Util  qw(pairs);

has seed => ( is => 'ro', required => 1 );

sub fraction ($self) { return unpack( 'N', md5( $self->seed . '/' . $self->{throws}++ ) ) / 2**32 }

sub between ( $self, $least, $most ) { return 0 + sprintf '%.3f', $least + $self->fraction * ( $most - $least ) }
sub chance  ( $self, $percent )      { return $self->fraction * 100 < $percent ? 1 : 0 }
sub one_of  ( $self, @choices )      { return $choices[ $self->fraction * @choices ] }

# Takes CHOICE => WEIGHT pairs.
sub weighted ( $self, @weights ) {
    return $self->one_of( map { ( $_->[0] ) x $_->[1] } pairs @weights );
}

sub shuffled ( $self, @items ) {
    return map { $_->[1] } sort { $a->[0] <=> $b->[0] } map { [ $self->fraction, $_ ] } @items;
}

1;
