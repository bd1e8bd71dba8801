package Test::Cluster::Verdict;
use v5.26;
use warnings;
use experimental 'signatures';

# Compares what clients were told with what the servers hold. No I/O.

use List::Util qw(any max);

# A writer may be scheduled this late after its acknowledgement arrived.
use constant READING_DELAY => 0.2;

sub judge ( $acks, $contents, $rounds, $forgiven ) {
    my %ids = map { $_ => {} } qw(lost duplicated partial overlaps);
    for my $stored (@$contents) {
        $ids{lost}{$_} = 1 for grep { !$stored->{$_} && !$forgiven->{$_} } map { $_->{id} } @$acks;
        for my $row ( values %$stored ) {
            $ids{duplicated}{ $row->{id} } = 1 if $row->{stored_rows} > $row->{found};
            $ids{partial}{ $row->{id} }    = 1 if $row->{found} < $row->{parts};
        }
    }
    $ids{overlaps}{$_} = 1 for _overlaps( $acks, @$rounds );
    $_ = [ sort { $a <=> $b } keys %$_ ] for values %ids;
    return {
        acknowledged => scalar @$acks,
        outage       => _outage($acks),
        ids          => \%ids,
        map { $_ => scalar $ids{$_}->@* } keys %ids
    };
}

# Acknowledgements from a server after the first from one that began to write later in the same round.
sub _overlaps ( $acks, @rounds ) {
    my ( %began, @ids );
    for my $ack (@$acks) {
        while ( @rounds && $rounds[0] <= $ack->{time} ) { shift @rounds; %began = () }
        my $began    = $began{ $ack->{server} } //= $ack->{time};
        my $earliest = max( $ack->{sent}, $ack->{time} - READING_DELAY );
        push @ids, $ack->{id} if any { $_ > $began && $_ < $earliest } values %began;
    }
    return @ids;
}

# The gap at the latest change of writer.
sub _outage ($acks) {
    my ($change) = grep { $acks->[$_]{server} ne $acks->[ $_ - 1 ]{server} } reverse 1 .. $#$acks;
    return $change ? $acks->[$change]{time} - $acks->[ $change - 1 ]{time} : undef;
}

1;
