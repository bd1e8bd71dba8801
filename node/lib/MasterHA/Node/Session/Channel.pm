package MasterHA::Node::Session::Channel;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use MasterHA::Node::Frame qw(frame take_frame encode decode CHUNK_SIZE REQUEST DATA UPLOAD_END PROGRESS);

# The node's end of a session. A request uses all up to `kept`; the rest is for the session's loop.
sub new ( $class, $in, $out ) {
    return bless { in => $in, out => $out, buffer => '', id => 0, uploading => 0, for_next => {} }, $class;
}

sub send_data ( $self, $bytes ) {
    for ( my $offset = 0 ; $offset < length $bytes ; $offset += CHUNK_SIZE ) {
        $self->send_frame( DATA, substr $bytes, $offset, CHUNK_SIZE );
    }
    return;
}

# The next chunk of the upload, or undef at its end. An upload that breaks off dies, so it never passes for a whole one.
sub read_data ($self) {
    return undef if !$self->{uploading};
    my ( $type, undef, $payload ) = $self->_read_frame or die "the manager went away during the upload\n";
    return $payload if $type eq DATA;
    $self->{uploading} = 0;
    return undef if $type eq UPLOAD_END && $payload eq '';
    die "the manager gave up the upload\n";
}

sub progress ( $self, $facts = {} ) {
    return $self->send_frame( PROGRESS, encode($facts) );
}

# For the very next request only, so that nothing lingers in a session that lasts for months.
sub keep ( $self, %things ) {
    $self->{for_next} = \%things;
    return;
}

sub kept ($self) {
    return $self->{kept};
}

# Returns the name and the arguments, or nothing once the manager has gone. Skips what is left of an unread upload.
sub next_request ($self) {
    while ( my ( $type, $id, $payload ) = $self->_read_frame ) {
        next if $type ne REQUEST;
        my ( $name, $arguments, $uploading ) = decode($payload)->@*;
        $self->@{qw(id uploading kept for_next)} = ( $id, $uploading, $self->{for_next}, {} );
        return ( $name, $arguments );
    }
    return;
}

sub send_frame ( $self, $type, $payload ) {
    return $self->send_bytes( frame( $type, $self->{id}, $payload ) );
}

sub send_bytes ( $self, $bytes ) {
    my $done = 0;
    while ( $done < length $bytes ) {
        my $written = syswrite $self->{out}, $bytes, length($bytes) - $done, $done;
        if    ( defined $written ) { $done += $written }
        elsif ( $!{EAGAIN} )       { select undef, _bit( $self->{out} ), undef, undef }
        elsif ( !$!{EINTR} )       { die "the manager went away: $!\n" }
    }
    return;
}

# An idle session has no deadline: it lasts as long as the connection, which sshd watches.
sub _read_frame ($self) {
    my @frame;
    until ( @frame = take_frame( \$self->{buffer} ) ) {
        my $read = sysread $self->{in}, $self->{buffer}, CHUNK_SIZE, length $self->{buffer};
        next   if $read;
        return if defined $read || !( $!{EINTR} || $!{EAGAIN} );
        select _bit( $self->{in} ), undef, undef, undef;
    }
    return @frame;
}

sub _bit ($handle) {
    vec( my $bits = '', fileno $handle, 1 ) = 1;
    return $bits;
}

1;
