package MasterHA::Http::Drawing;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util qw(max min);

our @EXPORT_OK = qw(lay_out);

# Places the servers as trees that grow to the right: the master's first, then whatever hangs from no master.

use constant { HEIGHT => 32, ROW => 40, GAP => 56, MARGIN => 2, LETTER => 8.6, LONGEST_NAME => 44, NARROWEST => 100 };

# Returns { width, height, boxes => [ { server, name, x, y, width, height } ], links => [ { server, path } ] }.
sub lay_out ( $servers, $master ) {
    my %is_known = map { $_->{name} => 1 } @$servers;
    my $longest  = min( LONGEST_NAME, max( 0, map { length $_->{name} } @$servers ) );
    my $layout   = { servers => $servers, boxes => {}, links => [], rows => 0 };
    $layout->{width} = max( NARROWEST, int( LETTER * $longest ) + 28 );

    my @masters = grep { $_->{name} eq ( $master  // q{} ) } @$servers;
    my @roots   = grep { !$is_known{ $_->{source} // q{} } } @$servers;
    _place( $layout, $_, 0 ) for @masters, @roots, @$servers;    # the last pass finds the members of a ring

    my @boxes = map { $layout->{boxes}{ $_->{name} } } @$servers;
    return {
        boxes  => \@boxes,
        links  => $layout->{links},
        width  => MARGIN + max( 0, map { $_->{x} + $_->{width} } @boxes ),
        height => MARGIN + max( 0, map { $_->{y} + HEIGHT } @boxes ),
    };
}

# Returns the new box, or nothing if the server has one already.
sub _place ( $layout, $server, $depth ) {
    return if $layout->{boxes}{ $server->{name} };
    my $box = $layout->{boxes}{ $server->{name} } = {
        server => $server,
        name   => _shortened( $server->{name} ),
        x      => MARGIN + $depth * ( $layout->{width} + GAP ),
        width  => $layout->{width},
        height => HEIGHT,
    };
    my @replicas =
        map { _place( $layout, $_, $depth + 1 ) }
        grep { ( $_->{source} // q{} ) eq $server->{name} } @{ $layout->{servers} };
    $box->{y} = @replicas ? ( $replicas[0]{y} + $replicas[-1]{y} ) / 2 : MARGIN + ROW * $layout->{rows}++;
    push @{ $layout->{links} }, map { +{ server => $_->{server}, path => _arrow( $box, $_ ) } } @replicas;
    return $box;
}

sub _arrow ( $from, $to ) {
    my ( $start, $end ) = map { $_->{y} + HEIGHT / 2 } $from, $to;
    my ( $left, $right ) = ( $from->{x} + $from->{width}, $to->{x} - 2 );
    my $middle = ( $left + $right ) / 2;
    return "M$left,$start C$middle,$start $middle,$end @{[ $right - 8 ]},$end H$right m-7,-5 l7,5 l-7,5";
}

# The start and the end tell servers apart.
sub _shortened ($name) {
    return $name if length $name <= LONGEST_NAME;
    return substr( $name, 0, LONGEST_NAME - 11 ) . "\N{U+2026}" . substr $name, -10;
}

1;
