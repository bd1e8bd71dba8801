package MasterHA::Node::Feed::Requests;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use MasterHA::Node::Feed::Daemon   qw(feeder_status start_feeder stop_feeder);
use MasterHA::Node::Feed::Fallback qw(fallback_status is_applying start_fallback);
use MasterHA::Node::Feed::Feeder;
use MasterHA::Node::Feed::Owners qw(check_mysqld mysqld_uid);
use MasterHA::Node::Place;
use MasterHA::Node::Position qw(compare_positions position_text);
use MasterHA::Node::Replay::Clients;

# The requests that bring missing events to a replica. Every module is loaded here and now: on a host they come from
# the manager, which a detached process cannot ask.

sub check_place ( $arguments, $ = undef ) {
    _need( $arguments, 'mysql_port' );
    my $place      = _place($arguments);
    my $free_bytes = $place->try_out;
    my $can_feed   = eval { check_mysqld( $arguments->{mysql_port} ); 1 };
    return { free_bytes => $free_bytes, $can_feed ? ( feeder => 1 ) : ( feeder => 0, why => $@ =~ s/\n\z//r ) };
}

sub store ( $arguments, $channel ) {
    _need( $arguments, qw(name md5) );
    return { bytes => _place($arguments)->store_piece( @$arguments{qw(name md5)}, $channel ) };
}

sub feed ( $arguments, $ = undef ) {
    _need( $arguments, 'mysql_port' );
    my ( $place, $order ) = _order($arguments);
    my $feeder = MasterHA::Node::Feed::Feeder->new( %$order, sequel => sub ($number) { _sequel( $place, $number ) } );
    my $uid    = mysqld_uid( $arguments->{mysql_port} );
    return { port => start_feeder( $place, $uid, sub (@connection) { $feeder->serve(@connection) } ) };
}

# Has the running feeder go on, with these pieces, from where the last order ends. The first has the number 1.
sub feed_more ( $arguments, $ = undef ) {
    _need( $arguments, qw(number pieces to) );
    my ( $place, $names ) = ( _place($arguments)->create, $arguments->{pieces} );
    $place->stored_pieces($names);
    $place->jot_record( _sequel_name( $arguments->{number} ), { %{ $arguments->{to} }, pieces => join '/', @$names } );
    return {};
}

sub feed_status ( $arguments, $ = undef ) {
    return feeder_status( _place($arguments) );
}

sub apply ( $arguments, $ = undef ) {
    _need( $arguments, qw(host port user) );
    start_fallback( _order($arguments) );
    return {};
}

sub apply_status ( $arguments, $ = undef ) {
    return fallback_status( _place($arguments) );
}

sub check_clients ( $arguments, $ = undef ) {
    my $clients = MasterHA::Node::Replay::Clients->new($arguments);
    return { map { $_ => $clients->version($_) } qw(mysql mysqlbinlog) };
}

sub clear_place ( $arguments, $ = undef ) {
    my $place = _place($arguments);
    return {} if !$place->exists;
    stop_feeder($place);
    my $lock = $place->lock;
    die "an apply is still running in ${\$place->dir}; wait for it to end\n" if is_applying($place);
    $place->remove;
    return {};
}

sub _order ($arguments) {
    _need( $arguments, qw(pieces from to flavor) );
    my ( $from, $to ) = @$arguments{qw(from to)};
    die position_text($from) . ' lies after ' . position_text($to) . "\n" if compare_positions( $from, $to ) > 0;
    my $place = _place($arguments)->create;
    return $place, { %$arguments, files => [ $place->stored_pieces( $arguments->{pieces} ) ] };
}

sub _sequel ( $place, $number ) {
    my $sequel = $place->read_record( _sequel_name($number) ) // return undef;
    return {
        to    => { %$sequel{qw(file pos)} },
        files => [ $place->stored_pieces( [ split m{/}, $sequel->{pieces} ] ) ]
    };
}

sub _sequel_name ($number) {
    return sprintf 'feeder.more.%d', $number;
}

sub _place ($arguments) {
    _need( $arguments, 'place' );
    return MasterHA::Node::Place->new( $arguments->{place} );
}

sub _need ( $arguments, @names ) {
    defined $arguments->{$_} or die "the request lacks '$_'\n" for @names;
    return;
}

1;
