package MasterHA::Node::Feed::Pieces;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# The stored pieces that an order, { files, from, to }, names.

use Exporter 'import';
use MasterHA::Node::Log::Walk qw(walk);

our @EXPORT_OK = qw(walk_pieces master_format);

sub walk_pieces ( $order, %options ) {
    return walk( logs => { kind => 'pieces', files => $order->{files} }, $order->%{qw(from to)}, %options );
}

# The master's format description at `from`. Dies if the pieces are of no use there.
sub master_format ($order) {
    my $walker  = walk_pieces( $order, inside => ['from'] );
    my $stretch = $walker->next_stretch;
    return ( $stretch ? $stretch->{format} : $walker->end && $walker->format ) // die $walker->problem . "\n";
}

1;
