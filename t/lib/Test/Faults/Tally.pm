package Test::Faults::Tally;
use v5.26;
use Moo;
use experimental 'signatures';

# The rounds that have been run, and their counts. With a file, also those of other processes and earlier sittings.

use JSON::PP            ();
use Test::Cluster::Util qw(slurp);

has file     => ( is => 'ro' );
has _entries => ( is => 'ro', default => sub { [] } );

sub _all ($self) {
    return $self->file ? map { JSON::PP::decode_json($_) } slurp( $self->file ) =~ /(.+)\n/g : $self->_entries->@*;
}

sub rounds_done ( $self, $combination, $seed ) {
    return map { $_->{round} } grep { $_->{combination} eq $combination && $_->{seed} == $seed } $self->_all;
}

# Takes combination, seed, round, counts and failures.
sub add ( $self, %entry ) {
    my $path = $self->file // return push $self->_entries->@*, \%entry;
    open my $file, '>>', $path or die "Cannot write $path: $!\n";
    syswrite $file, JSON::PP->new->canonical->ascii->encode( \%entry ) . "\n";
    return close $file || die "Cannot write $path: $!\n";
}

sub counts ($self) {
    my %sum;
    for my $entry ( $self->_all ) {
        my @kinds = keys $entry->{failures}->%*;
        $sum{$_} += $entry->{counts}{$_} for keys $entry->{counts}->%*;
        $sum{$_}++
            for 'rounds', "rounds on $entry->{combination}", @kinds ? 'rounds failed' : (),
            map { "failure: $_" } @kinds;
    }
    return %sum;
}

sub lines ($self) {
    my %sum = $self->counts;
    return map { sprintf '%8d %s', $sum{$_}, $_ } sort keys %sum;
}

1;
