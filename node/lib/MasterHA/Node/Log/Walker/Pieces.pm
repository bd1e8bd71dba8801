package MasterHA::Node::Log::Walker::Pieces;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# Pieces, in order. Each starts with a Rotate that must not lie beyond the end of those before it.

use parent 'MasterHA::Node::Log::Walker::Stream';

use MasterHA::Node::Log::Event    qw(FIRST_OFFSET);
use MasterHA::Node::Log::Head     qw(read_head);
use MasterHA::Node::Log::Landmark qw(nearest_boundary);

sub source ($self) {
    return 'the pieces ' . join ', ', @{ $self->{logs}{files} };
}

sub is_local               ( $self, $event ) { return !!0 }
sub expects_previous_gtids ($self)           { return !!0 }

sub start ($self) {
    $self->{paths} = [ @{ $self->{logs}{files} } ];
    $self->_enter_next;
    my ( $file, $from ) = @$self{qw(file from)};
    return if !$file || !$from;
    my $head = read_head( $file, sub ($event) { !!0 }, $file->format );
    return if !$head->{anchor} || ( $head->{name} // q{} ) ne $from->{file} || $head->{anchor}{pos} > $from->{pos};
    my $boundary = nearest_boundary( $file, $head->{anchor}, $from->{pos}, $head->{format}->checksums );
    return $self->start_at( $boundary, @$head{qw(name format)} );
}

sub leave_file ($self) {
    my $file = $self->{file};
    $file->fault( $self->{offset}, 'truncated: the piece ends inside a transaction or an event' )
        if $file->size != FIRST_OFFSET && $self->ends_inside_event( $self->possible_starts ) || $self->{open};
    $self->{break} = 'the piece starts later than those before it end' if $self->{cursor};
    return $self->_enter_next;
}

sub _enter_next ($self) {
    my $path = shift @{ $self->{paths} };
    return delete $self->{file} if !defined $path;
    $self->enter_file( $self->open_file($path) );
    $self->{format} = $self->{file}->format // $self->{format};
    return;
}

1;
