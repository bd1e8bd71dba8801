package MasterHA::Node::Feed::Pieces;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# The stored pieces that an order, { files, from, to }, names.

use Exporter 'import';
use List::Util                 qw(max sum);
use MasterHA::Node::Log::Event qw(MAGIC);
use MasterHA::Node::Log::Walk  qw(walk);

our @EXPORT_OK = qw(walk_pieces master_format write_plain_log);

sub walk_pieces ( $order, %options ) {
    return walk( logs => { kind => 'pieces', files => $order->{files} }, $order->%{qw(from to)}, %options );
}

# The master's format description at `from`. Dies if the pieces are of no use there.
sub master_format ($order) {
    my $walker  = walk_pieces( $order, inside => ['from'] );
    my $stretch = $walker->next_stretch;
    return ( $stretch ? $stretch->{format} : $walker->end && $walker->format ) // die $walker->problem . "\n";
}

# The walk's transactions, less the GTID set $have, in the form of a master's binlog. A piece will not do: with
# gtid_mode=ON, MySQL refuses the SQL that mysqlbinlog makes of two format descriptions in a row (error 1782).
# Returns the size of the largest transaction. Dies at any fault in the source.
sub write_plain_log ( $walker, $have, $emit ) {
    my ( $largest, $described ) = (0);
    $emit->(MAGIC);
    while ( my $transaction = $walker->next_stretch ) {
        my ( $format, $ranges, $gtid ) = ( @$transaction{qw(format ranges)}, $transaction->{gtids}[0] );
        next if $have && $gtid && $have->has(@$gtid);

        $emit->( $format->patched( $format->end ) ) if !$described || !$format->is_like($described);
        $described = $format;
        $_->[0]->each_chunk( @$_[ 1, 2 ], $emit ) for @$ranges;
        $largest = max $largest, sum map { $_->[2] } @$ranges;
    }
    die $walker->problem . "\n" if $walker->problem;

    # mysqlbinlog takes a log without a format description for a damaged one.
    $emit->( $walker->format->patched( $walker->format->end ) ) if !$described;
    return $largest;
}

1;
