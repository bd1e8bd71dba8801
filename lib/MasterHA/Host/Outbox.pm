package MasterHA::Host::Outbox;
use MasterHA::Class;

use MasterHA::Node::Frame qw(frame CHUNK_SIZE DATA UPLOAD_END);

# What waits to go to a node, in order: { bytes } and uploads, { id, file }, which are read one chunk at a time.
has _queue => ( is => 'ro', default => sub { [] } );

has _read_errors => ( is => 'ro', default => sub { {} } );

sub add_code ( $self, $bytes ) {
    push $self->_queue->@*, { bytes => $bytes, is_code => 1 };
    return;
}

sub has_code ($self) {
    return !$self->is_empty && $self->_queue->[0]{is_code};
}

sub add ( $self, $bytes ) {
    push $self->_queue->@*, { bytes => $bytes };
    return;
}

sub add_upload ( $self, $id, $file ) {
    push $self->_queue->@*, { id => $id, file => $file };
    return;
}

# The node has answered, perhaps without reading it all; a chunk that is partly sent is still finished.
# Returns the error if the file could not be read.
sub end_upload ( $self, $id ) {
    $self->_queue->@* = grep { !$_->{file} || $_->{id} != $id } $self->_queue->@*;
    return delete $self->_read_errors->{$id};
}

sub is_empty ($self) {
    return !$self->_queue->@*;
}

sub clear ($self) {
    $self->_queue->@* = ();
    return;
}

# Writes what the pipe takes now. Stops, and returns true, when that completes the code or a chunk of an upload.
sub write_to ( $self, $pipe ) {
    my $queue = $self->_queue;
    local $SIG{PIPE} = 'IGNORE';
    while (@$queue) {
        $self->_read_chunk if $queue->[0]{file};
        my $written = syswrite $pipe, $queue->[0]{bytes};
        if ( !defined $written ) {
            $self->clear if !$!{EAGAIN} && !$!{EINTR};    # ssh has gone, and its other pipes will say why
            return 0;
        }
        substr $queue->[0]{bytes}, 0, $written, '';
        return 0 if length $queue->[0]{bytes};
        my $sent = shift @$queue;
        return 1 if $sent->{is_chunk} || $sent->{is_code};
    }
    return 0;
}

sub _read_chunk ($self) {
    my $queue = $self->_queue;
    my ( $id, $file ) = $queue->[0]->@{qw(id file)};
    my $read = read $file, my ($chunk), CHUNK_SIZE;
    if ($read) {
        unshift @$queue, { bytes => frame( DATA, $id, $chunk ), is_chunk => 1 };
        return;
    }
    $self->_read_errors->{$id} = "$!" if !defined $read;
    $queue->[0] = { bytes => frame( UPLOAD_END, $id, defined $read ? '' : 'unreadable' ) };
    return;
}

1;
