package MasterHA::Node::Mirror::Requests;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Digest::MD5                     qw(md5_hex);
use MasterHA::Node::Frame           qw(CHUNK_SIZE);
use MasterHA::Node::Mirror::Version qw(compare_versions MIRROR_FORMAT);
use MasterHA::Node::Place           ();
use MasterHA::Node::PrivateDir      qw(read_file write_atomically);

# Keeps a copy of the manager's state for a standby. Each request takes { place }, a private directory that holds:
#   state, record       a line with the format and a checksum, lines of name=value, an empty line, and the body
#   piece.SPOOL.NAME    a piece of the spool, which counts once about.SPOOL.NAME describes it

# Returns { state, record, pieces }; pieces are the descriptions of those in the state's spool, by name.
sub load_mirror ( $arguments, $ = undef ) {
    my $place = _place($arguments);
    return { pieces => {} } if !$place->exists;
    my ( $state, $record ) = map { _read( $place, $_ ) } qw(state record);
    my $prefix = 'about.' . ( $state && $state->{spool} // q{} ) . q{.};
    my %pieces =
        map { substr( $_, length $prefix ) => _slurp( $place->path($_) ) }
        $place->names_like(qr/\A\Q$prefix\E.*(?<!tmp)\z/);
    return { state => $state, record => $record, pieces => \%pieces };
}

# Takes { state, record }; the record is optional. Returns { has_newer }, and then nothing has been written.
sub save_mirror ( $arguments, $ = undef ) {
    my ( $place, $state ) = ( _place($arguments)->create, $arguments->{state} );
    my $lock = $place->lock;
    my $held = _read( $place, 'state' );
    die $place->path('state') . " has format $held->{format}, from a newer MasterHA\n"
        if $held && $held->{format} > MIRROR_FORMAT;
    my $order = $held && !$held->{is_damaged} ? compare_versions( $state, $held ) : 1;
    return { has_newer => 1 } if $order < 0;

    if ($order) {
        _write( $place, state => $state );
        _drop_other_spools( $place, $state->{spool} );
    }
    _write( $place, record => $arguments->{record} ) if $arguments->{record};
    return { has_newer => 0 };
}

# Takes { spool, name, md5, description } and the piece as an upload.
sub save_mirror_piece ( $arguments, $channel ) {
    my ( $place, $name ) = ( _place($arguments), "$arguments->{spool}.$arguments->{name}" );
    $place->store_piece( $name, $arguments->{md5} // die("the request lacks 'md5'\n"), $channel );
    write_atomically( $place->path("about.$name"), $arguments->{description} );
    return {};
}

# Takes { spool, name }, and sends the piece.
sub load_mirror_piece ( $arguments, $channel ) {
    my ($path) = _place($arguments)->create->stored_pieces( ["$arguments->{spool}.$arguments->{name}"] );
    open my $file, '<:raw', $path or die "cannot read $path: $!\n";
    while ( sysread( $file, my $chunk, CHUNK_SIZE ) // die "cannot read $path: $!\n" ) {
        $channel->send_data($chunk);
    }
    return {};
}

sub _place ($arguments) {
    return MasterHA::Node::Place->new( $arguments->{place} // die "the request lacks 'place'\n" );
}

sub _write ( $place, $name, $fields ) {
    my @lines = map { "$_=" . ( $fields->{$_} // q{} ) . "\n" } grep { $_ ne 'body' } sort keys %$fields;
    my $text  = join q{}, @lines, "\n", $fields->{body};
    return write_atomically( $place->path($name),
        join( q{ }, 'masterha-mirror', MIRROR_FORMAT, md5_hex($text) ) . "\n$text" );
}

sub _read ( $place, $name ) {
    my $content = _slurp( $place->path($name) ) // return undef;
    my ( $format, $md5, $text ) = $content =~ /\Amasterha-mirror (\d+) (\S*)\n(.*)\z/as;
    return { format => 0 + $format }                    if ( $format // 0 ) > MIRROR_FORMAT;
    return { format => MIRROR_FORMAT, is_damaged => 1 } if !$format || $md5 ne md5_hex($text);
    my ( $head, $body ) = split /\n\n/, $text, 2;
    return { $head =~ /^(\w+)=(.*)$/mg, format => 0 + $format, body => $body };
}

sub _slurp ($path) {
    return read_file($path) // ( $!{ENOENT} ? undef : die "cannot read $path: $!\n" );
}

sub _drop_other_spools ( $place, $spool ) {
    my $kept = quotemeta( $spool // q{} );
    for my $path ( map { $place->path($_) } sort $place->names_like(qr/\A(?:about|piece)[.](?!$kept[.])/) ) {
        unlink $path or $!{ENOENT} or die "cannot remove $path: $!\n";
    }
    return;
}

1;
